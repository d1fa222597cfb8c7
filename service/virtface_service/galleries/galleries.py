"""Creates, describes, changes and deletes galleries."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from sqlalchemy import Connection

from virtface_models.errors import ConfirmationNeeded, Forbidden, ModelMismatch, NotFound, Protected
from virtface_models.pipeline.decide import DEFAULT_FMR, DEFAULT_FPIR
from virtface_models.pipeline.liveness import missing_weights
from virtface_models.pipeline.person import expected_miss_rate
from virtface_service.answers import Gallery, GalleryPage
from virtface_service.audit import audit
from virtface_service.galleries.base import validation
from virtface_service.galleries.base.finding import GalleryChanged, find_gallery, retried
from virtface_service.galleries.base.use_case import UseCase
from virtface_service.galleries.people.expiry import erase_expired
from virtface_service.jobs import check_wanted, note_progress
from virtface_service.store import change_log, face_rows, gallery_rows, pack_rows, person_rows
from virtface_service.store.gallery_rows import GalleryRow

_log = logging.getLogger("virtface.models")


class Galleries(UseCase):
    def put(
        self, gallery: str, settings: Mapping[str, Any], *, admin: bool = True, confirm: str | None = None
    ) -> tuple[Gallery, bool]:
        """Create the gallery if it is absent, and change the settings given. Also says whether it was created."""
        name, values = validation.gallery_name(gallery), validation.gallery_settings(settings)
        if admin and "retention_days" in values:
            erase_expired(self._database, only=name)  # A longer retention must not bring back those who are gone.
        row, created = self._put(name, values, admin, confirm)
        if created or values:
            audit("gallery_created" if created else "gallery_changed", row, settings=values)
        if values.get("retention_days") and erase_expired(self._database, only=name):
            row = self.find(name)
        if values.get("store_crops") is False and not created:
            self._in_batches(partial(_erase_some_crops, name=name))
            self._database.flush_erasures()
        if values.get("require_liveness"):
            warn_of_missing_weights()
        return self._describe(row), created

    def get(self, gallery: str) -> Gallery:
        return self._describe(self.find(gallery))

    def page(self, *, limit: int = 100, cursor: str | None = None, only: str | None = None) -> GalleryPage:
        """Galleries by name. `only` is for a key that may see just one."""
        limit, after = validation.count(limit, "limit", validation.LONGEST_PAGE), validation.from_cursor(cursor)
        with self._database.reading() as connection:
            rows = gallery_rows.listed(connection, after=after, limit=limit + 1, only=only)
        next_cursor = validation.to_cursor(rows[limit - 1].name) if len(rows) > limit else None
        return GalleryPage(items=tuple(map(self._describe, rows[:limit])), next_cursor=next_cursor)

    def delete(self, gallery: str, *, confirm: str | None = None) -> None:
        """The gallery vanishes at once. Its rows are then erased in batches, between which others may write."""
        try:
            with self._locked(gallery) as (connection, row):
                if row.protected:
                    raise Protected("The gallery is protected. To delete it, first set its `protected` to false.")
                _require_confirmed(row, confirm, row.people, f"This would erase all of its people: {row.people}.")
                gallery_rows.change(connection, row, name=None)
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
            self._in_batches(partial(gallery_rows.purge_some, gallery_id=gallery_id))
        self._database.flush_erasures()

    def _in_batches(self, erase_some: Callable[[Connection], bool]) -> None:
        while True:
            with self._database.writing() as connection:
                if not erase_some(connection):
                    return
            note_progress()
            time.sleep(0.01)  # Another process gets SQLite's lock only if it finds it free.

    @retried
    def _put(self, name: str, values: dict[str, Any], admin: bool, confirm: str | None) -> tuple[GalleryRow, bool]:
        with self._database.writing() as connection:
            if row := gallery_rows.find(connection, name, lock=True):
                if not admin:
                    _refuse_admins_changes(row, values)
                _require_confirmed(row, confirm, *_losses(connection, row, values))
                row = gallery_rows.change(connection, row, **values)
                check_wanted()
                return row, False
        pack = self._packs.current()  # This may download, so it stands outside the transactions.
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
                decision = self._identifying(row, pack)
                threshold, extrapolated = decision.threshold, decision.extrapolated
                missed = expected_miss_rate(pack.calibration, threshold, row.faces / max(row.people, 1))
        fields = vars(row) | {"fmr": fmr, "fpir": fpir}
        return Gallery(**fields, threshold=threshold, expected_miss_rate=missed, extrapolated=extrapolated)


def _losses(connection: Connection, gallery: GalleryRow, values: Mapping[str, Any]) -> tuple[int, str]:
    """How many people these settings would cost, or cost their crops, and that in words."""
    lost = cropped = 0
    if (days := values.get("retention_days")) and days != gallery.retention_days:
        gone = person_rows.expired(connection, gallery)
        lost = len(set(person_rows.expired(connection, replace(gallery, retention_days=days))).difference(gone))
    if values.get("store_crops") is False:
        cropped = face_rows.people_with_crops(connection, gallery.id)
    losses = [f"{lost} of the gallery's people"] * bool(lost)
    losses += [f"the crops of {cropped} of its people, who then cannot move to another model"] * bool(cropped)
    return max(lost, cropped), f"This would erase {', and '.join(losses)}."


def _require_confirmed(gallery: GalleryRow, confirm: str | None, people: int, loss: str) -> None:
    if people and validation.plain_text(confirm or "", "confirm") != gallery.name:
        cure = "To go on, set `confirm` to the gallery's name, or give the command --yes."
        raise ConfirmationNeeded(f"{loss} Nothing was changed. {cure}", people=people)


def _erase_some_crops(connection: Connection, name: str) -> bool:
    gallery = find_gallery(connection, name, lock=True)
    return not gallery.store_crops and face_rows.remove_some_crops(connection, gallery.id)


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
