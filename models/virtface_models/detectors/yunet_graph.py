"""Rewrites YuNet's published ONNX graph into the one that is run."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

STRIDES = (8, 16, 32)


def any_size_graph(file: Path) -> bytes:
    """The file declares one 640×640 image. This takes batches of any size as bytes, and gives 15 numbers a cell."""
    model = onnx.load_model_from_string(file.read_bytes())
    graph = model.graph
    made_by = {node.output[0]: node for node in graph.node}
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = [helper.make_node("Cast", ["pixels"], [graph.input[0].name], to=onnx.TensorProto.FLOAT)]
    heads, head_nodes = set(), []
    for stride in STRIDES:
        # Each of four outputs has its own two thin convolutions. Joined into 16 channels they fill a vector register.
        chains = []
        for name in ("cls", "obj", "bbox", "kps"):
            chain = [made_by[f"{name}_{stride}"]]
            while sum(node.op_type == "Conv" for node in chain) < 2:
                chain.insert(0, made_by[chain[0].input[0]])
            chains.append(chain)
            heads |= {node.output[0] for node in chain}
        source = chains[0][0].input[0]
        for layer, (group, pad) in enumerate(((1, 0), (16, 1))):
            names = [f"head_{stride}_{layer}_{part}" for part in ("weight", "bias", "output")]
            for place in (0, 1):
                weights[names[place]] = np.concatenate([weights[chain[layer].input[place + 1]] for chain in chains])
            head_nodes.append(helper.make_node("Conv", [source, *names[:2]], names[2:], group=group, pads=[pad] * 4))
            source = names[2]
        head_nodes.append(helper.make_node("Reshape", [source, "flat"], [f"cells_{stride}"]))
    weights["flat"] = np.array([0, 0, -1], np.int64)
    nodes += [node for node in graph.node if node.output[0] not in heads]
    nodes += [
        *head_nodes,
        helper.make_node("Concat", [f"cells_{stride}" for stride in STRIDES], ["raw"], axis=2),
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
