"""Wraps someone else's ArcFace-style ONNX file as a pack, after checking that it runs as serving will run it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, checker, external_data_helper, helper, numpy_helper
from onnx.shape_inference import infer_shapes
from pydantic import ValidationError

from virtface_models.errors import InvalidPack, InvalidRequest, NotFound, TooLarge
from virtface_models.faces import CROP_SIZE, Floats
from virtface_models.packs import graphs
from virtface_models.packs.manifest import first_problem
from virtface_models.packs.pack import MOST_BYTES, Pack, Preprocessing, require_empty, write_pack
from virtface_models.runtime.onnx_runtime import OnnxRuntimeNetwork

IMPORTED = "Imported from"
"""How the description of an imported pack begins."""
_TRIAL_FACES = 3


def import_onnx(
    file: Path,
    folder: Path,
    *,
    channels: Literal["RGB", "BGR"] = "RGB",
    size: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    origin: str | None = None,
    **about: str,
) -> Pack:
    """`about` is the manifest's name, licence and training data.

    `mean` and `std` default to 127.5, or to 0 and 1 for a graph that centres its pixels itself.
    """
    require_empty(folder)
    data = _gathered(file)
    model = graphs.runnable(data, free_batch=False)
    if _from_mxnet(model) | _to_planes(model) | _to_vectors(model):
        data = model.SerializeToString()
    centred = _centres_pixels(model)
    size = size or graphs.shape_of(model.graph.input[0])[2] or CROP_SIZE
    mean, std = mean or [0 if centred else 127.5], std or [1 if centred else 127.5]
    mean, std = ([*values] * 3 if len(values) == 1 else values for values in (mean, std))
    try:
        preprocessing = Preprocessing.model_validate({"size": size, "channels": channels, "mean": mean, "std": std})
    except ValidationError as error:
        raise InvalidRequest(f"The model's input cannot be described so: {first_problem(error)}.") from None
    dimension = graphs.dimension_of(model, size=preprocessing.size)
    if not _takes_any_batch(data, model, preprocessing):
        data = _face_by_face(model, preprocessing.size, dimension).SerializeToString()
        if not _takes_any_batch(data, model, preprocessing):
            raise InvalidPack("A face's embedding depends on the rest of its batch. Export the model in eval mode.")
    description = f"{IMPORTED} {origin or file.name}".encode(errors="replace").decode()
    return write_pack(folder, data, half=False, input=preprocessing, description=description, **about)


def _gathered(file: Path) -> bytes:
    """The file as it is, or with the weights that lie in files beside it taken in."""
    if not file.is_file():
        raise NotFound(f"{file} is not a file. Give an ONNX model.")
    total = file.stat().st_size
    _check_size(total)
    data = file.read_bytes()
    model = graphs.parse(data)
    outside = [t for t in graphs.parts(model, TensorProto) if t.data_location == TensorProto.EXTERNAL]
    home = file.parent.resolve()
    for location in {entry.value for t in outside for entry in t.external_data if entry.key == "location"}:
        if "\0" in location or not (home / location).resolve().is_relative_to(home):
            raise InvalidPack(f"{file} takes weights from {location!r}, outside its own folder, which is not allowed.")
        if not (home / location).is_file():
            raise InvalidPack(f"{file} keeps its weights in {location}, which is missing. Put that file beside it.")
        _check_size(total := total + (home / location).stat().st_size)
    for tensor in outside:
        try:
            external_data_helper.load_external_data_for_tensor(tensor, str(home))
        except (ValueError, checker.ValidationError) as error:
            raise InvalidPack(f"The weights beside {file} cannot be read ({error}). Export it again.") from None
        tensor.data_location = TensorProto.DEFAULT
        del tensor.external_data[:]
    return model.SerializeToString() if outside else data


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise TooLarge("The model is over 1 GiB, the most that a pack holds.")


def _from_mxnet(model: ModelProto) -> bool:
    """MXNet means one value for each channel, but exports BatchNorm and PReLU otherwise. Says if anything changed."""
    graph, changed = model.graph, False
    flat = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 1 and tensor.dims[0] > 1}
    slopes = [node for node in graph.node if node.op_type == "PRelu" and node.input[1] in flat]
    for node in graph.node:
        for option in node.attribute:
            if (node.op_type, option.name, option.i) == ("BatchNormalization", "spatial", 0) and node.input[1] in flat:
                option.i, changed = 1, True
    shapes = {value.name: graphs.shape_of(value) for value in infer_shapes(model).graph.value_info} if slopes else {}
    for node in slopes:
        slope, shape = numpy_helper.to_array(flat[node.input[1]]), shapes.get(node.input[0], [])
        if len(shape) == 4 and shape[1] == len(slope) != shape[3]:
            node.input[1], changed = f"{node.output[0]}.slopes", True
            graph.initializer.append(numpy_helper.from_array(slope.reshape(-1, 1, 1), node.input[1]))
    return changed


def _to_planes(model: ModelProto) -> bool:
    """Put float32 N × 3 × size × size in front of a Keras-style or integer input. Says whether anything changed."""
    graph = model.graph
    given = graph.input[0]
    shape, kind = graphs.shape_of(given), given.type.tensor_type.elem_type
    last = len(shape) == 4 and shape[3] == 3
    if last:
        shape = [shape[0], 3, shape[1], shape[2]]
    if len(shape) != 4 or shape[1] not in (3, None) or shape[2] != shape[3]:
        raise InvalidPack(f"The model's input has the shape {shape}, and an embedder takes square colour images.")
    if not last and kind == TensorProto.FLOAT:
        return False
    order = [0, 2, 3, 1] if last else [0, 1, 2, 3]
    graph.node.insert(0, helper.make_node("Cast", ["virtface.ordered"], [given.name], to=kind))
    graph.node.insert(0, helper.make_node("Transpose", ["virtface.faces"], ["virtface.ordered"], perm=order))
    given.CopyFrom(helper.make_tensor_value_info("virtface.faces", TensorProto.FLOAT, shape))
    return True


def _to_vectors(model: ModelProto) -> bool:
    """Flatten the N × dimension × 1 × 1 of a net that ends in a convolution. Says whether anything changed."""
    output = model.graph.output[0]
    shape = graphs.shape_of(output)
    if shape[2:] != [1, 1]:
        return False
    model.graph.node.append(helper.make_node("Flatten", [output.name], ["virtface.vectors"]))
    output.CopyFrom(helper.make_tensor_value_info("virtface.vectors", TensorProto.FLOAT, shape[:2]))
    return True


def _centres_pixels(model: ModelProto) -> bool:
    """Models from MXNet begin by taking 127.5 from each pixel, and doing it twice ruins them without an error."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    pixels = model.graph.input[0].name
    for node in model.graph.node:
        if pixels not in node.input or node.op_type == "Shape":
            continue
        if node.op_type not in ("Identity", "Cast", "Transpose"):
            values = [np.abs(numpy_helper.to_array(stored[name])) for name in node.input if name in stored]
            if node.op_type not in ("Sub", "Add", "Div", "Mul") or not values:
                return False
            return bool(values[0].max() < 0.05 if node.op_type == "Mul" else values[0].min() > 20)
        pixels = node.output[0]
    return False


def _takes_any_batch(data: bytes, original: ModelProto, given: Preprocessing) -> bool:
    """Whether the stored form gives, for one face and for several, what the original gives for each face alone."""
    pixels = np.random.default_rng(0).integers(256, size=(_TRIAL_FACES, given.size, given.size, 3))
    faces = ((pixels - given.mean) / given.std).transpose(0, 3, 1, 2).astype(np.float32)
    batch = graphs.shape_of(original.graph.input[0])[0] or 1
    network = OnnxRuntimeNetwork(original.SerializeToString())
    wanted = np.stack([_run(network, face[None].repeat(batch, 0))[0] for face in faces])
    if not np.isfinite(wanted).all() or not wanted.any():
        raise InvalidPack("The model's embeddings are zero or not finite. Check --mean and --std, or export it again.")
    try:
        network = OnnxRuntimeNetwork(graphs.runnable(data).SerializeToString())
        found = [_run(network, faces[:count]) for count in (1, _TRIAL_FACES)]
    except InvalidPack:
        return False
    near = 1e-3 * np.abs(wanted).max()
    return all(
        rows.shape == wanted[:count].shape and np.allclose(rows, wanted[:count], atol=near)
        for count, rows in zip((1, _TRIAL_FACES), found, strict=True)
    )


def _run(network: OnnxRuntimeNetwork, faces: Floats) -> Floats:
    try:
        return network(np.ascontiguousarray(faces))
    except Exception as error:  # the runtime's errors share no narrower base
        cure = "Export it again or, if it takes faces of another size, give --size."
        raise InvalidPack(f"The model does not run on {faces.shape} input: {error}. {cure}") from None


def _face_by_face(model: ModelProto, size: int, dimension: int) -> ModelProto:
    """Run a graph whose batch size is woven into it once for each face, through Scan."""

    def value(name: str, *shape: int | str) -> ValueInfoProto:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    graph = model.graph
    batch = graphs.shape_of(graph.input[0])[0] or 1
    nodes = [
        helper.make_node("Expand", ["virtface.face", "virtface.batch"], [graph.input[0].name]),
        *graph.node,
        helper.make_node("Gather", [graph.output[0].name, "virtface.first"], ["virtface.vector"]),
    ]
    constants = [
        numpy_helper.from_array(np.array([batch, 3, size, size], np.int64), "virtface.batch"),
        numpy_helper.from_array(np.array(0, np.int64), "virtface.first"),
        *graph.initializer,
    ]
    body = helper.make_graph(
        nodes, "face", [value("virtface.face", 3, size, size)], [value("virtface.vector", dimension)], constants
    )
    scan = helper.make_node("Scan", ["virtface.all_faces"], ["virtface.all_vectors"], body=body, num_scan_inputs=1)
    ends = [value("virtface.all_faces", "batch", 3, size, size)], [value("virtface.all_vectors", "batch", dimension)]
    return helper.make_model(
        helper.make_graph([scan], "faces", *ends),
        opset_imports=model.opset_import,
        ir_version=model.ir_version,
        functions=model.functions,
    )
