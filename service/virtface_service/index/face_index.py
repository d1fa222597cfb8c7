"""Finds the people nearest to a face: a compressed scan makes a shortlist, and exact scores rank it."""

import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import faiss
import numpy as np
from numpy.typing import NDArray

from virtface_models.faces import Floats
from virtface_service.index.codes import DIMENSIONS, Codes
from virtface_service.index.cohort import Cohort
from virtface_service.index.lock import ReadWriteLock
from virtface_service.index.rows import Ids, Rows

EXACT_UP_TO = 32_768
"""Up to this many faces, every one is scored exactly."""

_SHORTLIST = 1024
_DEEPEN = 8
_WRITE_SLICE = 512
"""Searches get their turn between slices of a large write."""


class Hit(NamedTuple):
    """A person, their best face and its exact cosine to the query."""

    person_id: int
    face_id: int
    similarity: float


class Part(NamedTuple):
    """The faces that have each of these `labels`, given with its key, and are not of the people `without`."""

    labels: Sequence[tuple[str, int]] = ()
    without: Sequence[int] = ()


class FaceIndex:
    """The unit vectors of one gallery. Thread-safe. Writes happen in place, so there is never a rebuild."""

    def __init__(self, dimension: int) -> None:
        self._dimension = dimension
        self._rows = Rows(dimension)
        self._codes = Codes(dimension) if dimension in DIMENSIONS else None
        self._cohort = Cohort(self._rows, dimension)
        self._lock = ReadWriteLock()
        self._one_writer = threading.Lock()

    def __len__(self) -> int:
        return len(self._rows)

    def face_ids(self) -> Ids:
        """Every face's id, in ascending order."""
        with self._lock.hold(exclusive=False):
            face_ids = self._rows.face_ids(np.arange(len(self)))
        return np.sort(face_ids)

    def add(self, face_ids: Ids, person_ids: Ids, vectors: Floats) -> None:
        """Adds faces. An id that is already here is ignored."""
        face_ids, person_ids = np.asarray(face_ids, np.int64), np.asarray(person_ids, np.int64)
        vectors = self._checked(vectors)
        if not len(face_ids) == len(person_ids) == len(vectors):
            raise ValueError("Each face needs one face id, one person id and one vector.")
        _stay_on_this_thread()
        firsts = np.sort(np.unique(face_ids, return_index=True)[1])
        with self._one_writer:
            for start in range(0, len(firsts), _WRITE_SLICE):
                part = firsts[start : start + _WRITE_SLICE]
                new = part[[face_id not in self._rows for face_id in face_ids[part].tolist()]]
                if len(new):
                    self._append(face_ids[new], person_ids[new], vectors[new])

    def remove(self, face_ids: Ids) -> None:
        """Removes faces and overwrites their vectors. An unknown id is ignored."""
        face_ids = np.asarray(face_ids, np.int64)
        with self._one_writer:
            for start in range(0, len(face_ids), _WRITE_SLICE):
                with self._lock.hold(exclusive=True):
                    for face_id in face_ids[start : start + _WRITE_SLICE].tolist():
                        if face_id in self._rows:
                            row = self._rows.remove(face_id)
                            if self._codes:
                                self._codes.remove(row)
                            self._cohort.removed(face_id)

    def assign(self, faces: Sequence[tuple[int, int, Mapping[str, int]]]) -> None:
        """Gives each face id a person and that person's labels. An unknown id is ignored."""
        with self._one_writer:
            for start in range(0, len(faces), _WRITE_SLICE):
                with self._lock.hold(exclusive=True):
                    for face_id, person_id, labels in faces[start : start + _WRITE_SLICE]:
                        self._rows.assign(face_id, person_id, labels)
                        self._cohort.assigned(face_id, person_id)

    def knows(self, key: str) -> bool:
        """Whether a search can go by this key without `add_labels`."""
        return self._rows.knows(key)

    def add_labels(self, key: str, by_person: Ids) -> None:
        """`by_person` has a label at each person's id, or 0 for none. The oldest key may make way."""
        with self._one_writer, self._lock.hold(exclusive=True):
            self._rows.add_labels(key, by_person)

    def search(self, queries: Floats, top_k: int) -> list[list[Hit]]:
        """For each query, the `top_k` best distinct people, best first. Of equal faces the lower id wins."""
        return self.search_part(queries, top_k, Part())[0]

    def search_part(self, queries: Floats, top_k: int, part: Part) -> tuple[list[list[Hit]], int]:
        """As `search`, among these faces alone. Also gives an upper bound on the people whose they are."""
        if top_k < 1:
            raise ValueError(f"top_k must be at least 1, not {top_k}.")
        _stay_on_this_thread()
        answers, searched = [], 0
        for query in list(self._checked(queries)) or [None]:
            with self._lock.hold(exclusive=False):
                kept = self._rows.kept(*part)
                searched = len(self) if kept is None else int(np.count_nonzero(kept))
                if query is not None:
                    answers.append(self._nearest(query, top_k, kept, searched))
                if kept is not None and searched <= EXACT_UP_TO:
                    searched = len(np.unique(self._rows.person_ids(np.flatnonzero(kept))))
        return answers, searched

    def faces_of(self, person_id: int, query: Floats, most: int) -> list[Hit]:
        """One person's `most` closest faces, best first."""
        (query,) = self._checked(query[None])
        _stay_on_this_thread()
        with self._lock.hold(exclusive=False):
            rows = self._rows.of_person(person_id)
            faces, scores = self._rows.face_ids(rows), self._rows.scores(query, rows).clip(-1, 1)
        best = np.lexsort((faces, -scores))[:most]
        return [Hit(person_id, int(faces[row]), float(scores[row])) for row in best]

    def cohort_scores(
        self, queries: Sequence[Floats], top_k: int, *, without: int | None
    ) -> tuple[list[list[float]], int]:
        """Each query's scores against the cohort's best people but that one, and how many faces they were among."""
        _stay_on_this_thread()
        with self._lock.hold(exclusive=False):
            cohort = self._cohort.rows
            rows = cohort.of_others(without)
            hits = [_best_people(cohort, query, rows, top_k) for query in self._checked(np.array(queries))]
        return [[hit.similarity for hit in best] for best in hits], len(rows)

    def close(self) -> None:
        """Empties the index and gives its memory back."""
        with self._one_writer, self._lock.hold(exclusive=True):
            self._rows.clear()
            self._cohort.clear()
            self._codes = self._codes and Codes(self._dimension)

    def _append(self, face_ids: Ids, person_ids: Ids, vectors: Floats) -> None:
        with self._lock.hold(exclusive=True):
            self._rows.append(face_ids, person_ids, vectors)
            try:
                if self._codes:
                    self._codes.append(vectors)
            except BaseException:
                # Codes that no longer follow the rows would hide faces. Without them, search is exact.
                self._codes = None
                raise
            finally:
                self._cohort.appended(len(face_ids))

    def _nearest(self, query: Floats, top_k: int, kept: NDArray[np.bool_] | None, faces: int) -> list[Hit]:
        """Among that many `faces`. The scan covers all, so a smaller part needs a longer shortlist."""
        length = max(_SHORTLIST, 16 * top_k)
        while self._codes and faces > max(EXACT_UP_TO, _DEEPEN * (scanned := length * len(self) // max(faces, 1))):
            rows, floor = self._codes.shortlist(query, scanned)
            hits = _best_people(self._rows, query, rows if kept is None else rows[kept[rows]], top_k)
            # A face left out has an estimate under the floor, so it beats a hit only if its estimate is that far off.
            if len(hits) == top_k:
                first, last = ((hit.similarity - floor) / self._codes.error for hit in (hits[0], hits[-1]))
                if first >= 3 and last >= 2:
                    return hits
            length *= _DEEPEN
        return _best_people(self._rows, query, np.arange(len(self)) if kept is None else np.flatnonzero(kept), top_k)

    def _checked(self, vectors: Floats) -> Floats:
        vectors = np.ascontiguousarray(vectors, np.float32)
        if vectors.shape == (0,):
            return vectors.reshape(0, self._dimension)
        if vectors.ndim != 2 or vectors.shape[1] != self._dimension:
            raise ValueError(f"Expected rows of {self._dimension} numbers, not an array of shape {vectors.shape}.")
        if not np.isfinite(vectors).all():
            raise ValueError("A vector holds NaN or infinity.")
        return vectors


def _best_people(among: Rows, query: Floats, rows: Ids, top_k: int) -> list[Hit]:
    scores = among.scores(query, rows)
    hits: dict[int, Hit] = {}
    depth = _DEEPEN * top_k
    while True:
        best = scores >= np.partition(scores, -depth)[-depth] if depth < len(scores) else np.s_[:]
        columns = (-scores[best], among.face_ids(rows[best]), among.person_ids(rows[best]))
        for negated, face, person in sorted(zip(*(column.tolist() for column in columns), strict=True)):
            if len(hits) < top_k and person not in hits:
                hits[person] = Hit(person, face, min(max(-negated, -1.0), 1.0))
        if len(hits) == top_k or len(columns[0]) == len(scores):
            return list(hits.values())
        # Those people are settled, and one of them may have thousands more faces that need no sorting.
        others = ~np.isin(among.person_ids(rows), list(hits))
        rows, scores, depth = rows[others], scores[others], 2 * depth


def _stay_on_this_thread() -> None:
    """Callers already take one core each, and FAISS would size its pool by the host. OpenMP sets this per thread."""
    faiss.omp_set_num_threads(1)
