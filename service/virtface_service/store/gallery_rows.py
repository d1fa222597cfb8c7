"""A gallery's row: its settings and counts, and the lock that puts its writes in order."""

import secrets
from dataclasses import asdict, dataclass, replace
from typing import Any

from sqlalchemy import Connection, bindparam, delete, select, update

from virtface_service.store.database import insert_if_absent
from virtface_service.store.erasure import erase
from virtface_service.store.schema import PERSONAL, changes, dismissals, galleries, now

_BY_NAME = select(galleries).where(galleries.c.name == bindparam("name"))
_BY_NAME_LOCKED = _BY_NAME.with_for_update()


@dataclass(frozen=True)
class GalleryRow:
    id: int
    name: str
    model: str
    pack: str
    fmr: float | None = None
    fpir: float | None = None
    store_crops: bool = True
    people: int = 0
    faces: int = 0
    last_number: int = 0
    revision: int = 0
    stamp: int = 0
    created_at: str = ""
    require_liveness: bool = False
    protected: bool = False
    unique: bool = False
    retention_days: int | None = None

    @property
    def searched(self) -> int:
        """An upper bound on the people whom a search compares, since some may have no face."""
        return min(self.people, self.faces)


def create(connection: Connection, name: str, *, model: str, pack: str) -> GalleryRow | None:
    """None if the name is taken. The id is random, so a gallery made again under its old name is another gallery."""
    gallery = GalleryRow(id=secrets.randbits(47), name=name, model=model, pack=pack, created_at=now())
    return gallery if insert_if_absent(connection, galleries, asdict(gallery)) else None


def find(connection: Connection, name: str, *, lock: bool = False) -> GalleryRow | None:
    row = connection.execute(_BY_NAME_LOCKED if lock else _BY_NAME, {"name": name}).first()
    return GalleryRow(*row) if row else None


def listed(
    connection: Connection, *, after: str | None = None, limit: int | None = None, only: str | None = None
) -> list[GalleryRow]:
    # Code-point order on both databases, whatever PostgreSQL's locale.
    name = galleries.c.name.collate("BINARY" if connection.dialect.name == "sqlite" else "C")
    query = select(galleries).where(name > (after or "")).order_by(name).limit(limit)
    return [GalleryRow(*row) for row in connection.execute(query if only is None else query.filter_by(name=only))]


def change(connection: Connection, gallery: GalleryRow, **values: Any) -> GalleryRow:
    if values:
        connection.execute(update(galleries).where(galleries.c.id == gallery.id), values)
    return replace(gallery, **values)


def ids(connection: Connection, *, deleted: bool) -> list[int]:
    return list(connection.scalars(select(galleries.c.id).where(galleries.c.name.is_(None) == deleted)))


def purge_some(connection: Connection, gallery_id: int, batch: int = 1000) -> bool:
    """Erase the next part of a deleted gallery. False once nothing of it is left."""
    connection.execute(select(galleries.c.id).where(galleries.c.id == gallery_id).with_for_update())
    for table in PERSONAL:
        some = select(table.c.number).where(table.c.gallery_id == gallery_id).order_by(table.c.number).limit(batch)
        numbers = connection.scalars(some).all()
        if numbers:
            erase(connection, table, gallery_id, table.c.number <= numbers[-1])
        if len(numbers) == batch:
            return True
    for table in (changes, dismissals):
        connection.execute(delete(table).where(table.c.gallery_id == gallery_id))
    connection.execute(delete(galleries).where(galleries.c.id == gallery_id))
    return False
