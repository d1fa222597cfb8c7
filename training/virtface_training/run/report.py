"""The one HTML report of a run. It shows no face and no name, so it can be passed around."""

import json
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
from markupsafe import Markup

from virtface_models.evaluation.scores import Labels, ScoreCounts
from virtface_models.faces import Floats
from virtface_models.packs.manifest import Manifest
from virtface_models.reports.charts import Axis, histogram, line_chart
from virtface_models.reports.evaluation import rate_chart, score_histogram
from virtface_models.reports.page import heading, paragraph, side_by_side, table, write_page
from virtface_training.recipes.settings import HeadSpec
from virtface_training.run.checkpoint import Checkpoint
from virtface_training.run.folder import RunFolder
from virtface_training.run.log import read_log

_RATES = ("1e-2", "1e-3", "1e-4", "1e-5")
_FEWEST_FALSE_MATCHES = 10
_MEASURES = {"accepted": "Clean photos", "accepted_camera": "Poor camera against clean"}


def write_report(
    folder: RunFolder,
    checkpoint: Checkpoint,
    after: Floats,
    labels: Labels,
    angles: Floats,
    summary: Sequence[str],
    manifest: Manifest,
) -> None:
    """`after` are the embeddings of the held-out faces. `angles` are in degrees."""
    before, recipe = checkpoint.before, checkpoint.recipe
    models = {"This model": after} if before is None else {"After": after, "Before": before["clean"].numpy()}
    counts = {name: ScoreCounts.of_all_pairs(vectors, labels) for name, vectors in models.items()}
    pairs = next(iter(counts.values()))
    median = float(np.median(angles))
    degrees, marks = Axis("Degrees", low=0, high=max(100, float(angles.max()))), {f"median {median:.0f}°": median}
    faces = {"Faces": (angles, np.ones_like(angles))}
    angle_chart = histogram("Angle of training faces to their class vectors", faces, x=degrees, marks=marks)
    parts = [
        *map(paragraph, summary),
        heading("Held-out people"),
        paragraph(
            f"All pairs of their clean photos: {pairs.same_pairs:,} of one person, and {pairs.different_pairs:,} of "
            f"two. A rate is listed if at least {_FEWEST_FALSE_MATCHES} false matches stand behind it."
        ),
        _miss_table(counts, pairs.different_pairs),
        side_by_side([rate_chart(counts), *(score_histogram(f"Scores: {n.lower()}", c) for n, c in counts.items())]),
        heading("Training"),
        paragraph(f"{describe_pull(recipe.head)} Faces near 90° were not learnt, and are often mislabelled."),
        side_by_side([*_curves(read_log(folder.path)), angle_chart]),
        heading("Recipe"),
        table(["Key", "Value"], list(_keys(manifest.recipe or {}))),
    ]
    write_page(folder.report, f"Training report: {manifest.name}", parts)


def describe_pull(head: HeadSpec) -> str:
    if head.name != "virtual" or not head.virtual_weight:
        return f"The {head.name} head pulls each face towards its class vector until the other classes are far enough."
    if head.angle:
        return f"The virtual class pulls each face to within {head.angle:g}° of its class vector."
    floor = ", and its loss never falls below ln 2 = 0.69" if head.virtual_weight == 1 and head.clip is None else ""
    return f"Virtual softmax pulls each face towards angle 0{floor}."


def _keys(values: dict[str, Any], prefix: str = "") -> Iterator[list[str]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _keys(value, f"{name}.")
        elif value is not None:
            yield [prefix + name, json.dumps(value, ensure_ascii=False)]


def _miss_table(counts: dict[str, ScoreCounts], different_pairs: int) -> Markup:
    header = ["False-match rate", *(f"{name}: {column}" for name in counts for column in ("missed", "threshold"))]
    rows = [[rate] for rate in _RATES if float(rate) * different_pairs >= _FEWEST_FALSE_MATCHES]
    for row, scores in product(rows, counts.values()):
        row += [f"{1 - scores.accepted_at(float(row[0])):.1%}", f"{scores.threshold_at(float(row[0])):.3f}"]
    return table(header, rows) if rows else paragraph("These are too few for any rate. Hold out more people.")


def _curves(history: Sequence[dict[str, Any]]) -> Iterator[Markup]:
    pair_sets = {key: key.removeprefix("accuracy_") for row in history for key in row if key.startswith("accuracy_")}
    charts = (
        ("Loss", {"loss": "Loss"}, "step", Axis("Mean loss", low=0)),
        ("Held-out pairs accepted at a false-match rate of 1e-3", _MEASURES, "epoch", Axis("Accepted", percent=True)),
        ("Pair sets", pair_sets, "epoch", Axis("10-fold accuracy", percent=True)),
        ("Learning rate", {"learning_rate": "Rate"}, "step", Axis("Rate", low=0)),
        ("Speed", {"images_per_second": "Speed"}, "step", Axis("Images a second", low=0)),
    )
    for title, names, across, axis in charts:
        points = {name: [(row[across], row[key]) for row in history if key in row] for key, name in names.items()}
        lines = {name: ([x for x, _ in found], [y for _, y in found]) for name, found in points.items() if found}
        if lines:
            yield line_chart(title, lines, x=Axis(across.capitalize(), low=0), y=axis)
