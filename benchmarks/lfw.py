"""The accuracy and the thresholds that the docs state, on LFW. Fails if a figure has left its bounds."""

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.table import Options, Row
from virtface_models import FaceEngine
from virtface_models.evaluation.calibrate import CalibrationResult
from virtface_models.evaluation.evaluate import Evaluation
from virtface_models.evaluation.rates import error_rates
from virtface_models.labelled.embedded import LabelledFaces, embed_labelled
from virtface_models.labelled.pairs import PairList, read_pairs
from virtface_models.packs.catalog import ALL_BUNDLED
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.decide import decide, decide_search

RATES = (1e-3, 1e-4)
LEAST_NAMED = {100: 0.95, 1000: 0.90}
"""By the size of the gallery."""


class Figure(NamedTuple):
    name: str
    share: float
    low: float
    high: float = 1.0


def rows(options: Options) -> Iterator[Row]:
    if not options.lfw or not options.pairs or options.quick:
        yield Row("LFW", "needs --lfw and --pairs, and has no quick form")
        return
    missed = []
    for name, share, low, high in _figures(read_pairs(options.pairs, options.lfw)):
        yield Row(name, _percent(share), f"bounds: {_percent(low)} to {_percent(high)}")
        if not low <= share <= high:
            missed.append(name)
    if missed:
        sys.exit(f"Out of bounds: {'; '.join(missed)}")


def _figures(pairs: PairList) -> Iterator[Figure]:
    engine = FaceEngine("sface")
    faces = embed_labelled(engine, pairs.photos)
    result = Evaluation(engine.pack, faces, replace(pairs, people_known=False)).to_json()
    yield _accuracy(engine.pack, result["accuracy"], least=0.991, tolerance=0.002)

    # The shipped curves were measured on the names from A to J.
    early = np.array([person[0].upper() <= "J" for person in faces.people])
    yield from _on_other_people("sface as shipped", engine.pack, faces.where(~early))
    with tempfile.TemporaryDirectory() as folder:
        curves = CalibrationResult(faces.where(early), source="LFW, A to J").calibration
        measured = engine.pack.remeasured(Path(folder), calibration=curves)
        yield from _on_other_people("sface calibrated now", measured, faces.where(~early))

    for name in ALL_BUNDLED:
        engine = FaceEngine(name)
        result = Evaluation(engine.pack, embed_labelled(engine, pairs.photos), pairs).to_json()
        yield _accuracy(engine.pack, result["accuracy"], least=0.96, tolerance=0.004)
        yield Figure(f"{name}, all pairs: accepted at 0.001", result["all_pairs"]["tar_at_fmr"]["0.001"], 0.65)
        for fmr in RATES:
            found = result["all_pairs"]["at_pack_thresholds"][str(fmr)]["false_matches"]["rate"]
            yield Figure(f"{name}, all pairs: false matches at fmr={fmr}", found, 0, fmr * 3)


def _accuracy(pack: Pack, found: float, *, least: float, tolerance: float) -> Figure:
    stated = pack.manifest.accuracy["lfw"]
    name = f"{pack.name}: LFW accuracy, stated as {stated:.2%}"
    return Figure(name, found, max(least, stated - tolerance), stated + tolerance)


def _on_other_people(name: str, pack: Pack, faces: LabelledFaces) -> Iterator[Figure]:
    """Without the margin, which is for people who are more alike than these."""
    margin = pack.calibration.margin
    for fmr in RATES:
        found = error_rates(
            faces.embeddings, faces.labels, decide(pack, fmr=fmr, relief=margin).threshold
        ).false_matches.value
        yield Figure(f"{name}, K to Z: false matches at fmr={fmr}", found, fmr / 2, fmr * 2)
    for size, least in LEAST_NAMED.items():
        named, admitted = _galleries(faces, size, decide_search(pack, people=size, relief=margin).threshold)
        yield Figure(f"{name}, galleries of {size:,}: people named", named, least)
        yield Figure(f"{name}, galleries of {size:,}: strangers admitted", admitted, 0, 0.02)


def _galleries(faces: LabelledFaces, size: int, threshold: float) -> tuple[float, float]:
    """Twenty random galleries of one photo each. Every other photo is a probe, and one without a face fails."""
    random = np.random.default_rng(0)
    named: list[bool] = []
    admitted: list[bool] = []
    for _ in range(20):
        shuffled = random.permutation(np.flatnonzero(faces.found))
        one_each = shuffled[np.unique(faces.labels[shuffled], return_index=True)[1]]
        gallery = random.choice(one_each, size, replace=False)
        probes = np.setdiff1d(np.arange(len(faces.labels)), gallery)
        scores = faces.embeddings[probes] @ faces.embeddings[gallery].T
        matched = scores.max(axis=1) >= threshold
        own = np.isin(faces.labels[probes], faces.labels[gallery])
        named.extend((matched & (faces.labels[gallery][scores.argmax(axis=1)] == faces.labels[probes]))[own])
        admitted.extend(matched[~own & faces.found[probes]])
    return float(np.mean(named)), float(np.mean(admitted))


def _percent(share: float) -> str:
    return f"{100 * share:.4g}%"
