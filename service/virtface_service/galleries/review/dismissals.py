"""A review finding's id, and keeping a finding out of later reviews."""

import re
from typing import cast

from sqlalchemy import Connection

from virtface_models.errors import InvalidRequest, NotFound
from virtface_service.audit import audit
from virtface_service.galleries.base.finding import find_gallery
from virtface_service.jobs import check_wanted
from virtface_service.store import dismissal_rows, face_rows, person_rows
from virtface_service.store.database import Database
from virtface_service.store.dismissal_rows import FaceKind, Finding
from virtface_service.store.gallery_rows import GalleryRow

_ID = re.compile(r"duplicate-[0-9a-f]{12}-(\d{1,18})-(\d{1,18})|(mislabelled|poor)-[0-9a-f]{12}-(\d{1,18})")


def finding_id(gallery: GalleryRow, finding: Finding) -> str:
    """It holds the gallery's own id, because the numbers mean other people in any other, even a restored one."""
    return f"{finding.kind}-{gallery.id:012x}-{finding.number}" + (f"-{finding.other}" if finding.other else "")


def dismiss(database: Database, gallery: str, identifier: str) -> None:
    """Repeating it changes nothing."""
    if not (parts := _ID.fullmatch(identifier)):
        raise InvalidRequest("That is no finding's id. Send the `id` as the review gave it.", field="id")
    one, another, kind, face = parts.groups()
    finding = Finding(cast(FaceKind, kind), int(face)) if kind else Finding.duplicate(int(one), int(another))
    with database.writing() as connection:
        row = find_gallery(connection, gallery, lock=True)
        if finding_id(row, finding) != identifier or not _exists(connection, row, finding):
            raise NotFound("The finding is about a face or a person that the gallery does not hold. Review it again.")
        dismissal_rows.add(connection, row.id, [finding])
        check_wanted()
    audit("finding_dismissed", row, finding=identifier)


def _exists(connection: Connection, gallery: GalleryRow, finding: Finding) -> bool:
    if finding.kind == "duplicate":
        return person_rows.count(connection, gallery.id, [finding.number, finding.other]) == 2
    return bool(face_rows.owners(connection, gallery, [finding.number]))
