"""Groups faces by Chinese whispers (Biemann, 2006) over each face's nearest others."""

import numpy as np

from virtface_models.faces import Floats
from virtface_models.labelled.neighbours import Ids, Links, links_above, nearest_links
from virtface_models.pipeline.pair_rule import PairRule
from virtface_models.terminal import Progress

_NEIGHBOURS = 32
_MOST_ROUNDS = 20


def cluster(vectors: Floats, photos: Ids, rule: PairRule, threshold: float, progress: Progress | None = None) -> Ids:
    """A group's number for each face, from 0 and the largest group first. A face that fits nobody is a group of one."""
    if not len(vectors):
        return np.empty(0, np.int64)
    links = nearest_links(links_above(vectors, threshold, photos, progress), len(vectors), most=_NEIGHBOURS)
    groups = _whispers(len(vectors), links.only(rule.discount(links.scores, links.a, links.b) >= threshold))
    groups = _rejoined(vectors, groups, rule, threshold)
    return _by_size(_once_in_a_photo(vectors, groups, photos))


def _whispers(count: int, links: Links) -> Ids:
    """In turn, each row takes the label that has the most weight among its neighbours, until none changes."""
    rows = np.r_[links.a, links.b]
    order = np.argsort(rows, kind="stable")
    others, weights = np.r_[links.b, links.a][order], np.tile(links.scores, 2)[order]
    starts = np.searchsorted(rows[order], np.arange(count + 1))
    labels, random = np.arange(count), np.random.default_rng(0)
    for _ in range(_MOST_ROUNDS):
        before = labels.copy()
        for row in random.permutation(np.unique(rows)).tolist():
            near = slice(starts[row], starts[row + 1])
            heard, which = np.unique(labels[others[near]], return_inverse=True)
            labels[row] = heard[np.bincount(which, weights[near]).argmax()]
        if np.array_equal(labels, before):
            break
    return _by_size(labels)


def _rejoined(vectors: Floats, groups: Ids, rule: PairRule, threshold: float) -> Ids:
    """A burst of like photos fills its own lists of neighbours, and so parts from the person's other photos.

    Two groups join if their average pair matches, which is the product of their means.
    """
    sizes = np.bincount(groups)
    several = int((sizes > 1).sum())
    rows = np.arange(len(groups))
    best_first = np.lexsort((rule.shifts(rows, rows), groups))
    best = best_first[np.searchsorted(groups[best_first], np.arange(several))]
    links = nearest_links(links_above(_means(vectors, groups)[:several], threshold, rows), several, most=_NEIGHBOURS)
    links = links.only(rule.discount(links.scores, best[links.a], best[links.b]) >= threshold)
    return _whispers(len(sizes), links)[groups]


def _once_in_a_photo(vectors: Floats, groups: Ids, photos: Ids) -> Ids:
    """Two faces of one photo are two people, so the one that fits its group less leaves it."""
    fit = np.einsum("ij,ij->i", vectors, _means(vectors, groups)[groups])
    order = np.lexsort((-fit, photos, groups))
    leaving = order[1:][(np.diff(groups[order]) == 0) & (np.diff(photos[order]) == 0)]
    parted = groups.copy()
    parted[leaving] = len(groups) + leaving
    return parted


def _means(vectors: Floats, groups: Ids) -> Floats:
    sizes = np.bincount(groups)
    sums = np.zeros((len(sizes), vectors.shape[1]), np.float32)
    np.add.at(sums, groups, vectors)
    sums /= sizes[:, None]
    return sums


def _by_size(labels: Ids) -> Ids:
    _, firsts, which, sizes = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    return np.argsort(np.lexsort((firsts, -sizes)))[which]
