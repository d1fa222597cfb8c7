"""What one photo may cost, and what all photos in work may cost together."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from weakref import WeakSet

from virtface_models.errors import InvalidRequest

LONGEST_SIDE = 65_535


@dataclass(frozen=True)
class Limits:
    """For each image. Past one, the engine raises `TooLarge`."""

    image_bytes: int = 32 * 2**20
    megapixels: float = 120
    faces: int = 256

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < float("inf"):
                raise InvalidRequest(f"The limit `{name}` must be a number above zero, not {value}.")

    @property
    def memory(self) -> int:
        """The bytes that decoding may take: 600 MB, or five for each pixel where `megapixels` was raised."""
        return int(5e6 * max(self.megapixels, Limits.megapixels))


class Budget:
    """Shares out memory or cores among threads. Whoever does not fit waits, and nobody passes them."""

    def __init__(self, total: int) -> None:
        self._total = total
        self.refill()
        _budgets.add(self)

    def refill(self) -> None:
        """For a forked process, in which the threads that held a share no longer exist."""
        self._free = self._total
        self._next_in_line = threading.Lock()
        self._returned = threading.Condition()

    def take(self, share: int) -> None:
        with self._next_in_line, self._returned:
            self._returned.wait_for(lambda: self._free >= share)
            self._free -= share

    def give_back(self, share: int) -> None:
        with self._returned:
            self._free += share
            self._returned.notify()

    @contextmanager
    def reserve(self, share: int = 1) -> Iterator[None]:
        """Asking for more than the whole budget means running alone."""
        self.take(share := min(share, self._total))
        try:
            yield
        finally:
            self.give_back(share)


_budgets: WeakSet[Budget] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: list(map(Budget.refill, _budgets)))
