"""Turns a pack's embedder into one that computes in 8-bit integers, with NNCF's post-training quantisation."""

import sys
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from onnx import ModelProto, NodeProto

from virtface_models.errors import InvalidPack, Unavailable
from virtface_models.faces import Floats
from virtface_models.packs import graphs
from virtface_models.packs.pack import Pack, write_pack
from virtface_models.runtime import embedder_network
from virtface_models.runtime.onnx_runtime import load_onnxruntime
from virtface_models.runtime.open_vino import load_openvino

RANGE_FACES = 300
"""The faces that set each layer's range, as NNCF advises."""

_TRIAL_FACES, _LEAST_COSINE = 16, 0.9
_INTEGER_OPERATORS = {"QuantizeLinear", "DynamicQuantizeLinear"}


def check_quantizable(pack: Pack) -> None:
    """Lets a command refuse before the long work."""
    if not find_spec("nncf"):
        raise Unavailable("Quantising needs NNCF. In the checkout, run: pip install '.[quantize]'")
    if _is_quantized(graphs.parse(pack.graph())):
        raise InvalidPack(f"{pack.name} already computes in integers. Give the pack that it was made from.")


def quantize(pack: Pack, faces: Floats, folder: Path, *, name: str) -> Pack:
    """`faces` are inputs of the network. The new pack has another id, so it needs a calibration of its own."""
    # NNCF imports both, and would send usage events if these had not been turned off first.
    load_openvino()
    load_onnxruntime()
    model = graphs.parse(pack.graph())
    # OpenVINO computes some first convolutions wrongly in integers, and with three channels they gain nothing.
    first = [node for node in model.graph.node if node.op_type == "Conv"][:1]
    for node in first:
        node.name = "virtface.first_convolution"
    with redirect_stdout(sys.stderr):  # its log and its progress
        import nncf

        samples = nncf.Dataset([{model.graph.input[0].name: face[None]} for face in faces])
        # With all 8 bits in the weights, a CPU without VNNI overflows, and gives other embeddings than one with it.
        options = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE)
        ignored = nncf.IgnoredScope(names=[node.name for node in first])
        try:
            model = nncf.quantize(
                model, samples, subset_size=len(faces), ignored_scope=ignored, advanced_parameters=options
            )
        except Exception as error:  # its errors, and those of the runtime under it, share no narrower base
            raise InvalidPack(f"NNCF cannot quantise {pack.name}: {error}. Use the pack as it is.") from error
    if not _is_quantized(model):
        raise InvalidPack(f"NNCF found no layer of {pack.name} to quantise. Export it with a free batch size.")
    data = model.SerializeToString()
    both = pack.graph(), graphs.runnable(data).SerializeToString()  # on the runtime that will serve
    a, b = (embedder_network(graph, faces.shape[1:], "cpu", 1)(faces[:_TRIAL_FACES]) for graph in both)
    cosine = np.mean(np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b)))
    if not cosine >= _LEAST_COSINE:
        raise InvalidPack(
            f"In integers, {pack.name} no longer gives its own embeddings (cosine {cosine:.2f}). Use the pack as it is."
        )
    # The embeddings are nearly the same, and so are the places where strangers look alike.
    kept = ("input", "licence", "training_data", "recipe", "trained_on", "pair_curves", "regions")
    about = {field: getattr(pack.current, field) for field in kept}
    return write_pack(folder, data, name=name, description=f"{pack.name} ({pack.id}), quantised to int8", **about)


def _is_quantized(model: ModelProto) -> bool:
    return any(node.op_type in _INTEGER_OPERATORS for node in graphs.parts(model, NodeProto))
