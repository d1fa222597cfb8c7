"""CosFace (Wang et al., CVPR 2018): the face's own logit is scale × (cos θ − margin)."""

from dataclasses import dataclass

from torch import Tensor

from virtface_training.heads.head import Logits, cross_entropy


@dataclass(frozen=True)
class CosFace:
    scale: float = 64.0
    margin: float = 0.35

    def losses(self, logits: Logits) -> Tensor:
        return cross_entropy(logits.own - self.scale * self.margin, logits.others)
