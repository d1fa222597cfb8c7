"""A lock for many readers or one writer."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile


class ReadWriteLock:
    """First come, first served, so that neither a stream of searches nor a bulk enrolment starves the other."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queue: dict[object, bool] = {}

    @contextmanager
    def hold(self, *, exclusive: bool) -> Iterator[None]:
        turn = object()
        try:
            with self._changed:
                self._queue[turn] = exclusive
                self._changed.wait_for(lambda: self._may_go(turn))
            yield
        finally:
            with self._changed:
                del self._queue[turn]
                self._changed.notify_all()

    def _may_go(self, turn: object) -> bool:
        ahead = takewhile(lambda other: other is not turn, self._queue)
        return not any(self._queue[turn] or self._queue[other] for other in ahead)
