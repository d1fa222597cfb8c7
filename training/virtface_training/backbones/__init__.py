"""A backbone takes N × 3 × size × size RGB in [-1, 1], and returns N × dimension features of any length."""

from torch import nn

from virtface_models.errors import InvalidRequest
from virtface_training.backbones import iresnet, resnet
from virtface_training.backbones.converted import ConvertedNet
from virtface_training.backbones.mobilefacenet import MobileFaceNet
from virtface_training.backbones.small import SmallNet
from virtface_training.recipes.settings import BackboneSpec

NAMES = ("small", "mobilefacenet", *iresnet.DEPTHS, *resnet.NAMES)


def build_backbone(spec: BackboneSpec, graph: bytes | None = None) -> nn.Module:
    """`graph` is the ONNX model of a backbone that comes from a pack."""
    size, dimension, dropout = spec.size, spec.dimension, spec.dropout
    if graph is not None:
        return ConvertedNet(graph, size, dropout)
    if spec.name == "small":
        return SmallNet(spec)
    if spec.name == "mobilefacenet":
        return MobileFaceNet(size=size, dimension=dimension, dropout=dropout)
    if spec.name in iresnet.DEPTHS:
        return iresnet.IResNet(iresnet.DEPTHS[spec.name], size=size, dimension=dimension, dropout=dropout)
    if spec.name in resnet.NAMES:
        return resnet.torchvision_resnet(spec.name, size=size, dimension=dimension, dropout=dropout)
    raise InvalidRequest(f"The backbone {spec.name!r} cannot be built from nothing. Use --init, or one of {NAMES}.")
