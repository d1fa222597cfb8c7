"""Virtual softmax (Chen, Deng and Shen, "Virtual Class Enhanced Discriminative Embedding Learning", NeurIPS 2018).

    z_j = W_j · x        z_virtual = ‖W_y‖ ‖x‖        loss = cross_entropy([z_1 … z_C, z_virtual], y)

In the paper the virtual class lies along x itself, so z_y reaches it only at angle 0. The angle α and the margin m are
ours. With both sides normalised to a scale s:

    z_y = s cos θ_y        z_j = s (cos θ_j + m)        z_virtual = s cos α
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from virtface_training.heads.head import Logits, cross_entropy, to_scale
from virtface_training.recipes.settings import HeadSpec


@dataclass(frozen=True)
class Virtual:
    scale: float | None = None
    angle: float = 0.0
    """In degrees. The virtual class pulls a face to within this of its class vector, and then lets go."""
    margin: float = 0.0
    """Added to the cosine of each real rival."""
    virtual_weight: float = 1.0
    """Under 1, the rest of the loss is that of the real classes alone."""
    clip: float | None = None
    """Caps the virtual logit. Past the cap, the method decays to plain softmax."""

    def rivals(self, others: Tensor, norms: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of the other real classes, each or as their log-sum-exp, and that of the virtual class."""
        virtual = norms * math.cos(math.radians(self.angle))
        return others + self.margin * norms, virtual if self.clip is None else virtual.clamp(max=self.clip)

    def losses(self, logits: Logits) -> Tensor:
        real, virtual = self.rivals(logits.others, logits.norms)
        with_virtual = cross_entropy(logits.own, torch.logaddexp(real, virtual))
        return self.virtual_weight * with_virtual + (1 - self.virtual_weight) * cross_entropy(logits.own, real)


class VirtualSoftmax(nn.Module):
    """For any loop: `head(x, y)` gives N × (C + 1) logits for `cross_entropy`, the virtual class last.

    The defaults are the paper's. `angle` is in degrees.
    """

    def __init__(
        self, feat_dim: int, num_classes: int, *, scale: float | None = None, angle: float = 0, margin: float = 0
    ) -> None:
        super().__init__()
        HeadSpec(scale=scale, angle=angle, margin=margin)  # raises a ValueError for what a recipe would refuse
        self.formula = Virtual(scale, angle, margin)
        self.weight = nn.Parameter(torch.empty(num_classes, feat_dim).normal_(std=0.01))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        # In 16 bits, the own logit could not be told from the virtual one that it approaches.
        dtype, own = torch.promote_types(x.dtype, torch.float32), y[:, None]
        with torch.autocast(x.device.type, enabled=False):
            x, vectors = to_scale(x.to(dtype), self.weight.to(dtype), self.formula.scale)
            logits = x @ vectors.T
            real, virtual = self.formula.rivals(logits, (x.norm(dim=1) * vectors[y].norm(dim=1))[:, None])
            return torch.cat([real.scatter(1, own, logits.gather(1, own)), virtual], 1)
