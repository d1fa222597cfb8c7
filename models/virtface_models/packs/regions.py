"""The crowded regions of a pack's embeddings, in which it tells people apart badly, as it does children.

They are a mixture of Gaussians, fitted without labels. Each face is replaced by the mean of the centres, weighted by
its posterior. The product of two such means is the score that strangers from those places typically reach.
"""

from functools import lru_cache
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from virtface_models.faces import Floats
from virtface_models.packs.curves import Frozen

FEWEST_PEOPLE = 300
_MOST_PEOPLE = 20_000
_CENTRES = 12
_LEAST_MEMBERS = 15
"""A pack is shared, so no centre may be the likeness of a few people."""
_SHARPNESS = 0.7
"""In the inverse variance of strangers' scores. Sharper posteriors put ordinary adults in regions by chance."""
_GAIN = 1.75
"""Crowded scores also spread more widely, so their far tail moves further than their middle."""
_TOLERANCE = 0.01

_Doubles = NDArray[np.float64]


class Regions(Frozen):
    people: int = Field(ge=1)
    usual: float = Field(ge=-1, le=1)
    """The typical score of strangers among those people."""
    sharpness: float = Field(gt=0, le=1e6)
    weights: tuple[Annotated[float, Field(gt=0, le=1)], ...] = Field(min_length=1, max_length=256)
    centres: tuple[tuple[Annotated[float, Field(ge=-1, le=1)], ...], ...]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.centres) != len(self.weights) or len({*map(len, self.centres)}) > 1:
            raise ValueError("each weight needs one centre, and all centres one length")
        return self

    def __hash__(self) -> int:
        return hash(self.weights)

    def places(self, vectors: Floats) -> _Doubles:
        """A short row for each face. The product of two rows is the score that is typical of strangers there."""
        slopes, offsets, root = _arrays(self)
        return _posteriors(vectors, slopes, offsets) @ root

    def shifts(self, typical: _Doubles, covered: float) -> _Doubles:
        """In atanh(score). `covered` is the typical score among the people whom the thresholds were measured on."""
        return np.maximum(_GAIN * (typical - max(self.usual, covered) - _TOLERANCE), 0)


def fit_regions(vectors: Floats, labels: NDArray[np.generic], earlier: Regions | None = None) -> Regions | None:
    """On one face of each person. None where they are too few. The most crowded `earlier` ones stay, as rare ones."""
    random = np.random.default_rng(0)
    faces = vectors[random.permutation(np.unique(labels, return_index=True)[1])[:_MOST_PEOPLE]].astype(np.float64)
    if len(faces) < FEWEST_PEOPLE:
        return None
    scores = (faces[:1000] @ faces[:1000].T)[np.triu_indices(len(faces[:1000]), 1)]
    sharpness = _SHARPNESS / max(float(scores.var()), 1e-4)
    centres, members = faces[:_CENTRES] / 2, np.ones(_CENTRES)
    for step in range(60):
        posteriors = _posteriors(faces, *_log_odds(centres, members, sharpness))
        members = posteriors.sum(axis=0)
        kept = members >= (_LEAST_MEMBERS if step >= 30 else 1e-3)
        centres, members = (posteriors.T @ faces)[kept] / members[kept, None], members[kept]
    if earlier:  # Or a pack that is calibrated on adults would forget children.
        known = np.array(sorted(earlier.centres, key=np.linalg.norm)[-_CENTRES:])
        centres, members = np.r_[centres, known], np.r_[members, np.full(len(known), len(faces) / 200)]
    return Regions(
        people=len(faces),
        usual=round(float(np.median(scores)), 4),
        sharpness=round(sharpness, 1),
        weights=(members / members.sum()).round(5).tolist(),
        centres=centres.round(4).tolist(),
    )


def _log_odds(centres: _Doubles, weights: _Doubles, sharpness: float) -> tuple[_Doubles, _Doubles]:
    """They are linear in a face's vector: the slopes and the offsets."""
    return sharpness * centres.T, np.log(weights) - sharpness * (centres * centres).sum(axis=1) / 2


def _posteriors(vectors: NDArray[np.floating], slopes: _Doubles, offsets: _Doubles) -> _Doubles:
    logits = vectors @ slopes + offsets
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


@lru_cache(16)
def _arrays(regions: Regions) -> tuple[_Doubles, _Doubles, _Doubles]:
    """The log-odds, and the centres in the few dimensions that they span."""
    centres = np.array(regions.centres)
    return *_log_odds(centres, np.array(regions.weights), regions.sharpness), np.linalg.qr(centres.T).R.T
