"""One pass over a gallery, which keeps only numbers and scores: no name and no embedding."""

import json
from dataclasses import dataclass

import faiss
import numpy as np

from virtface_models.errors import InvalidRequest
from virtface_models.faces import Defects, Floats
from virtface_models.labelled.neighbours import Ids, Links, links_above
from virtface_models.labelled.suspects import Suspects, find_suspects
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.decide import Decision, decide
from virtface_models.pipeline.pair_rule import PairRule
from virtface_models.terminal import Progress
from virtface_service.galleries.base.finding import still_same
from virtface_service.galleries.base.variety import relief_among
from virtface_service.jobs import check_wanted, on_photo_thread
from virtface_service.store import face_rows
from virtface_service.store.database import Database
from virtface_service.store.gallery_rows import GalleryRow

_FACES = 10_000
"""Fifty million pairs, which measure a rate of one in a million."""
_FACES_EACH = 4
_NUMBERS_AT_ONCE = 500


@dataclass(frozen=True)
class Scan:
    """`suspects` and `poor` name faces by their rows in `numbers` and `people`."""

    numbers: Ids
    people: Ids
    suspects: Suspects
    poor: list[int]
    decision: Decision
    measured: tuple[int, int]
    """The false matches, and the pairs among which they were counted."""


def scan(database: Database, gallery: GalleryRow, pack: Pack, progress: Progress | None) -> Scan:
    if pack.calibration is None:
        raise InvalidRequest(
            f"A review needs measured error rates, and the pack {pack.name} has none. "
            "Run `virtface calibrate`, then `virtface reembed` with its result."
        )
    # In short transactions. Faces that are enrolled meanwhile have higher numbers, and wait for the next review.
    numbers, people = np.empty((2, gallery.faces), np.int64)
    vectors = np.empty((gallery.faces, pack.dimension), np.float32)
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
    numbers, people, vectors = numbers[: len(defects)], people[: len(defects)], vectors[: len(defects)]
    relief = relief_among(pack.calibration, vectors, people)
    rule, decision = PairRule(pack, defects, vectors), decide(pack, fmr=gallery.fmr, relief=relief)
    curve = pack.calibration.with_margin(pack.calibration.margin - relief) if relief else pack.calibration
    suspects = find_suspects(vectors, people, rule, curve, progress, scorer=in_turn, check_wanted=check_wanted)
    trusted = np.delete(np.arange(len(people)), [stray.own.a for stray in suspects.strays])
    measured = false_matches(vectors, people, rule, decision.threshold, trusted)
    poor = sorted(poorness, key=poorness.__getitem__, reverse=True)
    return Scan(numbers, people, suspects, poor, decision, measured)


def in_turn(these: Floats, those: Floats, threshold: float) -> Links:
    """Scores a tile of faces as a server must: on one core, and in its turn among the photos."""

    def score() -> Links:
        faiss.omp_set_num_threads(1)
        index = faiss.IndexFlatIP(those.shape[1])
        index.add(those)
        ends, scores, columns = index.range_search(these, threshold)
        return Links(np.repeat(np.arange(len(these)), np.diff(ends.astype(np.int64))), columns, scores)

    return on_photo_thread(score)


def false_matches(vectors: Floats, people: Ids, rule: PairRule, threshold: float, rows: Ids) -> tuple[int, int]:
    """Among a sample of `rows`, the same each time, in which nobody has more than a few faces."""
    rows = np.random.default_rng(0).permutation(rows)
    rows = rows[np.argsort(people[rows], kind="stable")]
    ranks = np.arange(len(rows)) - np.searchsorted(people[rows], people[rows])
    rows = np.random.default_rng(0).permutation(rows[ranks < _FACES_EACH])[:_FACES]
    matches = 0
    for a, b, scores in links_above(vectors[rows], threshold, people[rows], scorer=in_turn):
        matches += int((rule.discount(scores, rows[a], rows[b]) >= threshold).sum())
    each = np.unique(people[rows], return_counts=True)[1]
    return matches, (len(rows) ** 2 - int(each @ each)) // 2
