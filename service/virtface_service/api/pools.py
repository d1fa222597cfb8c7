"""Threads for blocking work, behind a bounded queue, so that the event loop only moves bytes."""

import asyncio
import contextvars
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from virtface_models.errors import Overloaded

T = TypeVar("T")


class Pool:
    """Use it from the event loop only: its count has no lock."""

    def __init__(self, name: str, *, threads: int, queue: int, patience: float) -> None:
        self.name = name
        self._executor = ThreadPoolExecutor(threads, thread_name_prefix=name)
        self._threads = threads
        self._queue = queue
        self._patience = patience
        self._admitted = 0

    def waiting(self) -> int:
        return max(0, self._admitted - self._threads)

    def check_room(self) -> None:
        if self.waiting() >= self._queue:
            raise Overloaded("Too many requests are waiting. Nothing was done; try again shortly.")

    async def run(self, work: Callable[[], T]) -> T:
        self.check_room()
        self._admitted += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(
                self._executor, contextvars.copy_context().run, _unless_late, work, time.monotonic() + self._patience
            )
        finally:
            self._admitted -= 1

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


def _unless_late(work: Callable[[], T], deadline: float) -> T:
    if time.monotonic() > deadline:
        raise Overloaded("The request waited too long for its turn. Nothing was done; try again shortly.")
    return work()
