"""The faces of a gallery as dense rows: ids, exact float32 vectors, and labels to filter by."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from virtface_models.faces import Floats

Ids = NDArray[np.int64]
MOST_KEYS = 16
"""Until this many have labels, each key gets them when it first comes, so nobody has a key that is lacking."""


class UnknownKey(LookupError):
    """The index is full of other keys' labels."""


class Rows:
    """Not thread-safe. The arrays are resized in place, so no view of them may leave this class."""

    def __init__(self, dimension: int) -> None:
        self._dimension = dimension
        self._vectors: Floats = np.empty((0, dimension), np.float32)
        self._face_ids: Ids = np.empty(0, np.int64)
        self._person_ids: Ids = np.empty(0, np.int64)
        self._labels: dict[str, Ids] = {}
        self._row_of: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self._row_of)

    def __contains__(self, face_id: int) -> bool:
        return face_id in self._row_of

    def face_ids(self, rows: Ids) -> Ids:
        return self._face_ids[rows]

    def person_ids(self, rows: Ids) -> Ids:
        return self._person_ids[rows]

    def of_person(self, person_id: int) -> Ids:
        return np.flatnonzero(self._person_ids[: len(self)] == person_id)

    def of_others(self, person_id: int | None) -> Ids:
        return np.arange(len(self)) if person_id is None else np.flatnonzero(self._person_ids[: len(self)] != person_id)

    def knows(self, key: str) -> bool:
        return len(self._labels) < MOST_KEYS or key in self._labels

    def add_labels(self, key: str, by_person: Ids) -> None:
        self._labels = dict([*self._labels.items(), (key, by_person.take(self._person_ids, mode="clip"))][-MOST_KEYS:])

    def kept(self, labels: Sequence[tuple[str, int]], without: Sequence[int]) -> NDArray[np.bool_] | None:
        """For each row, whether it has those labels and is of none of those people. None if nothing is asked."""
        if not all(self.knows(key) for key, _ in labels):
            raise UnknownKey
        if any(key not in self._labels for key, _ in labels):
            return np.zeros(len(self), bool)
        tests = [self._labels[key][: len(self)] == label for key, label in labels]
        tests += [np.isin(self._person_ids[: len(self)], without, invert=True)] if without else []
        return reduce(np.logical_and, tests) if tests else None

    def assign(self, face_id: int, person_id: int, labels: Mapping[str, int]) -> None:
        if (row := self._row_of.get(face_id)) is not None:
            self._person_ids[row] = person_id
            for key in labels:
                if key not in self._labels and len(self._labels) < MOST_KEYS:
                    self._labels[key] = np.zeros_like(self._face_ids)
            for key, column in self._labels.items():
                column[row] = labels.get(key, 0)

    def copy_of(self, rows: Ids) -> tuple[Ids, Ids, Floats]:
        return self._face_ids[rows], self._person_ids[rows], self._vectors[rows]

    def scores(self, query: Floats, rows: Ids) -> Floats:
        """Exact inner products, read in place on the calling thread: NumPy would copy the rows and wake a pool."""
        scores = np.empty(len(rows), np.float32)
        pointers = [faiss.swig_ptr(array) for array in (scores, query, self._vectors, rows)]
        faiss.fvec_inner_products_by_idx(*pointers, self._dimension, 1, len(rows))
        return scores

    def append(self, face_ids: Ids, person_ids: Ids, vectors: Floats) -> None:
        start, end = len(self), len(self) + len(face_ids)
        if end > len(self._face_ids):
            self._resize(end)
        self._vectors[start:end] = vectors
        self._face_ids[start:end] = face_ids
        self._person_ids[start:end] = person_ids
        self._row_of.update(zip(face_ids.tolist(), range(start, end), strict=True))

    def remove(self, face_id: int) -> int:
        """Moves the last row into this face's place, wipes the last, and returns the place."""
        row = self._row_of.pop(face_id)
        last = len(self)
        if row != last:
            self._row_of[int(self._face_ids[last])] = row
        arrays: list[NDArray[Any]] = [self._vectors, self._face_ids, self._person_ids, *self._labels.values()]
        for array in arrays:
            array[row] = array[last]
            array[last] = 0
        if len(self._face_ids) - last > 2 * _spare(last):
            self._resize(last)
        return row

    def clear(self) -> None:
        self._row_of, self._labels = {}, {}
        self._vectors.fill(0)
        self._resize(0)

    def _resize(self, rows: int) -> None:
        # realloc moves a large block by remapping its pages: no copy to wait for, and never two blocks at once.
        capacity = rows + _spare(rows)
        self._vectors.resize((capacity, self._dimension), refcheck=False)
        for column in (self._face_ids, self._person_ids, *self._labels.values()):
            column.resize(capacity, refcheck=False)


def _spare(rows: int) -> int:
    return min(rows // 8, 4096) + 8
