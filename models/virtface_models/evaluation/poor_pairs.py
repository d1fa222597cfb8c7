"""Measures a pack's pair curves, by degrading one photo of each person in many ways."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from virtface_models.evaluation import degrade
from virtface_models.faces import CROP_SIZE, Floats, Pixels
from virtface_models.packs.curves import Defect, PairCurves, ShiftCurve
from virtface_models.pipeline.assess import measure_defects

POOR_PEOPLE = 100
FEWEST_PEOPLE = 20

_TAIL = 3.7
"""Standard deviations above the mean at which one stranger in 10,000 scores."""
_MARGIN = 1.3
"""In real photos the defects also move the landmarks, and the lesser of two noisy readings runs low."""
_HARMLESS = 0.25
"""Good photos stay under this level."""


def _pixelated(crop: Image.Image, strength: float, random: np.random.Generator) -> Image.Image:
    """At an angle of its own, since the blocks of two photos do not line up once the faces are aligned."""
    angle, smooth = random.normal(0, 5), Image.Resampling.BILINEAR
    blocks = degrade.pixelated(crop.rotate(angle, smooth), strength + random.normal(0, 0.05), random)
    return blocks.rotate(-angle, smooth)


_TRIALS: tuple[tuple[Defect, degrade.Degradation, tuple[float, ...]], ...] = (
    ("blur", degrade.blur, (0.3, 0.6, 0.9)),
    ("blur", degrade.grain, (0.2, 0.4, 0.65, 0.9)),
    ("blur", degrade.small, (0.5, 0.75, 0.95)),
    # Strangers look most alike when they moved the same way.
    ("blur", partial(degrade.motion, angle=0), (0.35, 0.8)),
    ("blur", partial(degrade.motion, angle=np.pi / 2), (0.25, 0.5, 0.8)),
    ("noise", degrade.noise, (0.3, 0.8)),
    ("noise", degrade.compressed, (0.5, 0.75, 1)),
    ("noise", _pixelated, (0.6, 0.9)),
    ("faint", degrade.dark, (0.5, 0.9)),
    ("noise", degrade.bright, (0.6,)),
    ("eyes", degrade.sunglasses, (0.3, 0.9)),
    ("mouth", partial(degrade.mask, colour=np.array([170.0, 200, 225])), (0.3, 0.9)),
    ("mouth", partial(degrade.mask, colour=np.array([25.0, 25, 25])), (0.9,)),
    ("cut", degrade.cut_brow, (0.5, 0.9)),
    ("cut", degrade.cut_chin, (0.5, 0.9)),
    ("eyes", lambda crop, strength, _: degrade.sunglasses(crop, strength, np.random.default_rng(0)), (0.6, 1)),
)


def measure_pair_curves(
    crops: Sequence[Pixels] | Pixels, labels: ArrayLike, embed: Callable[[Pixels], Floats]
) -> PairCurves | None:
    """`crops` are aligned squares of any size. None where they show too few people to measure anything."""
    firsts = np.unique(np.asarray(labels), return_index=True)[1]
    if len(firsts) < FEWEST_PEOPLE:
        return None
    random = np.random.default_rng(0)
    chosen = random.permutation(firsts)[:POOR_PEOPLE]
    faces = [Image.fromarray(crops[row]).resize((CROP_SIZE, CROP_SIZE), Image.Resampling.LANCZOS) for row in chosen]
    given = np.stack([np.asarray(face) for face in faces])
    usual_tail, usual = _tail(embed(given)), [measure_defects(crop) for crop in given]
    points = defaultdict(list)
    for defect, degradation, strengths in _TRIALS:
        for strength in strengths:
            degraded = np.stack([np.asarray(degradation(face, strength, random)) for face in faces])
            level = float(np.median([getattr(measure_defects(crop), defect) for crop in degraded]))
            points[defect].append((level, _MARGIN * (_tail(embed(degraded)) - usual_tail)))
    curves = {
        defect: _envelope(found, float(np.median([getattr(each, defect) for each in usual])))
        for defect, found in points.items()
    }
    return PairCurves(people=len(faces), curves=curves)


def _tail(embeddings: Floats) -> float:
    """From the mean and the spread, which a few thousand pairs give steadily, as they do not a far quantile."""
    scores = np.arctanh((embeddings @ embeddings.T)[np.triu_indices(len(embeddings), 1)].clip(-0.999, 0.999))
    return float(scores.mean() + _TAIL * scores.std())


def _envelope(points: list[tuple[float, float]], usual: float) -> ShiftCurve:
    """The worst shift seen up to each level. The calibration already covers the photos' `usual` level."""
    curve = {round(min(max(usual, _HARMLESS), 0.99), 3): 0.0}
    for level, shift in sorted(points):
        if level > min(curve) + 0.001 and shift > max(curve.values()):
            curve[round(level, 3)] = round(min(shift, 10), 3)
    curve.setdefault(1.0, max(curve.values()))
    return ShiftCurve(levels=tuple(curve), shifts=tuple(curve.values()))
