"""Which faces each write touched, so that every process can keep its index equal to the database.

A revision is counted up under the gallery's lock. Unlike a sequence's numbers, revisions therefore commit in order.
Each also has a random stamp, which tells it from the same revision of another history, as after a failover.
"""

import json
import secrets
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, delete, insert, select

from virtface_service.store import gallery_rows
from virtface_service.store.gallery_rows import GalleryRow
from virtface_service.store.schema import changes

KEPT = 100_000
TRIM_EVERY = 100


def append(connection: Connection, gallery: GalleryRow, face_numbers: Sequence[int], **values: Any) -> GalleryRow:
    """Log a write to a locked gallery, and change its row by `values`."""
    position = {"revision": gallery.revision + 1, "stamp": secrets.randbits(63)}
    entry = {"gallery_id": gallery.id, "face_numbers": json.dumps(list(face_numbers)), **position}
    connection.execute(insert(changes), entry)
    if position["revision"] % TRIM_EVERY == 0:
        _trim(connection, gallery, up_to=gallery.revision - KEPT)
    return gallery_rows.change(connection, gallery, **position, **values)


def start_afresh(connection: Connection, gallery: GalleryRow, **values: Any) -> GalleryRow:
    """Drop the log, so that every follower reads the gallery anew."""
    _trim(connection, gallery, up_to=gallery.revision)
    return append(connection, gallery, [], **values)


def touched_since(connection: Connection, seen: GalleryRow) -> list[int] | None:
    """The faces added or removed after `seen`. None if the log does not hold that point."""
    query = select(changes).where(changes.c.gallery_id == seen.id, changes.c.revision >= seen.revision)
    entries = connection.execute(query.order_by(changes.c.revision)).all()
    if not entries or (entries[0].revision, entries[0].stamp) != (seen.revision, seen.stamp):
        return None
    return sorted({number for entry in entries[1:] for number in json.loads(entry.face_numbers)})


def _trim(connection: Connection, gallery: GalleryRow, *, up_to: int) -> None:
    connection.execute(delete(changes).where(changes.c.gallery_id == gallery.id, changes.c.revision <= up_to))
