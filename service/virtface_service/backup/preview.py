"""What restoring an archive would change, gallery by gallery."""

from dataclasses import dataclass

from sqlalchemy import Connection

from virtface_service.backup.archive import Archive, SavedGallery
from virtface_service.galleries.base.validation import SAFEGUARDS
from virtface_service.store import gallery_rows, person_rows
from virtface_service.store.gallery_rows import GalleryRow

_SETTINGS = ("model", "pack", "fmr", "fpir", "store_crops", "retention_days", *SAFEGUARDS, "faces")
_AT_ONCE = 2000


@dataclass(frozen=True)
class Change:
    """`people` and `faces` are those left after retention. The rest is empty unless it `replaces` a gallery."""

    gallery: str
    people: int
    faces: int
    replaces: bool
    lost: list[str]
    returning: list[str]
    settings: dict[str, tuple[object, object]]


def guarded(saved: SavedGallery, present: GalleryRow | None) -> SavedGallery:
    """The safeguards and the retention of the gallery that it replaces stay in force."""
    kept = {name: value for name in (*SAFEGUARDS, "retention_days") if (value := getattr(present, name, None))}
    return saved.model_copy(update=kept)


def preview(connection: Connection, archive: Archive) -> list[Change]:
    changes = []
    for stated in archive.contents.galleries:
        present = gallery_rows.find(connection, stated.name)
        saved = guarded(stated, present)
        faces = _faces_left(archive, saved)
        change = Change(saved.name, len(faces), sum(faces.values()), present is not None, [], [], {})
        if present:
            here, after = _people(connection, present), vars(saved) | {"faces": change.faces}
            change.lost.extend(sorted(here - faces.keys()))
            change.returning.extend(sorted(faces.keys() - here))
            both = {name: (getattr(present, name), after[name]) for name in _SETTINGS}
            change.settings.update({name: (old, new) for name, (old, new) in both.items() if old != new})
        changes.append(change)
    return changes


def _faces_left(archive: Archive, saved: SavedGallery) -> dict[str, int]:
    """How many each person has who has not expired. Of a person's lines, the last has their latest enrolment."""
    cutoff = person_rows.Cutoff.after(saved.retention_days)
    faces: dict[str, int] = {}
    gone: dict[str, bool] = {}
    for record in archive.people(saved):
        faces[record.person] = faces.get(record.person, 0) + len(record.faces)
        gone[record.person] = cutoff.covers(record.expires_at, record.last_enrolled)
    return {person: count for person, count in faces.items() if not gone[person]}


def _people(connection: Connection, gallery: GalleryRow) -> set[str]:
    cutoff, after = person_rows.Cutoff.of(gallery), 0
    found: set[str] = set()
    while rows := person_rows.listed(connection, gallery.id, after=after, limit=_AT_ONCE):
        found.update(row.person for row in rows if not cutoff.covers(row.expires_at, row.enrolled_at))
        after = rows[-1].number
    return found
