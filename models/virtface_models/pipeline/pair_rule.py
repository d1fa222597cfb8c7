"""Raises a threshold for two poor photos, in which strangers look alike. The better photo of the two sets it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from virtface_models.faces import Defects, Flag
from virtface_models.packs.catalog import named_manifest, pack_names
from virtface_models.packs.curves import CAUTIOUS, PairCurves, stretch
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.decide import Decision, decide

BOTH_POOR = Flag(
    "both_poor",
    "Both photos are poor, and strangers look alike in such photos, so a match needs more. "
    "One sharp, well-lit photo of the whole face would help.",
)
CROWDED = Flag(
    "crowded",
    "This face resembles many of the gallery's people, so a match needs more. "
    "A sharper photo of the whole face would help, and so would enrolling better ones.",
)

_LEAST_SHIFT = 0.02
"""Below this, a shift is within the error of its measurement."""
_OF_THE_CAMERA = ("blur", "noise", "faint")
"""One fault of a camera shows in several of these readings, so they count as one loss. Each cover is a further loss.
A shift grows about as the square of what is lost, so the losses add up as the roots of their shifts."""
_NEARLY_ONE = 1 - 1e-12


@dataclass(frozen=True)
class Ruling:
    """`decision` is what applies to one comparison, and `unraised` what would apply to two good photos."""

    decision: Decision
    unraised: Decision
    flags: tuple[Flag, ...] = ()
    barred: bool = False
    """No similarity is enough, since a picture may show no face at all."""

    def admits(self, similarity: float) -> bool:
        return not self.barred and similarity >= self.decision.threshold


class PairRule:
    """The rule among a set of faces. None stands for a face without a picture, which counts as a good one."""

    def __init__(self, pack: Pack, defects: Sequence[Defects | None]) -> None:
        faces = [each or Defects() for each in defects]
        self._doubtful = np.array([face.doubtful for face in faces], bool)
        squares, roots = np.zeros((2, len(faces)))
        for name, curve in pair_curves_of(pack).curves.items():
            shifts = np.interp([getattr(face, name) for face in faces], curve.levels, curve.shifts)
            if name in _OF_THE_CAMERA:
                squares += shifts**2
            else:
                roots += np.sqrt(shifts)
        combined = (squares**0.25 + roots) ** 2
        self._shifts = np.where(combined < _LEAST_SHIFT, 0, combined)

    def shifts(self, rows: ArrayLike, columns: ArrayLike) -> NDArray[np.float64]:
        """For the pairs of faces at these positions, in atanh(score). Infinite where the pair can never match."""
        a, b = np.asarray(rows), np.asarray(columns)
        return np.where(self._doubtful[a] | self._doubtful[b], np.inf, np.minimum(self._shifts[a], self._shifts[b]))

    def discount(self, scores: ArrayLike, rows: ArrayLike, columns: ArrayLike) -> NDArray[np.float64]:
        """The scores that good photos of strangers reach as rarely, to be held against the unraised threshold."""
        shifts, cosines = self.shifts(rows, columns), np.asarray(scores, np.float64)
        return np.where(shifts > 0, np.tanh(np.arctanh(cosines.clip(-_NEARLY_ONE, _NEARLY_ONE)) - shifts), cosines)


def judge(
    pack: Pack, decision: Decision, a: Defects | None, b: Defects | None, *, fixed: bool = False, crowding: float = 0.0
) -> Ruling:
    """`crowding` is the cosine that a gallery's cohort would add. A `fixed` threshold stays, with its true rate."""
    shift, base = float(PairRule(pack, (a, b)).shifts(0, 1)) if a or b else 0.0, decision.threshold
    if math.isinf(shift):
        unknown = decision.but(threshold=base if fixed else 1.0, false_match_rate=None, extrapolated=True)
        return Ruling(unknown, decision, barred=not fixed)
    if not shift and crowding <= 0:
        return Ruling(decision, decision)
    flags = [BOTH_POOR] if shift else []
    if fixed:
        as_if = max(min(_shifted(base, -shift), base - crowding), -1.0)
        return Ruling(decide(pack, threshold=as_if).but(threshold=base), decision)
    # Both see the same likeness among strangers, so the higher one is enough.
    for_pair, for_cohort = _shifted(base, shift), min(base + crowding, 1.0)
    if for_cohort > for_pair:
        flags.append(CROWDED)
    return Ruling(decision.but(threshold=max(for_pair, for_cohort)), decision, tuple(flags))


def pair_curves_of(pack: Pack) -> PairCurves:
    """Its own; or, for an older copy of a named pack, those that ship now; or a cautious default."""
    return pack.manifest.pair_curves or _shipped().get(pack.id) or CAUTIOUS


@cache
def _shipped() -> dict[str, PairCurves | None]:
    return {manifest.pack_id(): manifest.pair_curves for manifest in map(named_manifest, pack_names())}


def _shifted(score: float, shift: float) -> float:
    return math.tanh(stretch(score) + shift) if shift else score
