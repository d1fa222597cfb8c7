"""OpenVINO, compiled for one sample of one shape, on one core for each caller."""

import ctypes
import os
import queue
import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from virtface_models.faces import Floats
from virtface_models.runtime.onnx_runtime import OnnxRuntimeNetwork
from virtface_models.runtime.process import native_call

_BYTES_FOR_COPIES = 48 * 2**20
_networks: WeakSet["OpenVinoNetwork"] = WeakSet()
_started_in: set[int] = set()


def load_openvino() -> Any:
    """The module, or None where it is not installed."""
    # Without this it sends a usage event on import.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        import openvino
    except ImportError:
        return None
    return openvino


def lost_its_threads() -> bool:
    """In a process forked from one that used OpenVINO, any call to it may wait for a thread that was left behind."""
    return bool(_started_in - {os.getpid()})


def _abandon_networks() -> None:
    """Freeing one would wait for those threads too."""
    for network in _networks:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(vars(network).copy()))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_networks)


@native_call()
def cpu_has_bf16() -> bool:
    return "BF16" in load_openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class OpenVinoNetwork:
    @native_call()
    def __init__(self, read: Callable[[], bytes], sample_shape: tuple[int, ...], *, threads: int, bf16: bool) -> None:
        _started_in.add(os.getpid())
        _networks.add(self)
        self._read = read
        core, graph = load_openvino().Core(), read()
        model = core.read_model(graph)
        model.reshape([1, *sample_shape])
        # With a copy for each caller, the work stays on the caller's thread. That saves about a millisecond a face.
        self._copied = len(graph) * threads <= _BYTES_FOR_COPIES
        copies, streams = (threads, 1) if self._copied else (1, threads)
        settings = {
            # Left alone, it picks a precision itself, and sizes and pins its threads by the host's cores.
            "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
            "NUM_STREAMS": streams,
            "INFERENCE_NUM_THREADS": streams,
            "ENABLE_CPU_PINNING": False,
            "ENABLE_HYPER_THREADING": True,
        }
        compiled = [core.compile_model(model, "CPU", settings) for _ in range(copies)]
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for copy in compiled * streams:
            request = copy.create_infer_request()
            self._idle.put((request, request.get_input_tensor(0).data, request.get_output_tensor(0).data))
        self.name = "OpenVINO, bfloat16" if bf16 else "OpenVINO, float32"

    def __call__(self, batch: NDArray[Any]) -> Floats:
        return self._after_fork(batch) if lost_its_threads() else self._infer(batch)

    @cached_property
    def _after_fork(self) -> OnnxRuntimeNetwork:
        """It has no threads of its own here."""
        return OnnxRuntimeNetwork(self._read())

    @native_call()
    def _infer(self, batch: NDArray[Any]) -> Floats:
        request, given, result = slot = self._idle.get()
        try:
            output = np.empty((len(batch), *result.shape[1:]), np.float32)
            for row, sample in enumerate(batch):
                given[0] = sample
                if self._copied:
                    request.infer(share_outputs=True)
                else:  # `infer` ties each calling thread to one stream, so two callers might queue for the same
                    request.start_async()
                    request.wait()
                output[row] = result[0]
            return output
        finally:
            self._idle.put(slot)
