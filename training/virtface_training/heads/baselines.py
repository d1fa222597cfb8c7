"""The usual heads, against which virtual softmax is measured."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from virtface_training.heads.head import Logits, cross_entropy


@dataclass(frozen=True)
class Softmax:
    scale: float | None = None

    def losses(self, logits: Logits) -> Tensor:
        return cross_entropy(logits.own, logits.others)


@dataclass(frozen=True)
class CosFace:
    """Wang et al., CVPR 2018: the face's own logit is scale × (cos θ − margin)."""

    scale: float = 64.0
    margin: float = 0.35

    def losses(self, logits: Logits) -> Tensor:
        return cross_entropy(logits.own - self.scale * self.margin, logits.others)


@dataclass(frozen=True)
class ArcFace:
    """Deng et al., CVPR 2019: the face's own logit is scale × cos(θ + margin)."""

    scale: float = 64.0
    margin: float = 0.5

    def losses(self, logits: Logits) -> Tensor:
        cosine = logits.own / self.scale
        angle = cosine.clamp(-1 + 1e-6, 1 - 1e-6).acos() + self.margin
        # Past π the cosine rises again, which would reward a worse angle.
        penalised = torch.where(angle < math.pi, angle.cos(), cosine - self.margin * math.sin(self.margin))
        return cross_entropy(self.scale * penalised, logits.others)
