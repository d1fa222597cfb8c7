"""OpenVINO, compiled for one sample of one shape, on one core for each caller."""

import queue
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from virtface_models.faces import Floats


def load_openvino() -> Any:
    """The module, or None where it is not installed."""
    # Without this it sends a usage event on import.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        import openvino
    except ImportError:
        return None
    return openvino


def cpu_has_bf16() -> bool:
    return "BF16" in load_openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class OpenVinoNetwork:
    def __init__(self, graph: bytes, sample_shape: tuple[int, ...], *, threads: int, bf16: bool) -> None:
        core = load_openvino().Core()
        model = core.read_model(graph)
        model.reshape([1, *sample_shape])
        settings = {
            # Left alone, it picks a precision itself, and sizes and pins its threads by the host's cores.
            "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
            "NUM_STREAMS": threads,
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,
            "ENABLE_HYPER_THREADING": True,
        }
        compiled = core.compile_model(model, "CPU", settings)
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(threads):
            request = compiled.create_infer_request()
            self._idle.put((request, request.get_input_tensor(0).data, request.get_output_tensor(0).data))
        self.name = "OpenVINO, bfloat16" if bf16 else "OpenVINO, float32"

    def __call__(self, batch: NDArray[Any]) -> Floats:
        request, given, result = slot = self._idle.get()
        try:
            output = np.empty((len(batch), *result.shape[1:]), np.float32)
            for row, sample in enumerate(batch):
                given[0] = sample
                # A blocking `infer` ties each calling thread to one stream, so two callers may queue for the same.
                request.start_async()
                request.wait()
                output[row] = result[0]
            return output
        finally:
            self._idle.put(slot)
