"""A pack's ONNX graph as a backbone that trains."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from torch import Tensor, nn
from torch.nn import functional

from virtface_models.errors import InvalidRequest
from virtface_models.packs.pack import Preprocessing
from virtface_training.backbones.onnx_layers import EXAMPLE_BATCH, LAYERS, Node, Untrainable


def with_backbone_input(graph: bytes, given: Preprocessing) -> bytes:
    """Put a pack's preprocessing into its graph, which then takes RGB in [-1, 1] as every backbone does."""
    model = onnx.load_from_string(graph)
    scale = 127.5 / np.array(given.std, np.float32).reshape(1, 3, 1, 1)
    shift = ((127.5 - np.array(given.mean, np.float32)) / np.array(given.std, np.float32)).reshape(1, 3, 1, 1)
    steps: list[tuple[str, Any, dict[str, Any]]] = []
    if given.channels == "BGR":
        steps.append(("Gather", np.array([2, 1, 0], np.int64), {"axis": 1}))
    if (scale != 1).any() or shift.any():
        steps += [("Mul", scale, {}), ("Add", shift, {})]
    entry = model.graph.input[0]
    for operator, constant, attributes in reversed(steps):
        before = f"{entry.name}/before_{operator}"
        model.graph.initializer.append(numpy_helper.from_array(constant, f"{before}/by"))
        model.graph.node.insert(0, helper.make_node(operator, [before, f"{before}/by"], [entry.name], **attributes))
        entry.name = before
    return model.SerializeToString()


class ConvertedNet(nn.Module):
    """Convolutions, dense layers, BatchNorm and PReLU slopes become parameters. Other constants stay fixed.

    Dropout comes before the last layer that has weights.
    """

    def __init__(self, graph: bytes, size: int, dropout: float = 0.0) -> None:
        super().__init__()
        model = onnx.load_from_string(graph)
        self.layers = nn.ModuleList()
        self._input, self._output = model.graph.input[0].name, model.graph.output[0].name
        self._wiring: list[tuple[list[str], str]] = []
        constants: dict[str, Any] = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        examples = {self._input: torch.zeros(EXAMPLE_BATCH, 3, size, size)}
        opsets = {opset.domain: opset.version for opset in model.opset_import}
        for node in _needed(model.graph):
            varying = [name for name in node.input if name in examples]
            evaluate = partial(_evaluate, node, opsets, constants, examples)
            if varying and node.op_type != "Shape":
                layer, examples[node.output[0]] = _convert(node, constants, examples, evaluate)
                self.layers.append(layer)
                self._wiring.append((varying, node.output[0]))
            else:
                constants.update(zip(node.output, evaluate(), strict=False))
        self._last_use = {name: step for step, (inputs, _) in enumerate(self._wiring) for name in inputs}
        weighted = [layer for layer in self.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
        if dropout and weighted:
            weighted[-1].register_forward_pre_hook(lambda layer, x: functional.dropout(x[0], dropout, layer.training))
        self.train()

    def forward(self, x: Tensor) -> Tensor:
        values = {self._input: x}
        for step, (layer, (inputs, output)) in enumerate(zip(self.layers, self._wiring, strict=True)):
            values[output] = layer(*(values[name] for name in inputs))
            for name in inputs:
                if self._last_use[name] == step:
                    values.pop(name, None)
        return values[self._output].flatten(1)


def _needed(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Leave out what the embedding does not depend on: its parameters would never get a gradient."""
    wanted, nodes = {graph.output[0].name}, []
    for node in reversed(graph.node):
        if wanted.intersection(node.output):
            wanted.update(name for name in node.input if name)
            nodes.append(node)
    return nodes[::-1]


def _evaluate(
    node: onnx.NodeProto, opsets: dict[str, int], constants: dict[str, Any], examples: dict[str, Tensor]
) -> Any:
    """As a graph, because a lone node would be read by the newest operator set."""
    known = {name: examples[name].numpy() if name in examples else constants[name] for name in node.input if name}
    return ReferenceEvaluator(helper.make_graph([node], "", [], []), opsets=opsets).run(node.output, known)


@torch.no_grad()
def _convert(
    node: onnx.NodeProto, constants: dict[str, Any], examples: dict[str, Tensor], evaluate: Callable[[], Any]
) -> tuple[nn.Module, Tensor]:
    cure = "It can be served, but not fine-tuned. Start from its PyTorch weights or from another model."
    if node.op_type not in LAYERS or node.domain not in ("", "ai.onnx"):
        raise InvalidRequest(f"The model uses the ONNX operator {node.op_type}, which we cannot train. {cure}")
    values = [torch.tensor(constants[name]) if name in constants else examples.get(name) for name in node.input]
    fixed = frozenset(position for position, name in enumerate(node.input) if name in constants)
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    try:
        layer = LAYERS[node.op_type](Node(attributes, values, fixed, evaluate)).eval()
        return layer, layer(*(examples[name] for name in node.input if name in examples))
    except (Untrainable, RuntimeError, KeyError, TypeError, ValueError) as error:
        form = error if isinstance(error, Untrainable) else f"in an unusual form ({error})"
        detail = f"The model uses the ONNX operator {node.op_type} {form}, which we cannot train. {cure}"
        raise InvalidRequest(detail) from error
