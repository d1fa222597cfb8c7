"""How well embeddings tell people apart. Pairs are worked through in blocks, so that memory does not grow with them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from virtface_models.errors import InvalidRequest
from virtface_models.faces import Floats

Labels: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Doubles: TypeAlias = NDArray[np.float64]
Discount: TypeAlias = Callable[[Floats, NDArray[np.intp], NDArray[np.intp]], Doubles]
"""Given the scores of pairs and the rows of their two faces, what each counts for. Never more than the score."""
ScoredPair: TypeAlias = tuple[float, int, int]
"""A score, and the rows of its two faces."""

_BINS = 1 << 16
_BLOCK = 768
FOLDS = 10


class PairBlock(NamedTuple):
    """`scores[i, j]` compares face `row + i` with face `column + j`. The masks hold each pair of the set once."""

    row: int
    column: int
    scores: Floats
    same: Mask
    different: Mask

    def faces(self, mask: Mask) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        rows, columns = np.nonzero(mask)
        return rows + self.row, columns + self.column


def pair_blocks(embeddings: Floats, labels: Labels, references: Floats | None = None) -> Iterator[PairBlock]:
    """With `references` of the same photos, each embedding is a probe that meets all but its own photo's."""
    labels = np.asarray(labels)
    probes = _unit_rows(embeddings, labels)
    others = probes if references is None else _unit_rows(references, labels)
    for row in range(0, len(labels), _BLOCK):
        for column in range(row if references is None else 0, len(labels), _BLOCK):
            rows, columns = slice(row, row + _BLOCK), slice(column, column + _BLOCK)
            same = labels[rows, None] == labels[None, columns]
            different = ~same
            if row == column and references is None:
                same, different = np.triu(same, 1), np.triu(different, 1)
            elif row == column:
                np.fill_diagonal(same, False)
            yield PairBlock(row, column, probes[rows] @ others[columns].T, same, different)


def _unit_rows(embeddings: Floats, labels: Labels) -> Floats:
    vectors = np.asarray(embeddings, dtype=np.float32)
    if vectors.ndim != 2 or labels.shape != vectors.shape[:1]:
        raise InvalidRequest(f"Give one label for each embedding, not {labels.shape} for {vectors.shape}.")
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    if not (np.isfinite(lengths) & (lengths > 0)).all():
        raise InvalidRequest("Some embeddings are zero or not finite, so the model that made them is broken.")
    return np.asarray(vectors / lengths)


@dataclass(frozen=True)
class ScoreCounts:
    """Histograms of same-person and different-person scores over [-1, 1], in bins 0.00003 wide."""

    same: NDArray[np.int64]
    different: NDArray[np.int64]
    failures: int = 0
    """Same-person pairs that could not be compared, and so are accepted at no threshold."""

    @classmethod
    def of_pairs(cls, scores: Floats, same: Mask) -> Self:
        """A score of NaN stands for a pair that could not be compared."""
        compared = ~np.isnan(scores)
        failures = int((same & ~compared).sum())
        return cls(_histogram(scores[compared & same]), _histogram(scores[compared & ~same]), failures)

    @classmethod
    def of_all_pairs(cls, embeddings: Floats, labels: Labels, references: Floats | None = None) -> Self:
        same, different = np.zeros(_BINS, np.int64), np.zeros(_BINS, np.int64)
        for block in pair_blocks(embeddings, labels, references):
            same += _histogram(block.scores[block.same])
            different += _histogram(block.scores[block.different])
        return cls(same, different)

    @property
    def same_pairs(self) -> int:
        return int(self.same.sum()) + self.failures

    @property
    def different_pairs(self) -> int:
        return int(self.different.sum())

    def threshold_at(self, fmr: float) -> float:
        """The lowest threshold that lets at most that share of the different-person pairs match."""
        allowed = allowed_false_matches(fmr, self.different_pairs)
        return int(np.argmax(_at_or_above(self.different) <= allowed)) * 2 / _BINS - 1

    def false_matches(self, threshold: float) -> int:
        return int(self.different[_edge(threshold) :].sum())

    def accepted_at(self, fmr: float) -> float:
        """The share of same-person pairs accepted at a false-match rate."""
        return int(self.same[_edge(self.threshold_at(fmr)) :].sum()) / self.same_pairs

    def sweep(self) -> tuple[Doubles, NDArray[np.int64], NDArray[np.int64]]:
        """Every threshold, with the same-person and the different-person pairs that reach it."""
        return np.linspace(-1, 1, _BINS + 1), _at_or_above(self.same), _at_or_above(self.different)


def allowed_false_matches(fmr: float, different_pairs: float) -> int:
    return int(fmr * different_pairs + 1e-6)


def bins_of(scores: Floats) -> NDArray[np.intp]:
    # Scaling by a power of two is exact, so a score is never rounded across the edge of a bin.
    bins: NDArray[np.intp] = np.floor(np.asarray(scores) * (_BINS // 2)).astype(np.intp) + _BINS // 2
    return bins.clip(0, _BINS - 1)


def _histogram(scores: Floats) -> NDArray[np.int64]:
    return np.bincount(bins_of(scores), minlength=_BINS).astype(np.int64, copy=False)


def _edge(threshold: float) -> int:
    return max(0, round((threshold + 1) * _BINS / 2))


def _at_or_above(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.append(counts[::-1].cumsum()[::-1], 0)


def hardest_pairs(
    embeddings: Floats, labels: Labels, most: int, discount: Discount | None = None
) -> tuple[list[ScoredPair], list[ScoredPair]]:
    """The least alike same-person pairs and the most alike different-person pairs, worst first."""
    same: list[ScoredPair] = []
    different: list[ScoredPair] = []
    for block in pair_blocks(embeddings, labels):
        for kept, mask, sign in ((same, block.same, 1), (different, block.different, -1)):
            if kept is different and len(kept) == most:
                mask = mask & (block.scores > kept[-1][0])
            first, second = block.faces(mask)
            scores = discount(block.scores[mask], first, second) if discount else block.scores[mask]
            worst = np.argsort(sign * scores)[:most]
            kept += [(float(scores[i]), int(first[i]), int(second[i])) for i in worst]
            kept[:] = sorted(kept, reverse=sign < 0)[:most]
    return same, different


def accepted_at(embeddings: Floats, labels: Labels, fmr: float, *, references: Floats | None = None) -> float:
    """The share of same-person pairs accepted at a false-match rate, over all pairs of the faces."""
    counts = ScoreCounts.of_all_pairs(embeddings, labels, references)
    if not counts.same_pairs or not counts.different_pairs:
        raise InvalidRequest("Measuring needs at least two people, and two faces of one of them.")
    return counts.accepted_at(fmr)


def fold_accuracies(scores: ArrayLike, same: ArrayLike) -> Doubles:
    """LFW's measure: each tenth of the pairs, in order, is judged at the threshold that is best on the others.

    A score of NaN stands for a pair that could not be compared. It is wrong, whatever the truth.
    """
    values, truth = np.asarray(scores, dtype=np.float64), np.asarray(same, dtype=bool)
    if values.ndim != 1 or values.shape != truth.shape or len(values) < 2:
        raise InvalidRequest("Accuracy needs two or more pairs, each with a score and a label.")
    compared = ~np.isnan(values)
    accuracies = []
    for fold in np.array_split(np.arange(len(values)), min(FOLDS, len(values))):
        others = compared.copy()
        others[fold] = False
        threshold = _best_threshold(values[others], truth[others])
        accuracies.append((compared[fold] & ((values[fold] >= threshold) == truth[fold])).mean())
    return np.array(accuracies)


def _best_threshold(scores: Doubles, same: Mask) -> float:
    distinct = np.unique(scores)
    candidates = np.concatenate([[-np.inf], (distinct[:-1] + distinct[1:]) / 2, [np.inf]])
    misses = np.searchsorted(np.sort(scores[same]), candidates)
    refusals = np.searchsorted(np.sort(scores[~same]), candidates)
    best = np.flatnonzero(refusals - misses == (refusals - misses).max())
    return float(candidates[best[len(best) // 2]])
