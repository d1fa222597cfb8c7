"""Keeps a search index for each gallery equal to the database, by following the change log before every search."""

import json
import threading
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection

from virtface_models.faces import Floats
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.person import MOST_FACES, Reference, references
from virtface_service.galleries.base.finding import GalleryChanged, still_same
from virtface_service.galleries.base.variety import most_relief, relief_of
from virtface_service.galleries.base.where import Where, keys_of, label_of, labels_of
from virtface_service.index import MOST_KEYS, FaceIndex, Hit, Part, UnknownKey
from virtface_service.index.rows import Ids
from virtface_service.jobs import note_progress
from virtface_service.store import change_log, face_rows, gallery_rows, person_rows
from virtface_service.store.database import Database
from virtface_service.store.gallery_rows import GalleryRow

LOAD_BATCH = 10_000
_LABEL_BATCH = 500
"""One person's metadata may take a quarter of a megabyte once parsed, and parsing holds up every other thread."""
_SEARCH_ATTEMPTS = 5
_NOMINEES = 8
"""The best person by all of their faces need not have the nearest one."""
_EVERYONE = Where()


class Neighbour(NamedTuple):
    """An enrolled face, by its number, and its cosine to a query. With `references`, the score is its person's."""

    number: int
    owner: face_rows.Owner
    similarity: float
    references: Sequence[Reference] = ()

    def shown(self) -> dict[str, Any]:
        fields = {"person": self.owner.person, "name": self.owner.name, "face_id": self.owner.face_id}
        return fields | {"similarity": self.similarity, "metadata": json.loads(self.owner.metadata)}


class Nearest(NamedTuple):
    """The neighbours of each query, the gallery as it was when they were read, and how many people were searched."""

    neighbours: list[list[Neighbour]]
    gallery: GalleryRow
    people: int


class _Follower:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._labelling = threading.Lock()
        self._state: tuple[GalleryRow, FaceIndex] | None = None

    def caught_up(self, gallery: GalleryRow, dimension: int) -> FaceIndex:
        """The index, with every write up to `gallery`'s revision or a later one."""
        if (state := self._state) and state[0].stamp == gallery.stamp and state[0].model == gallery.model:
            return state[1]
        with self._lock:
            with self._database.reading() as connection:
                now = still_same(connection, gallery)
                if (state := self._state) and self._follow(connection, *state, now):
                    return state[1]
            self._state = state = None  # The old index's memory is needed for the new one.
            index = self._read_all(now, dimension)
            with self._database.reading() as connection:
                # The faces of someone who was merged away meanwhile have no labels yet.
                if not self._follow(connection, now, index, still_same(connection, now)):
                    self._state = now, index
            return index

    def label(self, index: FaceIndex, gallery: GalleryRow, key: str) -> None:
        """For a key that found no room when the index was read. Other searches and writes go on meanwhile."""
        with self._labelling:
            if index.knows(key):
                return
            labels = self._read_labels(gallery, key)[key]
            with self._lock, self._database.reading() as connection:
                now = still_same(connection, gallery)
                if (touched := change_log.touched_since(connection, gallery)) is None:
                    raise GalleryChanged
                if state := self._state:
                    self._follow(connection, *state, now)
                labels = np.pad(labels, (0, now.last_number - gallery.last_number))
                for owner in face_rows.owners(connection, now, touched).values():
                    labels[owner.person_number] = label_of(json.loads(owner.metadata), key)
                index.add_labels(key, labels)

    def wipe(self) -> None:
        if state := self._state:
            state[1].close()

    def _follow(self, connection: Connection, before: GalleryRow, index: FaceIndex, now: GalleryRow) -> bool:
        """Applies the writes since `before`, unless the log cannot tell them."""
        if before.model != now.model or (touched := change_log.touched_since(connection, before)) is None:
            return False
        gone = set(touched)
        for batch in face_rows.vectors_of(connection, now, touched):
            index.add(*batch)
            index.assign(_assignments(connection, now, batch))
            gone.difference_update(batch.numbers.tolist())
        index.remove(np.array(sorted(gone), np.int64))
        self._state = now, index
        return True

    def _read_all(self, gallery: GalleryRow, dimension: int) -> FaceIndex:
        """Reads in short transactions. Writes meanwhile are in the log, and applying one twice changes nothing."""
        index, last = FaceIndex(dimension), 0
        while True:
            with self._database.reading() as connection:
                batch = face_rows.vectors_after(connection, gallery, last, LOAD_BATCH)
            if batch is None:
                break
            index.add(*batch)
            note_progress()
            last = int(batch.numbers[-1])
        for key, labels in self._read_labels(gallery).items():
            index.add_labels(key, labels)
        return index

    def _read_labels(self, gallery: GalleryRow, *only: str) -> dict[str, Ids]:
        """At each person's number, under `only` these keys, or the first that there is room for. They end with a 0."""
        labels = {key: np.zeros(gallery.last_number + 2, np.int64) for key in only}
        for after in range(0, gallery.last_number, _LABEL_BATCH):
            span = {"after": after, "up_to": min(after + _LABEL_BATCH, gallery.last_number)}
            with self._database.reading() as connection:
                numbers, metadata = person_rows.metadata_between(connection, gallery.id, only, **span)
            for key in only or keys_of(dict.fromkeys(chain.from_iterable(metadata))):
                if key not in labels and len(labels) < MOST_KEYS:
                    labels[key] = np.zeros(gallery.last_number + 2, np.int64)
                if key in labels:
                    labels[key][numbers] = [label_of(each, key) for each in metadata]
            note_progress()
        return labels


class Indexes:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._followers: dict[int, _Follower] = {}
        self._reliefs: dict[int, tuple[object, float]] = {}

    def of(self, gallery: GalleryRow, dimension: int) -> FaceIndex:
        return self._follower(gallery).caught_up(gallery, dimension)

    def relief(self, gallery: GalleryRow, pack: Pack) -> float:
        """The part of the curve's margin that this gallery does without."""
        if pack.calibration is None or not most_relief(pack.calibration, gallery.searched):
            return 0.0
        state, known = (gallery.stamp, gallery.pack), self._reliefs.get(gallery.id)
        if known is None or known[0] != state:
            with self._database.reading() as connection:
                known = self._reliefs[gallery.id] = state, relief_of(connection, gallery, pack.calibration)
        return known[1]

    def nearest(
        self, gallery: GalleryRow, queries: Floats, top_k: int, where: Where = _EVERYONE, pack: Pack | None = None
    ) -> Nearest:
        """The nearest face of each of the best people who meet `where`. With the `pack`, all their faces score them."""

        def nominate(index: FaceIndex, expired: Sequence[int]) -> tuple[list[list[Hit]], int]:
            for key, _ in where.conditions:
                if not index.knows(key):
                    self._follower(gallery).label(index, gallery, key)
            return index.search_part(queries, max(top_k, _NOMINEES) if pack else top_k, Part(where.labels(), expired))

        neighbours, gallery, people = self._confirmed(gallery, queries, nominate, where, pack)
        return Nearest([each[:top_k] for each in neighbours], gallery, min(people, gallery.people))

    def closest_faces(
        self, gallery: GalleryRow, pack: Pack, person_number: int, query: Floats, most: int
    ) -> list[Neighbour]:
        """One person's nearest faces. Each has the person's score."""

        def nominate(index: FaceIndex, expired: Sequence[int]) -> tuple[list[list[Hit]], int]:
            return [[] if person_number in expired else index.faces_of(person_number, query, most)], 1

        return self._confirmed(gallery, query[None], nominate, _EVERYONE, pack).neighbours[0]

    def drop_deleted(self) -> None:
        """Wipe and free the indexes of galleries that this or another process has deleted."""
        if held := set(self._followers.copy()):
            with self._database.reading() as connection:
                live = gallery_rows.ids(connection, deleted=False)
            for gallery_id in held.difference(live):
                if follower := self._followers.pop(gallery_id, None):
                    follower.wipe()

    def clear(self) -> None:
        self._followers.clear()

    def _follower(self, gallery: GalleryRow) -> _Follower:
        return self._followers.get(gallery.id) or self._followers.setdefault(gallery.id, _Follower(self._database))

    def _confirmed(
        self,
        gallery: GalleryRow,
        queries: Floats,
        nominate: Callable[[FaceIndex, Sequence[int]], tuple[list[list[Hit]], int]],
        where: Where,
        pack: Pack | None,
    ) -> Nearest:
        """The index only nominates faces. Names and scores come from the database, so no deleted face is answered.

        The index knows no times. If it nominates someone who has expired, it is asked again without all who have.
        """
        if gallery.id not in self._followers:
            self.drop_deleted()  # It may have replaced one of the same name.
        expired: list[int] = []
        for _ in range(_SEARCH_ATTEMPTS):
            try:
                hits, searched = nominate(self.of(gallery, queries.shape[1]), expired)
            except UnknownKey:  # Its labels have just made way for another key's.
                continue
            nominees = {hit.face_id: hit.person_id for found in hits for hit in found}
            with self._database.reading() as connection:
                gallery = still_same(connection, gallery)
                faces = face_rows.numbers_of(connection, gallery.id, sorted({*nominees.values()})) if pack else {}
                newest = (number for numbers in faces.values() for number in numbers[:MOST_FACES])
                owners = face_rows.owners(connection, gallery, sorted({*nominees, *newest}))
                if any(owner.expired for owner in owners.values()):
                    expired = person_rows.expired(connection, gallery)
                    continue
            if all(
                (owner := owners.get(number)) and owner.person_number == person and where.holds_in(owner.metadata)
                for number, person in nominees.items()
            ):
                ranked = [
                    _ranked(query, found, owners, faces, pack) for query, found in zip(queries, hits, strict=True)
                ]
                return Nearest(ranked, gallery, searched)
        raise GalleryChanged


def similarity(a: Floats, b: Floats) -> float:
    return min(max(float(a @ b), -1.0), 1.0)


def references_to(pack: Pack, query: Floats, newest: Sequence[face_rows.Owner], faces: int) -> list[Reference]:
    """For a person with that many `faces`."""
    vectors, older = np.array([face.vector for face in newest]), max(faces - MOST_FACES, 0)
    return references(pack, query, vectors, [face.defects for face in newest], older)


def _ranked(
    query: Floats, hits: list[Hit], owners: dict[int, face_rows.Owner], faces: dict[int, list[int]], pack: Pack | None
) -> list[Neighbour]:
    scored = []
    for person, number, _ in hits:
        own = [owners[each] for each in dict.fromkeys([*faces.get(person, [])[:MOST_FACES], number])]
        best = references_to(pack, query, own, len(faces[person])) if pack else ()
        score = best[0].score if best else similarity(query, owners[number].vector)
        scored.append(Neighbour(number, owners[number], score, best))
    return sorted(scored, key=lambda neighbour: -neighbour.similarity)


def _assignments(
    connection: Connection, gallery: GalleryRow, batch: face_rows.Vectors
) -> list[tuple[int, int, dict[str, int]]]:
    """A touched face may have gone to another person, or its person's metadata may have changed."""
    return [
        (number, owner.person_number, labels_of(json.loads(owner.metadata)))
        for number, owner in face_rows.owners(connection, gallery, batch.numbers.tolist()).items()
    ]
