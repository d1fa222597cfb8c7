"""Adds the features of a face and of its mirror image: better embeddings for twice the work."""

import onnx
import torch
from torch import Tensor, nn


class Mirrored(nn.Module):
    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.backbone(torch.cat([images, images.flip(3)]))
        return features.reshape(2, -1, features.shape[1]).sum(0)


def is_mirrored(graph: bytes) -> bool:
    """Whether this is the export of a `Mirrored`, which alone adds to its own batch."""
    model = onnx.load_from_string(graph).graph
    joins = (node for node in model.node if node.op_type == "Concat" and node.input[0] == model.input[0].name)
    return any(onnx.helper.get_node_attr_value(node, "axis") == 0 for node in joins)
