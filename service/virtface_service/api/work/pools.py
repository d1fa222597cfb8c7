"""Threads for blocking work, behind bounded queues, so that the event loop only moves bytes.

Photo threads, one for each core, only ever compute. A use case runs on another thread, where it may wait for the
database, and hands its photos over one at a time. Requests therefore take turns, however large one of them is.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, ParamSpec, TypeVar

from starlette.requests import Request

from virtface_models.errors import Overloaded
from virtface_service.api.metrics import Metrics
from virtface_service.api.work.job import Job

P = ParamSpec("P")
T = TypeVar("T")

_WAITING_THREADS = 12
_RECORD_THREADS = 4
_KEY_THREADS = 2
_KEY_QUEUE = 1024


class Queue:
    """Counts requests. Use it from the event loop only: it has no lock."""

    def __init__(self, served: int, room: int) -> None:
        self._served = served
        self._room = room
        self.admitted = 0

    def waiting(self) -> int:
        return max(0, self.admitted - self._served)

    def check_room(self) -> None:
        if self.waiting() >= self._room:
            raise Overloaded("Too many requests are waiting. Nothing was done; try again shortly.")


class Pool:
    def __init__(self, name: str, threads: int, queue: Queue) -> None:
        self.threads = ThreadPoolExecutor(threads, thread_name_prefix=name)
        self.queue = queue


class Pools:
    """Kept apart, so that no reader waits behind writers who wait for a lock, nor a deletion behind photos."""

    def __init__(self, *, cores: int, room: int, timeout: float, metrics: Metrics) -> None:
        self._timeout = timeout
        self._cores = cores
        self._metrics = metrics
        self._on_queue = partial(metrics.on_stage, "queue")
        self.photos = Pool("photos", cores, Queue(cores, room))
        self.matching = Pool("matching", cores + _WAITING_THREADS, self.photos.queue)
        self.enrolling = Pool("enrolling", cores + _WAITING_THREADS, Queue(cores, room))
        self.reading = Pool("reading", _RECORD_THREADS, Queue(_RECORD_THREADS, room))
        self.writing = Pool("writing", _RECORD_THREADS, Queue(_RECORD_THREADS, room))
        self.keys = Pool("keys", _KEY_THREADS, Queue(_KEY_THREADS, _KEY_QUEUE))

    async def run(self, pool: Pool, call: Callable[[], T], request: Request | None = None) -> T:
        """Gives up when the job stands still for `timeout` seconds, or when the request's client has gone."""
        pool.queue.check_room()
        job = Job(call, self.photos.threads, self._timeout, self._on_queue, request)
        pool.threads.submit(job.run_as_photo if pool is self.photos else job.run)
        self._admit(pool.queue, 1)
        try:
            result: T = await job.result()
        finally:
            self._admit(pool.queue, -1)
        return result

    def _admit(self, queue: Queue, requests: int) -> None:
        queue.admitted += requests
        queued = self._metrics.queued
        queued["photos"].set(max(0, self.photos.queue.admitted + self.enrolling.queue.admitted - self._cores))
        queued["records"].set(self.reading.queue.waiting() + self.writing.queue.waiting())
        queued["keys"].set(self.keys.queue.waiting())

    def close(self) -> None:
        # The photo threads stop last, since the others hand them work.
        for pool in (self.matching, self.enrolling, self.reading, self.writing, self.keys, self.photos):
            pool.threads.shutdown(cancel_futures=True)


class Lane(NamedTuple):
    """Runs one request's use case on one of the pools."""

    pools: Pools
    pool: Pool
    request: Request

    async def __call__(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self.pools.run(self.pool, partial(work, *args, **kwargs), self.request)
