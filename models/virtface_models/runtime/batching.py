"""Join the calls that wait for a GPU into one batch."""

import threading
from concurrent.futures import Future
from typing import Any

import numpy as np
from numpy.typing import NDArray

from virtface_models.faces import Floats
from virtface_models.runtime.network import Network


class Batching:
    """Whoever gets the device runs all waiting work of its own shape. A lone caller never waits for company."""

    def __init__(self, network: Network, *, largest: int) -> None:
        self.name = network.name
        self._network = network
        self._largest = largest
        self._device = threading.Lock()
        self._guard = threading.Lock()
        self._waiting: dict[tuple[int, ...], list[tuple[NDArray[Any], Future[Floats]]]] = {}

    def __call__(self, batch: NDArray[Any]) -> Floats:
        result: Future[Floats] = Future()
        with self._guard:
            self._waiting.setdefault(batch.shape[1:], []).append((batch, result))
        with self._device:
            if not result.done():
                with self._guard:
                    calls = self._waiting.pop(batch.shape[1:])
                self._run(calls)
        return result.result()

    def _run(self, calls: list[tuple[NDArray[Any], Future[Floats]]]) -> None:
        try:
            joined = np.concatenate([batch for batch, _ in calls])
            starts = range(0, len(joined), self._largest)
            output = np.concatenate([self._network(joined[start : start + self._largest]) for start in starts])
        except BaseException as error:
            for _, result in calls:
                result.set_exception(error)
            return
        for batch, result in calls:
            result.set_result(output[: len(batch)])
            output = output[len(batch) :]
