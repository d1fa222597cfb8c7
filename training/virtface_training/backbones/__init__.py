"""A backbone takes N × 3 × size × size RGB in [-1, 1], and returns N × dimension features of any length."""

from collections.abc import Callable
from typing import get_args

from torch import nn

from virtface_models.errors import InvalidRequest
from virtface_training.backbones.converted import ConvertedNet
from virtface_training.backbones.iresnet import DEPTHS, IResNet
from virtface_training.backbones.mobilefacenet import MobileFaceNet
from virtface_training.backbones.small import SmallNet
from virtface_training.recipes.settings import BackboneSpec, ResNetName


def _resnet(spec: BackboneSpec) -> nn.Module:
    """torchvision's, with the output layers that faces need."""
    from torchvision.models import get_model

    net: nn.Module = get_model(spec.name, weights=None, zero_init_residual=True)
    channels = net.get_parameter("fc.weight").shape[1]
    # In an aligned crop each place has its own meaning, which average pooling would throw away.
    net.avgpool = nn.BatchNorm2d(channels)
    net.fc = nn.Sequential(
        nn.Dropout(spec.dropout),
        nn.Linear(channels * ((spec.size + 31) // 32) ** 2, spec.dimension, bias=False),
        nn.BatchNorm1d(spec.dimension),
    )
    return net


_BUILDERS: dict[str, Callable[[BackboneSpec], nn.Module]] = {"small": SmallNet, "mobilefacenet": MobileFaceNet}
_BUILDERS |= dict.fromkeys(DEPTHS, IResNet) | dict.fromkeys(get_args(ResNetName), _resnet)
NAMES = tuple(_BUILDERS)


def build_backbone(spec: BackboneSpec, graph: bytes | None = None) -> nn.Module:
    """`graph` is the ONNX model of a backbone that comes from a pack."""
    if graph is not None:
        return ConvertedNet(graph, spec.size, spec.dropout)
    if spec.name not in NAMES:
        raise InvalidRequest(f"The backbone {spec.name!r} cannot be built from nothing. Use --init, or one of {NAMES}.")
    return _BUILDERS[spec.name](spec)
