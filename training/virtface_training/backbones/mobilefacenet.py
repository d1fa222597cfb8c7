"""MobileFaceNet (Chen et al., 2018), at the widths and under the parameter names of `arcface_torch`'s `mbf`."""

from torch import Tensor, nn

from virtface_training.backbones.prelu import PReLU
from virtface_training.recipes.settings import BackboneSpec


class _Group(nn.Module):
    """Layers in a row. The nesting of groups is what spells the saved names."""

    def __init__(self, *layers: nn.Module, residual: bool = False) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.layers(x)
        return x + y if self.residual else y


def _activated(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> _Group:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return _Group(convolution, nn.BatchNorm2d(outputs), PReLU(outputs))


def _linear(inputs: int, outputs: int, kernel: int = 1, groups: int = 1) -> _Group:
    return _Group(nn.Conv2d(inputs, outputs, kernel, groups=groups, bias=False), nn.BatchNorm2d(outputs))


def _bottleneck(inputs: int, hidden: int, outputs: int, stride: int) -> _Group:
    depthwise = _activated(hidden, hidden, 3, stride, groups=hidden)
    return _Group(_activated(inputs, hidden), depthwise, _linear(hidden, outputs), residual=stride == 1)


class MobileFaceNet(nn.Sequential):
    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__()
        self.layers = nn.Sequential(_activated(3, 128, 3, 2), _activated(128, 128, 3, groups=64))
        inputs = 128
        for entry, width, hidden, depth in ((128, 128, 128, 4), (256, 256, 256, 6), (512, 256, 256, 2)):
            self.layers.append(_bottleneck(inputs, entry, width, 2))
            self.layers.append(_Group(*(_bottleneck(width, hidden, width, 1) for _ in range(depth))))
            inputs = width
        self.conv_sep = _activated(inputs, 512)
        self.dropout = nn.Dropout(spec.dropout)
        whole_map = _linear(512, 512, (spec.size + 15) // 16, groups=512)
        dense = nn.Linear(512, spec.dimension, bias=False)
        self.features = _Group(whole_map, nn.Flatten(), dense, nn.BatchNorm1d(spec.dimension))
