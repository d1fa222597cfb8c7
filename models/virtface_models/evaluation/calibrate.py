"""Measures thresholds on labelled photos, and says how far the result can be trusted."""

import math
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from virtface_models.engine import FaceEngine
from virtface_models.errors import InvalidRequest
from virtface_models.evaluation.poor_pairs import FEWEST_PEOPLE, POOR_PEOPLE, measure_pair_curves
from virtface_models.evaluation.rates import error_rates
from virtface_models.evaluation.scores import Labels, ScoreCounts, hardest_pairs
from virtface_models.faces import Floats
from virtface_models.labelled.embedded import LabelledFaces
from virtface_models.packs.curves import ENOUGH_ERRORS, Calibration, Curve, shifted, stretch
from virtface_models.packs.pack import Pack
from virtface_models.packs.regions import fit_regions
from virtface_models.pipeline.decide import DEFAULT_FMR, check_rate
from virtface_models.terminal import note

_USUAL_RATES = (1e-2, 1e-3, 1e-4, 1e-5)
_ENOUGH_PEOPLE = 50
_MOST_SUSPECTS = 5
_FEWEST_PAIRS = 10
_POINTS_PER_DECADE = 8


class CalibrationResult:
    """`fmr` is the rate that the user means to run at. The `earlier` misses stay where these faces show none."""

    def __init__(
        self, faces: LabelledFaces, *, source: str, fmr: float = DEFAULT_FMR, earlier: Calibration | None = None
    ) -> None:
        check_rate("fmr", fmr)
        faces = faces.where(faces.found)
        calibration = measure_calibration(faces.embeddings, faces.labels, source=source)
        suspects = _suspects(faces, calibration)
        if calibration.people < _ENOUGH_PEOPLE:
            by_name = np.unique(faces.people, return_inverse=True)[1]  # so that the faces' order plays no part
            calibration = cautious_end(calibration, faces.embeddings, by_name)
        if calibration.misses is None and earlier and earlier.misses:
            kept = {"misses": earlier.misses, "source": f"{source}; the misses are those of: {earlier.source}"}
            calibration = calibration.model_copy(update=kept)
        self.calibration, self.warnings = calibration, _too_few(calibration, fmr) + suspects
        self.rates = {
            rate: error_rates(faces.embeddings, faces.labels, calibration.threshold_for(rate))
            for rate in sorted({*_USUAL_RATES, fmr}, reverse=True)
        }
        """What these photos give at the new threshold of each wanted false-match rate."""

    def to_json(self) -> dict[str, Any]:
        thresholds = [
            {"fmr": fmr, "extrapolated": self.calibration.is_extrapolated(rates.threshold), **rates.to_json()}
            for fmr, rates in self.rates.items()
        ]
        return {"calibration": self.calibration.summary(), "thresholds": thresholds, "warnings": self.warnings}


def recalibrate(
    engine: FaceEngine, faces: LabelledFaces, out: Path, *, source: str, fmr: float
) -> tuple[Pack, CalibrationResult]:
    """Write the engine's pack to `out` with new curves. What these faces are too few to measure stays as it was."""
    result = CalibrationResult(faces, source=source, fmr=fmr, earlier=engine.pack.calibration)
    crops = list(islice(faces.one_crop_of_each(), POOR_PEOPLE))
    if len(crops) < FEWEST_PEOPLE:
        note(f"The curves for two poor photos stay as they were: they take the pictures of {FEWEST_PEOPLE} people.")
    else:
        note(f"Degrading {len(crops)} faces, to measure what two poor photos need.")
    curves = measure_pair_curves(crops, range(len(crops)), engine.embed_crops)
    regions = fit_regions(faces.embeddings[faces.found], faces.labels[faces.found], engine.pack.current.regions)
    return engine.pack.remeasured(out, calibration=result.calibration, pair_curves=curves, regions=regions), result


def _too_few(calibration: Calibration, fmr: float) -> list[str]:
    warnings = []
    if calibration.is_extrapolated(calibration.threshold_for(fmr)):
        warnings.append(
            f"Too few photos for a false-match rate of {fmr:g}: {calibration.different_pairs:,} different-person pairs "
            f"measure rates down to {calibration.lowest_measured_rate:.2g}, and stricter thresholds are extrapolated. "
            f"Measuring it takes at least {math.ceil(math.sqrt(2 * ENOUGH_ERRORS) / math.sqrt(fmr)) + 1:,} photos."
        )
    if calibration.people < _ENOUGH_PEOPLE:
        warnings.append(
            f"Only {calibration.people} people stand behind these thresholds, so they are the cautious end of a wide "
            f"interval. Use at least {_ENOUGH_PEOPLE}: more people help more than more photos of each."
        )
    return warnings


def _suspects(faces: LabelledFaces, calibration: Calibration) -> list[str]:
    """One person filed under two names raises every strict threshold. Only the user can tell, so nothing is dropped."""
    _, closest = hardest_pairs(faces.embeddings, faces.labels, 200)
    warnings: dict[frozenset[str], str] = {}
    for score, first, second in closest:
        missed = calibration.miss_rate(score)
        expected = calibration.false_match_rate(score) * calibration.different_pairs
        if expected < 0.01 if missed is None else missed > 0.5:
            warnings.setdefault(
                frozenset((faces.people[first], faces.people[second])),
                f"{faces.paths[first]} and {faces.paths[second]} are as alike ({score:.2f}) as photos of one "
                "person. If they show one person, correct the folders and calibrate again.",
            )
    return list(warnings.values())[:_MOST_SUSPECTS]


def measure_calibration(embeddings: Floats, labels: Labels, *, source: str) -> Calibration:
    """Measure over all pairs of the faces. `source` says in words whose faces they are."""
    counts = ScoreCounts.of_all_pairs(embeddings, labels)
    people = len(np.unique(labels))
    if counts.different_pairs < _FEWEST_PAIRS:
        raise InvalidRequest(
            f"Too few faces to calibrate: {len(labels)} of {people} people give {counts.different_pairs} "
            "different-person pairs. Give at least five people; a useful curve takes hundreds."
        )
    false_matches = _false_match_curve(counts)
    return Calibration(
        source=source,
        people=people,
        faces=len(labels),
        same_pairs=counts.same_pairs,
        different_pairs=counts.different_pairs,
        false_matches=false_matches,
        misses=_miss_curve(counts) if counts.same_pairs >= min(ENOUGH_ERRORS, people / 2) else None,
        tail_slope=_tail_slope(false_matches),
    )


def cautious_end(calibration: Calibration, embeddings: Floats, labels: Labels) -> Calibration:
    """Raises the thresholds as far as the people's 95% interval asks at the default rate, or at the curve's end."""
    rate = max(calibration.lowest_measured_rate, DEFAULT_FMR)
    threshold = calibration.threshold_for(rate)
    factor = max(1, error_rates(embeddings, labels, threshold).false_matches.high / rate)
    shift = min(1, stretch(calibration.threshold_for(rate / factor)) - stretch(threshold))
    curve = calibration.false_matches
    # The shift grows from nothing at the median, which other rules take as an estimate and not as a bound.
    shifts = shift * (np.log(2 * np.array(curve.rates)) / math.log(2 * rate)).clip(0, 1)
    scores = tuple(map(shifted, curve.scores, shifts.tolist()))
    return calibration.model_copy(update={"false_matches": Curve(scores=scores, rates=curve.rates)})


def _false_match_curve(counts: ScoreCounts) -> Curve:
    total = counts.different_pairs
    lowest = min(ENOUGH_ERRORS, total // 5) / total
    steps = math.ceil(math.log10(0.5 / lowest) * _POINTS_PER_DECADE)
    points = {1.0: -1.0}
    for wanted in (0.999, 0.99, 0.95, 0.9, 0.8, 0.7, 0.6, *np.geomspace(0.5, lowest, steps + 1)):
        threshold = counts.threshold_at(wanted)
        if errors := counts.false_matches(threshold):
            points.setdefault(errors / total, threshold)
    if len(points) < 3:
        raise InvalidRequest(
            "Different people all get the same score, so no threshold parts them. "
            "The photos are copies of one another, or the model is broken."
        )
    return Curve(scores=tuple(points.values()), rates=tuple(points))


def _miss_curve(counts: ScoreCounts) -> Curve:
    thresholds, accepted, _ = counts.sweep()
    missed = 1 - accepted / counts.same_pairs
    shares = np.concatenate([np.geomspace(1e-4, 0.02, 16), np.linspace(0.03, 0.99, 49), [0.999, 1]])
    reached = np.searchsorted(missed, shares)
    # The start of each step is a point too, so that a small set's few steps are not smeared over the gaps between them.
    steep = reached[missed[reached] - missed[reached - 1] > 0.005] - 1
    edges = np.unique(np.concatenate([[0, np.searchsorted(missed, 0, side="right") - 1], reached, steep]))
    return Curve(scores=tuple(thresholds[edges].tolist()), rates=tuple(missed[edges].round(6).tolist()))


def _tail_slope(curve: Curve) -> float:
    """The slope over the last two decades, or the rarer half of a shorter curve. The last points alone are noisy."""
    rates = np.array(curve.rates)
    start = min(100 * rates[-1], math.sqrt(rates[-1]))
    first = 1 + int(np.abs(np.log(rates[1:-1] / start)).argmin())
    return math.log(rates[first] / rates[-1]) / (stretch(curve.scores[-1]) - stretch(curve.scores[first]))
