"""Measured results in words and tables, the same on the terminal and in a report."""

from collections.abc import Mapping

import numpy as np

from virtface_models.evaluation.calibrate import CalibrationResult
from virtface_models.evaluation.comparison import Comparison
from virtface_models.evaluation.evaluate import Evaluation, accepted_shares
from virtface_models.evaluation.rates import ErrorRates
from virtface_models.evaluation.scores import ScoreCounts
from virtface_models.packs.curves import Calibration
from virtface_models.reports.figure_table import Table, rate_text
from virtface_models.terminal import say

_ERRORS = ("False-match rate (95% interval)", "Misses (95% interval)")


def summary(result: Evaluation) -> list[str]:
    pairs, failed = len(result.pairs), int(np.isnan(result.scores).sum())
    origin = "listed pairs" if result.listed else "pairs drawn from the folders"
    sentences = [
        f"{result.pack.name} ({result.pack.id}): accuracy {result.accuracy:.2%} ± {result.folds.std(ddof=1):.2%} "
        f"over {len(result.folds)} folds of {pairs:,} {origin}.",
        f"Photos without a face: {result.undetected:,}. Pairs counted as wrong for that: {failed:,}.",
    ]
    if result.all_pairs is None:
        sentences.append("The folders do not say who is who as the list does, so only the listed pairs are measured.")
    if result.pack.calibration is None:
        sentences.append("This pack has no thresholds of its own. `virtface calibrate` measures them.")
    return sentences


def evaluation_tables(result: Evaluation) -> list[Table]:
    tables = [_accepted("Listed pairs", result.counts)] if result.listed else []
    if result.all_pairs:
        title = f"All pairs of {len(result.faces.paths):,} photos of {len(set(result.faces.people)):,} people"
        tables.append(_accepted(title, result.all_pairs))
    if result.pack.calibration:
        title = "All pairs, at the pack's own thresholds, which rise for two poor photos as the service's do"
        tables.append(_threshold_table(title, result.at_pack_thresholds, result.pack.calibration))
    rows = [
        [name, f"{group.people:,}", f"{group.photos:,}", f"{group.undetected:,}", *_errors(group.rates)]
        for name, group in result.groups.items()
    ]
    header = ["Group", "People", "Photos", "No face", *_ERRORS]
    tables.append(Table(f"Pairs within each group, at the threshold {result.threshold:.3f}", header, rows))
    return [table for table in tables if table.rows]


def comparison_table(comparison: Comparison) -> Table:
    first, *others = comparison.evaluations
    verdicts = {True: "better", False: "worse", None: "no clear difference"}
    rows = [[f"{first.pack.name} ({first.pack.id})", f"{comparison.differences[0].before:.2%}", "", ""]]
    for other, found in zip(others, comparison.differences, strict=True):
        points = f"{100 * found.value:+.2f} ({100 * found.low:+.2f} to {100 * found.high:+.2f})"
        name = f"{other.pack.name} ({other.pack.id})"
        rows.append([name, f"{found.after:.2%}", points, verdicts[found.better]])
    if comparison.fmr:
        title, measure = f"Side by side, at a false-match rate of {rate_text(comparison.fmr)}", "Same person accepted"
    else:
        title, measure = "Side by side, with an interval over the folds, as the people are unknown", "Accuracy"
    return Table(title, ["Model", measure, "Points gained on the first (95% interval)", "Verdict"], rows)


def say_calibration(result: CalibrationResult) -> None:
    _threshold_table(result.calibration.basis(), result.rates, result.calibration).say()
    for warning in result.warnings:
        say(warning)


def _threshold_table(title: str, rates: Mapping[float, ErrorRates], curve: Calibration) -> Table:
    rows = [
        [rate_text(fmr), f"{at.threshold:.3f}{' (extrapolated)' * curve.is_extrapolated(at.threshold)}", *_errors(at)]
        for fmr, at in rates.items()
    ]
    return Table(title, ["Wanted fmr", "Threshold", *_ERRORS], rows)


def _errors(rates: ErrorRates) -> list[str]:
    return [
        "no pairs" if rate.value is None else f"{text(rate.value)} ({text(rate.low)} to {text(rate.high)})"
        for rate, text in ((rates.false_matches, rate_text), (rates.misses, "{:.1%}".format))
    ]


def _accepted(title: str, counts: ScoreCounts) -> Table:
    rows = []
    for fmr, share in accepted_shares(counts).items():
        at = counts.threshold_at(fmr)
        rows.append([rate_text(fmr), f"{at:.3f}", f"{share:.2%}", f"{counts.false_matches(at):,}"])
    title = f"{title}: {counts.same_pairs:,} of one person, {counts.different_pairs:,} of different people"
    return Table(title, ["False-match rate", "Threshold", "Same person accepted", "False matches"], rows)
