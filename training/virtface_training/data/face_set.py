"""Reads a packed set of faces: `pixels.u8` (raw rows), `labels.npy` and `set.json`."""

import json
import mmap
import weakref
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from virtface_models.errors import InvalidRequest
from virtface_models.faces import Pixels

FORMAT_VERSION = 1
PIXELS, LABELS, DESCRIPTION = "pixels.u8", "labels.npy", "set.json"


class DamagedCache(InvalidRequest):
    """The packed files do not agree with their description."""


class FaceSet:
    """Aligned crops and their people. `fingerprint` names the content, wherever it lies."""

    namespace = ""
    """A name means one person in all sets of one namespace."""

    def __init__(self, folder: Path) -> None:
        try:
            description = json.loads((folder / DESCRIPTION).read_bytes())
            if description["format_version"] > FORMAT_VERSION:
                raise InvalidRequest(f"A newer virtface wrote the cache {folder}. Upgrade, or delete that folder.")
            self.size: int = description["size"]
            self.people: list[str] = description["people"]
            self.fingerprint: str = description["fingerprint"]
            self.skipped: list[tuple[str, str]] = [(name, reason) for name, reason in description["skipped"]]
            self.labels: NDArray[np.int64] = np.load(folder / LABELS)
            self._row_bytes = self.size * self.size * 3
            if (folder / PIXELS).stat().st_size != len(self) * self._row_bytes:
                raise ValueError("its pixels are cut short")
            # Held open, so that a run outlives the replacement of its cache by another run.
            self._file = (folder / PIXELS).open("rb")
        except (OSError, ValueError, KeyError, TypeError, EOFError) as error:
            raise DamagedCache(f"The cache {folder} cannot be read ({error}). Delete that folder.") from error
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return len(self.labels)

    def read(self, indices: NDArray[np.int64]) -> Pixels:
        """Copy out N × size × size × RGB. Any number of threads may call this at once."""
        if len(indices) and not 0 <= np.min(indices) <= np.max(indices) < len(self):
            raise IndexError(f"this set has {len(self)} faces")
        crops = np.empty((len(indices), self.size, self.size, 3), np.uint8)
        starts = [int(index) * self._row_bytes for index in indices]
        # A lasting map would count every page ever touched as resident. This one is dropped with the batch.
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            if hasattr(mmap, "MADV_WILLNEED"):
                # Has the disk fetch the batch's rows side by side, and nothing around them.
                mapped.madvise(mmap.MADV_RANDOM)
                for start in starts:
                    before = start % mmap.PAGESIZE
                    mapped.madvise(mmap.MADV_WILLNEED, start - before, before + self._row_bytes)
            for crop, start in zip(crops, starts, strict=True):
                crop.data.cast("B")[:] = mapped[start : start + self._row_bytes]
        return crops
