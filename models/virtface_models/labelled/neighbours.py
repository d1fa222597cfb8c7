"""Every face's nearest others within one set, by exact scores. The memory grows in proportion to the faces."""

from collections.abc import Callable, Iterator
from itertools import combinations_with_replacement
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from virtface_models.faces import Floats
from virtface_models.terminal import Progress

Ids: TypeAlias = NDArray[np.int64]

_TILE = 2048
"""A square of this side takes about as long as a photo."""


class Links(NamedTuple):
    """Pairs of rows, the lower one in `a`."""

    a: Ids
    b: Ids
    scores: Floats

    def only(self, which: np.ndarray) -> "Links":
        return Links(self.a[which], self.b[which], self.scores[which])


Scorer: TypeAlias = Callable[[Floats, Floats, float], Links]
"""Gives the pairs above a threshold between two sets of rows."""


def _on_every_core(these: Floats, those: Floats, threshold: float) -> Links:
    scores = these @ those.T
    a, b = np.nonzero(scores > threshold)
    return Links(a, b, scores[a, b])


def links_above(
    vectors: Floats, threshold: float, groups: Ids, progress: Progress | None = None, scorer: Scorer | None = None
) -> Iterator[Links]:
    """Every pair above `threshold`, a tile at a time. Rows of one group are no pair."""
    starts = range(0, len(vectors), _TILE)
    for done, (top, left) in enumerate(combinations_with_replacement(starts, 2), 1):
        a, b, scores = (scorer or _on_every_core)(vectors[top : top + _TILE], vectors[left : left + _TILE], threshold)
        a, b = a + top, b + left
        yield Links(a, b, scores).only((a < b) & (groups[a] != groups[b]))
        if progress:
            progress(done, len(starts) * (len(starts) + 1) // 2)


def nearest_links(above: Iterator[Links], rows: int, *, most: int) -> Links:
    """Those pairs that are among the `most` best of either row."""
    found = [Links(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))]
    floors, fresh = np.full(rows, -np.inf, np.float32), 0
    for links in above:
        if (wanted := links.scores > np.minimum(floors[links.a], floors[links.b])).any():
            found.append(links.only(wanted))
            fresh += len(found[-1].a)
        if fresh > most * rows:
            found, fresh = [_best(found, most, floors)], 0
    return _best(found, most, floors)


def _best(parts: list[Links], most: int, floors: Floats) -> Links:
    """Also raises each row's floor to the last of its `most` best scores, which a later pair must beat."""
    links = Links(*map(np.concatenate, zip(*parts, strict=True)))
    rows, scores = np.r_[links.a, links.b], np.tile(links.scores, 2)
    order = np.lexsort((-scores, rows))
    ranks = np.arange(len(order)) - np.searchsorted(rows[order], rows[order])
    last = order[ranks == most - 1]
    floors[rows[last]] = scores[last]
    return links.only(np.unique(order[ranks < most] % max(len(links.a), 1)))
