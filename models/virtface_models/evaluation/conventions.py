"""Notices an imported model that is fed the wrong channel order or range. It gives no error, and only scores worse."""

import math
from collections import defaultdict
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from virtface_models.engine import FaceEngine
from virtface_models.errors import InvalidPack
from virtface_models.evaluation import degrade
from virtface_models.evaluation.scores import Doubles
from virtface_models.labelled.bulk import read_ahead
from virtface_models.labelled.embedded import LabelledFaces
from virtface_models.packs.pack import Preprocessing
from virtface_models.pipeline.embed import network_input
from virtface_models.runtime import Network, embedder_network

_USUAL = (
    ((127.5,) * 3, (127.5,) * 3),
    ((0.0,) * 3, (1.0,) * 3),
    ((0.0,) * 3, (255.0,) * 3),
    ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),  # ImageNet's
)
_PEOPLE, _FEWEST_PEOPLE = 100, 8
_LEAST_GAIN, _STANDARD_ERRORS = 0.02, 3
"""With `sface` and `virtface-s2`, swapped channels lose 1% to 11%, and no wrong convention gained over 0.5%."""


def require_best_convention(engine: FaceEngine, faces: LabelledFaces) -> None:
    pack, given, crops = engine.pack, engine.pack.manifest.input, _true_pairs(faces)
    if len(crops) < 2 * _FEWEST_PEOPLE:
        return
    ranges = [{}, *({"mean": mean, "std": std} for mean, std in _USUAL)]
    usual = (given.model_copy(update={"channels": order, **each}) for each in ranges for order in ("RGB", "BGR"))
    tried = list(dict.fromkeys([given, *usual]))
    network = embedder_network(pack.graph, (3, given.size, given.size), engine.device, engine.threads)
    results = read_ahead(partial(_separation, network, crops), tried, threads=engine.threads, ahead=len(tried))
    found = dict(zip(tried, results, strict=True))
    most = max(each.mean() for each in found.values())
    best = next(each for each in tried if found[each].mean() >= most - _LEAST_GAIN * abs(most))
    gains = found[best] - found[given]
    if gains.mean() > _STANDARD_ERRORS * gains.std() / math.sqrt(len(gains)):
        mean, std = (",".join(f"{value:g}" for value in values) for values in (best.mean, best.std))
        raise InvalidPack(
            f"{pack.name} tells these people apart clearly better when it is fed otherwise: true pairs stand "
            f"{found[best].mean():.1f} standard deviations above strangers, and not {found[given].mean():.1f}. Run "
            f"`virtface models import` again with --channels {best.channels} --mean {mean} --std {std}."
        )


def _true_pairs(faces: LabelledFaces) -> list[Image.Image]:
    """Two crops of each person in a row. Someone with one photo is paired with its mirror image, made poorer."""
    random, paths = np.random.default_rng(0), defaultdict[str, list[Path]](list)
    for row in random.permutation(np.flatnonzero(faces.found)):
        paths[faces.people[row]].append(faces.paths[row])
    crops = []
    for own in islice(sorted(paths.values(), key=lambda own: len(own) < 2), _PEOPLE):
        if pair := [Image.fromarray(crop) for crop in map(faces.crop_of, own[:2]) if crop is not None]:
            crops += pair if len(pair) == 2 else [pair[0], degrade.small(ImageOps.mirror(pair[0]), 0.5, random)]
    return crops


def _separation(network: Network, crops: list[Image.Image], convention: Preprocessing) -> Doubles:
    """How many of the strangers' standard deviations each true pair scores above their mean."""
    vectors = network(network_input(crops, convention)).astype(np.float64)
    with np.errstate(all="ignore"):  # The wrong range may overflow a model, or leave it one answer for all.
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        scores = vectors[0::2] @ vectors[1::2].T
        strangers = scores[~np.eye(len(scores), dtype=bool)]
        above: Doubles = (scores.diagonal() - strangers.mean()) / strangers.std()
    return np.where(np.isfinite(above), above, 0.0)
