"""People. Callers that write hold the gallery's lock, which is also what keeps a person's id unique."""

import hashlib
import json
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Row, bindparam, insert, select

from virtface_service.store.erasure import erase
from virtface_service.store.schema import now, people

_IN_GALLERY = select(people).where(people.c.gallery_id == bindparam("gallery"))
_BY_ID = _IN_GALLERY.where(people.c.bucket == bindparam("bucket"), people.c.person == bindparam("person"))


@dataclass(frozen=True)
class PersonRow:
    number: int
    person: str
    name: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    created_at: str = field(default_factory=now)


def find(connection: Connection, gallery_id: int, person: str) -> PersonRow | None:
    row = connection.execute(_BY_ID, {"gallery": gallery_id, "bucket": _bucket(person), "person": person}).first()
    return _read(row) if row else None


def listed(connection: Connection, gallery_id: int, *, after: int, limit: int, q: str | None = None) -> list[PersonRow]:
    query = _IN_GALLERY.where(people.c.number > after).order_by(people.c.number).limit(limit)
    if q:
        query = query.where(people.c.searchable.contains(_fold(q), autoescape=True))
    return [_read(row) for row in connection.execute(query, {"gallery": gallery_id})]


def add(connection: Connection, gallery_id: int, rows: Sequence[PersonRow]) -> None:
    values = [
        vars(row)
        | {
            "gallery_id": gallery_id,
            "bucket": _bucket(row.person),
            "metadata": json.dumps(row.metadata, ensure_ascii=False),
            "searchable": _fold(f"{row.person}\n{row.name or ''}"),
        }
        for row in rows
    ]
    if values:
        connection.execute(insert(people), values)


def remove(connection: Connection, gallery_id: int, number: int) -> None:
    erase(connection, people, gallery_id, people.c.number == number)


def _read(row: Row[Any]) -> PersonRow:
    return PersonRow(row.number, row.person, row.name, json.loads(row.metadata), row.created_at)


def _bucket(person: str) -> int:
    """Stands for the id in the index, where the id itself could not be erased for certain."""
    return int.from_bytes(hashlib.sha256(person.encode()).digest()[:3], "big")


def _fold(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold())
