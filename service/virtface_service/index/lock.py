"""A lock for many readers or one writer."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile


@dataclass(frozen=True, eq=False)
class _Turn:
    exclusive: bool


class ReadWriteLock:
    """First come, first served, so that neither a stream of searches nor a bulk enrolment starves the other."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queue: list[_Turn] = []

    @contextmanager
    def hold(self, *, exclusive: bool) -> Iterator[None]:
        turn = _Turn(exclusive)
        try:
            with self._changed:
                self._queue.append(turn)
                self._changed.wait_for(lambda: self._may_go(turn))
            yield
        finally:
            with self._changed:
                self._queue.remove(turn)
                self._changed.notify_all()

    def _may_go(self, turn: _Turn) -> bool:
        ahead = takewhile(lambda other: other is not turn, self._queue)
        return not any(turn.exclusive or other.exclusive for other in ahead)
