"""Reads, exports, changes, merges and deletes the people of a gallery."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from sqlalchemy import Connection

from virtface_models.errors import NotFound
from virtface_models.imaging.crops import MEDIA_TYPE, png_url
from virtface_service import answers
from virtface_service.answers import Person
from virtface_service.audit import audit
from virtface_service.galleries import MOST_CANDIDATES
from virtface_service.galleries.base import validation
from virtface_service.galleries.base.finding import current_person, find_gallery, find_person, retried, still_same
from virtface_service.galleries.base.use_case import UseCase
from virtface_service.galleries.base.where import Where
from virtface_service.galleries.people import one_person, writing
from virtface_service.jobs import check_wanted
from virtface_service.store import dismissal_rows, face_rows, person_rows
from virtface_service.store.face_rows import FaceRow
from virtface_service.store.gallery_rows import GalleryRow
from virtface_service.store.person_rows import PersonRow
from virtface_service.store.schema import now

_FACES_COMPARED = 32
"""Each takes a search, so only the person's newest are used."""


class People(UseCase):
    def page(
        self,
        gallery: str,
        *,
        q: str | None = None,
        where: Sequence[str] = (),
        limit: int = 100,
        cursor: str | None = None,
    ) -> answers.PersonPage:
        """People in order of enrolment. `q` keeps those whose id or name holds it, whatever the case and accents."""
        limit, conditions = validation.count(limit, "limit", validation.LONGEST_PAGE), Where.parse(where)
        after, q = int(validation.from_cursor(cursor, numeric=True) or 0), validation.plain_text(q or "", "q")
        with self._database.reading() as connection:
            row = find_gallery(connection, gallery)
            texts = [text for condition in conditions.conditions for text in condition]
            listed = person_rows.current(connection, row, after=after, q=q, holding=texts, size=limit + 1)
            rows = list(islice((each for each in listed if conditions.holds(each.metadata)), limit + 1))
            people = _with_faces(connection, row, rows[:limit])
        next_cursor = validation.to_cursor(rows[limit - 1].number) if len(rows) > limit else None
        return answers.PersonPage(items=people, next_cursor=next_cursor)

    def get(self, gallery: str, person: str) -> Person:
        with self._database.reading() as connection:
            row = find_gallery(connection, gallery)
            return _with_faces(connection, row, [find_person(connection, row, person)])[0]

    def called(self, gallery: str, names: Mapping[str, str | None]) -> dict[str, list[Person]]:
        """For each id and its name: whoever has that id, and a few of their namesakes."""
        found = {}
        with self._database.reading() as connection:
            row = find_gallery(connection, gallery)
            for person, others in person_rows.called(connection, row.id, names).items():
                check_wanted()
                rows = [one for each in sorted({person, *others}) if (one := current_person(connection, row, each))]
                found[person] = list(_with_faces(connection, row, rows)) if rows else []
        return found

    def export(self, gallery: str, person: str) -> answers.PersonExport:
        with self._database.reading() as connection:
            row = find_gallery(connection, gallery)
            found = find_person(connection, row, person)
            document = _exported(connection, row, found)
        audit("person_exported", row, person_number=found.number)
        return document

    @retried
    def similar(self, name: str, person: str, *, top_k: int = 5) -> answers.SimilarPeople:
        """The other people who look most like this one."""
        top_k = validation.count(top_k, "top_k", MOST_CANDIDATES)
        with self._database.reading() as connection:
            gallery = find_gallery(connection, name)
            row = find_person(connection, gallery, person)
            own = face_rows.newest(connection, gallery, row.number, _FACES_COMPARED)
        pack = self._packs.of(gallery)
        queries = np.array([face.vector for face in own], np.float32).reshape(-1, pack.dimension)
        nearest = self._indexes.nearest(gallery, queries, top_k + 1).neighbours
        pairs = [(other, face) for face, others in zip(own, nearest, strict=True) for other in others]
        best: dict[int, answers.SimilarPerson] = {}
        for other, face in sorted(pairs, key=lambda pair: -pair[0].similarity):
            if other.owner.person_number not in (row.number, *best) and len(best) < top_k:
                best[other.owner.person_number] = answers.SimilarPerson(**other.shown(), own_face_id=face.face_id)
        threshold = self._identifying(gallery, pack).threshold if pack.calibration else None
        return answers.SimilarPeople(person=row.person, threshold=threshold, candidates=tuple(best.values()))

    def update(self, gallery: str, person: str, changes: Mapping[str, Any]) -> Person:
        """Replace any of `name`, `metadata` and `expires_at`."""
        values = validation.person_changes(changes)
        return self._change(gallery, person, lambda row: replace(row, **values))

    def patch_metadata(self, gallery: str, person: str, patch: Mapping[str, Any]) -> Person:
        """Apply a JSON merge patch: a null removes its key, and keys that are left out stay."""
        checked = validation.metadata(patch)
        return self._change(gallery, person, lambda row: writing.patched(row, checked))

    @retried
    def merge(self, gallery: str, person: str, into: str, *, force: bool = False, admin: bool = True) -> Person:
        """Give all of a person's faces to another. If nobody has that id, this is a renaming."""
        into, before = validation.person_id(into), self.find(gallery)
        pack = None if force and admin else self._packs.of(before)
        with self._locked(gallery) as (connection, row):
            still_same(connection, before)
            target, expired = writing.claim_id(connection, row, into)
            source = find_person(connection, row, person)
            if pack and target and target.number != source.number:
                kept, added = (face_rows.newest(connection, row, each.number) for each in (target, source))
                odd = one_person.outsiders(pack, kept, added, unique=row.unique) if kept else {}
                one_person.refuse(row, odd, [f"face {face.face_id}" for face in added], force=force, admin=admin)
            if target:
                merged = source if target.number == source.number else writing.merge(connection, row, source, target)
            else:
                merged = replace(source, person=into)
                writing.rewrite_person(connection, expired.gallery, source, merged)
            answer = _with_faces(connection, row, [merged])[0]
        expired.audit()
        if merged.number != source.number:
            audit("people_merged", row, person_number=source.number, into_number=merged.number)
        elif merged is not source:
            audit("person_renamed", row, person_number=source.number)
        self._database.flush_erasures()
        return answer

    def delete(self, gallery: str, person: str) -> None:
        with self._locked(gallery) as (connection, row):
            # Someone who has expired may be deleted too, so that the answer always means that nothing is left.
            found = person_rows.find(connection, row.id, validation.person_id(person))
            erased = writing.erase_people(connection, row, [(found or find_person(connection, row, person)).number])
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
        with self._locked(gallery) as (connection, row):
            face = _find_face(connection, row, person, face_id)
            writing.erase_faces(connection, row, [face])
        audit("face_deleted", row, person_number=face.person_number, face_ids=[face.id])
        self._database.flush_erasures()

    def _change(self, gallery: str, person: str, change: Callable[[PersonRow], PersonRow]) -> Person:
        with self._locked(gallery) as (connection, row):
            old = find_person(connection, row, person)
            new = change(old)
            writing.rewrite_person(connection, row, old, new)
            answer = _with_faces(connection, row, [new])[0]
        audit("person_changed", row, person_number=new.number)
        return answer


def _with_faces(connection: Connection, gallery: GalleryRow, rows: Sequence[PersonRow]) -> tuple[Person, ...]:
    faces = face_rows.of_people(connection, gallery.id, [row.number for row in rows])
    return tuple(
        Person(**vars(row), faces=tuple(answers.StoredFace(**face.shown()) for face in faces[row.number]))
        for row in rows
    )


def _find_face(connection: Connection, gallery: GalleryRow, person: str, face_id: str) -> FaceRow:
    number = find_person(connection, gallery, person).number
    if face := face_rows.by_id(connection, gallery.id, number, face_id):
        return face
    raise NotFound("The person has no face with that id. Fetch the person to see their faces.")


def _exported(connection: Connection, gallery: GalleryRow, person: PersonRow) -> answers.PersonExport:
    """All that is stored on the person. It names nobody else, since it may be handed to them."""
    faces = writing.faces_of(connection, gallery, person)
    numbers = [face.number for face in faces]
    crops = face_rows.crops_of(connection, gallery.id, numbers)
    vectors = face_rows.vectors_by_model(connection, gallery.id, numbers)
    own = {person.number, *numbers}
    dismissed = sorted(
        each for each in dismissal_rows.of_gallery(connection, gallery.id) if own & {each.number, each.other}
    )

    def exported(face: FaceRow) -> answers.ExportedFace:
        embeddings = {model: vector.tolist() for model, vector in vectors[face.number].items()}
        return answers.ExportedFace(
            **face.shown(),
            crop=png_url(crops[face.number]) if face.number in crops else None,
            sha256=face.digest,
            embedding=embeddings.pop(gallery.model),
            other_embeddings=embeddings,
            dismissed=tuple(finding.kind for finding in dismissed if finding.number == face.number),
        )

    return answers.PersonExport(
        **vars(person) | {"exported_at": now()},
        gallery=gallery.name,
        model=gallery.model,
        faces=tuple(map(exported, faces)),
        dismissed_duplicates=sum(finding.kind == "duplicate" for finding in dismissed),
    )
