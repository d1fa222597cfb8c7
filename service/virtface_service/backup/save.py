"""Writes a backup from one snapshot of the database, so it is consistent while the service runs."""

import hashlib
import os
import tempfile
import time
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from sqlalchemy import Connection, select

from virtface_models.errors import ConfirmationNeeded, InvalidRequest, NotFound, Unavailable
from virtface_service.backup.archive import MANIFEST, Contents, SavedFace, SavedGallery, SavedPerson, pack_member
from virtface_service.deployment import Deployment
from virtface_service.packs_in_use import PACK_FILES
from virtface_service.store import dismissal_rows, face_rows, gallery_rows, pack_rows, person_rows
from virtface_service.store.dismissal_rows import FaceKind
from virtface_service.store.gallery_rows import GalleryRow
from virtface_service.store.schema import api_keys, now

_AT_ONCE = 200
_PREFIX, _SUFFIX = ".virtface-backup-", ".partial"
_ABANDONED_SECONDS = 3600


def backup(deployment: Deployment, path: Path, *, confirmed: bool = False) -> Contents:
    """The file appears whole or not at all, and except on Windows only its owner can read it."""
    earlier = _galleries_in(path)
    with (
        _replacing(path) as file,
        zipfile.ZipFile(file, "w") as archive,
        deployment.database.reading(standby=True) as connection,
    ):
        galleries, choice = gallery_rows.listed(connection), pack_rows.choice(connection)
        keys = list(map(dict, connection.execute(select(api_keys)).mappings()))
        if not galleries and not keys:
            raise NotFound("There is no gallery and no key to back up. Check --data-dir and --database-url.")
        if not confirmed:
            _refuse_loss(path, earlier, galleries)
        hashes: dict[str, str] = {}
        for pack in sorted({gallery.pack for gallery in galleries} | ({choice.pack} if choice else set())):
            for name in PACK_FILES:
                hashes |= _write(archive, pack_member(pack, name), pack_rows.read_file(connection, pack, name))
        saved = [SavedGallery(**vars(row), file=f"galleries/{n}.jsonl") for n, row in enumerate(galleries, 1)]
        for row, gallery in zip(galleries, saved, strict=True):
            lines = (person.model_dump_json().encode() + b"\n" for person in _people(connection, row))
            hashes |= _write(archive, gallery.file, lines)
        default_pack, notice = choice or (None, None)
        contents = Contents(
            created_at=now(), default_pack=default_pack, notice=notice, galleries=saved, keys=keys, sha256=hashes
        )
        archive.writestr(MANIFEST, contents.model_dump_json(indent=1))
    deployment.database.flush_erasures()  # Our snapshot may have held back those made meanwhile.
    return contents


def _people(connection: Connection, gallery: GalleryRow) -> Iterator[SavedPerson]:
    dismissed: dict[int, list[FaceKind]] = defaultdict(list)
    earlier: dict[int, list[int]] = defaultdict(list)
    for kind, number, other in sorted(dismissal_rows.of_gallery(connection, gallery.id)):
        if kind == "duplicate":
            earlier[other].append(number)
        else:
            dismissed[number].append(kind)
    ids = dict.fromkeys((number for numbers in earlier.values() for number in numbers), "")
    faces = _faces(connection, gallery, dismissed)
    owner, face = next(faces, (None, None))
    for person in person_rows.listed(connection, gallery.id):
        if person.number in ids:
            ids[person.number] = person.person
        fields = vars(person) | {"distinct_from": [ids[number] for number in earlier.get(person.number, ())]}
        own: list[SavedFace] = []
        while face and owner == person.number:
            if len(own) == _AT_ONCE:
                yield SavedPerson(**fields, faces=own)
                own, fields["continued"] = [], True
            own.append(face)
            owner, face = next(faces, (None, None))
        yield SavedPerson(**fields, faces=own)


def _faces(
    connection: Connection, gallery: GalleryRow, dismissed: dict[int, list[FaceKind]]
) -> Iterator[tuple[int, SavedFace]]:
    """Each face after its person's number, in the order of those numbers."""
    last = None
    while faces := face_rows.by_person(connection, gallery.id, after=last, limit=_AT_ONCE):
        numbers = [face.number for face in faces]
        crops = face_rows.crops_of(connection, gallery.id, numbers)
        vectors = face_rows.vectors_by_model(connection, gallery.id, numbers)
        for number, face in zip(numbers, faces, strict=True):
            held = {"embedding": vectors[number][gallery.model].tobytes(), "crop": crops.get(number)}
            yield face.person_number, SavedFace(**vars(face), **held, dismissed=dismissed.get(number, []))
        last = faces[-1]


def _write(archive: zipfile.ZipFile, name: str, chunks: Iterable[bytes]) -> dict[str, str]:
    digest = hashlib.sha256()
    with archive.open(name, "w", force_zip64=True) as member:
        for chunk in chunks:
            digest.update(chunk)
            member.write(chunk)
    return {name: digest.hexdigest()}


def _galleries_in(path: Path) -> list[SavedGallery]:
    """Those of the backup that is about to be replaced."""
    if not path.exists() or (path.is_file() and path.stat().st_size == 0):  # As `mktemp` leaves it.
        return []
    if path.is_file():
        with suppress(zipfile.BadZipFile, KeyError, ValueError), zipfile.ZipFile(path) as archive:
            return Contents.model_validate_json(archive.read(MANIFEST)).galleries
    raise InvalidRequest(f"{path} is no backup that this release reads, so it was not replaced. Name another file.")


def _refuse_loss(path: Path, earlier: list[SavedGallery], galleries: list[GalleryRow]) -> None:
    """After a data folder is lost, a program may have made its gallery again, under the same name."""
    people = {(row.name, row.created_at): row.people for row in galleries}
    if lost := [each for each in earlier if people.get((each.name, each.created_at), -1) < min(each.people, 1)]:
        raise ConfirmationNeeded(
            f"{path} holds galleries that are gone, empty or made anew in this database: "
            f"{', '.join(f'{each.name!r} (people {each.people})' for each in lost)}. It was not replaced. "
            "Check --data-dir and --database-url, and restore it if they were lost. To replace it, give --yes.",
            people=sum(each.people for each in lost),
        )


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(path.parent)
        descriptor, partial = tempfile.mkstemp(prefix=_PREFIX, suffix=_SUFFIX, dir=path.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            Path(partial).replace(path)
        finally:
            Path(partial).unlink(missing_ok=True)
    except OSError as error:
        raise Unavailable(f"{path} cannot be written: {error.strerror}. No backup was made.") from None


def _remove_abandoned(folder: Path) -> None:
    """What a killed backup left holds faces, under a name that nobody would expire."""
    for partial in folder.glob(f"{_PREFIX}*{_SUFFIX}"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_SECONDS:
                partial.unlink()
