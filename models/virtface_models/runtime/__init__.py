"""Runs an ONNX graph, in the runtime and precision that suit it. The rest of the package knows only `Network`."""

from collections.abc import Callable
from contextlib import suppress

from virtface_models.runtime.batching import Batching
from virtface_models.runtime.network import Network
from virtface_models.runtime.onnx_runtime import OnnxRuntimeNetwork
from virtface_models.runtime.open_vino import OpenVinoNetwork, cpu_has_bf16, load_openvino, lost_its_threads

__all__ = ["DEVICES", "Network", "embedder_network"]

DEVICES = ("cpu", "cuda")
_GPU_BATCHES = (1, 8, 32)


def embedder_network(
    graph: bytes | Callable[[], bytes], sample_shape: tuple[int, ...], device: str, threads: int, *, exact: bool = False
) -> Network:
    """A forked process needs the graph again. A function that reads it saves keeping it in memory until then."""
    read = graph if callable(graph) else lambda: graph
    if device == "cuda":
        return Batching({size: OnnxRuntimeNetwork(read(), cuda=True) for size in _GPU_BATCHES})
    if not lost_its_threads() and load_openvino() is not None:
        # It lacks some of ONNX Runtime's operators, such as those of a model that ONNX Runtime quantised.
        # And it offers bfloat16 even where ONEDNN_MAX_CPU_ISA has taken that away.
        for bf16 in (True, False) if cpu_has_bf16() and not exact else (False,):
            with suppress(RuntimeError):
                return OpenVinoNetwork(read, sample_shape, threads=threads, bf16=bf16)
    return OnnxRuntimeNetwork(read())
