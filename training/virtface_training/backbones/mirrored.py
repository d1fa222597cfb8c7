"""Adds the features of a face and of its mirror image: better embeddings for twice the work."""

import torch
from torch import Tensor, nn


class Mirrored(nn.Module):
    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.backbone(torch.cat([images, images.flip(3)]))
        return features.reshape(2, -1, features.shape[1]).sum(0)
