"""Takes a pack of the `small` backbone back into that backbone's own layers.

Export folds each BatchNorm into the layer before it. Without them, a net bears only the gentle rates of fine-tuning.
"""

from typing import Any

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from virtface_models.errors import InvalidRequest

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d)
# BatchNorm hides a filter's length from the output, but the length sets how far a step turns it. Muon ends near this.
_FILTER_LENGTH = 1.5
_EPSILON = 1e-5


@torch.no_grad()
def unfold(graph: bytes, backbone: nn.Module) -> None:
    """Afterwards `backbone.eval()` computes what the graph does, less any mirroring."""
    model = onnx.load_from_string(graph).graph
    constants = {tensor.name: torch.tensor(numpy_helper.to_array(tensor)) for tensor in model.initializer}
    layers = (module for module in backbone.modules() if isinstance(module, (nn.Conv2d, nn.Linear, *BATCH_NORMS)))
    try:
        for node in (node for node in model.node if node.op_type in ("Conv", "Gemm", "BatchNormalization")):
            layer, stored = next(layers), [constants[name] for name in node.input if name in constants]
            if not isinstance(layer, BATCH_NORMS):
                weight, bias = stored
                gain = weight.flatten(1).norm(dim=1).clamp(min=1e-12) / _FILTER_LENGTH
                layer.load_state_dict({"weight": weight / gain.view(-1, *[1] * (weight.ndim - 1))})
                layer, stored = next(layers), [gain, bias, torch.zeros_like(gain), torch.full_like(gain, 1 - _EPSILON)]
            layer.load_state_dict(dict(zip(("weight", "bias", "running_mean", "running_var"), stored, strict=True)))
        if next(layers, None) is not None:
            raise ValueError("the pack has fewer layers")
    except (StopIteration, RuntimeError, ValueError) as error:
        raise InvalidRequest(
            "The pack's layers are not those of this recipe's backbone. Give backbone.widths, blocks, window and "
            "dimension as the pack was trained with, or set backbone.unfold=false."
        ) from error


@torch.no_grad()
def remeasure_statistics(backbone: nn.Module, images: Tensor) -> None:
    """Gives each BatchNorm the statistics of `images`, and the scale and bias that leave its output as it was."""

    def remeasure(norm: Any, inputs: tuple[Tensor]) -> None:
        variance, mean = torch.var_mean(inputs[0].transpose(0, 1).flatten(1), dim=1)
        gain = norm.weight / (norm.running_var + norm.eps).sqrt()
        norm.bias.add_(gain * (mean - norm.running_mean))
        norm.weight.copy_(gain * (variance + norm.eps).sqrt())
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance)

    hooks = [norm.register_forward_pre_hook(remeasure) for norm in backbone.modules() if isinstance(norm, BATCH_NORMS)]
    backbone.eval()(images)
    for hook in hooks:
        hook.remove()
