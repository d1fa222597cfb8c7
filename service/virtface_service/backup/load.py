"""Restores a backup in one transaction: all of it, or nothing. Also says beforehand what that would change."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
from sqlalchemy import Connection, update

from virtface_models.errors import InvalidRequest
from virtface_models.faces import Floats
from virtface_models.packs.pack import Pack
from virtface_service.audit import audit
from virtface_service.backup.archive import Archive, SavedFace, SavedGallery, SavedPerson, pack_member
from virtface_service.deployment import Deployment
from virtface_service.galleries.base.validation import SAFEGUARDS
from virtface_service.packs_in_use import PACK_FILES
from virtface_service.store import change_log, dismissal_rows, face_rows, gallery_rows, pack_rows, person_rows
from virtface_service.store.backfill import backfill
from virtface_service.store.database import insert_if_absent
from virtface_service.store.dismissal_rows import Finding
from virtface_service.store.face_rows import VECTOR_TYPE, FaceRow
from virtface_service.store.gallery_rows import GalleryRow
from virtface_service.store.person_rows import PersonRow
from virtface_service.store.schema import api_keys

_ROWS_AT_ONCE = 400
_SETTINGS = ("model", "pack", "fmr", "fpir", "store_crops", "retention_days", *SAFEGUARDS, "faces")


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


def preview(connection: Connection, archive: Archive, stated: SavedGallery) -> Change:
    present = gallery_rows.find(connection, stated.name)
    saved = _guarded(stated, present)
    cutoff, faces, gone = person_rows.Cutoff.of(saved.retention_days), Counter[str](), {}
    for record in archive.people(saved):  # Of a person's lines, the last has their latest enrolment.
        faces[record.person] += len(record.faces)
        gone[record.person] = cutoff.covers(record.expires_at, record.last_enrolled)
    left = {person for person in gone if not gone[person]}
    here = {row.person for row in person_rows.current(connection, present)} if present else left
    after = vars(saved) | {"faces": sum(faces[person] for person in left)}
    settings = {k: (old, after[k]) for k in _SETTINGS if (old := getattr(present, k, after[k])) != after[k]}
    lost, returning = sorted(here - left), sorted(left - here)
    return Change(saved.name, len(left), after["faces"], present is not None, lost, returning, settings)


def restore(deployment: Deployment, archive: Archive, *, replace: bool = False) -> None:
    """Add the archive's galleries and keys. With `replace`, galleries of the same name are deleted for them."""
    contents = archive.contents
    wanted = ({gallery.pack for gallery in contents.galleries} | {contents.default_pack}) - {None}
    with tempfile.TemporaryDirectory(prefix=".restoring-", dir=deployment.folder.packs) as staging:
        packs = {name: _unpack(archive, name, Path(staging, str(n))) for n, name in enumerate(wanted) if name}
        with deployment.database.writing() as connection:
            galleries = [_make_way(connection, saved, replace) for saved in contents.galleries]
            alone = not gallery_rows.listed(connection, limit=1)
            keys = {name: deployment.packs.keep(connection, pack) for name, pack in packs.items()}
            if contents.default_pack:
                default = pack_rows.Choice(keys[contents.default_pack], contents.notice)
                pack_rows.choose(connection, default, overrule=alone)
            restored = [_load(connection, archive, g, packs[g.pack], keys[g.pack]) for g in galleries]
            backfill(connection, [gallery.id for gallery in restored])
            for key in contents.keys:
                # A key that either side has revoked stays revoked.
                if not insert_if_absent(connection, api_keys, dict(key)) and key.revoked_at:
                    live = update(api_keys).where(api_keys.c.id == key.id, api_keys.c.revoked_at.is_(None))
                    connection.execute(live.values(revoked_at=key.revoked_at))
    for gallery in restored:
        audit("gallery_restored", gallery, people=gallery.people, faces=gallery.faces)
    deployment.galleries.finish_erasures()
    deployment.erase_expired()


def _unpack(archive: Archive, pack: str, folder: Path) -> Pack:
    folder.mkdir()
    for name in PACK_FILES:
        with archive.open(pack_member(pack, name)) as member, (folder / name).open("wb") as file:
            shutil.copyfileobj(member, file)
    return Pack.load(folder)


def _make_way(connection: Connection, saved: SavedGallery, replace: bool) -> SavedGallery:
    """Delete the gallery of the same name."""
    if present := gallery_rows.find(connection, saved.name, lock=True):
        if not replace:
            raise _taken(saved.name)
        gallery_rows.change(connection, present, name=None)
    return _guarded(saved, present)


def _guarded(saved: SavedGallery, present: GalleryRow | None) -> SavedGallery:
    """The safeguards and the retention of the gallery that it replaces stay in force."""
    kept = {name: value for name in (*SAFEGUARDS, "retention_days") if (value := getattr(present, name, None))}
    return saved.model_copy(update=kept)


def _taken(name: str) -> InvalidRequest:
    return InvalidRequest(
        f"The gallery '{name}' exists already, so nothing was restored. "
        "Restore into an empty data folder or database, or pass --replace to delete it for the archive's."
    )


def _load(connection: Connection, archive: Archive, saved: SavedGallery, pack: Pack, key: str) -> GalleryRow:
    if pack.id != saved.model:
        raise archive.damaged("a gallery's pack is not its model")
    gallery = gallery_rows.create(connection, saved.name, model=pack.id, pack=key)
    if gallery is None:
        raise _taken(saved.name)
    numbers, face_count = count(1), 0
    seen: dict[str, int] = {}
    person = None
    for batch in _batches(archive.people(saved)):
        people, faces, dismissed = [], [], []
        for record in batch:
            if not (person and record.continued and record.person == person.person):
                if record.person in seen or not all(other in seen for other in record.distinct_from):
                    raise archive.damaged(f"a person is {'listed twice' if record.person in seen else 'missing'}")
                person = _person(next(numbers), record)
                seen[record.person] = person.number
                people.append(person)
                dismissed += [Finding.duplicate(person.number, seen[other]) for other in record.distinct_from]
            elif record.enrolled_at is None:  # Format 1, in which the newest face is on the person's last line.
                person_rows.add(connection, gallery.id, people)
                people, person = [], _person(person.number, record)
                person_rows.rewrite(connection, gallery.id, person)
            for face in record.faces:
                row = FaceRow(
                    next(numbers), person.number, face.digest, face.found, bool(face.crop), face.id, face.created_at
                )
                faces.append((row, _vector(archive, face, pack), face.crop))
                dismissed += [Finding(kind, row.number) for kind in face.dismissed]
        person_rows.add(connection, gallery.id, people)
        face_rows.add(connection, gallery, faces)
        dismissal_rows.add(connection, gallery.id, dismissed)
        face_count += len(faces)
    if (len(seen), face_count) != (saved.people, saved.faces):
        raise archive.damaged("a gallery does not hold as many people and faces as stated")
    settings = saved.model_dump(exclude={"name", "file", "model", "pack"})
    return change_log.start_afresh(connection, gallery, last_number=next(numbers) - 1, **settings)


def _person(number: int, saved: SavedPerson) -> PersonRow:
    times = saved.created_at, saved.last_enrolled, saved.expires_at
    return PersonRow(number, saved.person, saved.name, saved.metadata, *times)


def _batches(records: Iterator[SavedPerson]) -> Iterator[list[SavedPerson]]:
    batch, rows = [], 0
    for record in records:
        batch.append(record)
        rows += 1 + len(record.faces)
        if rows >= _ROWS_AT_ONCE:
            yield batch
            batch, rows = [], 0
    yield batch


def _vector(archive: Archive, face: SavedFace, pack: Pack) -> Floats:
    if len(face.embedding) == pack.dimension * VECTOR_TYPE.itemsize:
        vector = np.frombuffer(face.embedding, VECTOR_TYPE)
        if abs(float(vector @ vector) - 1) < 1e-2:
            return vector
    raise archive.damaged("an embedding is not a unit vector of its model's length")
