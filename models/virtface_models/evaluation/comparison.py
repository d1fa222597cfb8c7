"""Packs on the same photos: all at one false-match rate, or two at the thresholds that each would really use."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from virtface_models.evaluation.difference import FEWEST_PEOPLE, Difference, accepted_difference
from virtface_models.evaluation.evaluate import Evaluation, pair_discount
from virtface_models.evaluation.rates import resampled_errors
from virtface_models.evaluation.scores import FOLDS
from virtface_models.labelled.embedded import LabelledFaces
from virtface_models.packs.curves import ENOUGH_ERRORS
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.decide import Decision

_RATES = (1e-4, 1e-3, 1e-2)
_STUDENTS_T = 2.262


class Comparison:
    """Each evaluation against the first. Without `fmr`, at the strictest usual rate that these photos can measure."""

    def __init__(self, evaluations: list[Evaluation], fmr: float | None = None) -> None:
        first, *others = self.evaluations = evaluations
        self.fmr: float | None = None
        """The rate at which accepted pairs are compared. None where people are unknown, so that accuracies are."""
        if first.all_pairs is None:
            self.differences = [_over_folds(first, other) for other in others]
        else:
            pairs, before, labels = first.all_pairs.different_pairs, first.faces.embeddings, first.faces.labels
            self.fmr = fmr or next((rate for rate in _RATES if rate * pairs >= ENOUGH_ERRORS), _RATES[-1])
            self.differences = [accepted_difference(before, each.faces.embeddings, labels, self.fmr) for each in others]

    def to_json(self) -> dict[str, Any]:
        first, *others = self.evaluations
        measure = {"against": first.pack.id, "measure": "tar_at_fmr" if self.fmr else "accuracy", "fmr": self.fmr}
        differences = [
            {"model": other.pack.id, "name": other.pack.name, **measure}
            | {"difference": found.value, "low": found.low, "high": found.high, "better": found.better}
            for other, found in zip(others, self.differences, strict=True)
        ]
        return {"models": [evaluation.to_json() for evaluation in self.evaluations], "differences": differences}


def _over_folds(first: Evaluation, second: Evaluation) -> Difference:
    gains = second.folds - first.folds
    margin = _STUDENTS_T * gains.std(ddof=1) / math.sqrt(FOLDS) if len(gains) == FOLDS else 2
    low, high = max(gains.mean() - margin, -1), min(gains.mean() + margin, 1)
    return Difference(len(first.pairs), first.accuracy, second.accuracy, float(low), float(high))


@dataclass(frozen=True)
class Switch:
    """`misses` is None where too few people have two faces. `worse` is None where neither pack is surely better."""

    people: int
    faces: int
    threshold_before: float
    threshold_after: float
    misses: Difference | None
    false_matches: Difference
    worse: bool | None

    def lines(self) -> list[str]:
        return [
            f"Measured on {self.faces:,} faces of {self.people:,} of its people. "
            f"Identify's threshold goes from {self.threshold_before:.3f} to {self.threshold_after:.3f}.",
            _described("True pairs missed", self.misses)
            if self.misses
            else f"Misses cannot be measured, since fewer than {FEWEST_PEOPLE} people have two faces.",
            _described("Pairs of strangers matched", self.false_matches),
        ]


def weigh_switch(sides: Sequence[tuple[Pack, LabelledFaces, Decision]]) -> Switch | None:
    """From the first side to the second, on the faces that both have. None if those are of too few people."""
    (_, old, before), (_, new, after) = sides
    both = old.found & new.found
    if (people := len(np.unique(old.labels[both]))) < FEWEST_PEOPLE:
        return None
    counted = [
        resampled_errors(kept.embeddings, kept.labels, decision.threshold, pair_discount(pack, kept))
        for pack, faces, decision in sides
        for kept in [faces.where(both)]
    ]
    false_matches, misses = (
        Difference.of(a.pairs[0], a.shares(), b.shares(), people=people) if a.trials >= FEWEST_PEOPLE else None
        for a, b in zip(*counted, strict=True)
    )
    assert false_matches, "so many people make enough pairs of strangers"
    worse = is_worse(misses, false_matches, before.false_match_rate or 0)
    return Switch(people, int(both.sum()), before.threshold, after.threshold, misses, false_matches, worse)


def is_worse(misses: Difference | None, false_matches: Difference, wanted: float) -> bool | None:
    """One error may be traded for the other only where the trade ends on the right side of the `wanted` rate."""
    if misses and misses.low > 0:
        return None if false_matches.high < 0 and false_matches.before > wanted else True
    if false_matches.low > 0:
        return None if misses and misses.high < 0 and false_matches.after <= wanted else True
    return False if false_matches.high < 0 or (misses and misses.high < 0) else None


def _described(what: str, change: Difference) -> str:
    interval = f"{100 * change.low:+.3g} to {100 * change.high:+.3g} points, over {change.pairs:,} pairs"
    return f"{what}: {100 * change.before:.3g}% before, {100 * change.after:.3g}% after ({interval})."
