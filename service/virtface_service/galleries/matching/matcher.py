"""Compares a photo with one enrolled person, or with a whole gallery."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from virtface_models.embedding import Embedding
from virtface_models.engine import field_of
from virtface_models.errors import NoFace, NotFound, naming
from virtface_models.faces import Face, Flag, Template
from virtface_models.imaging.crops import decode_crop
from virtface_models.options import PhotoOptions
from virtface_models.pipeline.compare import Verification, compare, several_faces
from virtface_models.pipeline.decide import DEFAULT_FPIR, check_rate, decide, decide_search
from virtface_models.pipeline.pair_rule import Ruling
from virtface_models.tracking.burst import people_in
from virtface_service.answers import Candidate, Identification, IdentifiedFace
from virtface_service.galleries import MOST_CANDIDATES
from virtface_service.galleries.base import validation
from virtface_service.galleries.base.finding import GalleryChanged, find_gallery, find_person, retried, still_same
from virtface_service.galleries.base.indexes import Neighbour
from virtface_service.galleries.base.use_case import UseCase
from virtface_service.galleries.base.where import Where
from virtface_service.galleries.matching.photos import faces_in
from virtface_service.galleries.matching.thresholds import Thresholds
from virtface_service.store import face_rows
from virtface_service.store.gallery_rows import GalleryRow

Probe: TypeAlias = bytes | Embedding | list[bytes] | Template
"""A photo, an embedding, the frames of a burst, or a face that is ready."""

_CHECKED_FOR_COPIES = 3
_NAMED_TWICE = Flag("named_twice", "Another face in this photo got the same name. One may be a relative, or a picture.")


@dataclass
class Matcher(UseCase):
    _on_stage: Callable[[str, float], None] | None

    @retried
    def verify(
        self,
        name: str,
        person: str,
        source: Probe,
        options: PhotoOptions = PhotoOptions(),
        *,
        fmr: float | None = None,
        threshold: float | None = None,
    ) -> Verification:
        with self._database.reading() as connection:
            gallery = find_gallery(connection, name)
            find_person(connection, gallery, person)
        pack = self._packs.of(gallery)
        (probe,) = self._probes(gallery, source, options, threshold, one=True)
        # The person is read again after the slow step, so that a deletion meanwhile already counts.
        with self._database.reading() as connection:
            gallery = still_same(connection, gallery)
            number = find_person(connection, gallery, person).number
        _require_checked(gallery, [probe])
        closest = self._indexes.closest_faces(gallery, pack, number, probe.vector, _CHECKED_FOR_COPIES)
        if not closest:
            raise NotFound("The person has no enrolled face to compare with. Enrol a photo of them first.")
        relief, fixed = self._indexes.relief(gallery, pack), threshold is not None
        decision = decide(pack, fmr=gallery.fmr if fmr is None else fmr, threshold=threshold, relief=relief)
        ruling = Thresholds(self._indexes, gallery, pack, decision, fixed, relief).for_person(probe, closest[0])
        with self._database.reading() as connection:
            pngs = face_rows.crops_of(connection, gallery.id, [each.number for each in closest]) if probe.face else {}
        enrolled = (crop for png in pngs.values() if (crop := decode_crop(png)) is not None)
        return compare(closest[0].similarity, ruling, probe.face, None, enrolled)

    @retried
    def identify(
        self,
        name: str,
        source: Probe,
        options: PhotoOptions = PhotoOptions(),
        *,
        top_k: int = 5,
        fpir: float | None = None,
        threshold: float | None = None,
        where: Sequence[str] = (),
    ) -> Identification:
        """Every face of the photo, or just the one that is chosen, among the people who meet `where`."""
        top_k, among = validation.count(top_k, "top_k", MOST_CANDIDATES), Where.parse(where)
        try:
            gallery = self.find(name)
        except NotFound:
            self._indexes.drop_deleted()  # Another process may have deleted it.
            self._packs.free_unused()
            raise
        pack, probes = self._packs.of(gallery), self._probes(gallery, source, options, threshold, one=False)
        started, searched = time.perf_counter(), gallery.searched
        nearest: list[list[Neighbour]] = []
        if probes or among.conditions:
            queries = np.array([probe.vector for probe in probes], np.float32).reshape(-1, pack.dimension)
            nearest, gallery, searched = self._indexes.nearest(gallery, queries, top_k, among, pack)
        _require_checked(gallery, probes)
        fpir = check_rate("fpir", (gallery.fpir or DEFAULT_FPIR) if fpir is None else fpir)
        fpir *= min((probe.share for probe in probes), default=1)
        relief = 0.0 if among.conditions else self._indexes.relief(gallery, pack)  # A part may be one site.
        decision = decide_search(pack, people=searched, fpir=fpir, fmr=gallery.fmr, threshold=threshold, relief=relief)
        thresholds = Thresholds(self._indexes, gallery, pack, decision, threshold is not None, relief)
        rulings = [
            thresholds.for_person(probe, best[0]) if best else Ruling(decision, decision)
            for probe, best in zip(probes, nearest, strict=True)
        ]
        if probes and self._on_stage:
            self._on_stage("search", time.perf_counter() - started)
        faces = list(map(_identified, (probe.face for probe in probes), nearest, rulings))
        names = Counter(face.match.person for face in faces if face.match)
        for place, face in enumerate(faces):
            if face.match and names[face.match.person] > 1:
                faces[place] = face.model_copy(update={"flags": (*face.flags, _NAMED_TWICE)})
        return Identification(faces=tuple(faces), **vars(decision))

    def _probes(
        self, gallery: GalleryRow, source: Probe, options: PhotoOptions, threshold: float | None, *, one: bool
    ) -> list[Template]:
        engine = self._packs.engine(self._packs.of(gallery))
        options = replace(options, liveness=True) if gallery.require_liveness else options
        if isinstance(source, Template):
            if source.face and source.face.embedding.model != engine.pack.id:
                raise GalleryChanged
            return [source]
        if isinstance(source, list):
            people = people_in(engine, source, options.for_one_face() if one else options, threshold)
            if one and not people:
                raise NoFace("No frame shows a clear face. Send frames that show the whole face.", field="image")
            return people
        if one or isinstance(source, Embedding):
            with naming(field_of(source)):
                return [engine.template(source, options)]
        return [Template.of(face) for face in faces_in(engine, source, options)]


def _require_checked(gallery: GalleryRow, probes: Sequence[Template]) -> None:
    """`require_liveness` may have been turned on while the photo waited for its turn."""
    if gallery.require_liveness and any(probe.face is None or probe.face.liveness is None for probe in probes):
        raise GalleryChanged


def _identified(face: Face | None, nearest: Sequence[Neighbour], ruling: Ruling) -> IdentifiedFace:
    not_live = face.not_live if face else None
    unclear = several_faces(face) if face and face.ambiguous else None
    candidates = tuple(Candidate(**neighbour.shown()) for neighbour in nearest)
    return IdentifiedFace(
        **(face.shown() if face else {}),
        match=candidates[0] if nearest and not not_live and ruling.admits(nearest[0].similarity) else None,
        candidates=candidates,
        threshold=ruling.decision.threshold,
        false_match_rate=ruling.decision.false_match_rate,
        extrapolated=ruling.decision.extrapolated,
        flags=tuple(filter(None, (not_live, unclear, *ruling.flags))),
    )
