"""What the use cases on galleries work with."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import Connection

from virtface_models.packs.pack import Pack
from virtface_models.pipeline.decide import Decision, decide_search
from virtface_service.galleries.base.finding import find_gallery
from virtface_service.galleries.base.indexes import Indexes
from virtface_service.galleries.base.validation import gallery_name
from virtface_service.jobs import check_wanted
from virtface_service.packs_in_use import PacksInUse
from virtface_service.store.database import Database
from virtface_service.store.gallery_rows import GalleryRow


@dataclass
class UseCase:
    _database: Database
    _packs: PacksInUse
    _indexes: Indexes

    def _identifying(self, gallery: GalleryRow, pack: Pack) -> Decision:
        """Identify's unraised decision, at the gallery's own rates."""
        relief = self._indexes.relief(gallery, pack)
        return decide_search(pack, people=gallery.searched, fpir=gallery.fpir, fmr=gallery.fmr, relief=relief)

    def find(self, gallery: str) -> GalleryRow:
        return self._database.recall(find_gallery, gallery_name(gallery))

    @contextmanager
    def _locked(self, gallery: str) -> Iterator[tuple[Connection, GalleryRow]]:
        """A write under the gallery's lock. It is rolled back if nobody waits for it any more."""
        with self._database.writing() as connection:
            yield connection, find_gallery(connection, gallery, lock=True)
            check_wanted()
