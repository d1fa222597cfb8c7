"""One database with its galleries, keys and models. The routes and the commands both work through it."""

import logging
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path

from virtface_models.engine import FaceEngine
from virtface_models.errors import ModelMismatch, NotFound, Unavailable
from virtface_models.limits import Limits
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.liveness import DEFAULT_THRESHOLD
from virtface_service.data_folder import DataFolder
from virtface_service.galleries.base.finding import GalleryChanged
from virtface_service.galleries.base.indexes import Indexes
from virtface_service.galleries.enrolment.enroller import Enroller
from virtface_service.galleries.galleries import Galleries, warn_of_missing_weights
from virtface_service.galleries.matching.matcher import Matcher
from virtface_service.galleries.matching.photos import Photos
from virtface_service.galleries.model_change.reembed import Reembedder
from virtface_service.galleries.people.expiry import erase_expired, keep_sweeping
from virtface_service.galleries.people.records import People
from virtface_service.galleries.review.reviewer import Reviewer
from virtface_service.jobs import on_photo_thread
from virtface_service.keys import Keys
from virtface_service.packs_in_use import PacksInUse
from virtface_service.store import gallery_rows
from virtface_service.store.database import Database

_log = logging.getLogger("virtface.store")


class Deployment(AbstractContextManager["Deployment"]):
    """Blocking and thread-safe. Models and indexes load on first use, or in `warm_up`."""

    def __init__(
        self,
        *,
        data_dir: Path | None = None,
        database_url: str | None = None,
        model: str | Path | Pack | None = None,
        device: str = "cpu",
        limits: Limits = Limits(),
        threads: int | None = None,
        timeout: float = 30,
        upgrade: bool = True,
        liveness_threshold: float = DEFAULT_THRESHOLD,
        on_stage: Callable[[str, float], None] | None = None,
    ) -> None:
        self.folder = DataFolder(data_dir)
        self.database = Database(database_url, self.folder.database, timeout=timeout, upgrade=upgrade)
        start = partial(
            FaceEngine,
            device=device,
            limits=limits,
            threads=threads,
            on_stage=on_stage,
            liveness_threshold=liveness_threshold,
            in_turn=on_photo_thread,
        )
        self.packs = PacksInUse(self.database, self.folder.packs, model, start)
        self.indexes = Indexes(self.database)
        self.galleries = Galleries(self.database, self.packs, self.indexes)
        self.people = People(self.database, self.packs, self.indexes)
        self.enroller = Enroller(self.database, self.packs, self.indexes)
        self.matcher = Matcher(self.database, self.packs, self.indexes, on_stage)
        self.photos = Photos(self.database, self.packs, self.indexes)
        self.reviewer = Reviewer(self.database, self.packs, self.indexes)
        self.reembed = Reembedder(self.database, self.packs, self.indexes).reembed
        self.keys = Keys(self.database)
        self.erase_expired = partial(erase_expired, self.database)
        self._closing = threading.Event()
        sweeping = partial(keep_sweeping, self.erase_expired, self._closing)
        self._sweeper = threading.Thread(target=sweeping, name="expiry", daemon=True)

    @property
    def engine(self) -> FaceEngine:
        """For work without a gallery. A gallery uses its own pack."""
        return self.packs.engine(self.packs.own()[0])

    @property
    def notice(self) -> str | None:
        return self.packs.own()[1]

    def warm_up(self) -> None:
        """Load every model and index, and finish any erasure that a crash cut short."""
        self.packs.engine(self.packs.own()[0])
        try:
            self.galleries.finish_erasures()
        except Unavailable as error:  # A full disk must not keep the galleries from being read.
            _log.warning("An earlier deletion could not be finished. %s", error.detail)
        with self.database.reading() as connection:
            galleries = gallery_rows.listed(connection)
        if any(gallery.require_liveness for gallery in galleries):
            warn_of_missing_weights()
        for gallery in galleries:
            try:
                engine = self.packs.engine(self.packs.of(gallery))
            except ModelMismatch as error:  # The other galleries can still be served.
                _log.warning(error.detail)
                continue
            with suppress(NotFound, GalleryChanged):
                self.indexes.of(gallery, engine.pack.dimension)
            named = self.packs.named_for(gallery)
            if named and named.calibration and named.calibration != engine.pack.calibration:
                _log.warning("A gallery keeps other thresholds than those of --model. `virtface reembed` swaps them.")

    def keep_erasing_expired(self) -> None:
        """In the background, until `close`."""
        self._sweeper.start()

    def check(self) -> None:
        """Raises `Unavailable` unless the database answers."""
        self.database.check()
        self.indexes.drop_deleted()
        self.packs.free_unused()

    def close(self) -> None:
        self._closing.set()
        if self._sweeper.is_alive():
            self._sweeper.join()
        self.indexes.clear()
        self.database.close()

    def __exit__(self, *_: object) -> None:
        self.close()
