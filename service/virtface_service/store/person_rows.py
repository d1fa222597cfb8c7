"""People. Callers that write hold the gallery's lock, which is also what keeps a person's id unique."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, bindparam, func, insert, select, union_all

from virtface_service.jobs import check_wanted
from virtface_service.store import dismissal_rows
from virtface_service.store.erasure import erase
from virtface_service.store.gallery_rows import GalleryRow
from virtface_service.store.schema import as_stored, now, people

_LARGEST_BATCH = 2000
_IN_GALLERY = select(people).where(people.c.gallery_id == bindparam("gallery"))
_BY_ID = _IN_GALLERY.where(people.c.bucket == bindparam("bucket"), people.c.person == bindparam("person"))
# Unicode takes no stroke off a letter, as it does an accent.
_PLAIN_LETTERS = str.maketrans("øłđħŧı_", "oldhti ")
# Accents, and the optional vowel points of Hebrew and Arabic. In other scripts a mark makes another word.
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u0652]")


@dataclass(frozen=True)
class PersonRow:
    number: int
    person: str
    name: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    created_at: str = field(default_factory=now)
    enrolled_at: str = field(default_factory=now)
    expires_at: str | None = None


class Cutoff(NamedTuple):
    """People have expired if their `expires_at` or their `enrolled_at` is no later than this one's."""

    expires_at: str
    enrolled_at: str

    @classmethod
    def of(cls, days: int | None) -> "Cutoff":
        """Now, for a retention of that many days."""
        time = datetime.now(UTC)
        return cls(as_stored(time), as_stored(time - timedelta(days)) if days else "")

    def covers(self, expires_at: str | None, enrolled_at: str) -> bool:
        return (expires_at is not None and expires_at <= self.expires_at) or enrolled_at <= self.enrolled_at


def find(connection: Connection, gallery_id: int, person: str) -> PersonRow | None:
    """Also one who has expired."""
    row = connection.execute(_BY_ID, {"gallery": gallery_id, "bucket": _bucket(person), "person": person}).first()
    return _read(row) if row else None


def has_expired(gallery: GalleryRow, person: PersonRow) -> bool:
    return Cutoff.of(gallery.retention_days).covers(person.expires_at, person.enrolled_at)


def expired(connection: Connection, gallery: GalleryRow, limit: int | None = None) -> list[int]:
    """The numbers of those who have expired and are not erased yet."""
    cutoff, numbers = Cutoff.of(gallery.retention_days), select(people.c.number).filter_by(gallery_id=gallery.id)
    either = union_all(
        numbers.where(people.c.expires_at <= cutoff.expires_at),
        numbers.where(people.c.enrolled_at <= cutoff.enrolled_at),
    )
    return sorted(set(connection.scalars(either.limit(limit))))


def listed(
    connection: Connection, gallery_id: int, *, after: int = 0, q: str = "", holding: Sequence[str] = (), size: int = 64
) -> Iterator[PersonRow]:
    """In batches that grow from `size`. `holding` are texts that the metadata must hold; some pass that do not."""
    query = _IN_GALLERY.where(*_perhaps_holding(holding)).order_by(people.c.number)
    if q:
        query = query.where(people.c.searchable.contains(_fold(q), autoescape=True))
    while True:
        rows = connection.execute(query.where(people.c.number > after).limit(size), {"gallery": gallery_id}).all()
        yield from map(_read, rows)
        if len(rows) < size:
            return
        after, size = rows[-1].number, min(2 * size, _LARGEST_BATCH)
        check_wanted()


def current(connection: Connection, gallery: GalleryRow, **which: Any) -> Iterator[PersonRow]:
    """Those of `listed` who have not expired."""
    cutoff, rows = Cutoff.of(gallery.retention_days), listed(connection, gallery.id, **which)
    return (row for row in rows if not cutoff.covers(row.expires_at, row.enrolled_at))


def called(connection: Connection, gallery_id: int, wanted: Mapping[str, str | None]) -> dict[str, list[str]]:
    """For each id and name, the ids of a few people whose id or name is either, whatever the case and accents."""
    keys = {person: set(searchable(person, name).splitlines()) for person, name in wanted.items()}
    holders: dict[str, list[str]] = {key: [] for own in keys.values() for key in own}
    query = select(people.c.person, people.c.searchable).where(people.c.gallery_id == gallery_id)
    for person, text in connection.execute(query.order_by(people.c.number).execution_options(yield_per=10_000)):
        for key in text.splitlines():
            if key in holders and len(holders[key]) < 5:
                holders[key].append(person)
    return {person: sorted({each for key in own for each in holders[key]}) for person, own in keys.items()}


def metadata_between(
    connection: Connection, gallery_id: int, holding: Sequence[str], *, after: int, up_to: int
) -> tuple[list[int], list[dict[str, Any]]]:
    """The numbers and the metadata of those who have any. `holding` is as in `listed`."""
    query = select(people.c.number, people.c.metadata).where(people.c.gallery_id == gallery_id)
    query = query.where(people.c.number.between(after + 1, up_to), people.c.metadata != "{}")
    rows = connection.execute(query.where(*_perhaps_holding(holding))).all()
    return [number for number, _ in rows], json.loads(f"[{','.join([text for _, text in rows])}]")


def count(connection: Connection, gallery_id: int, numbers: Sequence[int]) -> int:
    """How many of these exist."""
    query = select(func.count()).where(people.c.gallery_id == gallery_id, people.c.number.in_(numbers))
    return connection.execute(query).scalar_one()


def add(connection: Connection, gallery_id: int, rows: Sequence[PersonRow]) -> None:
    values = []
    for row in rows:
        lookups = {
            "gallery_id": gallery_id,
            "bucket": _bucket(row.person),
            "searchable": searchable(row.person, row.name),
        }
        values.append(vars(row) | lookups | {"metadata": json.dumps(row.metadata, ensure_ascii=False)})
    if values:
        connection.execute(insert(people), values)


def rewrite(connection: Connection, gallery_id: int, row: PersonRow) -> None:
    """Not an UPDATE: a row that grows makes SQLite move its neighbours (see `erasure`)."""
    erase(connection, people, gallery_id, people.c.number == row.number)
    add(connection, gallery_id, [row])


def remove(connection: Connection, gallery_id: int, numbers: Sequence[int]) -> None:
    erase(connection, people, gallery_id, people.c.number.in_(numbers))
    dismissal_rows.remove(connection, gallery_id, numbers)


def searchable(person: str, name: str | None) -> str:
    return _fold(f"{person}\n{name or ''}")


def _perhaps_holding(texts: Sequence[str]) -> list[ColumnElement[bool]]:
    """Only ASCII is looked for, since other text may be stored in either of Unicode's forms."""
    written = (json.dumps(text, ensure_ascii=False)[1:-1] for text in texts if text.isascii())
    return [people.c.metadata.contains(text, autoescape=True) for text in written]


def _read(row: Row[Any]) -> PersonRow:
    times = row.created_at, row.enrolled_at, row.expires_at
    return PersonRow(row.number, row.person, row.name, json.loads(row.metadata), *times)


def _bucket(person: str) -> int:
    """Stands for the id in the index, where the id itself could not be erased for certain."""
    return int.from_bytes(hashlib.sha256(person.encode()).digest()[:3], "big")


def _fold(text: str) -> str:
    apart = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", _ACCENTS.sub("", apart).translate(_PLAIN_LETTERS))
