"""Detects and aligns `source/<person>/<photo>` into training crops, once."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from virtface_models.engine import FaceEngine
from virtface_models.errors import InvalidPack, InvalidRequest, Unavailable, VirtfaceError
from virtface_models.faces import Floats
from virtface_models.imaging.crops import encode_crop
from virtface_models.labelled.bulk import each_result
from virtface_models.labelled.folders import labelled_folder, photo_files
from virtface_models.labelled.spreadsheets import csv_bytes
from virtface_models.labelled.suspects import find_suspects
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.pair_rule import PairRule
from virtface_models.terminal import Progress
from virtface_training.disk import writing_to
from virtface_training.prepare.ledger import LEDGER, Ledger, stamp

_SAVE_SECONDS = 2
_SHOWN = 5
_LONGEST_NAME = 240


@dataclass(frozen=True)
class Suspect:
    """`similarity` is to the nearest of the person's own photos, or None if the whole person `looks_like` another."""

    photo: str
    person: str
    similarity: float | None
    looks_like: str | None


def likely_mislabelled(people: Iterable[tuple[str, list[str], Floats]], pack: Pack) -> list[Suspect] | None:
    """What a gallery's review would find under the wrong person, surest first. None without a calibration."""
    if pack.calibration is None or not (listed := list(people)):
        return None
    names = [(photo, person) for person, photos, _ in listed for photo in photos]
    sizes = np.array([len(photos) for _, photos, _ in listed])
    vectors, labels = np.concatenate([each for *_, each in listed]), np.arange(len(sizes)).repeat(sizes)
    rule = PairRule(pack, [None] * len(names), vectors)
    found = find_suspects(vectors, labels, rule, pack.calibration.with_margin(0))
    fewer_first = (sorted(pair[:2], key=lambda row: sizes[labels[row]]) for pair in found.duplicates)
    return [
        Suspect(*names[own.a], round(own.similarity, 3), names[other.b][1] if other else None)
        for own, other in found.strays
    ] + [Suspect(*names[a], None, names[b][1]) for a, b in fewer_first]


@dataclass(frozen=True)
class Prepared:
    """`mislabelled` is None where the model has no calibration to judge by."""

    target: Path
    people: int
    crops: int
    new: int
    skipped: list[tuple[str, str]]
    mislabelled: list[Suspect] | None
    notice: str | None

    def to_json(self) -> dict[str, Any]:
        skipped = [{"photo": photo, "reason": reason} for photo, reason in self.skipped]
        return asdict(self) | {"target": str(self.target), "skipped": skipped}

    def lines(self) -> list[str]:
        lines = [self.notice] if self.notice else []
        lines.append(f"{self.target} holds {self.crops:,} crops of {self.people:,} people ({self.new:,} new).")
        if self.skipped:
            lines.append(f"Skipped: {len(self.skipped):,}, listed in {self.target / 'skipped.csv'}")
            lines += [f"  {photo}: {reason}" for photo, reason in self.skipped[:_SHOWN]]
        if self.mislabelled is None:
            lines.append("Labels were not checked, because the model is not calibrated.")
        elif self.mislabelled:
            lines.append(
                f"Likely mislabelled, and kept: {len(self.mislabelled):,}, listed in {self.target / 'mislabelled.csv'}"
            )
            for suspect in self.mislabelled[:_SHOWN]:
                likeness = f"looks like {suspect.looks_like}" if suspect.looks_like else "is unlike the person's others"
                lines.append(f"  {suspect.photo} {likeness}")
        return lines


def prepare(
    source: Path,
    target: Path,
    *,
    model: str | Path | None = None,
    device: str = "cpu",
    progress: Progress | None = None,
) -> Prepared:
    """Bring `target` up to date with `source`. Run again, it works only on what changed. `model` checks the labels."""
    source = source.resolve()
    photos, loose = list_people(source)
    if target.resolve().is_relative_to(source) or source.is_relative_to(target.resolve()):
        raise InvalidRequest(f"{source} and {target} lie one inside the other. Put the crops beside the photos.")
    if target.exists() and not (target / LEDGER).exists() and photo_files([target]):
        raise InvalidRequest(f"{target} holds other files, which are left as they are. Choose a new or empty folder.")
    engine = FaceEngine(model, device=device)
    people = {path.relative_to(source).as_posix(): person for person, path in photos}
    with writing_to(target):
        target.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(target / ".prepare.lock"), closing(sqlite3.connect(target / LEDGER)) as database:
            ledger = Ledger(database, target, source)
            new = _update(source, target, people, engine, ledger, progress)
            skipped = loose + ledger.skipped()
            counts = [len(names) for _, names, _ in ledger.people()]
            suspects = likely_mislabelled(ledger.people(), engine.pack)
            _write_whole(target / "skipped.csv", csv_bytes(("photo", "reason"), skipped))
            columns = ("photo", "person", "similarity", "looks_like")
            _write_whole(target / "mislabelled.csv", csv_bytes(columns, map(astuple, suspects or [])))
    if not counts:
        photo, reason = skipped[-1]
        raise InvalidRequest(f"None of the {len(skipped):,} files in {source} gave a face. Take {photo}: {reason}")
    return Prepared(target, len(counts), sum(counts), new, skipped, suspects, engine.notice)


def list_people(root: Path) -> tuple[list[tuple[str, Path]], list[tuple[str, str]]]:
    """Each person's photos, and the files that belong to nobody with that as their reason."""
    photos, loose = labelled_folder(root)
    return photos, [(file.name, "The file lies in no person's folder.") for file in loose if file.suffix != ".csv"]


def _update(
    source: Path, target: Path, people: dict[str, str], engine: FaceEngine, ledger: Ledger, progress: Progress | None
) -> int:
    """Returns how many crops were made."""
    earlier = ledger.entries()
    for name in earlier.keys() - people.keys():
        _remove_crop(target, name)
        ledger.forget(name)
    stamps = {name: f"{stamp(source / name)} {engine.pack.id}" for name in people}

    def is_done(name: str) -> bool:
        stamp_then, cropped = earlier.get(name, (None, False))
        return stamp_then == stamps[name] and (not cropped or _crop_path(target, name).is_file())

    def make_crop(name: str) -> Floats:
        face = engine.face(source / name, strict=True)
        _write_whole(_crop_path(target, name), encode_crop(face.crop))
        return face.embedding

    new, saved = 0, time.monotonic()
    try:
        for name, result in each_result(make_crop, [name for name in people if not is_done(name)], progress=progress):
            if isinstance(result, Unavailable | InvalidPack):  # no fault of this photo
                raise result
            if isinstance(result, VirtfaceError):
                _remove_crop(target, name)
                ledger.record(name, people[name], stamps[name], result.detail)
            else:
                ledger.record(name, people[name], stamps[name], result)
                new += 1
            if time.monotonic() - saved > _SAVE_SECONDS:
                ledger.save()
                saved = time.monotonic()
    finally:
        ledger.save()
    return new


def _crop_path(target: Path, name: str) -> Path:
    """The suffix is added, not swapped, since `1.jpg` and `1.png` may lie side by side."""
    path = target / name
    if len(path.name.encode(errors="replace")) > _LONGEST_NAME:
        path = path.with_name(hashlib.sha256(os.fsencode(path.name)).hexdigest())
    return path.with_name(f"{path.name}.png")


def _remove_crop(target: Path, name: str) -> None:
    _crop_path(target, name).unlink(missing_ok=True)
    with suppress(OSError):
        for folder in Path(name).parents[:-1]:
            (target / folder).rmdir()


def _write_whole(path: Path, content: bytes) -> None:
    """The unfinished file is hidden, so that it is never taken for a crop."""
    unfinished = path.with_name(f".{path.name}")
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished.write_bytes(content)
    unfinished.replace(path)
