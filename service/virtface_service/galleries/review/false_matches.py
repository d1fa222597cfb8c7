"""How often a gallery's own people match each other."""

from typing import NamedTuple

import numpy as np

from virtface_models.faces import Floats
from virtface_models.labelled.neighbours import Ids, links_above
from virtface_models.pipeline.pair_rule import PairRule
from virtface_service.index.neighbours import in_turn

_FACES = 10_000
"""Fifty million pairs, which measure a rate of one in a million."""
_FACES_EACH = 4


class FalseMatches(NamedTuple):
    matches: int
    pairs: int


def false_matches(vectors: Floats, people: Ids, rule: PairRule, threshold: float, rows: Ids) -> FalseMatches:
    """Among a sample of `rows`, the same each time, in which nobody has more than a few faces."""
    rows = np.random.default_rng(0).permutation(rows)
    rows = rows[np.argsort(people[rows], kind="stable")]
    ranks = np.arange(len(rows)) - np.searchsorted(people[rows], people[rows])
    rows = np.random.default_rng(0).permutation(rows[ranks < _FACES_EACH])[:_FACES]
    matches = 0
    for a, b, scores in links_above(vectors[rows], threshold, people[rows], scorer=in_turn):
        matches += int((rule.discount(scores, rows[a], rows[b]) >= threshold).sum())
    each = np.unique(people[rows], return_counts=True)[1]
    return FalseMatches(matches, (len(rows) ** 2 - int(each @ each)) // 2)
