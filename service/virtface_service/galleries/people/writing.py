"""The steps of a write to people. Each needs the gallery's lock, and logs its change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection

from virtface_service.audit import audit
from virtface_service.galleries.base import validation
from virtface_service.store import change_log, dismissal_rows, face_rows, person_rows
from virtface_service.store.face_rows import FaceRow
from virtface_service.store.gallery_rows import GalleryRow
from virtface_service.store.person_rows import PersonRow


@dataclass(frozen=True)
class Erased:
    """`faces` holds each erased person's, under their number."""

    gallery: GalleryRow
    faces: dict[int, list[FaceRow]]

    def audit(self, event: str = "person_expired") -> None:
        """Call it after the commit."""
        for number, faces in self.faces.items():
            audit(event, self.gallery, person_number=number, face_ids=[face.id for face in faces])


def erase_people(connection: Connection, gallery: GalleryRow, numbers: Sequence[int]) -> Erased:
    faces = face_rows.of_people(connection, gallery.id, numbers)
    if numbers:
        person_rows.remove(connection, gallery.id, numbers)
        everyones = [face for own in faces.values() for face in own]
        gallery = erase_faces(connection, gallery, everyones, people=gallery.people - len(numbers))
    return Erased(gallery, faces)


def claim_id(connection: Connection, gallery: GalleryRow, person: str) -> tuple[PersonRow | None, Erased]:
    """Who has this id. Someone who has expired is erased, so that nothing of theirs passes to the id's next holder."""
    row = person_rows.find(connection, gallery.id, person)
    if row and person_rows.has_expired(gallery, row):
        return None, erase_people(connection, gallery, [row.number])
    return row, Erased(gallery, {})


def erase_faces(connection: Connection, gallery: GalleryRow, faces: Sequence[FaceRow], **counts: int) -> GalleryRow:
    numbers = [face.number for face in faces]
    face_rows.remove(connection, gallery.id, numbers)
    return change_log.append(connection, gallery, numbers, faces=gallery.faces - len(numbers), **counts)


def rewrite_person(connection: Connection, gallery: GalleryRow, old: PersonRow, new: PersonRow) -> GalleryRow:
    """Their faces count as touched when the id or the metadata changes, since `unique` and `where` go by those."""
    person_rows.rewrite(connection, gallery.id, new)
    if old.person == new.person and same_metadata(old, new):
        return gallery
    return change_log.append(connection, gallery, [face.number for face in faces_of(connection, gallery, new)])


def same_metadata(a: PersonRow, b: PersonRow) -> bool:
    """To Python 1, 1.0 and True are equal."""
    return repr(a.metadata) == repr(b.metadata)


def faces_of(connection: Connection, gallery: GalleryRow, person: PersonRow) -> list[FaceRow]:
    return face_rows.of_people(connection, gallery.id, [person.number])[person.number]


def merge(connection: Connection, gallery: GalleryRow, source: PersonRow, target: PersonRow) -> PersonRow:
    """The source's name and metadata fill in only what the target lacks."""
    merged = replace(
        target,
        name=target.name or source.name,
        metadata=validation.metadata(source.metadata | target.metadata),
        created_at=min(source.created_at, target.created_at),
        enrolled_at=max(source.enrolled_at, target.enrolled_at),
        expires_at=min(filter(None, (source.expires_at, target.expires_at)), default=None),
    )
    gallery = rewrite_person(connection, gallery, target, merged)
    numbers = [face.number for face in faces_of(connection, gallery, source)]
    face_rows.move(connection, gallery.id, numbers, target.number)
    dismissal_rows.pass_on(connection, gallery.id, source.number, target.number)
    person_rows.remove(connection, gallery.id, [source.number])
    change_log.append(connection, gallery, numbers, people=gallery.people - 1)
    return merged


def patched(person: PersonRow, patch: Mapping[str, Any]) -> PersonRow:
    return replace(person, metadata=validation.metadata(merge_patch(person.metadata, patch)))


def merge_patch(target: Any, patch: Any) -> Any:
    """RFC 7396."""
    if not isinstance(patch, dict):
        return patch
    old = target if isinstance(target, dict) else {}
    new = {key: merge_patch(old.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in (old | new).items() if patch.get(key, True) is not None}
