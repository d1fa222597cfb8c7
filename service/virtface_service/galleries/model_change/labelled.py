"""A gallery's own people as a labelled set, on which to calibrate a pack or to compare two."""

from pathlib import Path

import numpy as np

from virtface_models.faces import Pixels
from virtface_models.imaging.crops import decode_crop
from virtface_models.labelled.embedded import LabelledFaces
from virtface_models.packs.pack import Pack
from virtface_service.galleries.base.finding import still_same
from virtface_service.store import face_rows
from virtface_service.store.database import Database
from virtface_service.store.gallery_rows import GalleryRow

_FACES_EACH = 10
"""One person with thousands of faces would otherwise be most of the pairs."""


def labelled_faces(database: Database, gallery: GalleryRow, pack: Pack, *, most: int = 20_000) -> LabelledFaces:
    """At most `most` faces, with the embeddings of the gallery's `pack`. Each is named `<person>/<face id>`."""
    with database.reading() as connection:
        still_same(connection, gallery)
        sample = face_rows.sample(connection, gallery.id, each=_FACES_EACH, limit=most)
        owners = face_rows.owners(connection, gallery, sample)
    faces = [owners[number] for number in sample]
    numbers = {Path(f"{face.person}/{face.face_id}"): number for number, face in zip(sample, faces, strict=True)}

    def crop_of(path: Path) -> Pixels | None:
        with database.reading() as connection:
            return decode_crop(face_rows.crops_of(connection, gallery.id, [numbers[path]]).get(numbers[path]))

    vectors = np.array([face.vector for face in faces], np.float32).reshape(-1, pack.dimension)
    people, defects = [face.person for face in faces], [face.defects for face in faces]
    return LabelledFaces(people, list(numbers), vectors, [], defects, crop_of)
