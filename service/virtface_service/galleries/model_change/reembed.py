"""Moves a gallery to another model while it is being served.

New embeddings are stored beside the old ones, batch by batch, so an interrupted run loses nothing. One short
transaction then checks that every face has one and switches the gallery. Only then are the old ones erased.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sqlalchemy import Connection

from virtface_models.errors import InvalidRequest, ModelMismatch, NotFound, VirtfaceError
from virtface_models.evaluation.comparison import Switch, weigh_switch
from virtface_models.faces import Floats
from virtface_models.imaging.crops import decode_crop
from virtface_models.labelled.bulk import each_result
from virtface_models.packs.catalog import is_as_shipped
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.decide import decide_search
from virtface_models.terminal import Progress, note
from virtface_service.audit import audit
from virtface_service.galleries.base.finding import GalleryChanged, find_gallery, retried, still_same
from virtface_service.galleries.base.use_case import UseCase
from virtface_service.galleries.base.variety import relief_among
from virtface_service.galleries.model_change.labelled import labelled_faces
from virtface_service.packs_in_use import PacksInUse
from virtface_service.store import change_log, face_rows, gallery_rows, pack_rows
from virtface_service.store.database import Database
from virtface_service.store.gallery_rows import GalleryRow

_BATCH = 64
_COMPARED_FACES = 1500
_SCAN_BATCH = 4096
_NO_CROP, _DAMAGED_CROP = "no crop is stored", "the stored crop is damaged"


@dataclass(frozen=True)
class StuckFace:
    person: str
    face_id: str
    reason: str


@dataclass(frozen=True)
class Move:
    """`stuck` faces cannot move. If the gallery was `switched` in spite of them, they have been deleted."""

    gallery: str
    from_model: str
    model: str
    embedded: int
    switched: bool
    stuck: tuple[StuckFace, ...]
    comparison: Switch | None = None
    warnings: tuple[str, ...] = ()
    worse: bool = False
    kept_calibration: bool = False


class Reembedder(UseCase):
    def reembed(
        self,
        gallery: str | None = None,
        *,
        force: bool = False,
        drop_calibration: bool = False,
        dry_run: bool = False,
        progress: Progress | None = None,
        on_warning: Callable[[str], None] = lambda text: note(f"warning: {text}"),
    ) -> list[Move]:
        """Move one gallery, or all, to the deployment's own pack. Once all have, it is the recorded choice.

        `on_warning` is told before each move, while it can still be interrupted.
        """
        pack = self._packs.own()[0]
        if pack.calibration is None:
            raise InvalidRequest(
                f"The pack {pack.name} has no measured error rates, so galleries on it could decide nothing by "
                "themselves. Run `virtface calibrate` first."
            )
        with self._database.reading() as connection:
            rows = gallery_rows.listed(connection) if gallery is None else [find_gallery(connection, gallery)]
        moves = []
        for row in rows:
            try:
                had = self._packs.last_had(row, pack.id) if is_as_shipped(pack) and not drop_calibration else None
                target = had if had and had.calibration and not is_as_shipped(had) else pack
                comparison = self._compared(row, target)
                worse = comparison is not None and _is_worse(comparison, row.model == pack.id)
                warnings = _warnings(row, pack, comparison if worse else None)
                for warning in warnings:
                    on_warning(warning)
                mover = _Mover(self._database, self._packs, row, target, force, progress)
                move = mover.rehearse() if dry_run or (worse and not force) else mover.run()
                move = replace(move, worse=worse, kept_calibration=target is not pack)
                moves.append(replace(move, comparison=comparison, warnings=warnings))
            except (NotFound, GalleryChanged):
                with self._database.reading() as connection:
                    if gallery is not None or row.id in gallery_rows.ids(connection, deleted=False):
                        raise
        if gallery is None and not dry_run and all(move.switched for move in moves):
            with self._database.writing() as connection:
                pack_rows.choose(connection, pack_rows.Choice(self._packs.keep(connection, pack), None), overrule=True)
        return moves

    def _compared(self, gallery: GalleryRow, target: Pack) -> Switch | None:
        try:
            pack = self._packs.of(gallery)
        except ModelMismatch:  # Its pack is lost, and moving is the cure.
            return None
        if pack.calibration is None:
            return None
        engine = self._packs.engine(target)
        old = retried(labelled_faces)(self._database, gallery, pack, most=_COMPARED_FACES)
        sides = (pack, old), (engine.pack, old if engine.pack.id == pack.id else old.embedded_by(engine))
        # Each at its own threshold for identify, since a recalibrated pack differs in nothing else.
        search = partial(decide_search, people=gallery.people, fpir=gallery.fpir, fmr=gallery.fmr)
        reliefs = [relief_among(each.calibration, faces.embeddings, faces.labels) for each, faces in sides]
        return weigh_switch([(*side, search(side[0], relief=reliefs[n])) for n, side in enumerate(sides)])


def _is_worse(comparison: Switch, same_model: bool) -> bool:
    """A new calibration may trade misses for false matches, since that is its purpose. A new model may not."""
    return comparison.worse or bool(not same_model and comparison.misses and comparison.misses.low > 0)


def _warnings(gallery: GalleryRow, pack: Pack, comparison: Switch | None) -> tuple[str, ...]:
    found = []
    if comparison:
        found.append(f"The new pack is worse on this gallery's own people. {' '.join(comparison.lines()[1:])}")
    # A gallery with one face for each person can show no misses, so the pack's own verdict may be all there is.
    if (tuned := pack.manifest.fine_tuning) and not tuned.helped and pack.id != gallery.model:
        found.append(f"The new pack did not beat the one that it was fine-tuned from. {tuned.verdict}")
    return tuple(f"{gallery.name}: {warning}" for warning in found)


@dataclass
class _Mover:
    _database: Database
    _packs: PacksInUse
    _gallery: GalleryRow
    _pack: Pack
    _force: bool
    _progress: Progress | None

    def __post_init__(self) -> None:
        self._engine, self._model, self._embedded = self._packs.engine(self._pack), self._pack.id, 0
        self._stuck: dict[int, str] = {}

    def run(self) -> Move:
        after = 0
        while True:
            with self._database.reading() as connection:
                up_to = still_same(connection, self._gallery).last_number
            self._embed_between(after, up_to)
            if move := self._try_to_switch():
                break
            # A few more were enrolled meanwhile; or none, and another run has erased some of ours.
            after = up_to if after < up_to else 0
        if move.switched:
            audit("gallery_moved", self._gallery, model=self._model, deleted_face_ids=[f.face_id for f in move.stuck])
            self._erase_old_embeddings()
        return move

    def rehearse(self) -> Move:
        """Writes nothing, and names the faces that have no crop."""
        with self._database.reading() as connection:
            gallery = still_same(connection, self._gallery)
            lacking = self._lacking(connection, 0, gallery.last_number)
            self._stuck = {number: _NO_CROP for number, (_, has_crop) in lacking.items() if not has_crop}
            stuck = self._described(connection, gallery, sorted(self._stuck))
        return Move(gallery.name, gallery.model, self._model, 0, False, stuck)

    def _embed_between(self, after: int, up_to: int) -> None:
        starts = []
        for start in range(after, up_to, _SCAN_BATCH):
            with self._database.reading() as connection:
                lacking = self._lacking(connection, start, start + _SCAN_BATCH)
            self._stuck |= {number: _NO_CROP for number, (_, has_crop) in lacking.items() if not has_crop}
            starts += sorted({(number - 1) // _BATCH * _BATCH for number in lacking if number not in self._stuck})
        if self._stuck and not self._force:
            return  # Say so now, not after hours of embedding.
        for start, vectors in each_result(self._embed_batch, starts, progress=self._progress):
            if isinstance(vectors, VirtfaceError):
                raise vectors
            with self._database.writing() as connection:
                still_same(connection, self._gallery, lock=True)
                # Asked again under the lock: the embedding of a face deleted meanwhile must not be stored.
                self._store(connection, self._lacking(connection, start, start + _BATCH), vectors)

    def _try_to_switch(self) -> Move | None:
        """None if more faces still lack an embedding than should be made while writers wait."""
        with self._database.writing() as connection:
            gallery = still_same(connection, self._gallery, lock=True)
            lacking = self._lacking(connection, 0, gallery.last_number)
            late = [number for number in lacking if number not in self._stuck]
            if self._force or len(late) == len(lacking):
                if len(late) > _BATCH:
                    return None
                self._store(connection, lacking, self._embed(face_rows.crops_of(connection, gallery.id, late), late))
            numbers = sorted(number for number in lacking if number in self._stuck)
            stuck = self._described(connection, gallery, numbers)
            switched = self._force or not stuck
            if switched:
                pack = self._packs.keep(connection, self._pack)
                face_rows.remove(connection, gallery.id, numbers)
                if gallery.model == self._model:
                    gallery_rows.change(connection, gallery, pack=pack)
                else:
                    pack_rows.note_left(connection, gallery.pack, gallery.id, gallery.revision)
                    faces = gallery.faces - len(numbers)
                    change_log.start_afresh(connection, gallery, model=self._model, pack=pack, faces=faces)
        return Move(gallery.name, gallery.model, self._model, self._embedded, switched, stuck)

    def _erase_old_embeddings(self) -> None:
        start, end = 0, 1
        while start < end:
            with self._database.writing() as connection:
                gallery = find_gallery(connection, self._gallery.name, lock=True)
                face_rows.remove_other_vectors(connection, gallery, after=start, up_to=start + _SCAN_BATCH)
            start, end = start + _SCAN_BATCH, gallery.last_number
        self._database.flush_erasures()

    def _described(self, connection: Connection, gallery: GalleryRow, numbers: list[int]) -> tuple[StuckFace, ...]:
        owners = face_rows.owners(connection, gallery, numbers)
        return tuple(StuckFace(owners[n].person, owners[n].face_id, self._stuck[n]) for n in numbers)

    def _lacking(self, connection: Connection, after: int, up_to: int) -> dict[int, tuple[int, bool]]:
        return face_rows.lacking(connection, self._gallery.id, self._model, after=after, up_to=up_to)

    def _embed_batch(self, start: int) -> dict[int, Floats]:
        with self._database.reading() as connection:
            numbers = list(self._lacking(connection, start, start + _BATCH))
            pngs = face_rows.crops_of(connection, self._gallery.id, numbers)
        return self._embed(pngs, numbers)

    def _embed(self, pngs: dict[int, bytes], numbers: list[int]) -> dict[int, Floats]:
        crops = {}
        for number in numbers:
            if (crop := decode_crop(pngs.get(number))) is not None:
                crops[number] = crop
            else:
                self._stuck[number] = _DAMAGED_CROP if number in pngs else _NO_CROP
        return dict(zip(crops, self._engine.embed_crops(np.stack(list(crops.values()))), strict=True)) if crops else {}

    def _store(self, connection: Connection, lacking: dict[int, tuple[int, bool]], vectors: dict[int, Floats]) -> None:
        new = [(number, lacking[number][0], vector) for number, vector in vectors.items() if number in lacking]
        face_rows.add_vectors(connection, self._gallery.id, self._model, new)
        self._embedded += len(new)
