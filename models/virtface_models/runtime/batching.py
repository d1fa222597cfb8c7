"""Join the calls that wait for a GPU into one batch."""

import threading
from concurrent.futures import Future
from typing import Any

import numpy as np
from numpy.typing import NDArray

from virtface_models.faces import Floats
from virtface_models.runtime.network import Network


class Batching:
    """Whoever gets the device runs all waiting work. A lone caller never waits for company.

    Each of `networks` sees one batch size only, since ONNX Runtime plans every convolution anew when a shape changes.
    """

    def __init__(self, networks: dict[int, Network]) -> None:
        self._networks, self._largest = networks, max(networks)
        self.name = networks[self._largest].name
        self._device = threading.Lock()
        self._guard = threading.Lock()
        self._waiting: list[tuple[NDArray[Any], Future[Floats]]] = []

    def __call__(self, batch: NDArray[Any]) -> Floats:
        result: Future[Floats] = Future()
        with self._guard:
            self._waiting.append((batch, result))
        with self._device:
            if not result.done():
                with self._guard:
                    calls, self._waiting = self._waiting, []
                self._run(calls)
        return result.result()

    def _padded(self, batch: NDArray[Any]) -> Floats:
        size = min(size for size in self._networks if size >= len(batch))
        return self._networks[size](batch[np.arange(size) % len(batch)])[: len(batch)]

    def _run(self, calls: list[tuple[NDArray[Any], Future[Floats]]]) -> None:
        try:
            joined = np.concatenate([batch for batch, _ in calls])
            starts = range(0, len(joined), self._largest)
            output = np.concatenate([self._padded(joined[start : start + self._largest]) for start in starts])
        except BaseException as error:
            for _, result in calls:
                result.set_exception(error)
            return
        for batch, result in calls:
            result.set_result(output[: len(batch)])
            output = output[len(batch) :]
