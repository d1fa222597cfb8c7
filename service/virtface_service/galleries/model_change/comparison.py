"""What a move to another pack would do to a gallery's error rates, measured on its own people.

Each pack is judged at its own threshold for identify, since a recalibrated pack differs in nothing else.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from virtface_models.engine import FaceEngine
from virtface_models.evaluation.rates import different_pairs_drawn, draw_people
from virtface_models.faces import Floats
from virtface_models.labelled.bulk import read_ahead
from virtface_models.pipeline.decide import decide_search
from virtface_models.pipeline.pair_rule import PairRule
from virtface_service.galleries.model_change.labelled import GalleryFaces
from virtface_service.store.gallery_rows import GalleryRow

MOST_FACES = 1500
_FEWEST_PEOPLE = 6
"""Chance alone has five people all change the same way in more than 5% of trials."""


@dataclass(frozen=True)
class Change:
    """An error rate over `pairs`. `low` and `high` bound `after - before` with 95% confidence, by resampling people."""

    pairs: int
    before: float
    after: float
    low: float
    high: float

    def describe(self, what: str) -> str:
        before, after, low, high = (100 * rate for rate in (self.before, self.after, self.low, self.high))
        interval = f"{low:+.3g} to {high:+.3g} points, over {self.pairs:,} pairs"
        return f"{what}: {before:.3g}% before, {after:.3g}% after ({interval})."


@dataclass(frozen=True)
class PackComparison:
    """`misses` is None where too few people have two faces. `worse` is None where neither pack is surely better."""

    people: int
    faces: int
    threshold_before: float
    threshold_after: float
    misses: Change | None
    false_matches: Change
    worse: bool | None

    def lines(self) -> list[str]:
        return [
            f"Measured on {self.faces:,} faces of {self.people:,} of its people. "
            f"Identify's threshold goes from {self.threshold_before:.3f} to {self.threshold_after:.3f}.",
            self.misses.describe("True pairs missed")
            if self.misses
            else f"Misses cannot be measured, since fewer than {_FEWEST_PEOPLE} people have two faces.",
            self.false_matches.describe("Pairs of strangers matched"),
        ]


def compare_packs(gallery: GalleryRow, faces: GalleryFaces, engine: FaceEngine) -> PackComparison | None:
    """The gallery's pack against the engine's. None if the former has no curves, or too few people can move."""
    if faces.pack.calibration is None:
        return None
    moved = faces.embeddings if engine.pack.id == faces.pack.id else _embedded(faces, engine)
    rows = np.flatnonzero(~np.isnan(moved[:, 0]))
    people, labels, counts = np.unique(np.array(faces.people, object)[rows], return_inverse=True, return_counts=True)
    if len(people) < _FEWEST_PEOPLE:
        return None
    draws, pairs = draw_people(len(people)), np.triu_indices(len(rows), 1)
    one, other = labels[pairs[0]], labels[pairs[1]]
    decisions, missed, matched = [], [], []
    for pack, embeddings in ((faces.pack, faces.embeddings[rows]), (engine.pack, moved[rows])):
        decisions.append(decide_search(pack, fpir=gallery.fpir, faces=gallery.faces))
        rule = PairRule(pack, [faces.defects[row] for row in rows])
        accepted = rule.discount((embeddings @ embeddings.T)[pairs], *pairs) >= decisions[-1].threshold
        missed.append(np.bincount(one[~accepted & (one == other)], minlength=len(people)) @ draws)
        between = np.zeros((len(people), len(people)), np.float32)
        np.add.at(between, (one[accepted & (one != other)], other[accepted & (one != other)]), 1)
        matched.append((draws * (between @ draws)).sum(axis=0))
    false_matches = _change(matched, different_pairs_drawn(labels, draws))
    enough = np.count_nonzero(counts > 1) >= _FEWEST_PEOPLE
    misses = _change(missed, counts * (counts - 1) / 2 @ draws) if enough else None
    before, after = decisions
    worse = is_worse(misses, false_matches, before.false_match_rate or 0)
    return PackComparison(len(people), len(rows), before.threshold, after.threshold, misses, false_matches, worse)


def is_worse(misses: Change | None, false_matches: Change, wanted: float) -> bool | None:
    """One error may be traded for the other only where the trade ends on the right side of the `wanted` rate."""
    if misses and misses.low > 0:
        return None if false_matches.high < 0 and false_matches.before > wanted else True
    if false_matches.low > 0:
        return None if misses and misses.high < 0 and false_matches.after <= wanted else True
    return False if false_matches.high < 0 or (misses and misses.high < 0) else None


def _embedded(faces: GalleryFaces, engine: FaceEngine) -> Floats:
    """A face without a crop gets a row of NaN."""

    def embed(row: int) -> Floats:
        crop = faces.crop(row)
        return np.full(engine.pack.dimension, np.nan, np.float32) if crop is None else engine.embed_crops(crop[None])[0]

    vectors = read_ahead(embed, range(len(faces.people)), threads=engine.threads, ahead=4 * engine.threads)
    return np.array(list(vectors), np.float32).reshape(-1, engine.pack.dimension)


def _change(errors: list[NDArray[np.floating]], pairs: NDArray[np.floating]) -> Change:
    """Each array has an entry for the set itself, and then one for each resample."""
    before, after = (each[pairs > 0] / pairs[pairs > 0] for each in errors)
    low, high = np.quantile(after - before, [0.025, 0.975])
    return Change(round(pairs[0]), float(before[0]), float(after[0]), float(low), float(high))
