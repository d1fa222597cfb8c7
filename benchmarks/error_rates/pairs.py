"""Pairs of photos at the default rate. Each rate is an array of two: at the pack's one threshold, and as judged."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from benchmarks.error_rates.face_sets import PHOTOS_EACH, Faces, FaceSets
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.decide import decide
from virtface_models.pipeline.pair_rule import PairRule


@dataclass(frozen=True)
class Kind:
    found: float
    flagged: float
    strangers: np.ndarray
    true: np.ndarray
    strangers_against_clean: np.ndarray
    true_against_clean: np.ndarray

    @property
    def kept(self) -> float:
        before, after = self.true_against_clean
        return after / before if before else 1.0


def matches(pack: Pack, a: Faces, b: Faces) -> np.ndarray:
    """Before and after × faces of `a` × faces of `b`."""
    threshold, scores = decide(pack).threshold, a.embeddings @ b.embeddings.T
    both = np.stack([scores >= threshold] * 2)
    rows, columns = np.nonzero(both[0])
    rule = PairRule(pack, [*a.defects, *b.defects], np.r_[a.embeddings, b.embeddings])
    both[1, rows, columns] = rule.discount(scores[rows, columns], rows, len(a.rows) + columns) >= threshold
    return both


def of_kind(pack: Pack, sets: FaceSets, poor: Faces) -> Kind:
    """A photo that gave no face is a true match lost, but no chance for a stranger."""
    photos, found = sets.chosen[poor.rows], len(poor.rows) / poor.photos
    people = sets.labels[photos]
    same, both = people[:, None] == people, matches(pack, poor, poor)
    own, mixed = people[:, None] == sets.labels[sets.clean.rows], matches(pack, poor, sets.clean)
    return Kind(
        found=found,
        flagged=float(np.mean([bool(quality.flags) for quality in poor.qualities])),
        strangers=both[:, ~same].mean(axis=1),
        true=both[:, same & ~np.eye(len(photos), dtype=bool)].sum(axis=1) / (poor.photos * (PHOTOS_EACH - 1)),
        strangers_against_clean=mixed[:, ~own].mean(axis=1),
        true_against_clean=found * mixed[:, own & (photos[:, None] != sets.clean.rows)].mean(axis=1),
    )


def across_kinds(pack: Pack, sets: FaceSets, kinds: list[Faces]) -> list[np.ndarray]:
    """The strangers who match, for each two kinds."""
    rates = []
    for a, b in combinations(kinds, 2):
        strangers = sets.labels[sets.chosen[a.rows], None] != sets.labels[sets.chosen[b.rows]]
        rates.append(matches(pack, a, b)[:, strangers].mean(axis=1))
    return rates


def of_clean(pack: Pack, sets: FaceSets) -> tuple[np.ndarray, np.ndarray]:
    """The strangers who match, and the true matches."""
    people = sets.labels[sets.clean.rows]
    same, both = people[:, None] == people, matches(pack, sets.clean, sets.clean)
    return both[:, ~same].mean(axis=1), both[:, same & ~np.eye(len(people), dtype=bool)].mean(axis=1)


def among(pack: Pack, faces: Faces) -> np.ndarray:
    return matches(pack, faces, faces)[:, ~np.eye(len(faces.rows), dtype=bool)].mean(axis=1)
