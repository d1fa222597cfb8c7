"""Galleries themselves, and the way in to enrolling, matching and their `people`."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from virtface_models.engine import Embedding, FaceChoice, Search
from virtface_models.errors import Forbidden, InvalidRequest, ModelMismatch, NotFound, Protected
from virtface_models.pipeline.decide import DEFAULT_FMR, DEFAULT_FPIR, decide_search
from virtface_models.pipeline.liveness import missing_weights
from virtface_service.answers import (
    Enrolment,
    Gallery,
    GalleryPage,
    Identification,
    Verification,
)
from virtface_service.audit import audit
from virtface_service.galleries import MOST_CANDIDATES
from virtface_service.galleries.base import validation
from virtface_service.galleries.base.finding import GalleryChanged, find_gallery, with_retries
from virtface_service.galleries.base.indexes import Indexes
from virtface_service.galleries.base.where import Where
from virtface_service.galleries.enrolment.enroller import Enroller, Terms
from virtface_service.galleries.matching.matcher import Matcher
from virtface_service.galleries.matching.probe import Probe
from virtface_service.galleries.model_change.labelled import GalleryFaces
from virtface_service.galleries.people.expiry import erase_expired
from virtface_service.galleries.people.records import People
from virtface_service.jobs import check_wanted, note_progress
from virtface_service.packs_in_use import PacksInUse
from virtface_service.store import change_log, gallery_rows, pack_rows
from virtface_service.store.database import Database
from virtface_service.store.gallery_rows import GalleryRow

_log = logging.getLogger("virtface.models")
_PURGE_BATCH = 1000
_CALIBRATED_FACES = 20_000


class Galleries:
    def __init__(
        self, database: Database, packs: PacksInUse, indexes: Indexes, on_stage: Callable[[str, float], None] | None
    ) -> None:
        self._database = database
        self._packs = packs
        self._indexes = indexes
        self._matcher = Matcher(database, packs, indexes, on_stage)
        self.enroller = Enroller(database, packs, indexes)
        self.people = People(database, packs, indexes)

    def put(self, gallery: str, settings: Mapping[str, Any], *, admin: bool = True) -> tuple[Gallery, bool]:
        """Create the gallery if it is absent, and change the settings given. Also says whether it was created."""
        name, values = validation.gallery_name(gallery), validation.gallery_settings(settings)
        if admin and "retention_days" in values:
            erase_expired(self._database)  # A longer retention must not bring back those who are gone already.
        row, created = with_retries(lambda: self._put(name, values, admin))
        if created or values:
            audit("gallery_created" if created else "gallery_changed", row, settings=values)
        if values.get("require_liveness"):
            warn_of_missing_weights()
        return self._describe(row), created

    def get(self, gallery: str) -> Gallery:
        with self._database.reading() as connection:
            row = find_gallery(connection, gallery)
        return self._describe(row)

    def page(self, *, limit: int = 100, cursor: str | None = None, only: str | None = None) -> GalleryPage:
        """Galleries by name. `only` is for a key that may see just one."""
        limit, after = validation.count(limit, "limit", validation.LONGEST_PAGE), validation.from_cursor(cursor)
        with self._database.reading() as connection:
            if only is None:
                rows = gallery_rows.listed(connection, after=after, limit=limit + 1)
            else:
                row = gallery_rows.find(connection, validation.gallery_name(only))
                rows = [row] if row and row.name > (after or "") else []
        next_cursor = validation.to_cursor(rows[limit - 1].name) if len(rows) > limit else None
        return GalleryPage(items=tuple(map(self._describe, rows[:limit])), next_cursor=next_cursor)

    def delete(self, gallery: str) -> None:
        """The gallery vanishes at once. Its rows are then erased in batches, between which others may write."""
        try:
            with self._database.writing() as connection:
                row = find_gallery(connection, gallery, lock=True)
                if row.protected:
                    raise Protected("The gallery is protected. To delete it, first set its `protected` to false.")
                gallery_rows.change(connection, row, name=None)
                check_wanted()
        except NotFound:
            self.finish_erasures()  # This may be the retry of a deletion that failed halfway.
            raise
        audit("gallery_deleted", row, people=row.people, faces=row.faces)
        self._indexes.drop_deleted()
        self._packs.free_unused()
        self.finish_erasures()

    def finish_erasures(self) -> None:
        with self._database.reading() as connection:
            deleted = gallery_rows.ids(connection, deleted=True)
        for gallery_id in deleted:
            while True:
                with self._database.writing() as connection:
                    if not gallery_rows.purge_some(connection, gallery_id, _PURGE_BATCH):
                        break
                note_progress()
                time.sleep(0.01)  # Another process gets SQLite's lock only if it finds it free.
        self._database.flush_erasures()

    def enroll(
        self,
        gallery: str,
        person: str,
        sources: Sequence[bytes | Embedding],
        *,
        face: FaceChoice = "dominant",
        aligned: bool = False,
        force: bool = False,
        liveness: bool = False,
        search: Search = "thorough",
        min_face: int | None = None,
        details: Mapping[str, Any] | None = None,
        unique: bool | None = None,
        replace: bool = False,
        admin: bool = True,
    ) -> Enrolment:
        """Store one face from each source, or none at all. `force` accepts a poor face, but never a `not_live` one."""
        terms = Terms(details or {}, unique, replace, admin)
        prepare = partial(
            self.enroller.prepare,
            gallery,
            person,
            sources,
            face=face,
            aligned=aligned,
            force=force,
            liveness=liveness,
            search=search,
            min_face=min_face,
        )
        return self.enroller.enroll(prepare, terms=terms)

    def verify(
        self,
        gallery: str,
        person: str,
        source: bytes | Embedding,
        *,
        fmr: float | None = None,
        threshold: float | None = None,
        face: FaceChoice = "dominant",
        aligned: bool = False,
        liveness: bool = False,
        search: Search = "thorough",
        min_face: int | None = None,
        crops: bool = False,
    ) -> Verification:
        probe = Probe(source, face, aligned, liveness, search, min_face)
        return with_retries(
            lambda: self._matcher.verify(gallery, person, probe, fmr=fmr, threshold=threshold, crops=crops)
        )

    def identify(
        self,
        gallery: str,
        source: bytes | Embedding,
        *,
        top_k: int = 5,
        fpir: float | None = None,
        threshold: float | None = None,
        where: Sequence[str] = (),
        face: FaceChoice | None = None,
        aligned: bool = False,
        liveness: bool = False,
        search: Search = "thorough",
        min_face: int | None = None,
        crops: bool = False,
    ) -> Identification:
        """Every face of the photo, or just the one that `face` chooses, among the people who meet `where`."""
        top_k, among = validation.count(top_k, "top_k", MOST_CANDIDATES), Where.parse(where)
        probe = Probe(source, face, aligned, liveness, search, min_face)
        return with_retries(
            lambda: self._matcher.identify(
                gallery, probe, among, top_k=top_k, fpir=fpir, threshold=threshold, crops=crops
            )
        )

    def labelled(self, gallery: str) -> GalleryFaces:
        """Its people's faces, to calibrate its pack on."""
        with self._database.reading() as connection:
            row = find_gallery(connection, gallery)
        if not row.faces:
            raise InvalidRequest("The gallery has no faces to measure. Enrol two or more photos of each person first.")
        return GalleryFaces(self._database, row, self._packs.of(row), most=_CALIBRATED_FACES)

    def _put(self, name: str, values: dict[str, Any], admin: bool) -> tuple[GalleryRow, bool]:
        with self._database.writing() as connection:
            if row := gallery_rows.find(connection, name, lock=True):
                if not admin:
                    _refuse_admins_changes(row, values)
                row = gallery_rows.change(connection, row, **values)
                check_wanted()
                return row, False
        pack = self._packs.own()[0]  # This may download, so it stands outside the transactions.
        with self._database.writing() as connection:
            key = self._packs.keep(connection, pack)
            pack_rows.choose(connection, pack_rows.Choice(key, None))
            if row := gallery_rows.create(connection, name, model=pack.id, pack=key):
                if not admin:
                    _refuse_admins_changes(row, values)
                row = change_log.start_afresh(connection, row, **values)
                check_wanted()
                return row, True
        raise GalleryChanged

    def _describe(self, row: GalleryRow) -> Gallery:
        fmr, fpir = row.fmr or DEFAULT_FMR, row.fpir or DEFAULT_FPIR
        threshold = missed = extrapolated = None
        with suppress(ModelMismatch):
            pack = self._packs.of(row)
            if pack.calibration:
                decision = decide_search(pack, fpir=fpir, faces=row.faces)
                threshold, extrapolated = decision.threshold, decision.extrapolated
                missed = pack.calibration.miss_rate(threshold)
        fields = vars(row) | {"fmr": fmr, "fpir": fpir}
        return Gallery(**fields, threshold=threshold, expected_miss_rate=missed, extrapolated=extrapolated)


def _refuse_admins_changes(gallery: GalleryRow, values: Mapping[str, Any]) -> None:
    for setting in validation.SAFEGUARDS:
        if getattr(gallery, setting) and values.get(setting) is False:
            raise Forbidden(f"Only an `admin` key may turn `{setting}` off.", field=setting)
    if gallery.unique and (values.get("fpir", gallery.fpir) or DEFAULT_FPIR) < (gallery.fpir or DEFAULT_FPIR):
        raise Forbidden("Only an `admin` key may lower `fpir` here, since that weakens `unique`.", field="fpir")
    if values.get("retention_days", gallery.retention_days) != gallery.retention_days:
        raise Forbidden("Only an `admin` key may change `retention_days`, which erases people.", field="retention_days")


def warn_of_missing_weights() -> None:
    if warning := missing_weights():
        _log.warning("A gallery requires liveness. %s", warning)
