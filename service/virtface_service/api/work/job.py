"""One request's work on a thread, and the clock that tells its client when it stands still."""

import asyncio
import contextvars
import math
import time
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import InitVar, dataclass
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.types import Receive

from virtface_models.errors import Overloaded, Unavailable
from virtface_service.jobs import Abandoned, current_job

T = TypeVar("T")

HAS_HUNG_UP = "virtface.has_hung_up"
"""Where the server offers it in a request's scope: a function that asks the socket itself, from any thread."""


@dataclass(eq=False)
class Job:
    """A thread cannot be stopped from outside. So the client is answered at once, and the thread learns of it at its
    next check. `on_queue` is told the seconds that each photo waited for a thread."""

    _call: Callable[[], Any] | None
    _photo_threads: Executor
    _timeout: float
    _on_queue: Callable[[float], None]
    request: InitVar[Request | None]

    def __post_init__(self, request: Request | None) -> None:
        self._receive = request.receive if request else None
        self._has_hung_up = request.scope.get(HAS_HUNG_UP) if request else None
        self._context = contextvars.copy_context()
        self._loop = asyncio.get_running_loop()
        self._outcome: asyncio.Future[Any] | None = self._loop.create_future()
        self._queued = True
        self._begun = False
        self._created = self._moved = time.monotonic()
        self._clock = self._loop.call_later(self._timeout, self._check_clock)

    async def result(self) -> Any:
        watcher = self._receive and self._loop.create_task(self._watch_client(self._receive))
        try:
            assert self._outcome
            return await self._outcome
        except asyncio.CancelledError:
            raise Unavailable("The service is stopping. Try again.") from None
        finally:
            self._call = self._outcome = self._receive = None  # They hold the images, and a queue may keep the job.
            self._clock.cancel()
            if watcher:
                watcher.cancel()

    def run(self) -> None:
        """As a use case, which hands its photos over."""
        self._context.copy().run(self._settle_with, self._as_use_case)

    def run_as_photo(self) -> None:
        self._context.run(self._settle_with, lambda: self._in_turn(self._wanted(), self._created))

    def on_photo_thread(self, work: Callable[[], T]) -> T:
        self._wanted()
        if self._begun:
            self._moved = math.inf  # A batch waits for its further turns as long as its client does.
        else:
            self._begun = self._queued = True
        try:
            return self._photo_threads.submit(self._context.run, self._in_turn, work, time.monotonic()).result()
        finally:
            self.note_progress()

    def check_wanted(self) -> None:
        self.note_progress()
        self._wanted()
        # The event loop may lag, and the client may have deleted the person through another process by now.
        if self._has_hung_up and self._has_hung_up():
            raise Abandoned

    def note_progress(self) -> None:
        self._moved = time.monotonic()

    def _as_use_case(self) -> Any:
        current_job.set(self)
        self._queued = False
        return self._wanted()()

    def _in_turn(self, work: Callable[[], T], since: float) -> T:
        self._queued, self._moved = False, math.inf
        self._wanted()
        self._on_queue(time.monotonic() - since)
        return work()

    def _wanted(self) -> Callable[[], Any]:
        if (call := self._call) is None:
            raise Abandoned
        return call

    def _settle_with(self, work: Callable[[], Any]) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            try:
                self._loop.call_soon_threadsafe(self._settle, work(), None)
            except BaseException as error:
                self._loop.call_soon_threadsafe(self._settle, None, error)

    def _settle(self, result: Any, error: BaseException | None) -> None:
        self._call = None
        if self._outcome and not self._outcome.done():
            self._outcome.set_exception(error) if error else self._outcome.set_result(result)

    def _check_clock(self) -> None:
        left = self._moved + self._timeout - time.monotonic()
        if left > 0:
            self._clock = self._loop.call_later(min(left, self._timeout), self._check_clock)
            return
        self._call = None  # Before `_queued` is read, so that "nothing was done" is true even if a thread just came.
        if self._queued:
            self._settle(None, Overloaded("The request waited too long for its turn. Nothing was done; try again."))
        else:
            self._settle(None, Unavailable("The database is busy or does not answer. Trying again is safe."))

    async def _watch_client(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._settle(None, Abandoned())
