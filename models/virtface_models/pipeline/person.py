"""Scores a face against a person: by the mean of their good faces, or by any one face at a stricter rate.

The mean is nearer to the person than their photos are, so it misses less. Each score is lowered to the one that
strangers reach as rarely against a single face, so the threshold is the same however many faces a person has.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from virtface_models.faces import Defects, Floats
from virtface_models.packs.curves import Calibration, shifted
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.pair_rule import PairRule

MOST_FACES = 16
"""A person's mean is that of their newest faces."""
_POOR = 0.1
"""A face whose defects raise a threshold further than this stays out of the mean, which would amplify them."""
_SINGLY = 0.25
"""The share of the rate that a person's good faces get one by one, and likewise their poor ones."""
_STRETCH = 0.8
"""Scaling a mean to unit length would raise strangers' scores too. This power of its length leaves their tail as it
was. It and `_GAIN` were chosen on LFW's names A to J."""
_GAIN = 3
_USUAL_SLOPE = 30.0


class Reference(NamedTuple):
    """One face or the mean, with its score."""

    score: float
    vector: Floats
    defects: Defects | None


def references(
    pack: Pack, query: Floats, vectors: Floats, defects: Sequence[Defects | None], older: int = 0
) -> list[Reference]:
    """The best first. The first `MOST_FACES` are the newest, and the person has `older` faces beside those."""
    scores = [min(max(score, -1.0), 1.0) for score in (vectors @ query).tolist()]
    if len(vectors) == 1:
        return [Reference(scores[0], vectors[0], defects[0])]
    rows = np.arange(len(vectors))
    curve, shifts = pack.calibration, PairRule(pack, defects).for_defects(rows, rows)
    good, typical = np.flatnonzero(shifts[:MOST_FACES] <= _POOR), curve.typical if curve else 0.0
    others = min(len(vectors), MOST_FACES) - len(good) + older

    def at_share(score: float, share: float) -> float:
        return shifted(score, math.log(share) / (curve.tail_slope if curve else _USUAL_SLOPE))

    found = []
    for row, score in enumerate(scores):
        share = _SINGLY / len(good) if row in good else (_SINGLY if len(good) else 1) / others
        found.append(Reference(at_share(score, share), vectors[row], defects[row]))
    if len(good) and (length := float(np.linalg.norm(mean := vectors[good].mean(axis=0)))) > 0.1:
        score = min(max(typical + (float(mean @ query) - typical) / length**_STRETCH, -1), 1)
        poorest = defects[good[shifts[good].argmax()]]
        found.append(Reference(at_share(score, 1 - _SINGLY * bool(others)), mean / length, poorest))
    return sorted(found, key=lambda reference: -reference.score)


def expected_miss_rate(curve: Calibration, threshold: float, faces_each: float) -> float | None:
    """From the curve for two photos, and from how near the mean of that many comes to the person."""
    if curve.misses is None:
        return None
    count, usual = min(max(faces_each, 1), MOST_FACES), float(np.interp(0.5, curve.misses.rates, curve.misses.scores))
    length = math.sqrt((1 + (count - 1) * max(usual, 0)) / count)
    return curve.miss_rate(min(threshold, threshold - (threshold - curve.typical) * (1 - length**_GAIN)))
