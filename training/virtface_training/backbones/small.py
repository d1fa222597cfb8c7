"""A plain 3×3 residual net. It has no depthwise layers, which train slowly on a CPU."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from virtface_training.backbones.winograd import WinogradConv


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            WinogradConv(width),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
            WinogradConv(width),
            nn.BatchNorm2d(width),
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu_(self.body(x).add_(x))


class SmallNet(nn.Sequential):
    """Each stage halves the map with one convolution, then runs its residual blocks."""

    def __init__(
        self, *, size: int, dimension: int, widths: Sequence[int], blocks: Sequence[int], dropout: float
    ) -> None:
        layers: list[nn.Module] = []
        channels = 3
        for width, count in zip(widths, blocks, strict=True):
            layers += [nn.Conv2d(channels, width, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(width)]
            layers += [nn.ReLU(inplace=True), *(_Block(width) for _ in range(count))]
            channels, size = width, (size + 1) // 2
        super().__init__(
            *layers,
            nn.BatchNorm2d(channels),
            nn.Flatten(),
            nn.Dropout(dropout),
            nn.Linear(channels * size * size, dimension, bias=False),
            nn.BatchNorm1d(dimension),
        )
