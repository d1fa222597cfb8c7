"""YuNet (Wu, Peng and Yu, 2023), from its ONNX file or as the `yuface` package. It knows faces of 10 to 300 pixels."""

import math
import threading
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

from virtface_models.errors import Unavailable
from virtface_models.runtime import detector_network
from virtface_models.sighting import Sighting, distinct

FAINTEST = 0.5
_STRIDES = (8, 16, 32)


class Detector(Protocol):
    name: str

    def __call__(self, image: Image.Image) -> list[Sighting]:
        """What may be an upright face in an RGB image, surest first."""


def load_detector(file: Path | None, device: str) -> Detector:
    if file:
        return YuNet(file, device)
    if device == "cpu" and find_spec("yuface"):
        return Yuface()
    raise Unavailable(
        "No face detector" + (" that runs on a GPU" if device == "cuda" else "") + ": the model hub did not give "
        "face_detection_yunet_2023mar.onnx. Download it from huggingface.co/opencv/face_detection_yunet, and set "
        "VIRTFACE_WEIGHTS_DIR to the folder that holds it."
    )


class YuNet:
    name = "yunet"

    def __init__(self, file: Path, device: str) -> None:
        self._network = detector_network(_any_size_graph(file), device)

    def __call__(self, image: Image.Image) -> list[Sighting]:
        width, height = (math.ceil(side / _STRIDES[-1]) * _STRIDES[-1] for side in image.size)
        padded = image if image.size == (width, height) else image.crop((0, 0, width, height))
        planes = b"".join(padded.tobytes("raw", channel) for channel in "BGR")
        cells = self._network(np.frombuffer(planes, np.uint8).reshape(1, 3, height, width))[0]
        (hits,) = (cells[0] > FAINTEST).nonzero()
        sightings = []
        for index, (score, x, y, log_width, log_height, *points) in zip(
            hits.tolist(), cells[:, hits].T.tolist(), strict=True
        ):
            cell, stride = _cell_at(index, width, height)
            sightings.append(
                Sighting(
                    center=(cell + complex(x, y)) * stride,
                    width=math.exp(log_width) * stride,
                    height=math.exp(log_height) * stride,
                    landmarks=tuple((cell + complex(*points[i : i + 2])) * stride for i in range(0, 10, 2)),
                    confidence=score,
                )
            )
        return distinct(sightings)


class Yuface:
    name = "yuface"

    def __init__(self) -> None:
        from yuface.yuface import detect

        self._detect = detect
        self._lock = threading.Lock()

    def __call__(self, image: Image.Image) -> list[Sighting]:
        # It silently misreads an array that is not contiguous.
        pixels = np.frombuffer(image.tobytes("raw", "BGR"), np.uint8).reshape(image.height, image.width, 3)
        with self._lock:
            rows = self._detect(pixels).astype(np.int16).tolist()
        return distinct(
            Sighting(
                center=complex(x + width / 2, y + height / 2),
                width=width,
                height=height,
                # It cuts off fractions.
                landmarks=tuple(complex(points[i] + 0.5, points[i + 1] + 0.5) for i in range(0, 10, 2)),
                confidence=(percent + 0.5) / 100,
            )
            for percent, x, y, width, height, *points in rows
            if percent >= FAINTEST * 100 and width > 0 and height > 0
        )


def _cell_at(index: int, width: int, height: int) -> tuple[complex, int]:
    for stride in _STRIDES:
        row, column = divmod(index, width // stride)
        if row < height // stride:
            break
        index -= (width // stride) * (height // stride)
    return complex(column, row), stride


def _any_size_graph(file: Path) -> bytes:
    """The file declares one 640×640 image. This takes batches of any size as bytes, and gives 15 numbers a cell."""
    model = onnx.load_model_from_string(file.read_bytes())
    graph = model.graph
    made_by = {node.output[0]: node for node in graph.node}
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = [helper.make_node("Cast", ["pixels"], [graph.input[0].name], to=onnx.TensorProto.FLOAT)]
    heads, head_nodes = set(), []
    for stride in _STRIDES:
        # Each of four outputs has its own two thin convolutions. Joined into 16 channels they fill a vector register.
        chains = []
        for name in ("cls", "obj", "bbox", "kps"):
            chain = [made_by[f"{name}_{stride}"]]
            while sum(node.op_type == "Conv" for node in chain) < 2:
                chain.insert(0, made_by[chain[0].input[0]])
            chains.append(chain)
            heads |= {node.output[0] for node in chain}
        source = chains[0][0].input[0]
        for layer, options in enumerate(({}, {"group": 16, "pads": [1] * 4})):
            names = [f"head_{stride}_{layer}_{part}" for part in ("weight", "bias", "output")]
            for place in (0, 1):
                weights[names[place]] = np.concatenate([weights[chain[layer].input[place + 1]] for chain in chains])
            head_nodes.append(helper.make_node("Conv", [source, *names[:2]], names[2:], **options))
            source = names[2]
        head_nodes.append(helper.make_node("Reshape", [source, "flat"], [f"cells_{stride}"]))
    weights["flat"] = np.array([0, 0, -1], np.int64)
    nodes += [node for node in graph.node if node.output[0] not in heads]
    nodes += [
        *head_nodes,
        helper.make_node("Concat", [f"cells_{stride}" for stride in _STRIDES], ["raw"], axis=2),
        helper.make_node("Split", ["raw"], ["class", "object", "shape"], axis=1, split=[1, 1, 14]),
        helper.make_node("Sigmoid", ["class"], ["is_face"]),
        helper.make_node("Sigmoid", ["object"], ["fits"]),
        helper.make_node("Mul", ["is_face", "fits"], ["both"]),
        helper.make_node("Sqrt", ["both"], ["score"]),
        helper.make_node("Concat", ["score", "shape"], ["cells"], axis=1),
    ]
    used = {name for node in nodes for name in node.input}
    graph.CopyFrom(
        helper.make_graph(
            nodes,
            "yunet",
            [helper.make_tensor_value_info("pixels", onnx.TensorProto.UINT8, ["batch", 3, "height", "width"])],
            [helper.make_tensor_value_info("cells", onnx.TensorProto.FLOAT, ["batch", 15, "count"])],
            [numpy_helper.from_array(array, name) for name, array in weights.items() if name in used],
        )
    )
    return bytes(model.SerializeToString())
