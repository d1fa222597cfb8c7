"""Plain softmax: loss = cross_entropy([z_1 … z_C], y)."""

from dataclasses import dataclass

from torch import Tensor

from virtface_training.heads.head import Logits, cross_entropy


@dataclass(frozen=True)
class Softmax:
    scale: float | None = None

    def losses(self, logits: Logits) -> Tensor:
        return cross_entropy(logits.own, logits.others)
