"""Raises a threshold where strangers look alike: in two poor photos, and in a crowded region of the embeddings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from virtface_models.faces import Defects, Flag, Floats
from virtface_models.packs.curves import NEARLY_ONE, shifted
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.decide import Decision, decide

BOTH_POOR = Flag(
    "both_poor",
    "Both photos are poor, and strangers look alike in such photos, so a match needs more. "
    "One sharp, well-lit photo of the whole face, from the front, would help.",
)
ALIKE = Flag("alike", "This model tells faces like these two apart badly, so a match needs more.")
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
    """The rule among a set of faces. A face without a picture has None for its defects, and counts as a good one."""

    def __init__(self, pack: Pack, defects: Sequence[Defects | None], vectors: Floats | None = None) -> None:
        self._regions = pack.current.regions if vectors is not None else None
        if self._regions and vectors is not None:
            self._places = self._regions.places(vectors)
            self._covered = pack.calibration.typical if pack.calibration else -1.0
        faces = [each or Defects() for each in defects]
        self._doubtful = np.array([face.doubtful for face in faces], bool)
        squares, roots = np.zeros((2, len(faces)))
        for name, curve in pack.pair_curves.curves.items():
            levels = [getattr(face, name) for face in faces]
            if max(levels, default=0) <= curve.levels[0] and not curve.shifts[0]:
                continue
            shifts = np.interp(levels, curve.levels, curve.shifts)
            if name in _OF_THE_CAMERA:
                squares += shifts**2
            else:
                roots += np.sqrt(shifts)
        combined = (squares**0.25 + roots) ** 2
        self._shifts = np.where(combined < _LEAST_SHIFT, 0, combined)

    def for_defects(self, rows: ArrayLike, columns: ArrayLike) -> NDArray[np.float64]:
        """The better photo of the two sets it. It is infinite where the pair can never match."""
        a, b = np.asarray(rows), np.asarray(columns)
        return np.where(self._doubtful[a] | self._doubtful[b], np.inf, np.minimum(self._shifts[a], self._shifts[b]))

    def for_regions(self, rows: ArrayLike, columns: ArrayLike) -> NDArray[np.float64]:
        if self._regions is None:
            return np.zeros(())
        typical = (self._places[np.asarray(rows)] * self._places[np.asarray(columns)]).sum(axis=-1)
        shifts = self._regions.shifts(typical, self._covered)
        return np.where(shifts < _LEAST_SHIFT, 0, shifts)

    def shifts(self, rows: ArrayLike, columns: ArrayLike) -> NDArray[np.float64]:
        """For the faces at these positions, in atanh(score). Both raises see one likeness, so the higher is enough."""
        return np.maximum(self.for_defects(rows, columns), self.for_regions(rows, columns))

    def discount(self, scores: ArrayLike, rows: ArrayLike, columns: ArrayLike) -> NDArray[np.float64]:
        """The scores that good photos of strangers reach as rarely, to be held against the unraised threshold."""
        shifts, cosines = self.shifts(rows, columns), np.asarray(scores, np.float64)
        return np.where(shifts > 0, np.tanh(np.arctanh(cosines.clip(-NEARLY_ONE, NEARLY_ONE)) - shifts), cosines)


def judge(
    pack: Pack,
    decision: Decision,
    a: Defects | None,
    b: Defects | None,
    vectors: Sequence[Floats] | None = None,
    *,
    fixed: bool = False,
    relief: float = 0.0,
    crowding: float = 0.0,
) -> Ruling:
    """A `fixed` threshold stays, with its true rate. `relief` is the decision's.

    `crowding` is the cosine that a gallery's cohort adds to the threshold for varied strangers, without any margin.
    """
    rule, base = PairRule(pack, (a, b), None if vectors is None else np.array(vectors)), decision.threshold
    poor, alike = float(rule.for_defects(0, 1)), float(rule.for_regions(0, 1))
    if math.isinf(poor):
        unknown = decision.but(threshold=base if fixed else 1.0, false_match_rate=None, extrapolated=True)
        return Ruling(unknown, decision, barred=not fixed)
    if crowding > 0 and pack.calibration:
        crowding -= base - shifted(base, relief - pack.calibration.margin)
    shift = max(poor, alike)
    if not shift and crowding <= 0:
        return Ruling(decision, decision)
    if fixed:
        as_if = max(min(shifted(base, -shift), base - crowding), -1.0)
        return Ruling(decide(pack, threshold=as_if, relief=relief).but(threshold=base), decision)
    for_pair, for_cohort = shifted(base, shift), min(base + crowding, 1.0)
    reasons = ((BOTH_POOR, poor > 0), (ALIKE, alike > poor), (CROWDED, for_cohort > for_pair))
    flags = tuple(flag for flag, applies in reasons if applies)
    return Ruling(decision.but(threshold=max(for_pair, for_cohort)), decision, flags)
