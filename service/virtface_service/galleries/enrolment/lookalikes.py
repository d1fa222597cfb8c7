"""Whom the faces of an enrolment look like. That gives it its flags and, where faces must be unique, its refusal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from sqlalchemy import Connection

from virtface_models.errors import DuplicateFace, InvalidRequest, PoorQuality
from virtface_models.faces import Flag, Template
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.decide import Decision, decide, decide_search
from virtface_service.galleries.base.finding import GalleryChanged
from virtface_service.galleries.base.indexes import Indexes, Neighbour, references_to, similarity
from virtface_service.galleries.base.variety import most_relief
from virtface_service.galleries.matching.thresholds import Thresholds
from virtface_service.store import change_log, face_rows
from virtface_service.store.gallery_rows import GalleryRow
from virtface_service.store.person_rows import PersonRow


@dataclass(frozen=True, kw_only=True)
class NewFace(Template):
    label: str
    png: bytes | None


@dataclass
class Lookalikes:
    """Making one searches the gallery, holding no lock. The search sees every write up to `_gallery`'s revision."""

    _indexes: Indexes
    _pack: Pack
    _gallery: GalleryRow
    _person: str
    _faces: Sequence[NewFace]

    def __post_init__(self) -> None:
        self._others: list[tuple[NewFace, Neighbour | None]] = []
        if self._faces and self._pack.calibration:
            queries = np.stack([face.vector for face in self._faces])
            nearest = self._indexes.nearest(self._gallery, queries, 2, pack=self._pack).neighbours
            others = (next((each for each in found if each.owner.person != self._person), None) for found in nearest)
            self._others = list(zip(self._faces, others, strict=True))

    def doubts(self, own: PersonRow | None) -> Iterator[tuple[str, Flag]]:
        """The labels of the faces that look like another person's, or unlike this person's others."""
        if not self._others:
            return
        gallery, pack, among_all = self._gallery, self._pack, self._among_all(self._gallery)
        index, relief = self._indexes.of(gallery, pack.dimension), most_relief(pack.calibration, gallery.people)
        thresholds = Thresholds(self._indexes, gallery, pack, among_all)
        for face, other in self._others:
            close = other and other.similarity >= among_all.threshold
            if other and close and thresholds.for_person(face, other).admits(other.similarity):
                detail = (
                    f"The face resembles another enrolled person, '{other.owner.person}' "
                    f"(similarity {other.similarity:.2f}). Check that they are two people."
                )
                yield face.label, Flag("resembles_other", detail, other.owner.person, other.similarity)
            closest = index.faces_of(own.number, face.vector, 1) if own else []
            siblings = [similarity(face.vector, sibling.vector) for sibling in self._faces if sibling is not face]
            best = max([hit.similarity for hit in closest] + siblings, default=1.0)
            if best < decide(pack, fmr=gallery.fmr, relief=relief).threshold:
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
        close = [(other.similarity, face, other) for face, other in self._others if other]
        close = [each for each in close if each[0] >= threshold]
        owners = face_rows.owners(connection, locked, sorted({other.number for *_, other in close}.union(touched)))
        others = {n: owner for n, owner in owners.items() if owner.person != self._person and not owner.expired}
        found = [(score, face, others[other.number].person) for score, face, other in close if other.number in others]
        found += self._scored([others[number] for number in reversed(touched) if number in others])
        if (best := max(found, key=lambda each: each[0], default=None)) and best[0] >= threshold:
            score, face, person = best
            raise DuplicateFace(
                f"{face.label}: The face matches another enrolled person, '{person}' (similarity {score:.2f}), "
                "so nothing was stored. Enrol it under that id or, if they are two people, have an admin allow it.",
                field="image" if face.face else "embedding",
                person=person,
                similarity=score,
            )
        if close:
            raise GalleryChanged  # The match has gone, and it may have hidden a second.
        for face in self._faces:
            if face.face and not face.face.quality.usable:
                raise PoorQuality(
                    f"{face.label}: The face is too poor to tell whether it is enrolled already. "
                    f"{' '.join(face.face.quality.warnings)} Use a better photo: this check cannot be forced.",
                    field="image",
                )

    def _scored(self, newest_first: Sequence[face_rows.Owner]) -> Iterator[tuple[float, NewFace, str]]:
        """Faces that were enrolled together count together, as they would have in the search."""
        people = defaultdict(list)
        for owner in newest_first:
            people[owner.person].append(owner)
        for (person, own), face in product(people.items(), self._faces):
            yield references_to(self._pack, face.vector, own, len(own))[0].score, face, person

    def _among_all(self, gallery: GalleryRow) -> Decision:
        """Never above identify's, since here the lower threshold is the safe one."""
        relief = most_relief(self._pack.calibration, gallery.searched)
        return decide_search(self._pack, people=gallery.searched, fpir=gallery.fpir, relief=relief)
