"""Looks galleries and people up, and notices a gallery that changes under a request."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import ParamSpec, TypeVar

from sqlalchemy import Connection

from virtface_models.errors import NotFound, Unavailable
from virtface_service.galleries.base.validation import gallery_name, person_id
from virtface_service.store import gallery_rows, person_rows
from virtface_service.store.gallery_rows import GalleryRow
from virtface_service.store.person_rows import PersonRow

P = ParamSpec("P")
Result = TypeVar("Result")


class GalleryChanged(Unavailable):
    """Photos are embedded outside any transaction, and meanwhile another write made that work void."""

    def __init__(self) -> None:
        super().__init__("The gallery kept changing during the request, so nothing was done. Try again.")


def find_gallery(connection: Connection, name: str, *, lock: bool = False) -> GalleryRow:
    if gallery := gallery_rows.find(connection, gallery_name(name), lock=lock):
        return gallery
    raise NotFound("There is no such gallery. Create it with PUT /v1/galleries/{gallery} or `virtface enroll`.")


def find_person(connection: Connection, gallery: GalleryRow, person: str) -> PersonRow:
    if row := current_person(connection, gallery, person):
        return row
    raise NotFound("The gallery has no such person. Enrolling a photo creates one.")


def current_person(connection: Connection, gallery: GalleryRow, person: str) -> PersonRow | None:
    """Someone who has expired is gone, whether or not they have been erased yet."""
    row = person_rows.find(connection, gallery.id, person_id(person))
    return None if row is None or person_rows.has_expired(gallery, row) else row


def still_same(connection: Connection, gallery: GalleryRow, *, lock: bool = False) -> GalleryRow:
    """The gallery as it is now, provided that it was neither replaced nor moved to another model."""
    now = find_gallery(connection, gallery.name, lock=lock)
    if (now.id, now.model) != (gallery.id, gallery.model):
        raise GalleryChanged
    return now


def retried(work: Callable[P, Result]) -> Callable[P, Result]:
    """For work that a `GalleryChanged` makes void. It is tried three times."""

    @wraps(work)
    def trying(*args: P.args, **kwargs: P.kwargs) -> Result:
        for _ in range(2):
            with suppress(GalleryChanged):
                return work(*args, **kwargs)
        return work(*args, **kwargs)

    return trying
