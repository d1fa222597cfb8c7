"""Brings an embedder's ONNX graph from the form in which it is stored to one that every runtime accepts."""

import math
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper, numpy_helper

from virtface_models.errors import InvalidPack

_Part = TypeVar("_Part", bound=Message)
_FOLDED = ("Constant", "Cast", "Reshape", "DequantizeLinear")


def parse(data: bytes) -> ModelProto:
    try:
        model = ModelProto.FromString(data)
    except DecodeError:
        model = ModelProto()
    if not model.graph.node or not model.graph.output:
        raise InvalidPack("The embedder is not an ONNX model, or is cut off. Export it to ONNX again.")
    return model


def runnable(data: bytes, *, free_batch: bool = True) -> ModelProto:
    model = parse(data)
    if any(tensor.data_location == TensorProto.EXTERNAL for tensor in parts(model, TensorProto)):
        raise InvalidPack("The embedder keeps weights in other files. `virtface models import` gathers them into one.")
    graph = model.graph
    try:
        _widen(model)
        _fold_weights(graph)
        _drop_unused(graph)
        if len(graph.input) != 1:
            raise InvalidPack(f"An embedder has one input, the faces, and this model has {len(graph.input)}.")
        if free_batch:
            _free_batch(graph)
    except (ValueError, TypeError, LookupError) as error:
        raise InvalidPack(f"The embedder's weights are damaged ({error}). Export it to ONNX again.") from None
    # Version 3 requires the weights among the inputs, and a version newer than the graph needs shuts out runtimes.
    model.ir_version = max(4, helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True))
    if model.functions:
        model.ir_version = max(8, model.ir_version)
    return model


def narrowed(data: bytes) -> bytes:
    """Store weight matrices as float16, each behind a Cast, so that the file is still valid ONNX by itself."""
    model = parse(data)
    graph = model.graph
    inputs = {value.name for value in graph.input}
    for tensor in graph.initializer:
        is_matrix = tensor.data_type == TensorProto.FLOAT and len(tensor.dims) >= 2
        if not is_matrix or tensor.name in inputs or tensor.data_location == TensorProto.EXTERNAL:
            continue
        name, values = tensor.name, numpy_helper.to_array(tensor)
        # Outside this range float16 overflows, or keeps too few digits.
        if 1e-3 < np.abs(values).max(initial=0) < np.finfo(np.float16).max:
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            graph.node.insert(0, helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT))
    return bytes(model.SerializeToString())


def shape_of(value: ValueInfoProto) -> list[int | None]:
    """None stands for a free axis."""
    return [axis.dim_value if axis.dim_value > 0 else None for axis in value.type.tensor_type.shape.dim]


def dimension_of(model: ModelProto, *, size: int) -> int:
    shape = shape_of(model.graph.output[0])[1:]
    if not shape or None in shape:
        fixed = ModelProto()
        fixed.CopyFrom(model)
        for axis, length in zip(fixed.graph.input[0].type.tensor_type.shape.dim, (1, 3, size, size), strict=False):
            axis.dim_value = length
        shape = shape_of(onnx.shape_inference.infer_shapes(fixed, data_prop=True).graph.output[0])[1:]
    if len(shape) != 1 or shape[0] is None:
        raise InvalidPack("The model's output is not one vector for each face, so it is no embedder.")
    require_shapes(model, size=size, dimension=shape[0])
    return shape[0]


def require_shapes(model: ModelProto, *, size: int, dimension: int) -> None:
    for value, wanted in ((model.graph.input[0], [3, size, size]), (model.graph.output[0], [dimension])):
        found = shape_of(value)[1:]
        fits = len(found) == len(wanted) and all(a in (None, b) for a, b in zip(found, wanted, strict=True))
        if found and not fits:
            raise InvalidPack(f"The embedder's {value.name!r} has the shape {found}, but its manifest says {wanted}.")


def parts(message: Message, kind: type[_Part]) -> Iterator[_Part]:
    """Every message of that kind, however deep: tensors also lie in attributes, sub-graphs and functions."""
    if isinstance(message, kind):
        yield message
    if isinstance(message, TensorProto):  # listing its fields would copy the weights
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from parts(child, kind)


def _widen(model: ModelProto) -> None:
    for tensor in parts(model, TensorProto):
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for value in parts(model, TypeProto.Tensor):
        if value.elem_type == TensorProto.FLOAT16:
            value.elem_type = TensorProto.FLOAT
    for node in parts(model, NodeProto):
        for attribute in node.attribute:
            if node.op_type == "Cast" and attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
                attribute.i = TensorProto.FLOAT


def _fold_weights(graph: GraphProto) -> None:
    """Work out at load what the graph would otherwise do to its weights for every face."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    folded: dict[str, NDArray[Any]] = {}
    done = []
    for index, node in enumerate(graph.node):
        names = [name for name in node.input if name]
        if node.op_type not in _FOLDED or node.domain not in ("", "ai.onnx"):
            continue
        if all(name in stored or name in folded for name in names):
            result = _evaluate(node, [folded[n] if n in folded else numpy_helper.to_array(stored[n]) for n in names])
            if result is not None:
                folded[node.output[0]] = result
                done.append(index)
    for index in reversed(done):
        del graph.node[index]
    used = _used_names(graph)
    for name in [name for name in folded if name in used]:
        graph.initializer.add().CopyFrom(numpy_helper.from_array(folded.pop(name), name))


def _evaluate(node: NodeProto, inputs: list[NDArray[Any]]) -> NDArray[Any] | None:
    options = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    match node.op_type:
        case "Constant" if "value" in options:
            return numpy_helper.to_array(options["value"])
        case "Cast" if options["to"] == TensorProto.FLOAT:
            return inputs[0].astype(np.float32, copy=False)
        case "Reshape" if len(inputs) == 2 and inputs[1].all():
            return inputs[0].reshape(inputs[1])
        case "DequantizeLinear" if options.get("block_size"):
            values, axis = inputs[0].astype(np.float32), options.get("axis", 1)
            blocks = np.arange(values.shape[axis]) // options["block_size"]
            if len(inputs) > 2:
                values -= inputs[2].take(blocks, axis)
            values *= inputs[1].take(blocks, axis)
            return values
    return None


def _used_names(graph: GraphProto) -> set[str]:
    read = {name for node in parts(graph, NodeProto) for name in node.input}
    return read | {value.name for inner in parts(graph, GraphProto) for value in inner.output}


def _drop_unused(graph: GraphProto) -> None:
    """SFace lists its weights, and the names that they had before quantisation, as inputs."""
    del graph.output[1:]
    del graph.value_info[:]
    used = _used_names(graph)
    weights = {tensor.name for tensor in graph.initializer}
    for entries, wanted in ((graph.initializer, used), (graph.input, used - weights)):
        for index in reversed(range(len(entries))):
            if entries[index].name not in wanted:
                del entries[index]


def _free_batch(graph: GraphProto) -> None:
    batch = next(iter(shape_of(graph.input[0])), None)
    for value in (graph.input[0], graph.output[0]):
        for axis in value.type.tensor_type.shape.dim[:1]:
            axis.dim_param = "batch"
    if batch is None:
        return
    # An export with a fixed batch also writes that number into each Reshape. A zero there copies the incoming axis.
    stored = {tensor.name: tensor for tensor in graph.initializer}
    per_face = {graph.input[0].name}
    for node in graph.node:
        if node.op_type != "Shape" and per_face.intersection(node.input):
            per_face.update(node.output)
        if node.op_type == "Reshape" and node.input[0] in per_face and node.input[1] in stored:
            shape = numpy_helper.to_array(stored[node.input[1]]).copy()
            if len(shape) > 1 and shape[0] == batch and math.prod(shape):
                shape[0] = 0
                node.input[1] = f"{node.output[0]}.any_batch"
                graph.initializer.append(numpy_helper.from_array(shape, node.input[1]))
                del node.attribute[:]  # allowzero
    _drop_unused(graph)
