"""ArcFace (Deng et al., CVPR 2019): the face's own logit is scale × cos(θ + margin)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from virtface_training.heads.head import Logits, cross_entropy


@dataclass(frozen=True)
class ArcFace:
    scale: float = 64.0
    margin: float = 0.5

    def losses(self, logits: Logits) -> Tensor:
        cosine = logits.own / self.scale
        angle = cosine.clamp(-1 + 1e-6, 1 - 1e-6).acos() + self.margin
        # Past π the cosine rises again, which would reward a worse angle.
        penalised = torch.where(angle < math.pi, angle.cos(), cosine - self.margin * math.sin(self.margin))
        return cross_entropy(self.scale * penalised, logits.others)
