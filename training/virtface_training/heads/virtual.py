"""Virtual softmax (Chen, Deng and Shen, "Virtual Class Enhanced Discriminative Embedding Learning", NeurIPS 2018).

    z_j = W_j · x        z_virtual = ‖W_y‖ ‖x‖        loss = cross_entropy([z_1 … z_C, z_virtual], y)

The virtual class lies along x itself, so z_y reaches it only at angle 0, and the loss never falls below ln 2.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from virtface_training.heads.head import Logits, cross_entropy


@dataclass(frozen=True)
class VirtualSoftmax:
    scale: float | None = None
    virtual_weight: float = 1.0
    """Under 1, the rest of the loss is plain softmax's, which pushes other classes away harder."""
    clip: float | None = None
    """Caps the virtual logit. Past the cap, the method decays to plain softmax."""

    def losses(self, logits: Logits) -> Tensor:
        virtual = logits.reach if self.clip is None else logits.reach.clamp(max=self.clip)
        with_virtual = cross_entropy(logits.own, torch.logaddexp(logits.others, virtual))
        plain = cross_entropy(logits.own, logits.others)
        return self.virtual_weight * with_virtual + (1 - self.virtual_weight) * plain
