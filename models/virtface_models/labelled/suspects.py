"""Which faces seem to be under the wrong person, and which people seem to be one. It works on arrays alone.

Each person's faces fall into groups that match among themselves. One group is the person, and the others are strays.
Groups are then compared by the mean cosine of their pairs of faces, which is the product of their means. So the work
grows with the people and not with their photos, and one wrong photo does not make two people look like one.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from virtface_models.faces import Floats
from virtface_models.labelled.neighbours import Ids, Scorer, links_above, nearest_links
from virtface_models.packs.curves import Calibration
from virtface_models.pipeline.pair_rule import PairRule
from virtface_models.terminal import Progress

_WRONG_PHOTO_PASSES = 0.02
"""The chance that a stranger's photo is taken for one of a person's own."""
_FALSE_DUPLICATE = 0.003
"""The chance that a person with one photo is paired with any stranger. With more photos it is less."""
_LOOKALIKES = 8
_REFERENCES = 256


class Pair(NamedTuple):
    """Two faces, by their rows."""

    a: int
    b: int
    similarity: float


class Stray(NamedTuple):
    """`a` is the stray face in both pairs."""

    own: Pair
    resembles: Pair | None


class Suspects(NamedTuple):
    duplicates: list[Pair]
    strays: list[Stray]


def find_suspects(
    vectors: Floats,
    people: Ids,
    rule: PairRule,
    curve: Calibration,
    progress: Progress | None = None,
    *,
    scorer: Scorer | None = None,
    check_wanted: Callable[[], None] = lambda: None,
) -> Suspects:
    """The rows are in order of enrolment. Each list has the surest first."""
    rows = np.arange(len(people))
    shifts = rule.for_defects(rows, rows)
    rows = rows[np.isfinite(shifts)]  # What may be no face at all is nobody's, and is listed as poor.
    if not len(rows):
        return Suspects([], [])
    rows = rows[np.argsort(people[rows], kind="stable")]
    everyone = np.split(rows, np.flatnonzero(np.diff(people[rows])) + 1)
    groups = [group for theirs in everyone for group in _matching_groups(vectors, theirs, curve, check_wanted)]
    owners = people[[group[0] for group in groups]]
    means = np.empty((len(groups), vectors.shape[1]), np.float32)
    for mean, group in zip(means, groups, strict=True):
        mean[:] = vectors[group[0]] if len(group) == 1 else vectors[group].mean(axis=0)
    threshold = curve.threshold_for(_FALSE_DUPLICATE / len(everyone))
    links = nearest_links(links_above(means, threshold, owners, progress, scorer), len(means), most=_LOOKALIKES)
    clearest = np.array([group[shifts[group].argmin()] for group in groups])
    links = links.only(rule.discount(links.scores, clearest[links.a], clearest[links.b]) >= threshold)
    pairs = np.c_[links.a, links.b][np.argsort(-links.scores, kind="stable")].tolist()

    lookalike: dict[int, int] = {}
    for a, b in pairs:
        lookalike.setdefault(a, b)
        lookalike.setdefault(b, a)
    # Of equally large groups, the person is the one that looks like nobody else, and failing that the earliest.
    main: dict[int, int] = {}
    for place in sorted(range(len(groups)), key=lambda n: (-len(groups[n]), n in lookalike, groups[n][0])):
        main.setdefault(int(owners[place]), place)
    mains = set(main.values())

    def nearest(a: Ids, b: Ids) -> Pair:
        check_wanted()
        a, b = _spread(a), _spread(b)
        scores = vectors[a] @ vectors[b].T
        row, column = divmod(int(scores.argmax()), len(b))
        return Pair(int(a[row]), int(b[column]), min(float(scores[row, column]), 1.0))

    strays = [
        Stray(
            nearest(face, groups[main[int(owners[place])]]),
            nearest(face, groups[lookalike[place]]) if place in lookalike else None,
        )
        for place, group in enumerate(groups)
        if place not in mains
        for face in group[:, None]
    ]
    strays.sort(key=lambda stray: (stray.resembles is None, stray.own.similarity))
    return Suspects([nearest(groups[a], groups[b]) for a, b in pairs if a in mains and b in mains], strays)


def _matching_groups(vectors: Floats, rows: Ids, curve: Calibration, check_wanted: Callable[[], None]) -> list[Ids]:
    """One person's faces, parted where no chain of matches joins them."""
    if len(rows) == 1:
        return [rows]
    check_wanted()
    references = _spread(rows)
    matches = vectors[rows] @ vectors[references].T >= curve.threshold_for(_WRONG_PHOTO_PASSES / (len(references) - 1))
    if matches.all():
        return [rows]
    # Each face takes the lowest label among the references that it matches, and theirs start lowest.
    places = np.searchsorted(rows, references)
    labels = len(rows) + np.arange(len(rows))
    labels[places] = places
    while True:
        lowest = np.minimum(labels, np.where(matches, labels[places], 2 * len(rows)).min(axis=1))
        if np.array_equal(lowest, labels):
            return [rows[labels == label] for label in np.unique(labels)]
        labels = lowest


def _spread(rows: Ids) -> Ids:
    """So that a person with thousands of faces costs time and memory in proportion to them."""
    return rows[:: -(-len(rows) // _REFERENCES)]
