"""One PyTorch layer for each ONNX operator that convolutional embedders use."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from virtface_training.backbones.prelu import PReLU

EXAMPLE_BATCH = 5


class Untrainable(Exception):
    """The operator is known, but not in this form."""


@dataclass(frozen=True)
class Node:
    """`values` has an example of every input, None for one left out. Those in `fixed` do not depend on the photo."""

    attributes: dict[str, Any]
    values: list[Tensor | None]
    fixed: frozenset[int]
    evaluate: Callable[[], list[Any]]
    """Gives the outputs for these examples."""

    @property
    def x(self) -> Tensor:
        return next(v for i, v in enumerate(self.values) if v is not None and i not in self.fixed)

    def optional(self, position: int) -> Tensor | None:
        value = self.values[position] if position < len(self.values) else None
        if value is not None and position not in self.fixed:
            raise Untrainable("with a setting or weight that depends on the photo")
        return value

    def weight(self, position: int) -> Tensor:
        value = self.optional(position)
        if value is None:
            raise Untrainable("without all its inputs")
        return value

    def setting(self, name: str, position: int, default: Any = None) -> Any:
        """Newer operator sets give as an input what older ones gave as an attribute."""
        value = self.optional(position)
        return self.attributes.get(name, default) if value is None else value.tolist()


class _Call(nn.Module):
    """A function without weights. Its fixed arguments are buffers, so that they follow it to a device."""

    def __init__(self, function: Callable[..., Tensor], fixed: dict[int, Tensor] | None = None) -> None:
        super().__init__()
        self.function = function
        self.positions = sorted(fixed or {})
        for position, value in (fixed or {}).items():
            self.register_buffer(f"fixed{position}", value.clone(), persistent=False)

    def forward(self, *inputs: Tensor) -> Tensor:
        arguments = list(inputs)
        for position in self.positions:
            arguments.insert(position, getattr(self, f"fixed{position}"))
        return self.function(*arguments)


def _filled(layer: nn.Module, **tensors: Tensor | None) -> nn.Module:
    with torch.no_grad():
        for name, tensor in tensors.items():
            if tensor is not None:
                getattr(layer, name).copy_(tensor)
    return layer


def _window_padding(node: Node, kernel: Sequence[int]) -> tuple[int, int, int, int]:
    """Left, right, top, bottom."""
    if node.x.ndim != 4:
        raise Untrainable("in other than two dimensions")
    mode = node.attributes.get("auto_pad", b"NOTSET")
    if not mode.startswith(b"SAME"):
        top, left, bottom, right = node.attributes.get("pads", (0, 0, 0, 0))
        return left, right, top, bottom
    sides = []
    for axis in (1, 0):
        stride, dilation = (node.attributes.get(name, (1, 1))[axis] for name in ("strides", "dilations"))
        length = node.x.shape[2 + axis]
        total = max(0, (math.ceil(length / stride) - 1) * stride + (kernel[axis] - 1) * dilation + 1 - length)
        sides += sorted((total // 2, total - total // 2), reverse=mode == b"SAME_LOWER")
    return sides[0], sides[1], sides[2], sides[3]


def _conv(node: Node) -> nn.Module:
    weight, bias, groups = node.weight(1), node.optional(2), node.attributes.get("group", 1)
    left, right, top, bottom = padding = _window_padding(node, weight.shape[2:])
    even = left == right and top == bottom
    layer = nn.Conv2d(
        weight.shape[1] * groups,
        weight.shape[0],
        (weight.shape[2], weight.shape[3]),
        stride=node.attributes.get("strides", 1),
        padding=(top, left) if even else 0,
        dilation=node.attributes.get("dilations", 1),
        groups=groups,
        bias=bias is not None,
    )
    _filled(layer, weight=weight, bias=bias)
    return layer if even else nn.Sequential(nn.ZeroPad2d(padding), layer)


def _batch_norm(node: Node) -> nn.Module:
    kind = nn.BatchNorm2d if node.x.ndim == 4 else nn.BatchNorm1d
    # ONNX's momentum is the share that is kept; PyTorch's is the share that is replaced.
    momentum = 1 - node.attributes.get("momentum", 0.9)
    layer = kind(node.x.shape[1], eps=node.attributes.get("epsilon", 1e-5), momentum=momentum)
    weight, bias, mean, variance = (node.weight(position).flatten() for position in range(1, 5))
    return _filled(layer, weight=weight, bias=bias, running_mean=mean, running_var=variance)


def _prelu(node: Node) -> nn.Module:
    slopes = node.weight(1).flatten()
    return _filled(PReLU(len(slopes)), weight=slopes)


def _dense(node: Node) -> nn.Module:
    """Gemm, and MatMul, which is Gemm at its defaults."""
    weight, bias = node.weight(1), node.optional(2)
    if node.attributes.get("transA") or weight.ndim != 2:
        raise Untrainable("as other than a dense layer")
    weight = (weight if node.attributes.get("transB") else weight.T) * node.attributes.get("alpha", 1)
    if bias is not None:
        bias = bias.flatten() * node.attributes.get("beta", 1)
    return _filled(nn.Linear(weight.shape[1], weight.shape[0], bias=bias is not None), weight=weight, bias=bias)


def _max_pool(node: Node) -> nn.Module:
    get, kernel = node.attributes.get, node.attributes["kernel_shape"]
    left, right, top, bottom = padding = _window_padding(node, kernel)
    pool = partial(nn.MaxPool2d, kernel, get("strides", 1), dilation=get("dilations", 1))
    if left == right and top == bottom:
        return pool(padding=(top, left), ceil_mode=bool(get("ceil_mode")))
    return nn.Sequential(nn.ConstantPad2d(padding, -math.inf), pool(ceil_mode=bool(get("ceil_mode"))))


def _average_pool(node: Node) -> nn.Module:
    get, kernel = node.attributes.get, node.attributes["kernel_shape"]
    left, right, top, bottom = _window_padding(node, kernel)
    if left != right or top != bottom:
        raise Untrainable("with uneven padding")
    return nn.AvgPool2d(kernel, get("strides", 1), (top, left), bool(get("ceil_mode")), bool(get("count_include_pad")))


def _pad(node: Node) -> nn.Module:
    if node.attributes.get("mode", b"constant") != b"constant" or node.optional(3) is not None:
        raise Untrainable("with other than a constant on all axes")
    pads, rank = node.setting("pads", 1), node.x.ndim
    sides = [pads[axis + end] for axis in reversed(range(rank)) for end in (0, rank)]
    return _Call(partial(functional.pad, pad=sides, value=node.setting("value", 2, 0.0)))


def _reshape(node: Node) -> nn.Module:
    """Only the length that holds the batch varies, so an example gives all others."""
    shape = list(node.evaluate()[0].shape)
    varying = [axis for axis, length in enumerate(shape) if length % EXAMPLE_BATCH == 0]
    if not varying:
        raise Untrainable("so that it mixes the photos of a batch")
    shape[varying[0]] = -1
    return _Call(partial(torch.reshape, shape=shape))


def _gather(node: Node) -> nn.Module:
    axis, indices = node.attributes.get("axis", 0), node.weight(1)
    if indices.ndim != 1:
        raise Untrainable("with other than a list of indices")
    return _picked(axis, indices % node.x.shape[axis])


def _slice(node: Node) -> nn.Module:
    starts, ends = node.setting("starts", 1), node.setting("ends", 2)
    axes, steps = node.setting("axes", 3, range(len(starts))), node.setting("steps", 4, [1] * len(starts))
    if any(axis % node.x.ndim == 0 for axis in axes):
        raise Untrainable("across the photos of a batch")
    picks = [
        _picked(axis, torch.tensor(range(node.x.shape[axis])[start:end:step]))
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)
    ]
    return nn.Sequential(*picks)


def _picked(axis: int, indices: Tensor) -> nn.Module:
    return _Call(lambda x, chosen: x.index_select(axis, chosen), {1: indices})


def _reduction(function: Callable[..., Tensor]) -> Callable[[Node], nn.Module]:
    return lambda node: _Call(
        partial(function, dim=node.setting("axes", 1), keepdim=bool(node.attributes.get("keepdims", 1)))
    )


def _on_all_inputs(function: Callable[..., Tensor], node: Node) -> nn.Module:
    return _Call(function, {position: node.weight(position) for position in node.fixed})


def _hard_sigmoid(node: Node) -> nn.Module:
    slope, offset = node.attributes.get("alpha", 0.2), node.attributes.get("beta", 0.5)
    return _Call(lambda x: (x * slope + offset).clamp(0, 1))


LAYERS: dict[str, Callable[[Node], nn.Module]] = {
    "Conv": _conv,
    "BatchNormalization": _batch_norm,
    "PRelu": _prelu,
    "Gemm": _dense,
    "MatMul": _dense,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "GlobalAveragePool": lambda _: nn.AdaptiveAvgPool2d(1),
    "Pad": _pad,
    "Reshape": _reshape,
    "Flatten": _reshape,
    "Squeeze": _reshape,
    "Unsqueeze": _reshape,
    "Gather": _gather,
    "Slice": _slice,
    "Transpose": lambda node: _Call(partial(torch.permute, dims=node.attributes["perm"])),
    "Concat": lambda node: _on_all_inputs(lambda *parts: torch.cat(parts, node.attributes["axis"]), node),
    "Identity": lambda _: nn.Identity(),
    "Dropout": lambda _: nn.Identity(),
    "Expand": lambda node: _Call(partial(torch.broadcast_to, size=(-1, *node.setting("shape", 1)[1:]))),
    "Relu": lambda _: nn.ReLU(),
    "LeakyRelu": lambda node: nn.LeakyReLU(node.attributes.get("alpha", 0.01)),
    "Sigmoid": lambda _: nn.Sigmoid(),
    "Tanh": lambda _: nn.Tanh(),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda _: nn.Hardswish(),
    "Clip": lambda node: _Call(partial(torch.clamp, min=node.setting("min", 1), max=node.setting("max", 2))),
    "Add": partial(_on_all_inputs, torch.add),
    "Sub": partial(_on_all_inputs, torch.sub),
    "Mul": partial(_on_all_inputs, torch.mul),
    "Div": partial(_on_all_inputs, torch.div),
    "Pow": partial(_on_all_inputs, torch.pow),
    "Max": partial(_on_all_inputs, torch.maximum),
    "Sqrt": partial(_on_all_inputs, torch.sqrt),
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduction(torch.sum),
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "LpNormalization": lambda node: _Call(
        partial(functional.normalize, p=node.attributes.get("p", 2), dim=node.attributes.get("axis", -1))
    ),
}
"""Each layer is called with the inputs that depend on the photo, in their order."""
