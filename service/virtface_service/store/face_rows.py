"""Faces with their crops and embeddings. All three share the face's number."""

import json
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Connection, Row, Select, and_, bindparam, exists, func, insert, select, tuple_

from virtface_models.faces import Defects, Floats
from virtface_service.store import dismissal_rows
from virtface_service.store.erasure import erase
from virtface_service.store.gallery_rows import GalleryRow
from virtface_service.store.person_rows import Cutoff
from virtface_service.store.schema import crops, embeddings, faces, now, people

VECTOR_TYPE = np.dtype("<f4")
_NUMBERS_AT_ONCE = 1000

_NUMBERS = select(faces.c.person_number, faces.c.number).where(
    faces.c.gallery_id == bindparam("gallery"), faces.c.person_number.in_(bindparam("people", expanding=True))
)
_OF_OWNERS = (*faces.c["id", "person_number", "found", "has_crop"], *people.c["person", "name", "metadata"])
_OWNERS = (
    select(faces.c.number, embeddings.c.vector, *_OF_OWNERS, people.c.expires_at, people.c.enrolled_at)
    .select_from(faces)
    .join(people, and_(people.c.gallery_id == faces.c.gallery_id, people.c.number == faces.c.person_number))
    .join(embeddings, and_(embeddings.c.gallery_id == faces.c.gallery_id, embeddings.c.number == faces.c.number))
    .where(faces.c.gallery_id == bindparam("gallery"), embeddings.c.model == bindparam("model"))
    .where(faces.c.number.in_(bindparam("numbers", expanding=True)))
)


@dataclass(frozen=True)
class FaceRow:
    number: int
    person_number: int
    digest: str
    found: dict[str, Any]
    has_crop: bool
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    created_at: str = field(default_factory=now)

    def shown(self) -> dict[str, Any]:
        return self.found | {"id": self.id, "has_crop": self.has_crop, "created_at": self.created_at}


class Vectors(NamedTuple):
    numbers: NDArray[np.int64]
    person_numbers: NDArray[np.int64]
    vectors: Floats


class Owner(NamedTuple):
    vector: Floats
    face_id: str
    person_number: int
    found: str
    """As JSON, since most candidates' is never read. So is `metadata`."""
    has_crop: bool
    person: str
    name: str | None
    metadata: str
    expired: bool

    @property
    def defects(self) -> Defects | None:
        """None for a bare embedding, and for a face that release 0.1.0 enrolled without its crop."""
        stored = json.loads(self.found).get("defects")
        return Defects.from_bytes(bytes.fromhex(stored)) if stored else None


def add(connection: Connection, gallery: GalleryRow, new: Sequence[tuple[FaceRow, Floats, bytes | None]]) -> None:
    """Store faces, each with its embedding and perhaps its crop."""
    if not new:
        return
    rows = [vars(face) | {"gallery_id": gallery.id, "found": json.dumps(face.found)} for face, _, _ in new]
    connection.execute(insert(faces), rows)
    add_vectors(connection, gallery.id, gallery.model, [(f.number, f.person_number, vector) for f, vector, _ in new])
    if pictures := [{"gallery_id": gallery.id, "number": face.number, "png": png} for face, _, png in new if png]:
        connection.execute(insert(crops), pictures)


def add_vectors(connection: Connection, gallery_id: int, model: str, new: Sequence[tuple[int, int, Floats]]) -> None:
    """`new` holds a face's number, its person's number and its embedding."""
    shared = {"gallery_id": gallery_id, "model": model}
    rows = [shared | {"number": n, "person_number": p, "vector": v.astype(VECTOR_TYPE).tobytes()} for n, p, v in new]
    if rows:
        connection.execute(insert(embeddings), rows)


def remove(connection: Connection, gallery_id: int, numbers: Sequence[int]) -> None:
    for some in _chunks(numbers):
        for table in (crops, embeddings, faces):
            erase(connection, table, gallery_id, table.c.number.in_(some))
        dismissal_rows.remove(connection, gallery_id, some)


def move(connection: Connection, gallery_id: int, numbers: Sequence[int], person_number: int) -> None:
    """Give faces to another person. Their rows are written anew, since a larger number can make one grow."""
    for some in _chunks(numbers):
        for table in (faces, embeddings):
            these = table.c.number.in_(some)
            kept = (column for column in table.columns if not column.primary_key)
            rows = connection.execute(select(*kept).where(table.c.gallery_id == gallery_id, these)).all()
            erase(connection, table, gallery_id, these)
            connection.execute(insert(table), [row._asdict() | {"person_number": person_number} for row in rows])


def remove_some_crops(connection: Connection, gallery_id: int) -> bool:
    """False once none is left. True and false both take no bytes in SQLite, so the faces' rows stay where they lie."""
    numbers = list(connection.scalars(select(crops.c.number).filter_by(gallery_id=gallery_id).limit(_NUMBERS_AT_ONCE)))
    theirs = faces.update().where(faces.c.gallery_id == gallery_id, faces.c.number.in_(numbers))
    connection.execute(theirs, {"has_crop": False})
    return erase(connection, crops, gallery_id, crops.c.number.in_(numbers)) > 0


def people_with_crops(connection: Connection, gallery_id: int) -> int:
    query = select(func.count(faces.c.person_number.distinct()))
    return connection.execute(query.where(faces.c.gallery_id == gallery_id, faces.c.has_crop)).scalar_one()


def remove_other_vectors(connection: Connection, gallery: GalleryRow, *, after: int, up_to: int) -> None:
    """Erase embeddings of any model but the gallery's."""
    span = embeddings.c.number.between(after + 1, up_to)
    erase(connection, embeddings, gallery.id, span, embeddings.c.model != gallery.model)


def of_people(connection: Connection, gallery_id: int, person_numbers: Sequence[int]) -> dict[int, list[FaceRow]]:
    """Each person's faces, oldest first."""
    found: dict[int, list[FaceRow]] = {number: [] for number in person_numbers}
    for some in _chunks(person_numbers):
        query = select(faces).where(faces.c.gallery_id == gallery_id, faces.c.person_number.in_(some))
        for row in connection.execute(query.order_by(faces.c.person_number, faces.c.number)):
            found[row.person_number].append(_read(row))
    return found


def with_digests(
    connection: Connection, gallery_id: int, person_number: int, digests: Sequence[str]
) -> dict[str, FaceRow]:
    """Those of a person's faces that were enrolled from these files."""
    query = _of_person(gallery_id, person_number).where(faces.c.digest.in_(digests))
    return {row.digest: _read(row) for row in connection.execute(query)}


def by_id(connection: Connection, gallery_id: int, person_number: int, face_id: str) -> FaceRow | None:
    if not (face_id.isascii() and face_id.isalnum()):  # The drivers refuse a NUL or half a surrogate pair.
        return None
    row = connection.execute(_of_person(gallery_id, person_number).where(faces.c.id == face_id)).first()
    return _read(row) if row else None


def by_person(connection: Connection, gallery_id: int, *, after: FaceRow | None, limit: int) -> list[FaceRow]:
    """A page of the gallery's faces, in the order of their people."""
    order = (faces.c.person_number, faces.c.number)
    start = (after.person_number, after.number) if after else (0, 0)
    query = select(faces).where(faces.c.gallery_id == gallery_id, tuple_(*order) > start)
    return [_read(row) for row in connection.execute(query.order_by(*order).limit(limit))]


def sample(connection: Connection, gallery_id: int, *, each: int, limit: int) -> list[int]:
    """The numbers of each person's newest faces, starting with the people who have more than one."""
    place = func.row_number().over(partition_by=faces.c.person_number, order_by=faces.c.number.desc())
    alone = func.count().over(partition_by=faces.c.person_number) == 1
    listed = select(faces.c.number, faces.c.person_number, place.label("place"), alone.label("alone"))
    placed = listed.where(faces.c.gallery_id == gallery_id).subquery()
    query = select(placed.c.number).where(placed.c.place <= each).limit(limit)
    return list(connection.scalars(query.order_by(placed.c.alone, placed.c.person_number, placed.c.number)))


def crops_of(connection: Connection, gallery_id: int, numbers: Sequence[int]) -> dict[int, bytes]:
    query = select(crops.c.number, crops.c.png).where(crops.c.gallery_id == gallery_id)
    return {n: png for some in _chunks(numbers) for n, png in connection.execute(query.where(crops.c.number.in_(some)))}


def vectors_of(connection: Connection, gallery: GalleryRow, numbers: Sequence[int]) -> Iterator[Vectors]:
    """The embeddings of those of these faces that exist, in batches."""
    for some in _chunks(numbers):
        if batch := _vectors(connection, gallery, embeddings.c.number.in_(some), len(some)):
            yield batch


def vectors_by_model(connection: Connection, gallery_id: int, numbers: Sequence[int]) -> dict[int, dict[str, Floats]]:
    found: dict[int, dict[str, Floats]] = {number: {} for number in numbers}
    for some in _chunks(numbers):
        query = select(embeddings).where(embeddings.c.gallery_id == gallery_id, embeddings.c.number.in_(some))
        for row in connection.execute(query):
            found[row.number][row.model] = np.frombuffer(row.vector, VECTOR_TYPE)
    return found


def vectors_after(connection: Connection, gallery: GalleryRow, number: int, limit: int) -> Vectors | None:
    return _vectors(connection, gallery, embeddings.c.number > number, limit)


def owners(connection: Connection, gallery: GalleryRow, numbers: Sequence[int]) -> dict[int, Owner]:
    """Whose each of these faces is, for those that exist."""
    cutoff = Cutoff.of(gallery.retention_days)
    return {
        number: Owner._make((np.frombuffer(vector, VECTOR_TYPE), *rest, cutoff.covers(expires_at, enrolled_at)))
        for some in _chunks(numbers)
        for number, vector, *rest, expires_at, enrolled_at in connection.execute(
            _OWNERS, {"gallery": gallery.id, "model": gallery.model, "numbers": some}
        )
    }


def newest(connection: Connection, gallery: GalleryRow, person_number: int, limit: int = 256) -> list[Owner]:
    numbers = numbers_of(connection, gallery.id, [person_number])[person_number][:limit]
    return [owner for _, owner in sorted(owners(connection, gallery, numbers).items())]


def numbers_of(connection: Connection, gallery_id: int, person_numbers: Sequence[int]) -> dict[int, list[int]]:
    """Each person's faces, newest first."""
    found: dict[int, list[int]] = {number: [] for number in person_numbers}
    for some in _chunks(person_numbers):
        for person_number, number in connection.execute(_NUMBERS, {"gallery": gallery_id, "people": some}):
            found[person_number].append(number)
    return {person: sorted(numbers, reverse=True) for person, numbers in found.items()}


def lacking(
    connection: Connection, gallery_id: int, model: str, *, after: int, up_to: int
) -> dict[int, tuple[int, bool]]:
    """Faces that have no embedding from `model`, each with its person's number and whether it has a crop."""
    embedded = exists().where(
        embeddings.c.gallery_id == gallery_id,
        embeddings.c.number == faces.c.number,
        embeddings.c.number.between(after + 1, up_to),  # Implied, but it keeps PostgreSQL from reading them all.
        embeddings.c.model == model,
    )
    query = select(faces.c.number, faces.c.person_number, faces.c.has_crop).where(
        faces.c.gallery_id == gallery_id, faces.c.number.between(after + 1, up_to), ~embedded
    )
    return {number: (person_number, has_crop) for number, person_number, has_crop in connection.execute(query)}


def _of_person(gallery_id: int, person_number: int) -> Select[Any]:
    return select(faces).where(faces.c.gallery_id == gallery_id, faces.c.person_number == person_number)


def _read(row: Row[Any]) -> FaceRow:
    found = json.loads(row.found)
    return FaceRow(row.number, row.person_number, row.digest, found, row.has_crop, row.id, row.created_at)


def _vectors(connection: Connection, gallery: GalleryRow, which: ColumnElement[bool], limit: int) -> Vectors | None:
    query = select(embeddings.c.number, embeddings.c.person_number, embeddings.c.vector).where(
        embeddings.c.gallery_id == gallery.id, embeddings.c.model == gallery.model, which
    )
    rows = connection.execute(query.order_by(embeddings.c.number).limit(limit)).all()
    if not rows:
        return None
    numbers, person_numbers, blobs = zip(*rows, strict=True)
    vectors = np.frombuffer(bytearray().join(blobs), VECTOR_TYPE).reshape(len(rows), -1)
    return Vectors(np.array(numbers, np.int64), np.array(person_numbers, np.int64), vectors)


def _chunks(numbers: Sequence[int]) -> Iterator[list[int]]:
    for start in range(0, len(numbers), _NUMBERS_AT_ONCE):
        yield list(numbers[start : start + _NUMBERS_AT_ONCE])
