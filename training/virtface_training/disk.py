"""Turns the disk's refusals into errors that name the cure."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from virtface_models.errors import Unavailable


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    full = f"The disk of {folder} is full. Free some room, then run the same command again."
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise Unavailable(full) from error
        reason = error.strerror or error
        raise Unavailable(f"Cannot write to {folder}: {reason}. Mend that, or choose another folder.") from error
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
            raise Unavailable(full) from error
        raise Unavailable(f"Cannot keep notes in {folder}: {error}. Check its disk, or choose another.") from error
