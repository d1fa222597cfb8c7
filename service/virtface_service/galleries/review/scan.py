"""One pass over a gallery, which keeps only numbers and scores: no name and no embedding."""

import json
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from virtface_models.errors import InvalidRequest
from virtface_models.faces import Defects, Floats
from virtface_models.labelled.suspects import Suspects, find_suspects
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.decide import Decision, decide
from virtface_models.pipeline.pair_rule import PairRule
from virtface_models.terminal import Progress
from virtface_service.galleries.base.finding import still_same
from virtface_service.galleries.review.false_matches import FalseMatches, false_matches
from virtface_service.index.neighbours import in_turn
from virtface_service.index.rows import Ids
from virtface_service.jobs import check_wanted
from virtface_service.store import face_rows
from virtface_service.store.database import Database
from virtface_service.store.gallery_rows import GalleryRow

_NUMBERS_AT_ONCE = 500


@dataclass(frozen=True)
class Scan:
    """`suspects` and `poor` name faces by their rows in `numbers` and `people`."""

    numbers: Ids
    people: Ids
    suspects: Suspects
    poor: list[int]
    decision: Decision
    measured: FalseMatches


class _Faces(NamedTuple):
    numbers: Ids
    people: Ids
    vectors: Floats
    defects: list[Defects | None]
    poorness: dict[int, tuple[bool, int]]


def scan(database: Database, gallery: GalleryRow, pack: Pack, progress: Progress | None) -> Scan:
    if pack.calibration is None:
        raise InvalidRequest(
            f"A review needs measured error rates, and the pack {pack.name} has none. "
            "Run `virtface calibrate`, then `virtface reembed` with its result."
        )
    faces = _read(database, gallery, pack.dimension)
    rule, decision = PairRule(pack, faces.defects), decide(pack, fmr=gallery.fmr)
    suspects = find_suspects(
        faces.vectors, faces.people, rule, pack.calibration, progress, scorer=in_turn, check_wanted=check_wanted
    )
    trusted = np.delete(np.arange(len(faces.people)), [stray.own.a for stray in suspects.strays])
    measured = false_matches(faces.vectors, faces.people, rule, decision.threshold, trusted)
    poor = sorted(faces.poorness, key=faces.poorness.__getitem__, reverse=True)
    return Scan(faces.numbers, faces.people, suspects, poor, decision, measured)


def _read(database: Database, gallery: GalleryRow, dimension: int) -> _Faces:
    """In short transactions. Faces that are enrolled meanwhile have higher numbers, and wait for the next review."""
    numbers, people = np.empty((2, gallery.faces), np.int64)
    vectors = np.empty((gallery.faces, dimension), np.float32)
    defects: list[Defects | None] = []
    poorness = {}
    for start in range(1, gallery.last_number + 1, _NUMBERS_AT_ONCE):
        check_wanted()
        with database.reading() as connection:
            still_same(connection, gallery)
            end = min(start + _NUMBERS_AT_ONCE, gallery.last_number + 1)
            owners = face_rows.owners(connection, gallery, range(start, end))
        for number in sorted(number for number, owner in owners.items() if not owner.expired):
            row, owner = len(defects), owners[number]
            numbers[row], people[row], vectors[row] = number, owner.person_number, owner.vector
            defects.append(owner.defects)
            if (quality := json.loads(owner.found).get("quality")) and quality["warnings"]:
                poorness[row] = (not quality["usable"], len(quality["warnings"]))
    count = len(defects)
    return _Faces(numbers[:count], people[:count], vectors[:count], defects, poorness)
