"""What `prepare` has done so far, kept beside the crops so that it can go on after any interruption."""

import os
import sqlite3
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from virtface_models.errors import InvalidRequest
from virtface_models.faces import Floats

LEDGER = ".prepare.sqlite"
_FORMAT_VERSION = 1
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE source (path BLOB NOT NULL);
    CREATE TABLE photos (name BLOB PRIMARY KEY, person BLOB NOT NULL, stamp TEXT NOT NULL, reason BLOB, embedding BLOB);
    CREATE INDEX by_person ON photos (person, name);
    PRAGMA user_version = {_FORMAT_VERSION};
    COMMIT;
"""


def stamp(path: Path) -> str:
    """Changes when the file does, without reading it. The last number tells a file that was unreadable before."""
    try:
        status = path.stat()
    except OSError:
        return "missing"
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_mode}"


class Ledger:
    """A photo is known by its path under the source. Names are stored as bytes, since not all are valid text."""

    def __init__(self, database: sqlite3.Connection, target: Path, source: Path) -> None:
        self._db = database
        version = self._db.execute("PRAGMA user_version").fetchone()[0]
        if version > _FORMAT_VERSION:
            raise InvalidRequest(f"A newer virtface prepared {target}. Upgrade, or choose another folder.")
        if not version:
            self._db.executescript(_SCHEMA)
        earlier = self._db.execute("SELECT path FROM source").fetchone()
        if earlier is None:
            self._db.execute("INSERT INTO source VALUES (?)", [os.fsencode(source)])
            self.save()
        elif earlier[0] != os.fsencode(source):
            raise InvalidRequest(f"{target} holds the crops of {os.fsdecode(earlier[0])}. Choose another folder.")

    def save(self) -> None:
        self._db.commit()

    def entries(self) -> dict[str, tuple[str, bool]]:
        """For each photo: the stamp that it had, and whether it gave a crop."""
        rows = self._db.execute("SELECT name, stamp, reason IS NULL FROM photos")
        return {os.fsdecode(name): (stamp, bool(cropped)) for name, stamp, cropped in rows}

    def record(self, name: str, person: str, stamp: str, outcome: Floats | str) -> None:
        """The outcome is the face's embedding, or the reason that there is none."""
        columns = (os.fsencode(outcome), None) if isinstance(outcome, str) else (None, outcome.astype("<f4").tobytes())
        row = (os.fsencode(name), os.fsencode(person), stamp, *columns)
        self._db.execute("REPLACE INTO photos VALUES (?, ?, ?, ?, ?)", row)

    def forget(self, name: str) -> None:
        self._db.execute("PRAGMA secure_delete = ON")
        self._db.execute("DELETE FROM photos WHERE name = ?", [os.fsencode(name)])

    def skipped(self) -> list[tuple[str, str]]:
        rows = self._db.execute("SELECT name, reason FROM photos WHERE reason IS NOT NULL ORDER BY name")
        return [(os.fsdecode(name), os.fsdecode(reason)) for name, reason in rows]

    def people(self) -> Iterator[tuple[str, list[str], Floats]]:
        """One person at a time, with their photos' names and embeddings."""
        rows = self._db.execute("SELECT person, name, embedding FROM photos WHERE reason IS NULL ORDER BY person, name")
        for person, group in groupby(rows, key=lambda row: row[0]):
            _, names, vectors = zip(*group, strict=True)
            embeddings = np.stack([np.frombuffer(vector, "<f4") for vector in vectors])
            yield os.fsdecode(person), [os.fsdecode(name) for name in names], embeddings
