"""Finds out what kind of data a path holds, and opens it through the cache."""

import hashlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from virtface_models.engine import FaceEngine
from virtface_models.errors import InvalidRequest, NotFound
from virtface_models.terminal import Progress
from virtface_training.data.cache import CropSource, FaceSet, cached_faces
from virtface_training.data.crops import FolderCrops, crop_check
from virtface_training.data.recordio import RecordCrops
from virtface_training.disk import writing_to
from virtface_training.prepare.ledger import stamp
from virtface_training.prepare.preparation import list_people, prepare


def open_faces(
    source: Path, *, size: int, cache_dir: Path, aligned: bool | None = None, progress: Progress | None = None
) -> FaceSet:
    """Open `source/<person>/<photo>`, a `.rec` file or a folder with `train.rec`, as crops of `size` pixels.

    `aligned` says whether it holds ready crops or raw photos. Left out, the detector decides.
    """
    source = source.resolve()
    if not source.exists():
        raise NotFound(f"{source} does not exist. Give a folder that holds <person>/<photo>, or train.rec.")
    if cache_dir.resolve().is_relative_to(source):
        raise InvalidRequest(f"The cache {cache_dir} lies inside the data, and would be taken for a person. Move it.")
    home = cache_dir / hashlib.sha256(os.fsencode(source)).hexdigest()[:16]
    records = source if source.suffix == ".rec" else source / "train.rec"
    if records.is_file():
        state = _state_of([records, records.with_suffix(".idx")], aligned)
    else:
        photos, loose = list_people(source)
        state = _state_of((path for _, path in photos), aligned, loose)

    def crops() -> CropSource:
        if records.is_file():
            packed = RecordCrops(records)
            if not (crop_check(len(packed), packed.photo, presumed=True) if aligned is None else aligned):
                packed.engine = FaceEngine()
            return packed
        check = crop_check(len(photos), lambda index: photos[index][1]) if aligned is None else None
        workspace = home / "aligned"
        if aligned or check:
            shutil.rmtree(workspace, ignore_errors=True)
            return FolderCrops(source, photos, loose, check)
        skipped = prepare(source, workspace, progress=progress).skipped
        return FolderCrops(workspace, list_people(workspace)[0], skipped)

    with writing_to(cache_dir):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(home / "lock"):
            faces = cached_faces(home, state, crops, size=size, progress=progress)
    if records.is_file():
        # Every RecordIO set numbers its people from zero.
        faces.namespace = f"{faces.fingerprint}/"
    return faces


def _state_of(files: Iterable[Path], *settings: object) -> str:
    digest = hashlib.sha256(ascii(settings).encode())
    for file in files:
        digest.update(b"%s\0%s\0" % (os.fsencode(file), stamp(file).encode()))
    return digest.hexdigest()[:16]
