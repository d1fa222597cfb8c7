"""What one photo may cost, and what all photos in work may cost together."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from virtface_models.errors import InvalidRequest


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


class PixelBudget:
    """Bounds the decoded pixels of all callers together. Whoever does not fit waits, and is not overtaken."""

    def __init__(self, pixels: int) -> None:
        self._total = self._free = pixels
        self._next_in_line = threading.Lock()
        self._returned = threading.Condition()

    @contextmanager
    def reserve(self, pixels: int) -> Iterator[None]:
        """Asking for more than the whole budget means running alone."""
        pixels = min(pixels, self._total)
        with self._next_in_line, self._returned:
            self._returned.wait_for(lambda: self._free >= pixels)
            self._free -= pixels
        try:
            yield
        finally:
            with self._returned:
                self._free += pixels
                self._returned.notify()
