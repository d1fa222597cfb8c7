"""Fits what a named pack needs for strangers who are alike, and writes it into its manifest.

That is its crowded regions, the margin of its curve, and its curve for two turned faces.
"""

import argparse
import math
from pathlib import Path

import numpy as np

from benchmarks.scoreboard import sets
from benchmarks.scoreboard.sets import Shots
from virtface_models import FaceEngine, packs
from virtface_models.packs.catalog import pack_names
from virtface_models.packs.curves import Calibration, PairCurves, ShiftCurve, stretch
from virtface_models.packs.manifest import Manifest
from virtface_models.packs.pack import MANIFEST

_RATE = 1e-3
_SAME_PERSON = 1.0
"""In atanh(score). FairFace has no identities, and a few people recur."""
_VIEWS = {"3quarter": 0.5, "profile": 0.95}
"""Nine in ten faces of each view have at least this `turn`."""
_FRONTAL = 0.35
_TURN_MARGIN = 1.3
"""The gap to frontal faces widens further along the tail than can be measured."""


def fitted(manifest: Manifest, fairface: Shots, synthetic: Shots, london: Shots) -> Manifest:
    varied = manifest.calibration.with_margin(0)
    adults = fairface.having(part="fitted", age=sets.ADULTS)
    same_sex = adults.trait("sex")[:, None] == adults.trait("sex")
    margin = math.floor(100 * _excess(varied, adults, same_sex)) / 100  # The regions add to it.
    views = {view: _excess(varied, london.having(part="fitted", view=view)) for view in ("front", *_VIEWS)}
    shifts = np.maximum.accumulate([0, *(_TURN_MARGIN * (views[view] - views["front"]) for view in _VIEWS)])
    turn = ShiftCurve(levels=(_FRONTAL, *_VIEWS.values()), shifts=shifts.round(3).tolist())
    curves = PairCurves(people=manifest.pair_curves.people, curves=manifest.pair_curves.curves | {"turn": turn})
    everyone = (fairface.trait("part") == "fitted") | np.isin(fairface.trait("age"), sets.CHILDREN)
    regions = sets.regions_of(fairface.only(everyone), synthetic)
    return manifest.model_copy(
        update={"calibration": varied.with_margin(margin), "pair_curves": curves, "regions": regions}
    )


def _excess(curve: Calibration, shots: Shots, among: np.ndarray | bool = True) -> float:
    scores = np.arctanh((shots.vectors @ shots.vectors.T).clip(-0.999, 0.999))
    strangers = (shots.people[:, None] != shots.people) & shots.found[:, None] & shots.found & among
    if "age" in shots.photos[0].traits:
        strangers &= scores < _SAME_PERSON
    return float(np.quantile(scores[strangers], 1 - _RATE)) - stretch(curve.threshold_for(_RATE))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.fit_alike", description=__doc__)
    parser.add_argument("strangers", type=Path, help="Folder with fairface/, fairface.csv and synthetic/.")
    parser.add_argument("london", type=Path, help="Folder of the London set's <person>/<photo>.")
    parser.add_argument("pack", choices=pack_names())
    arguments = parser.parse_args()
    engine = FaceEngine(arguments.pack)
    listed = sets.fairface(arguments.strangers), sets.synthetic(arguments.strangers), sets.london(arguments.london)
    manifest = fitted(engine.pack.manifest, *(sets.shoot(engine, photos, sets.CACHE) for photos in listed))
    (Path(packs.__path__[0]) / arguments.pack / MANIFEST).write_text(manifest.model_dump_json(indent=1) + "\n")


if __name__ == "__main__":
    main()
