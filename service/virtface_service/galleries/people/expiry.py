"""Erases people who are past their `expires_at` or their gallery's retention. They stopped matching at that moment."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from virtface_models.errors import NotFound, Unavailable
from virtface_service.galleries.base.finding import find_gallery
from virtface_service.galleries.people.writing import erase_people
from virtface_service.jobs import note_progress
from virtface_service.store import gallery_rows, person_rows
from virtface_service.store.database import Database

_log = logging.getLogger("virtface.store")
SWEEP_SECONDS = 60.0
PEOPLE_PER_WRITE = 200


def erase_expired(database: Database, stop: threading.Event | None = None, *, only: str | None = None) -> int:
    """Returns how many. Who is due is read under the gallery's lock, so of several replicas just one erases each."""
    stop, count = stop or threading.Event(), 0
    with database.reading() as connection:
        due = [row for row in gallery_rows.listed(connection, only=only) if person_rows.expired(connection, row, 1)]
    try:
        for gallery in due:
            with suppress(NotFound):
                while erased := _erase_some(database, gallery.name):
                    count += erased
                    note_progress()
                    if stop.wait(0.01):  # Another process gets SQLite's lock only if it finds it free.
                        return count
    finally:
        if count:
            database.flush_erasures()
    return count


def _erase_some(database: Database, name: str) -> int:
    with database.writing() as connection:
        gallery = find_gallery(connection, name, lock=True)
        erased = erase_people(connection, gallery, person_rows.expired(connection, gallery, PEOPLE_PER_WRITE))
    erased.audit()
    return len(erased.faces)


def keep_sweeping(sweep: Callable[[threading.Event], object], stop: threading.Event) -> None:
    """Now and then each minute, until `stop`. A failure only puts it off to the next."""
    while not stop.is_set():
        try:
            sweep(stop)
        except Unavailable as error:
            _log.warning("People who have expired could not be erased yet. %s", error.detail)
        except Exception:
            _log.exception("People who have expired could not be erased yet.")
        stop.wait(SWEEP_SECONDS)
