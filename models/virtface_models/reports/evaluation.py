"""The HTML report of an evaluation, and the charts of scores that a training report shares with it."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import compress
from pathlib import Path

import numpy as np
from markupsafe import Markup

from virtface_models.evaluation.comparison import Comparison
from virtface_models.evaluation.evaluate import Evaluation, pair_discount
from virtface_models.evaluation.scores import ScoreCounts, ScoredPair, hardest_pairs
from virtface_models.labelled.embedded import LabelledFaces
from virtface_models.reports.charts import Axis, histogram, line_chart
from virtface_models.reports.findings import comparison_table, evaluation_tables, summary
from virtface_models.reports.page import heading, paragraph, pictures, side_by_side, table, write_page

_WORST = 12
_MOST_SKIPPED = 100
_Error = tuple[float, Path, Path]


def write_report(path: Path, result: Evaluation | Comparison) -> None:
    """The page shows the faces of the worst errors, so it is as private as the photos."""
    if isinstance(result, Evaluation):
        write_page(path, f"Evaluation of {result.pack.name}", _parts(result))
        return
    named = {f"{number}. {each.pack.name:.40}": each for number, each in enumerate(result.evaluations, 1)}
    curves = {name: each.all_pairs or each.counts for name, each in named.items()}
    figures = comparison_table(result)
    parts = [heading(figures.title), table(figures.header, figures.rows)]
    parts.append(side_by_side([rate_chart(curves), rate_chart(curves, det=True)]))
    for name, evaluation in named.items():
        parts += [heading(name, level=1), *_parts(evaluation)]
    write_page(path, f"Comparison of {len(named)} models", parts)


def score_histogram(title: str, counts: ScoreCounts, marks: Mapping[str, float] | None = None) -> Markup:
    scores, kinds = counts.sweep()[0][:-1], {"Same person": counts.same, "Different people": counts.different}
    groups = {name: (scores[pairs > 0], pairs[pairs > 0]) for name, pairs in kinds.items()}
    return histogram(title, groups, x=Axis("Similarity"), marks=marks)


def rate_chart(curves: Mapping[str, ScoreCounts], *, det: bool = False) -> Markup:
    """The ROC, or the DET, which shows the misses on a logarithmic axis."""
    lines = {}
    for name, counts in curves.items():
        _, same, different = counts.sweep()
        accepted = same[different > 0] / max(counts.same_pairs, 1)
        lines[name] = different[different > 0] / max(counts.different_pairs, 1), 1 - accepted if det else accepted
    title = "DET: lower is better" if det else "ROC: higher is better"
    up = Axis(f"Same person {'missed' if det else 'accepted'}", log=det, percent=True, high=1)
    return line_chart(title, lines, x=Axis("False-match rate", log=True, high=1), y=up)


def _parts(result: Evaluation) -> Iterator[Markup]:
    yield from map(paragraph, summary(result))
    curves = {"All pairs": result.all_pairs} if result.all_pairs else {}
    if result.listed or not curves:
        curves["Listed pairs"] = result.counts
    marks = {f"threshold {result.threshold:.3f}": result.threshold}
    histograms = [score_histogram(f"Scores of {name.lower()}", counts, marks) for name, counts in curves.items()]
    yield side_by_side([rate_chart(curves), rate_chart(curves, det=True), *histograms])
    for figures in evaluation_tables(result):
        yield heading(figures.title)
        yield table(figures.header, figures.rows)
    yield paragraph(
        "Intervals resample people, not pairs. The rates describe these people and these photos: "
        "other populations and cameras give other rates."
    )
    for title, errors in zip(("Worst misses", "Worst false matches"), _worst_errors(result), strict=True):
        yield heading(f"{title} at the threshold {result.threshold:.3f}{', or as raised for a pair' * result.raised}")
        yield paragraph("Look for wrong labels among these first." if errors else "None.")
        yield side_by_side(
            pictures(map(result.faces.crop_of, (a, b)), f"Similarity {score:.3f}\n{_short(a)}\n{_short(b)}")
            for score, a, b in errors
        )
    if skipped := result.faces.skipped:
        yield heading(f"Files that gave no face: {len(skipped):,}")
        yield table(["File", "Reason"], [(_short(path), reason) for path, reason in skipped[:_MOST_SKIPPED]])


def _worst_errors(result: Evaluation) -> tuple[list[_Error], list[_Error]]:
    faces = result.faces.where(result.faces.found)
    discount = pair_discount(result.pack, faces) if result.raised else None
    if result.all_pairs:
        same, different = hardest_pairs(faces.embeddings, faces.labels, 50 * _WORST, discount)
    else:
        rows = {path: row for row, path in enumerate(faces.paths)}
        compared = [(rows[a], rows[b], same) for a, b, same in result.pairs if a in rows and b in rows]
        first, second, truth = np.array(compared, np.intp).reshape(-1, 3).T
        scores = result.scores[~np.isnan(result.scores)]
        pairs = list(zip(discount(scores, first, second) if discount else scores, first, second, strict=True))
        same, different = sorted(compress(pairs, truth)), sorted(compress(pairs, 1 - truth), reverse=True)
    misses = _varied(faces, (pair for pair in same if pair[0] < result.threshold))
    return misses, _varied(faces, (pair for pair in different if pair[0] >= result.threshold))


def _varied(faces: LabelledFaces, errors: Iterable[ScoredPair]) -> list[_Error]:
    """Each photo once, or a single bad one would fill the page."""
    shown: set[int] = set()
    kept = []
    for _, a, b in errors:
        if shown.isdisjoint((a, b)):
            shown.update((a, b))
            kept.append((float(faces.embeddings[a] @ faces.embeddings[b]), faces.paths[a], faces.paths[b]))
    return kept[:_WORST]


def _short(path: Path) -> str:
    return "/".join(path.parts[-2:])
