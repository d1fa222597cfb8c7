"""Which runtime and precision each network gets."""

from contextlib import suppress

from virtface_models.runtime.batching import Batching
from virtface_models.runtime.network import Network
from virtface_models.runtime.onnx_runtime import OnnxRuntimeNetwork
from virtface_models.runtime.open_vino import OpenVinoNetwork, cpu_has_bf16, load_openvino

DEVICES = ("cpu", "cuda")


def detector_network(graph: bytes, device: str) -> Network:
    """ONNX Runtime takes each photo's own shape without compiling for it."""
    if device == "cuda":
        return Batching(OnnxRuntimeNetwork(graph, cuda=True), largest=8)
    return OnnxRuntimeNetwork(graph)


def embedder_network(
    graph: bytes, sample_shape: tuple[int, ...], device: str, threads: int, *, exact: bool = False
) -> Network:
    if device == "cuda":
        return Batching(OnnxRuntimeNetwork(graph, cuda=True), largest=64)
    if load_openvino() is not None:
        # It lacks some of ONNX Runtime's operators, such as those of a model that ONNX Runtime quantised.
        with suppress(RuntimeError):
            return OpenVinoNetwork(graph, sample_shape, threads=threads, bf16=cpu_has_bf16() and not exact)
    return OnnxRuntimeNetwork(graph)
