"""Reads, changes, merges and deletes the people of a gallery."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection

from virtface_models.errors import NotFound
from virtface_models.imaging.crops import MEDIA_TYPE
from virtface_service.answers import Person, PersonExport, PersonPage, SimilarPeople, StoredFace
from virtface_service.audit import audit
from virtface_service.galleries import MOST_CANDIDATES
from virtface_service.galleries.base import validation
from virtface_service.galleries.base.answering import stored_fields
from virtface_service.galleries.base.finding import find_gallery, find_person, retried
from virtface_service.galleries.base.indexes import Indexes
from virtface_service.galleries.base.where import Where
from virtface_service.galleries.people.export import export
from virtface_service.galleries.people.merging import merge, merge_patch
from virtface_service.galleries.people.similar import similar
from virtface_service.galleries.people.writing import claim_id, erase_faces, erase_people, rewrite_person
from virtface_service.jobs import check_wanted
from virtface_service.packs_in_use import PacksInUse
from virtface_service.store import face_rows, person_rows
from virtface_service.store.database import Database
from virtface_service.store.face_rows import FaceRow
from virtface_service.store.gallery_rows import GalleryRow
from virtface_service.store.person_rows import PersonRow

_LARGEST_BATCH = 2000


class People:
    def __init__(self, database: Database, packs: PacksInUse, indexes: Indexes) -> None:
        self._database = database
        self._packs = packs
        self._indexes = indexes

    def page(
        self,
        gallery: str,
        *,
        q: str | None = None,
        where: Sequence[str] = (),
        limit: int = 100,
        cursor: str | None = None,
    ) -> PersonPage:
        """People in order of enrolment. `q` keeps those whose id or name holds it, whatever the case and accents."""
        limit, conditions = validation.count(limit, "limit", validation.LONGEST_PAGE), Where.parse(where)
        after, q = int(validation.from_cursor(cursor, numeric=True) or 0), validation.plain_text(q or "", "q")
        with self._database.reading() as connection:
            row = find_gallery(connection, gallery)
            rows = _listed(connection, row, after, limit + 1, q, conditions)
            people = _with_faces(connection, row, rows[:limit])
        next_cursor = validation.to_cursor(rows[limit - 1].number) if len(rows) > limit else None
        return PersonPage(items=people, next_cursor=next_cursor)

    def get(self, gallery: str, person: str) -> Person:
        with self._database.reading() as connection:
            row = find_gallery(connection, gallery)
            return _with_faces(connection, row, [find_person(connection, row, person)])[0]

    def export(self, gallery: str, person: str) -> PersonExport:
        with self._database.reading() as connection:
            row = find_gallery(connection, gallery)
            found = find_person(connection, row, person)
            document = export(connection, row, found)
        audit("person_exported", row, person_number=found.number)
        return document

    @retried
    def similar(self, gallery: str, person: str, *, top_k: int = 5) -> SimilarPeople:
        top_k = validation.count(top_k, "top_k", MOST_CANDIDATES)
        return similar(self._database, self._packs, self._indexes, gallery, person, top_k)

    def update(self, gallery: str, person: str, changes: Mapping[str, Any]) -> Person:
        """Replace any of `name`, `metadata` and `expires_at`."""
        values = validation.person_changes(changes)
        return self._change(gallery, person, lambda row: replace(row, **values))

    def patch_metadata(self, gallery: str, person: str, patch: Mapping[str, Any]) -> Person:
        """Apply a JSON merge patch: a null removes its key, and keys that are left out stay."""
        checked = validation.metadata(patch)
        return self._change(
            gallery, person, lambda row: replace(row, metadata=validation.metadata(merge_patch(row.metadata, checked)))
        )

    def merge(self, gallery: str, person: str, into: str) -> Person:
        """Give all of a person's faces to another. If nobody has that id, this is a renaming."""
        into = validation.person_id(into)
        with self._database.writing() as connection:
            row = find_gallery(connection, gallery, lock=True)
            target, expired = claim_id(connection, row, into)
            source = find_person(connection, row, person)
            if target:
                merged = source if target.number == source.number else merge(connection, row, source, target)
            else:
                merged = replace(source, person=into)
                rewrite_person(connection, expired.gallery, source, merged)
            answer = _with_faces(connection, row, [merged])[0]
            check_wanted()
        expired.audit()
        if merged.number != source.number:
            audit("people_merged", row, person_number=source.number, into_number=merged.number)
        elif merged is not source:
            audit("person_renamed", row, person_number=source.number)
        self._database.flush_erasures()
        return answer

    def delete(self, gallery: str, person: str) -> None:
        with self._database.writing() as connection:
            row = find_gallery(connection, gallery, lock=True)
            # Someone who has expired may be deleted too, so that the answer always means that nothing is left.
            found = person_rows.find(connection, row.id, validation.person_id(person))
            erased = erase_people(connection, row, [(found or find_person(connection, row, person)).number])
            check_wanted()
        erased.audit("person_deleted")
        self._database.flush_erasures()

    def face_image(self, gallery: str, person: str, face_id: str) -> tuple[bytes, str]:
        """The stored crop and its media type."""
        with self._database.reading() as connection:
            row = find_gallery(connection, gallery)
            number = _find_face(connection, row, person, face_id).number
            png = face_rows.crops_of(connection, row.id, [number]).get(number)
        if png is None:
            raise NotFound("The face has no crop: it was enrolled as an embedding, or while `store_crops` was false.")
        return png, MEDIA_TYPE

    def delete_face(self, gallery: str, person: str, face_id: str) -> None:
        """The person stays, even without a face."""
        with self._database.writing() as connection:
            row = find_gallery(connection, gallery, lock=True)
            face = _find_face(connection, row, person, face_id)
            erase_faces(connection, row, [face])
            check_wanted()
        audit("face_deleted", row, person_number=face.person_number, face_ids=[face.id])
        self._database.flush_erasures()

    def _change(self, gallery: str, person: str, change: Callable[[PersonRow], PersonRow]) -> Person:
        with self._database.writing() as connection:
            row = find_gallery(connection, gallery, lock=True)
            old = find_person(connection, row, person)
            new = change(old)
            rewrite_person(connection, row, old, new)
            answer = _with_faces(connection, row, [new])[0]
            check_wanted()
        audit("person_changed", row, person_number=new.number)
        return answer


def _listed(
    connection: Connection, gallery: GalleryRow, after: int, wanted: int, q: str, where: Where
) -> list[PersonRow]:
    """The database passes some who do not meet `where`, or have expired, so it is asked until enough are left."""
    texts = [text for condition in where.conditions for text in condition]
    cutoff, size = person_rows.Cutoff.of(gallery), wanted
    kept: list[PersonRow] = []
    while True:
        rows = person_rows.listed(connection, gallery.id, after=after, limit=size, q=q, holding=texts)
        kept += (
            row for row in rows if where.holds(row.metadata) and not cutoff.covers(row.expires_at, row.enrolled_at)
        )
        if len(kept) >= wanted or len(rows) < size:
            return kept[:wanted]
        after, size = rows[-1].number, min(2 * size, _LARGEST_BATCH)
        check_wanted()


def _with_faces(connection: Connection, gallery: GalleryRow, rows: Sequence[PersonRow]) -> tuple[Person, ...]:
    faces = face_rows.of_people(connection, gallery.id, [row.number for row in rows])
    return tuple(
        Person(**vars(row), faces=tuple(StoredFace(**stored_fields(face)) for face in faces[row.number]))
        for row in rows
    )


def _find_face(connection: Connection, gallery: GalleryRow, person: str, face_id: str) -> FaceRow:
    number = find_person(connection, gallery, person).number
    if face := face_rows.by_id(connection, gallery.id, number, face_id):
        return face
    raise NotFound("The person has no face with that id. Fetch the person to see their faces.")
