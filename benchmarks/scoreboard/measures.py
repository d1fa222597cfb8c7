"""Both errors of pairs and of galleries, by the service's own rules but without its database."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from benchmarks.scoreboard.sets import Shots
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.decide import decide, decide_search
from virtface_models.pipeline.pair_rule import PairRule, judge
from virtface_models.pipeline.person import references
from virtface_service.galleries.base.variety import relief_among
from virtface_service.galleries.matching.thresholds import crowding
from virtface_service.galleries.people.one_person import outsiders
from virtface_service.index import FaceIndex

_RESAMPLES = 200
_NOMINEES = 8
_INTRUDERS = 100


@dataclass(frozen=True)
class Share:
    """With its 95% interval, from resampling people."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, hits: np.ndarray, trials: np.ndarray) -> Self:
        """From counts for each person, or for each pair of people."""
        people = len(trials)
        drawn = np.random.default_rng(0).multinomial(people, np.full(people, 1 / people), _RESAMPLES).astype(np.float32)
        sums = [drawn @ each if each.ndim == 1 else (drawn @ each * drawn).sum(axis=1) for each in (hits, trials)]
        return cls(hits.sum() / max(trials.sum(), 1), *np.quantile(sums[0] / np.maximum(sums[1], 1), [0.025, 0.975]))


def matches(pack: Pack, a: Shots, b: Shots, fmr: float | None) -> np.ndarray:
    threshold, scores = decide(pack, fmr=fmr).threshold, a.vectors @ b.vectors.T
    matched = scores >= threshold
    rows, columns = np.nonzero(matched)
    rule = PairRule(pack, [face and face.defects for face in (*a.faces, *b.faces)], np.r_[a.vectors, b.vectors])
    matched[rows, columns] = rule.discount(scores[rows, columns], rows, len(a) + columns) >= threshold
    return matched


def stranger_counts(pack: Pack, a: Shots, b: Shots, fmr: float | None, within: tuple[str, ...] = ()) -> np.ndarray:
    """The matches and the pairs of each two people who agree in the traits `within`. It takes two faces to match."""
    pairs = (a.people[:, None] != b.people) & a.found[:, None] & b.found
    for trait in within:
        pairs &= a.trait(trait)[:, None] == b.trait(trait)
    names = np.unique(np.r_[a.people, b.people])
    of_a, of_b = ((each.people[:, None] == names).astype(np.float32) for each in (a, b))
    return np.array([of_a.T @ each.astype(np.float32) @ of_b for each in (matches(pack, a, b, fmr) & pairs, pairs)])


def accepted(pack: Pack, a: Shots, b: Shots) -> Share | None:
    """True pairs, at the default rate. A photo without a face is a miss."""
    paths = (np.array([str(photo.path) for photo in each.photos]) for each in (a, b))
    pairs = (a.people[:, None] == b.people) & np.not_equal.outer(*paths)
    person = np.unique(a.people, return_inverse=True)[1]
    counts = (np.bincount(person, each.sum(axis=1)) for each in (matches(pack, a, b, None) & pairs, pairs))
    return Share.of(*counts) if pairs.any() else None


def galleries(pack: Pack, shots: Shots, size: int, draws: int, photos: int = 1) -> tuple[Share, Share, float]:
    """The strangers admitted, the people named, and the mean unraised threshold.

    Each gallery has `photos` of each of its people, and every other photo of the set is a probe.
    """
    random, person = np.random.default_rng(size), np.unique(shots.people, return_inverse=True)[1]
    own = [np.flatnonzero((person == one) & shots.found) for one in range(person.max() + 1)]
    eligible = [rows for rows in own if len(rows) >= photos]
    counts, thresholds = np.zeros((4, len(own))), []
    for _ in range(draws):
        enrolled = np.array(
            [random.permutation(eligible[n])[:photos] for n in random.permutation(len(eligible))[:size]]
        )
        probes = np.setdiff1d(np.arange(len(shots)), enrolled)
        best, threshold = _identified(pack, shots, enrolled, probes)
        known, right = np.isin(person[probes], person[enrolled]), person[enrolled[best, 0]] == person[probes]
        tried = ~known & shots.found[probes]
        for count, happened in zip(counts, (tried & (best >= 0), tried, right & (best >= 0), known), strict=True):
            count += np.bincount(person[probes], happened, len(own))
        thresholds.append(threshold)
    return Share.of(*counts[:2]), Share.of(*counts[2:]), float(np.mean(thresholds))


def missed_at_equal_rate(pack: Pack, shots: Shots, size: int, photos: int, draws: int) -> np.ndarray:
    """By each person's nearest face, and by all of their faces, each at the threshold that admits 1% of strangers."""
    shots, random = shots.only(shots.found), np.random.default_rng(0)
    person, defects = np.unique(shots.people, return_inverse=True)[1], [face.defects for face in shots.faces]
    eligible = [rows for one in range(person.max() + 1) if len(rows := np.flatnonzero(person == one)) > photos]
    strangers, members = [], []
    for _ in range(draws):
        enrolled = np.array(
            [random.permutation(eligible[n])[:photos] for n in random.permutation(len(eligible))[:size]]
        )
        probes = np.setdiff1d(np.arange(len(shots)), enrolled)
        nearest = (shots.vectors[probes] @ shots.vectors[enrolled.ravel()].T).reshape(-1, *enrolled.shape).max(axis=2)
        # The other strangers are far under either threshold.
        known, close = np.isin(person[probes], person[enrolled]), np.quantile(nearest.max(axis=1), 0.7)
        for n, probe in enumerate(probes):
            if not known[n] and nearest[n].max() < min(close, decide(pack, fmr=1e-3).threshold - 0.05):
                strangers.append((-1, -1))
                continue
            best = enrolled[np.argsort(-nearest[n])[:3]]
            whole = [
                references(pack, shots.vectors[probe], shots.vectors[r], [defects[k] for k in r])[0][0] for r in best
            ]
            scores, right = (nearest[n].max(), max(whole)), person[best[[0, np.argmax(whole)], 0]] == person[probe]
            members.append(np.where(right, scores, -1)) if known[n] else strangers.append(scores)
    return (np.array(members) < np.quantile(strangers, 0.99, axis=0)).mean(axis=0)


def enrolment_errors(pack: Pack, shots: Shots, photos: int) -> tuple[Share, Share]:
    """The own photos that `different_person` refuses, and the strangers' that it lets in, beside `photos` stored."""
    shots = shots.only(np.array([face is not None and face.quality.usable for face in shots.faces]))
    random, person = np.random.default_rng(photos), np.unique(shots.people, return_inverse=True)[1]
    counts = np.zeros((4, person.max() + 1))

    def refused(new: int, stored: np.ndarray) -> bool:
        return bool(outsiders(pack, [shots.template(row) for row in stored], [shots.template(new)], unique=False))

    for one in range(person.max() + 1):
        own = np.flatnonzero(person == one)
        if len(own) > photos:
            lost = [refused(row, random.permutation(own[own != row])[:photos]) for row in own]
            strangers = random.choice(np.flatnonzero(person != one), _INTRUDERS)
            let_in = [not refused(row, random.permutation(own)[:photos]) for row in strangers]
            counts[:, one] = sum(lost), len(lost), sum(let_in), len(let_in)
    return Share.of(*counts[:2]), Share.of(*counts[2:])


def _identified(pack: Pack, shots: Shots, enrolled: np.ndarray, probes: np.ndarray) -> tuple[np.ndarray, float]:
    """For each probe, the place of its match among the `enrolled` people, or -1."""
    faces, owners = enrolled.ravel(), np.repeat(np.arange(len(enrolled)), enrolled.shape[1])
    index, relief = FaceIndex(pack.dimension), relief_among(pack.calibration, shots.vectors[faces], owners)
    index.add(faces, owners, shots.vectors[faces])
    decision = decide_search(pack, people=len(enrolled), fmr=None, relief=relief)
    nearest = (shots.vectors[probes] @ shots.vectors[faces].T).reshape(len(probes), *enrolled.shape).max(axis=2)
    within_reach = decision.threshold * (1 if enrolled.shape[1] == 1 else 0.8)
    best = np.full(len(probes), -1)
    for n in np.flatnonzero(nearest.max(axis=1) >= within_reach):
        probe, scored = shots.template(probes[n]), []
        for place in np.argsort(-nearest[n])[:_NOMINEES]:
            if nearest[n, place] >= within_reach:
                defects = [shots.faces[row].defects for row in enrolled[place]]
                scored.append((references(pack, probe.vector, shots.vectors[enrolled[place]], defects), place))
        found, place = max(scored, key=lambda each: each[0][0].score)
        for score, vector, defects in (each for each in found if each.score >= decision.threshold):
            pair = probe.vector, vector
            added = crowding(index, pack.calibration, pair, people=len(enrolled), without=place)
            if judge(pack, decision, probe.defects, defects, pair, relief=relief, crowding=added).admits(score):
                best[n] = place
                break
    return best, decision.threshold
