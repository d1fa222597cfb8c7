"""A source of crops, packed once and used while it is unchanged: `pixels.u8` (raw rows), `labels.npy`, `set.json`."""

import hashlib
import json
import mmap
import os
import shutil
import weakref
from array import array
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from virtface_models.cpus import available_cpus
from virtface_models.errors import InvalidRequest, Unavailable, VirtfaceError
from virtface_models.faces import Pixels
from virtface_models.labelled.bulk import attempt, read_ahead
from virtface_models.terminal import Progress
from virtface_training.data.crops import FolderCrops
from virtface_training.data.recordio import RecordCrops

FORMAT_VERSION = 1
PIXELS, LABELS, DESCRIPTION = "pixels.u8", "labels.npy", "set.json"
_CHUNK = 64
CropSource: TypeAlias = FolderCrops | RecordCrops
"""`crop` is thread-safe, and `skipped` says what was left out before packing, and why."""
_Row: TypeAlias = tuple[str, Pixels] | VirtfaceError | None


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
        indices = np.asarray(indices, np.int64)
        if len(indices) and not 0 <= np.min(indices) <= np.max(indices) < len(self):
            raise IndexError(f"this set has {len(self)} faces")
        starts = [int(index) * self._row_bytes for index in indices]
        # A lasting map would count every page ever touched as resident. This one is dropped with the batch.
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            if hasattr(mmap, "MADV_WILLNEED"):
                # Has the disk fetch the batch's rows side by side, and nothing around them.
                mapped.madvise(mmap.MADV_RANDOM)
                for start in starts:
                    before = start % mmap.PAGESIZE
                    mapped.madvise(mmap.MADV_WILLNEED, start - before, before + self._row_bytes)
            # One call, in which NumPy lets go of Python's lock, so that the thread that feeds the GPU runs on.
            return np.frombuffer(mapped, np.uint8).reshape(-1, self.size, self.size, 3).take(indices, 0)


def cached_faces(
    home: Path, state: str, source: Callable[[], CropSource], *, size: int, progress: Progress | None
) -> FaceSet:
    """Open what is packed in `home` for this `state` of the source, or pack it. The caller holds the lock."""
    prefix = f"{size}px-v{FORMAT_VERSION}-"
    folder = home / f"{prefix}{state}"
    with suppress(DamagedCache):  # or there is none yet
        return FaceSet(folder)
    # Earlier states go first: they take room, and may hold faces that were since erased from the source.
    for stale in home.glob(f"*px-v{FORMAT_VERSION}-*"):
        if stale.name.startswith(prefix) or not stale.name.endswith(state):
            shutil.rmtree(stale, ignore_errors=True)
    crops = source()
    needed, free = len(crops) * size * size * 3, shutil.disk_usage(home).free
    if needed > free:
        raise Unavailable(
            f"The cache needs {needed / 1e6:,.0f} MB and the disk of {home.parent} has {free / 1e6:,.0f} MB free. "
            "Free some room, or put the cache on another disk."
        )
    unfinished = folder.with_suffix(".unfinished")
    unfinished.mkdir(mode=0o700)
    try:
        _pack(crops, unfinished, size, progress)
        unfinished.rename(folder)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)
    return FaceSet(folder)


def _pack(source: CropSource, folder: Path, size: int, progress: Progress | None) -> None:
    people: dict[str, int] = {}
    labels = array("q")
    skipped = list(source.skipped)
    digest = hashlib.sha256()
    with (folder / PIXELS).open("wb") as file:
        for index, row in enumerate(_rows(source, size)):
            if isinstance(row, VirtfaceError):
                skipped.append((source.name(index), row.detail))
            elif row is not None:
                person, crop = row
                labels.append(people.setdefault(person, len(people)))
                pixels = crop.tobytes()
                file.write(pixels)
                digest.update(pixels)
            if progress:
                progress(index + 1, len(source))
        file.flush()
        os.fsync(file.fileno())
    if not labels:
        example = " For example, {}: {}".format(*skipped[0]) if skipped else ""
        raise InvalidRequest(f"The data holds no usable face ({len(skipped):,} files skipped).{example}")
    digest.update(labels)
    digest.update(json.dumps(list(people)).encode())
    np.save(folder / LABELS, np.asarray(labels, np.int64))
    description = {
        "format_version": FORMAT_VERSION,
        "size": size,
        "fingerprint": digest.hexdigest()[:32],
        "people": list(people),
        "skipped": skipped,
    }
    (folder / DESCRIPTION).write_text(json.dumps(description))


def _rows(source: CropSource, size: int) -> Iterator[_Row]:
    """In order, on every core. A crop decodes so quickly that only chunks repay the handing over."""

    def chunk(start: int) -> list[_Row]:
        return [attempt(partial(source.crop, size=size), index) for index in range(len(source))[start : start + _CHUNK]]

    threads = available_cpus()
    with closing(read_ahead(chunk, range(0, len(source), _CHUNK), threads=threads, ahead=2 * threads)) as chunks:
        yield from chain.from_iterable(chunks)
