"""A plain 3×3 residual net. It has no depthwise layers, which train slowly on a CPU."""

import torch
from torch import Tensor, nn

from virtface_training.backbones.winograd import WinogradConv
from virtface_training.recipes.settings import BackboneSpec

_FACE_MIDDLE = 0.56
"""How far down an aligned crop the middle lies between forehead and chin."""


def _activation(name: str) -> nn.Module:
    return nn.SiLU() if name == "silu" else nn.ReLU(inplace=True)


class _Block(nn.Module):
    """With SiLU nothing follows the sum, as in IResNet."""

    def __init__(self, width: int, activation: str) -> None:
        super().__init__()
        self._rectified = activation == "relu"
        self.body = nn.Sequential(
            WinogradConv(width),
            nn.BatchNorm2d(width),
            _activation(activation),
            WinogradConv(width),
            nn.BatchNorm2d(width),
        )

    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = self.body(x).add_(x)
        return torch.relu_(total) if self._rectified else total


class _Window(nn.Module):
    """The square around the face, so that no work is spent on hair and background."""

    def __init__(self, size: int, side: int) -> None:
        super().__init__()
        top, left = min(round(_FACE_MIDDLE * size - side / 2), size - side), (size - side) // 2
        self._rows, self._columns = slice(top, top + side), slice(left, left + side)

    def forward(self, images: Tensor) -> Tensor:
        return images[:, :, self._rows, self._columns]


class SmallNet(nn.Sequential):
    """Each stage halves the map with one convolution, then runs its residual blocks."""

    def __init__(self, spec: BackboneSpec) -> None:
        channels, side = 3, round(spec.window * spec.size)
        layers: list[nn.Module] = [_Window(spec.size, side)] if side < spec.size else []
        for width, count in zip(spec.widths, spec.blocks, strict=True):
            layers += [nn.Conv2d(channels, width, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(width)]
            layers += [_activation(spec.activation), *(_Block(width, spec.activation) for _ in range(count))]
            channels, side = width, (side + 1) // 2
        super().__init__(
            *layers,
            nn.BatchNorm2d(channels),
            nn.Flatten(),
            nn.Dropout(spec.dropout),
            nn.Linear(channels * side * side, spec.dimension, bias=False),
            nn.BatchNorm1d(spec.dimension),
        )
