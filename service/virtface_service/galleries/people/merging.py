"""Makes one person of two, and one set of metadata of two."""

from dataclasses import replace
from typing import Any

from sqlalchemy import Connection

from virtface_service.galleries.base import validation
from virtface_service.galleries.people.writing import faces_of, rewrite_person
from virtface_service.store import change_log, dismissal_rows, face_rows, person_rows
from virtface_service.store.gallery_rows import GalleryRow
from virtface_service.store.person_rows import PersonRow


def merge(connection: Connection, gallery: GalleryRow, source: PersonRow, target: PersonRow) -> PersonRow:
    """Needs the gallery's lock. The source's name and metadata fill in only what the target lacks."""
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


def merge_patch(target: Any, patch: Any) -> Any:
    """RFC 7396."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged
