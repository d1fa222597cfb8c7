"""A gallery's own people as a labelled set, on which to calibrate a pack or to compare two."""

import numpy as np

from virtface_models.faces import Floats, Pixels
from virtface_models.packs.pack import Pack
from virtface_service.galleries.base.finding import still_same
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
        faces = [owners[number] for number in self._numbers]
        self.people = [face.person for face in faces]
        self.face_ids = [face.face_id for face in faces]
        self.defects = [face.defects for face in faces]
        self.embeddings: Floats = np.array([face.vector for face in faces], np.float32).reshape(-1, pack.dimension)

    def crop(self, row: int) -> Pixels | None:
        with self._database.reading() as connection:
            pngs = face_rows.crops_of(connection, self._gallery.id, [self._numbers[row]])
        return face_rows.decode_crop(pngs.get(self._numbers[row]))
