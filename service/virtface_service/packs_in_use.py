"""Gives each gallery the pack that it was made with, and the deployment its own."""

import hashlib
import io
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import Connection

from virtface_models.engine import FaceEngine
from virtface_models.errors import InvalidPack, InvalidRequest, ModelMismatch, NotFound, Unavailable
from virtface_models.packs.catalog import DEFAULT, bundled_notice, default_pack, load_pack
from virtface_models.packs.pack import EMBEDDER, MANIFEST, Manifest, Pack
from virtface_service.store import change_log, gallery_rows, pack_rows
from virtface_service.store.database import Database
from virtface_service.store.gallery_rows import GalleryRow
from virtface_service.store.pack_rows import UNUSED, Choice

PACK_FILES = (MANIFEST, EMBEDDER)
_MOVE = f"run `virtface reembed --model {DEFAULT}` and restart."
_log = logging.getLogger("virtface.models")


class PacksInUse:
    """The database holds each pack under a key, and `folder` an unpacked copy of it. Nothing loads before its use."""

    def __init__(
        self, database: Database, folder: Path, named: str | Path | Pack | None, start: Callable[[Pack], FaceEngine]
    ) -> None:
        self._database = database
        self._folder = folder
        self._named = named
        self._start = start
        self._lock = threading.RLock()
        self._own: tuple[Pack, str | None] | None = None
        self._unused: str | None = None
        """The key of the fallback, while it may still give way."""
        self._packs: dict[str, Pack] = {}
        self._engines: dict[tuple[str, str | None], FaceEngine] = {}
        self._last_seen: dict[int, str] = {}

    def own(self) -> tuple[Pack, str | None]:
        """The pack for new galleries and for work without one, and the notice if it is a stand-in for the default."""
        if self._own is None:
            with self._lock:
                self._own = self._own or (self._choose() if self._named is None else (self._find(self._named), None))
        return self._own

    def current(self, *, settle: bool = False) -> Pack:
        """The own pack, after following another process that gave an unused fallback up. `settle` keeps it for good."""
        self.own()
        if key := self._unused:
            with self._database.writing() as connection:
                if settle:
                    pack_rows.settle(connection, key)
                choice = pack_rows.choice(connection)
            if choice and choice.notice != UNUSED:
                self._own, self._unused = self._chosen(choice), None
        return self.own()[0]

    def of(self, gallery: GalleryRow) -> Pack:
        """Its own, with the calibration that it was given. A named pack of the same model fills in what is lacking."""
        if self._last_seen.setdefault(gallery.id, gallery.pack) != gallery.pack:
            self.free_unused()
        try:
            stored = self._stored(gallery.pack)
            return stored if stored.calibration else self.named_for(gallery) or stored
        except InvalidPack as error:
            if named := self.named_for(gallery):
                return named
            _log.warning(error.detail)
            raise ModelMismatch(
                f"The gallery needs the model {gallery.model}, whose stored pack cannot be loaded. "
                "Serve that pack with --model, or move the gallery to another with `virtface reembed`."
            ) from None

    def in_use(self, model: str | None) -> Pack:
        """The deployment's own, or a gallery's of that id or name. It is never taken for a path."""
        own = self.own()[0]
        if model in (None, own.id, own.name):
            return own
        with self._database.reading() as connection:
            galleries = {row.pack: row for row in gallery_rows.listed(connection)}
        found: dict[str, Pack] = {}
        for gallery in galleries.values():
            with suppress(ModelMismatch):
                if model in ((pack := self.of(gallery)).id, pack.name):
                    found.setdefault(pack.id, pack)
        if not found:
            raise NotFound(
                "No pack in use has that id or name. Give this service's model or a gallery's.", field="model"
            )
        if len(found) > 1:
            raise InvalidRequest("Several packs in use have that name. Give the id of one.", field="model")
        return found.popitem()[1]

    def last_had(self, gallery: GalleryRow, model: str) -> Pack | None:
        """The pack of that model which the gallery has, or had last."""
        with self._database.reading() as connection:
            keys = [gallery.pack, *pack_rows.left_by(connection, gallery.id)]
        for key in keys:
            with suppress(InvalidPack):
                if (pack := self._stored(key)).id == model:
                    return pack
        return None

    def named_for(self, gallery: GalleryRow) -> Pack | None:
        """The pack of `--model`, if that is the gallery's model."""
        return self.own()[0] if self._named is not None and self.own()[0].id == gallery.model else None

    def engine(self, pack: Pack) -> FaceEngine:
        if engine := self._engines.get(key := (pack.id, pack.calibration_id)):
            return engine
        with self._lock:
            return self._engines.get(key) or self._engines.setdefault(key, self._start(pack))

    def free_unused(self) -> None:
        """Let go of the engines that no gallery needs any more. A request that still holds one finishes with it."""
        held = list(self._engines)
        with self._database.reading() as connection:
            self._last_seen = seen = {row.id: row.pack for row in gallery_rows.listed(connection)}
        needed = [self._packs.get(key) for key in set(seen.values())] + [self._own[0] if self._own else None]
        for key in set(held).difference((pack.id, pack.calibration_id) for pack in needed if pack):
            self._engines.pop(key, None)

    def keep(self, connection: Connection, pack: Pack) -> str:
        """Make sure that the database holds this pack, and return its key."""
        manifest = pack.manifest.model_dump_json(indent=1).encode()
        # The manifest holds the weights' hash, so it tells packs apart, also two calibrations of one model.
        key = next((k for k, p in list(self._packs.items()) if p is pack), hashlib.sha256(manifest).hexdigest()[:24])
        if not pack_rows.holds(connection, key):
            copy = self._unpacked(key, pack.copy_to)
            pack_rows.add_file(connection, key, MANIFEST, io.BytesIO(manifest))
            with copy.weights.open("rb") as weights:
                pack_rows.add_file(connection, key, EMBEDDER, weights)
        return key

    def _choose(self) -> tuple[Pack, str | None]:
        with self._database.reading() as connection:
            choice = pack_rows.choice(connection)
        if choice and choice.notice != UNUSED:
            return self._chosen(choice)
        pack, notice = default_pack()
        with self._database.writing() as connection:
            mine = Choice(self.keep(connection, pack), notice and UNUSED)
            if choice is None:
                pack_rows.choose(connection, mine)
            elif mine != choice:
                _give_way(connection, choice.pack, mine, pack.id)
            choice = pack_rows.choice(connection)
        if choice != mine:
            return self._choose()  # Another process was first.
        if notice:
            self._unused = mine.pack
            notice += f" Each start tries again, until a face is enrolled or embedded. After that, {_MOVE}"
        return self._stored(mine.pack), notice

    def _chosen(self, choice: Choice) -> tuple[Pack, str | None]:
        pack = self._stored(choice.pack)
        if notice := choice.notice and f"{bundled_notice(pack)} This deployment has embeddings of it, so {_MOVE}":
            _log.warning(notice)
        return pack, notice

    def held(self) -> dict[str, Manifest]:
        """By key. The packs that galleries have left stay, so that they can go back."""
        manifests = {}
        with self._database.reading() as connection:
            for key in pack_rows.keys(connection):
                with suppress(ValueError):
                    stored = b"".join(pack_rows.read_file(connection, key, MANIFEST))
                    manifests[key] = Manifest.model_validate_json(stored)
        return manifests

    def _find(self, model: str | Path | Pack) -> Pack:
        """What is no pack by itself may be the id, the name or the key of one that the database holds."""
        try:
            return load_pack(model)
        except NotFound:
            keys = [key for key, held in self.held().items() if model in (key, held.pack_id(), held.name)]
            if not keys:
                raise
        if len(keys) > 1:
            raise InvalidRequest(
                f"The database holds several packs as {model}, which `virtface models list` tells apart. "
                f"Give the key of one: {', '.join(keys)}."
            )
        return self._stored(keys[0])

    def _stored(self, key: str) -> Pack:
        def fetch(folder: Path) -> None:
            with self._database.reading() as connection:
                for name in PACK_FILES:
                    with (folder / name).open("wb") as file:
                        file.writelines(pack_rows.read_file(connection, key, name))

        if key not in self._packs:
            with self._lock:
                if key not in self._packs:
                    self._packs[key] = self._unpacked(key, fetch)
        return self._packs[key]

    def _unpacked(self, key: str, fill: Callable[[Path], object]) -> Pack:
        """The copy in the data folder, which `fill` writes if it is absent or damaged."""
        target = self._folder / key
        with suppress(InvalidPack):
            return Pack.load(target)
        try:
            with TemporaryDirectory(prefix=".unpacking-", dir=self._folder, ignore_cleanup_errors=True) as staging:
                fill(Path(staging))
                target.mkdir(mode=0o700, exist_ok=True)
                # File by file: another process may be doing the same, and both write the same content.
                for name in reversed(PACK_FILES):
                    Path(staging, name).chmod(0o600)
                    Path(staging, name).replace(target / name)
        except OSError as error:
            raise Unavailable(f"A model pack cannot be copied into the data folder: {error.strerror}.") from None
        return Pack.load(target)


def _give_way(connection: Connection, fallback: str, choice: Choice, model: str) -> None:
    """Galleries that never held a face follow. They are locked before the choice, as in an enrolment."""
    rows = [gallery_rows.find(connection, row.name, lock=True) for row in gallery_rows.listed(connection)]
    if pack_rows.settle(connection, fallback, choice):
        for row in rows:
            if row and row.pack == fallback and not row.last_number:
                change_log.start_afresh(connection, row, model=model, pack=choice.pack)
