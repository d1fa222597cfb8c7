"""Looks at an import's photos and stores nothing: for a dry run, and to notice a "person" who is many people."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from virtface_models.engine import FaceEngine
from virtface_models.errors import InvalidRequest, Unavailable, VirtfaceError
from virtface_models.faces import Face, Floats, Template
from virtface_models.labelled.bulk import each_result
from virtface_models.options import PhotoOptions
from virtface_models.terminal import Progress
from virtface_service.galleries.base.finding import current_person
from virtface_service.galleries.base.validation import gallery_name
from virtface_service.galleries.enrolment.enroller import Terms, digest_of
from virtface_service.galleries.importing.plan import Plan
from virtface_service.galleries.importing.sources import File
from virtface_service.galleries.people.one_person import outsiders
from virtface_service.galleries.people.writing import faces_of
from virtface_service.packs_in_use import PacksInUse
from virtface_service.store import face_rows, gallery_rows
from virtface_service.store.database import Database

_SAMPLE = 12
_BEYOND_DOUBT = 5
"""Among many people, a weak pack fails on all three or four photos of a few. That alone must not stop an import."""
_AGREEING = 0.03
_CLEARLY_ONE = 0.001


class Trial:
    """The gallery need not exist."""

    def __init__(
        self, database: Database, packs: PacksInUse, gallery: str, options: PhotoOptions, terms: Terms
    ) -> None:
        with database.reading() as connection:
            self._database, self._gallery = database, gallery_rows.find(connection, gallery_name(gallery))
        self.signs_up = self._gallery is not None and terms.needs_liveness(self._gallery)
        self._options = replace(options.for_one_face(), strict=True, liveness=options.liveness or self.signs_up)
        self.engine: FaceEngine = packs.engine(packs.of(self._gallery) if self._gallery else packs.own()[0])

    def stored(self, person: str) -> set[str] | None:
        """The digests of their photos, or None for a new person."""
        with self._database.reading() as connection:
            if self._gallery and (row := current_person(connection, self._gallery, person)):
                return {face.digest for face in faces_of(connection, self._gallery, row)}
        return None

    def outsiders(self, person: str, new: Sequence[Template]) -> dict[int, float]:
        gallery, stored = self._gallery, []
        with self._database.reading() as connection:
            if gallery and (row := current_person(connection, gallery, person)):
                stored = face_rows.newest(connection, gallery, row.number)
        return outsiders(self.engine.pack, stored, new, unique=bool(gallery and gallery.unique))

    def face(self, photo: bytes, *, checked: bool = True) -> Face:
        """Unless it is to be `checked`, liveness is left out."""
        return self.engine.find(photo, self._options if checked else replace(self._options, liveness=False))[0]

    def refuse_mixed(self, plan: Plan, progress: Progress | None = None) -> None:
        """A folder of departments would make one person of each, whom any of their members then matches."""
        people = [person for person, planned in plan.people.items() if len(planned.photos) > 2]
        mixed = {}
        for person, faces in each_result(lambda p: self._mixed(p, plan.people[p].photos), people, progress=progress):
            if isinstance(faces, VirtfaceError):
                raise faces
            if faces:
                mixed[person] = faces
        if mixed and (max(mixed.values()) >= _BEYOND_DOUBT or len(mixed) > len(people) / 10):
            worst = sorted(mixed, key=lambda person: -mixed[person])
            named = ", ".join(f"'{person}'" for person in worst[:5]) + f" and {len(worst) - 5} more" * (len(worst) > 5)
            raise InvalidRequest(
                f"The photos of {named} seem to show many people each, so nothing was enrolled. If those are groups, "
                "enrol each one's folder by itself, with --flat if its files are named for the people. "
                "`virtface cluster` sorts unlabelled photos. --force enrols them as they are."
            )

    def refuse_split(self, plan: Plan) -> None:
        """For a zip whose outer folder was dropped. If that was one person's, their albums would each be a person."""
        firsts = [planned.photos[0] for planned in plan.people.values()][:_SAMPLE]
        found = each_result(lambda file: self.face(file.read(), checked=False).embedding.vector, firsts)
        faces = np.array([vector for _, vector in found if not isinstance(vector, VirtfaceError)])
        curve = self.engine.pack.calibration
        if curve and len(faces) > 1 and (faces @ faces.T >= curve.threshold_for(_CLEARLY_ONE)).all():
            raise InvalidRequest(
                "The folders within the zip's outer one all seem to show one person, so nothing was enrolled. "
                "Move the photos up into the person's own folder. --force makes a person of each folder."
            )

    def _mixed(self, person: str, photos: Sequence[File]) -> int:
        """How many faces were compared, if most pairs of them do not match. Otherwise 0."""
        if (curve := self.engine.pack.calibration) is None:
            return 0
        spread = np.linspace(0, len(photos) - 1, min(len(photos), _SAMPLE)).round().astype(int).tolist()
        sample = [photos[place] for place in (spread[0], spread[-1], *spread[1:-1])]
        if (stored := self.stored(person)) and all(digest in stored for digest, _ in self._readable(sample)):
            return 0
        vectors: dict[str, Floats] = {}
        for digest, photo in self._readable(sample):
            try:
                vectors[digest] = self.face(photo, checked=False).embedding.vector
            except Unavailable:
                raise
            except VirtfaceError:
                continue
            if len(vectors) == 2 and np.dot(*vectors.values()) >= curve.threshold_for(_CLEARLY_ONE):
                return 0
        if len(vectors) < 3:
            return 0
        faces = np.array(list(vectors.values()))
        agreeing = (faces @ faces.T)[np.triu_indices(len(faces), 1)] >= curve.threshold_for(_AGREEING)
        # One wrong photo among three is no crowd.
        return len(faces) if agreeing.mean() < 0.5 and (len(faces) > 3 or not agreeing.any()) else 0

    def _readable(self, photos: Sequence[File]) -> Iterator[tuple[str, bytes]]:
        for file in photos:
            with suppress(VirtfaceError):
                photo = file.read()
                yield digest_of(photo, self.engine.pack), photo
