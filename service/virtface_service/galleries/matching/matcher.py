"""Compares a photo with one enrolled person, or with a whole gallery."""

import time
from collections.abc import Callable

import numpy as np

from virtface_models.engine import Embedding
from virtface_models.errors import NotFound
from virtface_models.faces import Face, Floats
from virtface_models.pipeline.compare import compare
from virtface_models.pipeline.decide import decide, decide_search
from virtface_models.pipeline.pair_rule import Ruling
from virtface_service.answers import Identification, Verification
from virtface_service.galleries.base.answering import identified_face, verification
from virtface_service.galleries.base.crops import decode_crop
from virtface_service.galleries.base.finding import GalleryChanged, find_gallery, find_person, still_same
from virtface_service.galleries.base.indexes import Indexes, Neighbour
from virtface_service.galleries.base.where import Where
from virtface_service.galleries.matching.probe import Probe
from virtface_service.galleries.matching.thresholds import Thresholds
from virtface_service.packs_in_use import PacksInUse
from virtface_service.store import face_rows
from virtface_service.store.database import Database
from virtface_service.store.gallery_rows import GalleryRow

_CHECKED_FOR_COPIES = 3


class Matcher:
    def __init__(
        self, database: Database, packs: PacksInUse, indexes: Indexes, on_stage: Callable[[str, float], None] | None
    ) -> None:
        self._database = database
        self._packs = packs
        self._indexes = indexes
        self._on_stage = on_stage

    def verify(
        self, name: str, person: str, probe: Probe, *, fmr: float | None, threshold: float | None, crops: bool
    ) -> Verification:
        with self._database.reading() as connection:
            gallery = find_gallery(connection, name)
            find_person(connection, gallery, person)
        pack = self._packs.of(gallery)
        query, found = probe.checked(gallery.require_liveness).subject(self._packs.engine(pack))
        # The person is read again after the slow step, so that a deletion meanwhile already counts.
        with self._database.reading() as connection:
            gallery = still_same(connection, gallery)
            number = find_person(connection, gallery, person).number
        _require_checked(gallery, found)
        closest, faces = self._indexes.closest_faces(gallery, number, query, _CHECKED_FOR_COPIES)
        if not closest:
            raise NotFound("The person has no enrolled face to compare with. Enrol a photo of them first.")
        decision = decide(pack, fmr=gallery.fmr if fmr is None else fmr, threshold=threshold, faces=faces)
        thresholds = Thresholds(self._database, self._indexes, gallery, pack, decision, threshold is not None)
        ruling = thresholds.for_person(query, found.defects if found else None, closest[0])
        with self._database.reading() as connection:
            pngs = face_rows.crops_of(connection, gallery.id, [each.number for each in closest]) if found else {}
        enrolled = (crop for png in pngs.values() if (crop := decode_crop(png)) is not None)
        return verification(compare(closest[0].similarity, ruling, found, None, enrolled), crops=crops)

    def identify(
        self,
        name: str,
        probe: Probe,
        where: Where,
        *,
        top_k: int,
        fpir: float | None,
        threshold: float | None,
        crops: bool,
    ) -> Identification:
        try:
            with self._database.reading() as connection:
                gallery = find_gallery(connection, name)
        except NotFound:
            self._indexes.drop_deleted()  # Another process may have deleted it.
            self._packs.free_unused()
            raise
        engine = self._packs.engine(self._packs.of(gallery))
        probe = probe.checked(gallery.require_liveness)
        if isinstance(probe.source, Embedding):
            probes = [probe.subject(engine)]
        else:
            probes = [(face.embedding.vector, face) for face in probe.faces(engine)]
        return self._search(gallery, probes, where, top_k=top_k, fpir=fpir, threshold=threshold, crops=crops)

    def _search(
        self,
        gallery: GalleryRow,
        probes: list[tuple[Floats, Face | None]],
        where: Where,
        *,
        top_k: int,
        fpir: float | None,
        threshold: float | None,
        crops: bool,
    ) -> Identification:
        started, pack = time.perf_counter(), self._packs.of(gallery)
        nearest: list[list[Neighbour]] = []
        searched = gallery.faces
        if probes or where.conditions:
            queries = np.array([query for query, _ in probes], np.float32).reshape(-1, pack.dimension)
            nearest, gallery, searched = self._indexes.nearest(gallery, queries, top_k, where)
        if probes:
            _require_checked(gallery, probes[0][1])
        fpir = gallery.fpir if fpir is None else fpir
        decision = decide_search(pack, fpir=fpir, threshold=threshold, faces=searched)
        thresholds = Thresholds(self._database, self._indexes, gallery, pack, decision, threshold is not None)
        rulings = [
            thresholds.for_person(query, face.defects if face else None, best[0])
            if best
            else Ruling(decision, decision)
            for (query, face), best in zip(probes, nearest, strict=True)
        ]
        if probes and self._on_stage:
            self._on_stage("search", time.perf_counter() - started)
        faces = tuple(
            identified_face(face, best, ruling, crops=crops)
            for (_, face), best, ruling in zip(probes, nearest, rulings, strict=True)
        )
        return Identification(faces=faces, **decision.to_json())


def _require_checked(gallery: GalleryRow, face: Face | None) -> None:
    """`require_liveness` may have been turned on while the photo waited for its turn."""
    if gallery.require_liveness and (face is None or face.liveness is None):
        raise GalleryChanged
