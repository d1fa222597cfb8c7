"""PReLU that trains quickly on a CPU, where PyTorch's own gradient is not vectorised and takes a third of a step."""

from typing import Any

import torch
from torch import Tensor, nn


class PReLU(nn.PReLU):
    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.requires_grad and not torch.compiler.is_compiling():
            result: Tensor = _VectorisedPReLU.apply(x, self.weight)
            return result
        return super().forward(x)


class _VectorisedPReLU(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, slopes: Tensor) -> Tensor:
        context.save_for_backward(x, slopes)
        return torch.prelu(x, slopes.to(x.dtype))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        x, slopes = context.saved_tensors
        spread = slopes.to(x.dtype).view(-1, *[1] * (x.ndim - 2))
        of_x = torch.ops.aten.threshold_backward(gradient, x, 0).lerp_(gradient, spread)
        if not context.needs_input_grad[1]:
            return of_x, None
        return of_x, x.clamp(max=0).mul_(gradient).sum_to_size(spread.shape).flatten().to(slopes.dtype)
