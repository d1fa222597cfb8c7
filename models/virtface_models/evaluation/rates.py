"""Error rates at one threshold, with intervals that resample people.

Pairs that share a person rise and fall together, so an interval that took pairs for independent would be too narrow.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from virtface_models.evaluation.scores import Discount, Doubles, Labels, pair_blocks
from virtface_models.faces import Floats

_RESAMPLES = 400
_CHUNK = 4096


@dataclass(frozen=True)
class Rate:
    """`low` and `high` bound the true rate with 95% confidence."""

    value: float | None
    errors: int
    pairs: int
    low: float
    high: float


@dataclass(frozen=True)
class ErrorRates:
    threshold: float
    false_matches: Rate
    misses: Rate

    def to_json(self) -> dict[str, Any]:
        return {"threshold": self.threshold} | {
            name: {"rate": rate.value, "low": rate.low, "high": rate.high, "errors": rate.errors, "pairs": rate.pairs}
            for name, rate in (("false_matches", self.false_matches), ("misses", self.misses))
        }


class Resampled(NamedTuple):
    """An entry for the set itself, then one for each resample. `trials` counts the people, or their pairs, behind."""

    errors: Doubles
    pairs: Doubles
    trials: int

    def shares(self) -> Doubles:
        return np.asarray(self.errors[self.pairs > 0] / self.pairs[self.pairs > 0])

    def rate(self) -> Rate:
        if not self.pairs[0]:
            return Rate(None, 0, 0, 0.0, 1.0)
        low, high = np.quantile(self.shares(), [0.025, 0.975]).tolist()
        # Resampling cannot show an error that never happened. The rule of three bounds those.
        unseen = min(1.0, 3 / self.trials)
        errors, pairs = round(self.errors[0]), round(self.pairs[0])
        return Rate(errors / pairs, errors, pairs, min(low, 1 - unseen), max(high, unseen))


def error_rates(embeddings: Floats, labels: Labels, threshold: float, discount: Discount | None = None) -> ErrorRates:
    return ErrorRates(threshold, *(kind.rate() for kind in resampled_errors(embeddings, labels, threshold, discount)))


def resampled_errors(
    embeddings: Floats, labels: Labels, threshold: float, discount: Discount | None
) -> tuple[Resampled, Resampled]:
    """False matches and misses over all pairs. A row of NaN misses its own person, and meets no stranger."""
    people, labels = np.unique(labels, return_inverse=True)
    found = ~np.isnan(embeddings[:, 0])
    owners, rows = labels[found], np.flatnonzero(found)
    draws = draw_people(len(people))

    false_matches, accepted = np.zeros(1 + _RESAMPLES), np.zeros(len(people))
    for block in pair_blocks(embeddings[found], owners):
        matched = block.scores >= np.float64(threshold)
        if discount:
            a, b = block.faces(matched)
            matched[matched.copy()] = discount(block.scores[matched], rows[a], rows[b]) >= threshold
        accepted += np.bincount(owners[block.faces(matched & block.same)[0]], minlength=len(people))
        first, second = (owners[faces] for faces in block.faces(matched & block.different))
        for at in range(0, len(first), _CHUNK):
            false_matches += np.einsum("ij,ij->j", draws[first[at : at + _CHUNK]], draws[second[at : at + _CHUNK]])

    photos = np.bincount(labels)
    same = photos * (photos - 1) / 2
    seen = len(np.unique(owners))
    return (
        Resampled(false_matches, different_pairs_drawn(owners, draws), seen * (seen - 1) // 2),
        Resampled((same - accepted) @ draws, same @ draws, int(np.count_nonzero(same))),
    )


def draw_people(people: int) -> Floats:
    """How often each person is drawn, with a column for each resample. The first column is the set itself."""
    draws = np.ones((people, 1 + _RESAMPLES), np.float32)
    random = np.random.default_rng(0)
    for column in range(1, 1 + _RESAMPLES):
        draws[:, column] = np.bincount(random.integers(people, size=people), minlength=people)
    return draws


def different_pairs_drawn(owners: Labels, draws: Floats) -> Doubles:
    """In each resample of the faces that belong to `owners`."""
    faces = np.bincount(owners, minlength=len(draws)).astype(np.float64)
    return np.asarray(((faces @ draws) ** 2 - faces**2 @ draws**2) / 2)
