"""Which optimiser moves which weights, and how fast at each step."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer

from virtface_training.recipes.settings import OptimizerSpec, ScheduleSpec
from virtface_training.step.muon import Muon

_BETAS = 0.9, 0.999


def backbone_optimizers(backbone: nn.Module, spec: OptimizerSpec, precision: torch.dtype) -> list[Optimizer]:
    """Biases, BatchNorm scales and PReLU slopes never decay."""
    trained = [weight for weight in backbone.parameters() if weight.requires_grad]
    matrices = [weight for weight in trained if weight.squeeze().ndim > 1]
    vectors = [weight for weight in trained if weight.squeeze().ndim <= 1]
    if spec.name == "muon":
        dtype = torch.bfloat16 if precision == torch.bfloat16 else torch.float32
        muon = Muon(matrices, lr=spec.rate, weight_decay=spec.decay, dtype=dtype)
        return [muon, AdamW([{"params": vectors}], lr=spec.vector_rate, weight_decay=0)]
    groups = [{"params": matrices, "weight_decay": spec.decay}, {"params": vectors, "weight_decay": 0}]
    return [AdamW(groups, lr=spec.rate) if spec.name == "adamw" else SGD(groups, lr=spec.rate, momentum=0.9)]


class _SampledAdamW(Optimizer):
    """Moves and decays only the rows that a step sampled. `SparseAdam` would have the host wait for the GPU."""

    def __init__(self, vectors: Tensor, *, lr: float, weight_decay: float) -> None:
        super().__init__([vectors], {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        (vectors,) = group["params"]
        rows, gradient, state = vectors.grad.indices()[0], vectors.grad.values(), self.state[vectors]
        if not state:
            state.update(step=0, exp_avg=torch.zeros_like(vectors), exp_avg_sq=torch.zeros_like(vectors))
        state["step"] += 1
        first, second = (1 - beta ** float(state["step"]) for beta in _BETAS)
        mean = state["exp_avg"].index_select(0, rows).lerp_(gradient, 1 - _BETAS[0])
        square = state["exp_avg_sq"].index_select(0, rows).lerp_(gradient.square(), 1 - _BETAS[1])
        state["exp_avg"].index_copy_(0, rows, mean)
        state["exp_avg_sq"].index_copy_(0, rows, square)
        moved = vectors.index_select(0, rows).mul_(1 - group["lr"] * group["weight_decay"])
        moved.addcdiv_(mean, square.sqrt_().add_(1e-8), value=-group["lr"] * second**0.5 / first)
        vectors.index_copy_(0, rows, moved)


def class_optimizer(vectors: Tensor, spec: OptimizerSpec, *, sampled: bool) -> Optimizer:
    if sampled:
        return _SampledAdamW(vectors, lr=spec.head_rate, weight_decay=spec.head_decay)
    return AdamW([vectors], lr=spec.head_rate, weight_decay=spec.head_decay, fused=not vectors.is_meta)


def rate_factor(step: int, steps: int, spec: ScheduleSpec) -> float:
    """Linear warm-up, a plateau, then linear decay over the last `cooldown` of the run."""
    return min(1.0, (step + 1) / max(1, spec.warmup_steps), (steps - step) / max(1.0, steps * spec.cooldown))
