"""Whether one model accepts more true pairs than another, or only seems to on these people.

Each resample draws people, judges both models on that same draw, and finds each model's threshold anew.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from virtface_models.errors import InvalidRequest
from virtface_models.evaluation.rates import different_pairs_drawn, draw_people
from virtface_models.evaluation.scores import Doubles, Labels, ScoreCounts, allowed_false_matches, bins_of, pair_blocks
from virtface_models.faces import Floats

FEWEST_PEOPLE = 6
"""Chance alone has five people all change the same way in more than 5% of trials."""


@dataclass(frozen=True)
class Difference:
    """A share of `pairs` under two models. `low` and `high` bound `value` with 95% confidence."""

    pairs: int
    before: float
    after: float
    low: float
    high: float

    @classmethod
    def of(cls, pairs: float, before: Doubles, after: Doubles, *, people: int) -> Self:
        """Each array has the share in the set itself, and then in each resample."""
        low, high = np.quantile(after - before, [0.025, 0.975]) if people >= FEWEST_PEOPLE else (-1, 1)
        return cls(round(pairs), float(before[0]), float(after[0]), float(low), float(high))

    @property
    def value(self) -> float:
        return self.after - self.before

    @property
    def better(self) -> bool | None:
        """Of a share that should be high. None where the interval spans no change."""
        return True if self.low > 0 else False if self.high < 0 else None


def accepted_difference(
    first: Floats, second: Floats, labels: Labels, fmr: float, *, references: tuple[Floats, Floats] | None = None
) -> Difference:
    """Two models' embeddings of the same faces. A row of NaN is a photo without a face, and misses its own person.

    With `references`, one set for each model, the embeddings are probes: see `pair_blocks`.
    """
    _, labels, photos = np.unique(labels, return_inverse=True, return_counts=True)
    if len(photos) < 2 or photos.max() < 2:
        raise InvalidRequest("Measuring needs at least two people, and two faces of one of them.")
    draws = draw_people(len(photos))
    draws = draws[:, (photos > 1) @ draws > 0]
    a, b = (
        _accepted(embeddings, labels, against, fmr, draws)
        for embeddings, against in zip((first, second), references or (None, None), strict=True)
    )
    return Difference.of(int(photos @ (photos - 1)) / 2, a, b, people=int((photos > 1).sum()))


def _accepted(embeddings: Floats, labels: Labels, references: Floats | None, fmr: float, draws: Floats) -> Doubles:
    """The share of same-person pairs accepted in each column of `draws`."""
    found = ~np.isnan(embeddings[:, 0])
    owners, orders = labels[found], 1 if references is None else 2
    faces = embeddings[found], owners, None if references is None else references[found]
    counts = ScoreCounts.of_all_pairs(*faces)
    # No resample's threshold falls as low as this, so the pairs of strangers under it play no part.
    floor = np.float32(counts.threshold_at(min(1, 4 * fmr + 200 / max(counts.different_pairs, 1))))
    same, different = [np.empty((3, 0), np.intp)], [np.empty((3, 0), np.intp)]
    for block in pair_blocks(*faces):
        for kept, mask in ((same, block.same), (different, block.different & (block.scores >= floor))):
            rows, columns = block.faces(mask)
            kept.append(np.stack([bins_of(block.scores[mask]), owners[rows], owners[columns]]))
    true_bins, person, _ = np.hstack(same)
    strangers = np.hstack(different)
    false_bins, one, other = strangers[:, np.argsort(-strangers[0])]
    refused = np.append(false_bins, bins_of(np.array([floor])) - 1)

    photos = np.bincount(labels)
    true_pairs = orders * photos * (photos - 1) / 2 @ draws
    false_pairs = orders * different_pairs_drawn(owners, draws)
    accepted = []
    for draw, pairs in zip(draws.T.astype(np.int64, order="C"), false_pairs, strict=True):
        matching = np.searchsorted((draw[one] * draw[other]).cumsum(), allowed_false_matches(fmr, pairs), side="right")
        accepted.append(draw[person[true_bins > refused[matching]]].sum())
    return np.asarray(accepted / true_pairs, np.float64)
