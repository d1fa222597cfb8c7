"""A plain 3×3 residual net. It has no depthwise layers, which train slowly on a CPU."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def _convolution(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False), nn.BatchNorm2d(outputs)]


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(*_convolution(width, width), nn.ReLU(inplace=True), *_convolution(width, width))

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
            layers += [*_convolution(channels, width, stride=2), nn.ReLU(inplace=True)]
            layers += [_Block(width) for _ in range(count)]
            channels, size = width, (size + 1) // 2
        super().__init__(
            *layers,
            nn.BatchNorm2d(channels),
            nn.Flatten(),
            nn.Dropout(dropout),
            nn.Linear(channels * size * size, dimension, bias=False),
            nn.BatchNorm1d(dimension),
        )
