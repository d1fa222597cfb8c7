"""A gallery's own people as a labelled set, on which to calibrate a pack or to compare two."""

from functools import cached_property

import numpy as np

from virtface_models.faces import Defects, Floats, Pixels
from virtface_models.packs.pack import Pack
from virtface_service.galleries.base.crops import decode_crop
from virtface_service.galleries.base.finding import still_same
from virtface_service.galleries.matching.thresholds import stored_defects
from virtface_service.store import face_rows
from virtface_service.store.database import Database
from virtface_service.store.gallery_rows import GalleryRow

_FACES_EACH = 10
"""So that one person with thousands of faces does not decide the figures."""


class GalleryFaces:
    """One row for each of at most `most` faces. People with several come first, as only they give true pairs."""

    def __init__(self, database: Database, gallery: GalleryRow, pack: Pack, *, most: int) -> None:
        self._database, self._gallery, self.pack = database, gallery, pack
        with database.reading() as connection:
            still_same(connection, gallery)
            self._numbers = face_rows.sample(connection, gallery.id, each=_FACES_EACH, limit=most)
            owners = face_rows.owners(connection, gallery, self._numbers)
        self._owners = [owners[number] for number in self._numbers]
        self.people = [owner.person for owner in self._owners]
        self.face_ids = [owner.face_id for owner in self._owners]
        vectors = np.array([owner.vector for owner in self._owners], np.float32)
        self.embeddings: Floats = vectors.reshape(-1, pack.dimension)

    @cached_property
    def defects(self) -> list[Defects | None]:
        faces = zip(self._numbers, self._owners, strict=True)
        return [stored_defects(self._database, self._gallery, number, owner) for number, owner in faces]

    def crop(self, row: int) -> Pixels | None:
        with self._database.reading() as connection:
            pngs = face_rows.crops_of(connection, self._gallery.id, [self._numbers[row]])
        return decode_crop(pngs.popitem()[1]) if pngs else None
