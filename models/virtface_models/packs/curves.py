"""A pack's measured error rates at each threshold, through which a wanted rate becomes a threshold.

The false-match curve is straight between its points on the axes atanh(score) and log(rate), and goes on straight past
the last one. That is a power law in (1 - score) / (1 + score): it falls all the way, reaches zero only at a score of
1, and is heavier than the tail of random directions, so it errs towards strict thresholds.
"""

import hashlib
import math
from functools import lru_cache
from itertools import pairwise
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, computed_field, model_validator

from virtface_models.errors import InvalidRequest

ENOUGH_ERRORS = 30
"""A rate counts as measured when this many errors stand behind it (Doddington's rule of 30)."""

NEARLY_ONE = 1 - 1e-12
Defect: TypeAlias = Literal["blur", "noise", "eyes", "mouth", "cut", "faint", "turn"]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Curve(Frozen):
    """`rates[i]` is the error rate at the threshold `scores[i]`."""

    scores: tuple[Annotated[float, Field(ge=-1, le=1)], ...] = Field(min_length=2)
    rates: tuple[Annotated[float, Field(ge=0, le=1)], ...]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.scores) != len(self.rates) or any(a >= b for a, b in pairwise(self.scores)):
            raise ValueError("a curve needs rising scores, each with one rate")
        return self

    def __hash__(self) -> int:
        return hash(self.scores[-8:])


class Calibration(Frozen):
    source: str
    people: int = Field(ge=2)
    faces: int = Field(ge=2)
    same_pairs: int = Field(ge=0)
    different_pairs: int = Field(ge=1)
    false_matches: Curve
    """The share of different-person pairs that score at least this. It ends where measurement ends."""
    misses: Curve | None
    """The share of same-person pairs that score less than this. One photo of each person cannot tell it."""
    tail_slope: float = Field(ge=1e-3, le=1e9)
    """Past the curve's end, the fall of log(rate) for each unit of atanh(score)."""
    margin: float = Field(0, ge=0, le=1, exclude_if=lambda margin: not margin)
    """How far, in atanh(score), `false_matches` lies above what `source` gave, to hold for strangers who are alike."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        scores, rates = self.false_matches.scores, self.false_matches.rates
        if (scores[0], rates[0]) != (-1, 1) or rates[-1] <= 0 or any(a <= b for a, b in pairwise(rates)):
            raise ValueError("the false-match rate must start at 1, at a score of -1, and fall without reaching 0")
        if self.misses and any(a > b for a, b in pairwise(self.misses.rates)):
            raise ValueError("the miss rate must not fall")
        return self

    @computed_field  # type: ignore[prop-decorator]
    @property
    def id(self) -> str:
        """Changes whenever a threshold or a stated rate would."""
        curves = [axis for curve in (self.false_matches, self.misses) if curve for axis in (curve.scores, curve.rates)]
        return hashlib.sha256(np.concatenate([*curves, [self.tail_slope]]).astype("<f8").tobytes()).hexdigest()[:12]

    @property
    def lowest_measured_rate(self) -> float:
        return self.false_matches.rates[-1]

    @property
    def typical(self) -> float:
        """The median score of the strangers whom it was measured on."""
        return shifted(self.threshold_for(0.5), -self.margin)

    def with_margin(self, margin: float) -> Self:
        first, *scores = self.false_matches.scores
        moved = (first, *(round(shifted(score, margin - self.margin), 6) for score in scores))
        curve = Curve(scores=moved, rates=self.false_matches.rates)
        return self.model_copy(update={"false_matches": curve, "margin": margin})

    def summary(self) -> dict[str, Any]:
        """What stands behind the curves, without them."""
        facts = self.model_dump(include={"id", "source", "people", "faces", "same_pairs", "different_pairs"})
        return facts | {"lowest_measured_rate": self.lowest_measured_rate}

    def basis(self) -> str:
        return (
            f"Measured on {self.faces:,} faces of {self.people:,} people: "
            f"{self.same_pairs:,} same-person and {self.different_pairs:,} different-person pairs"
        )

    def threshold_for(self, fmr: float) -> float:
        if not 0 < fmr <= 1:
            raise InvalidRequest(f"A false-match rate lies between 0 and 1, such as 0.0001; {fmr} does not.")
        stretched, rarity = _axes_of(self.false_matches)
        wanted = -math.log(fmr)
        beyond = max(0.0, wanted - rarity[-1]) / self.tail_slope
        return min(math.tanh(float(np.interp(wanted, rarity, stretched)) + beyond), NEARLY_ONE)

    def false_match_rate(self, threshold: float) -> float:
        stretched, rarity = _axes_of(self.false_matches)
        at = stretch(threshold)
        beyond = max(0.0, at - stretched[-1]) * self.tail_slope
        return math.exp(-float(np.interp(at, stretched, rarity)) - beyond)

    def miss_rate(self, threshold: float) -> float | None:
        return float(np.interp(threshold, self.misses.scores, self.misses.rates)) if self.misses else None

    def is_extrapolated(self, threshold: float) -> bool:
        return threshold > self.false_matches.scores[-1] + 1e-12


@lru_cache(64)
def _axes_of(curve: Curve) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    return np.array([stretch(score) for score in curve.scores]), -np.array([math.log(rate) for rate in curve.rates])


def shifted(score: float, shift: float) -> float:
    return math.tanh(stretch(score) + shift) if shift else score


def stretch(score: float) -> float:
    return math.atanh(min(max(score, -NEARLY_ONE), NEARLY_ONE))


class ShiftCurve(Frozen):
    """With the defect at `levels[i]`, the highest scores of strangers lie `shifts[i]` higher, in atanh(score)."""

    levels: tuple[Annotated[float, Field(ge=0, le=1)], ...] = Field(min_length=2)
    shifts: tuple[Annotated[float, Field(ge=0, le=10)], ...]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.levels) != len(self.shifts) or any(a >= b for a, b in pairwise(self.levels)):
            raise ValueError("a curve needs rising levels, each with one shift")
        return self


class PairCurves(Frozen):
    """How much more alike strangers look to a pack when both of their photos have a defect."""

    people: int = Field(ge=0)
    """How many people they were measured on."""
    curves: dict[Defect, ShiftCurve]


CAUTIOUS = PairCurves(
    people=0,
    curves={
        "blur": ShiftCurve(levels=(0.25, 0.6, 0.8), shifts=(0, 0.25, 0.8)),
        "noise": ShiftCurve(levels=(0.24, 0.26, 0.47), shifts=(0, 0.15, 1)),
        "eyes": ShiftCurve(levels=(0.25, 0.7), shifts=(0, 0.4)),
        "mouth": ShiftCurve(levels=(0.25, 0.7), shifts=(0, 0.4)),
        "cut": ShiftCurve(levels=(0.25, 0.9), shifts=(0, 0.8)),
        "faint": ShiftCurve(levels=(0.25, 0.6, 0.8), shifts=(0, 0.8, 2.5)),
        "turn": ShiftCurve(levels=(0.3, 0.5, 0.9), shifts=(0, 0.3, 0.9)),
    },
)
"""For a pack without curves of its own: above those of every named pack at every level."""
