"""Whom the faces of an enrolment look like. That gives it its flags and, where faces must be unique, its refusal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection

from virtface_models.errors import DuplicateFace, InvalidRequest, PoorQuality
from virtface_models.faces import Flag, Template
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.decide import Decision, decide, decide_search
from virtface_service.galleries.base.finding import GalleryChanged, current_person, still_same
from virtface_service.galleries.base.indexes import Indexes, Neighbour, similarity
from virtface_service.galleries.base.variety import most_relief
from virtface_service.galleries.matching.thresholds import Thresholds
from virtface_service.store import change_log, face_rows
from virtface_service.store.database import Database
from virtface_service.store.gallery_rows import GalleryRow


@dataclass(frozen=True, kw_only=True)
class NewFace(Template):
    label: str
    png: bytes | None


class Lookalikes:
    """Making one searches the gallery, holding no lock."""

    def __init__(
        self,
        database: Database,
        indexes: Indexes,
        pack: Pack,
        gallery: GalleryRow,
        person: str,
        faces: Sequence[NewFace],
    ) -> None:
        self._indexes, self._pack = indexes, pack
        self._person, self._faces = person, faces
        self._gallery = gallery
        """The search saw every write up to this revision."""
        self._others: list[Neighbour | None] = []
        if faces and pack.calibration:
            with database.reading() as connection:
                self._gallery = still_same(connection, gallery)
                self._own = current_person(connection, self._gallery, person)
            nearest = indexes.nearest(self._gallery, np.stack([face.vector for face in faces]), 2, pack=pack).neighbours
            self._others = [next((each for each in found if each.owner.person != person), None) for found in nearest]

    def doubts(self) -> Iterator[tuple[str, Flag]]:
        """The labels of the faces that look like another person's, or unlike this person's others."""
        if not self._others:
            return
        gallery, among_all = self._gallery, self._among_all(self._gallery)
        index = self._indexes.of(gallery, self._pack.dimension)
        thresholds = Thresholds(self._indexes, gallery, self._pack, among_all)
        for face, other in zip(self._faces, self._others, strict=True):
            close = other and other.similarity >= among_all.threshold
            if other and close and thresholds.for_person(face, other).admits(other.similarity):
                detail = (
                    f"The face resembles another enrolled person, '{other.owner.person}' "
                    f"(similarity {other.similarity:.2f}). Check that they are two people."
                )
                yield face.label, Flag("resembles_other", detail, other.owner.person, other.similarity)
            closest, _ = index.faces_of(self._own.number, face.vector, 1) if self._own else ([], 0)
            siblings = [similarity(face.vector, sibling.vector) for sibling in self._faces if sibling is not face]
            best = max([hit.similarity for hit in closest] + siblings, default=1.0)
            if (
                best
                < decide(
                    self._pack, fmr=gallery.fmr, relief=most_relief(self._pack.calibration, gallery.people)
                ).threshold
            ):
                detail = (
                    f"The face matches none of this person's other faces (best similarity {best:.2f}). "
                    "Check that it shows the right person."
                )
                yield face.label, Flag("unlike_own", detail)

    def require_none(self, connection: Connection, locked: GalleryRow) -> None:
        """Under the gallery's lock, what the search found is joined by every face that was written since.

        The threshold is never raised, or a poor photo would be a way round it.
        """
        if not self._faces:
            return
        if self._pack.calibration is None:
            raise InvalidRequest(
                f"The pack {self._pack.name} has no measured error rates, so `unique` has no threshold. "
                "Run `virtface calibrate`, and `virtface reembed` with its result.",
                field="unique",
            )
        touched = change_log.touched_since(connection, self._gallery)
        if touched is None or locked.retention_days != self._gallery.retention_days:
            raise GalleryChanged
        threshold = self._among_all(locked).threshold
        close = {other.number for other in self._others if other and other.similarity >= threshold}
        owners = face_rows.owners(connection, locked, sorted(close.union(touched)))
        others = {
            number: owner for number, owner in owners.items() if owner.person != self._person and not owner.expired
        }
        pairs = [
            (similarity(face.vector, others[n].vector), face, others[n])
            for face in self._faces
            for n in others.keys() & touched
        ]
        pairs += [
            (other.similarity, face, others[other.number])
            for face, other in zip(self._faces, self._others, strict=True)
            if other and other.number in others
        ]
        if (best := max(pairs, key=lambda pair: pair[0], default=None)) and best[0] >= threshold:
            score, face, owner = best
            raise DuplicateFace(
                f"{face.label}: The face matches another enrolled person, '{owner.person}' (similarity {score:.2f}), "
                "so nothing was stored. Enrol it under that id or, if they are two people, have an admin allow it.",
                field="image" if face.face else "embedding",
                person=owner.person,
                similarity=score,
            )
        if close - others.keys():
            raise GalleryChanged  # The match has gone, and it may have hidden a second.
        for face in self._faces:
            if face.face and not face.face.quality.usable:
                raise PoorQuality(
                    f"{face.label}: The face is too poor to tell whether it is enrolled already. "
                    f"{' '.join(face.face.quality.warnings)} Use a better photo: this check cannot be forced.",
                    field="image",
                )

    def _among_all(self, gallery: GalleryRow) -> Decision:
        """Never above identify's, since here the lower threshold is the safe one."""
        people = min(gallery.people, gallery.faces)
        return decide_search(
            self._pack, people=people, fpir=gallery.fpir, relief=most_relief(self._pack.calibration, people)
        )
