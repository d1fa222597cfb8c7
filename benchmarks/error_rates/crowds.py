"""How many strangers a gallery admits and how many of its people it names, without and with raised thresholds."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.error_rates import damage
from benchmarks.error_rates.face_sets import Faces, FaceSets
from benchmarks.variants import save
from virtface_models.labelled.folders import labelled_photos
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.decide import decide_search
from virtface_models.pipeline.pair_rule import judge
from virtface_models.pipeline.same_picture import same_picture
from virtface_service.galleries.base.variety import relief_among
from virtface_service.galleries.matching.thresholds import crowding
from virtface_service.index import FaceIndex

CLEAN, MASKED = "Clean", "RMFD's real masks"
_PEOPLE, _WITH_TWO_PHOTOS = 1300, 200
_DRAWS = {50: 12, 100: 12, 200: 5, 1000: 4}
"""How many galleries of each size are drawn."""


@dataclass(frozen=True)
class Crowd:
    """Each rate is an array of two: before and after."""

    kind: str
    people: int
    admitted: np.ndarray
    named: np.ndarray


def crowds(pack: Pack, sets: FaceSets, rmfd: Path | None) -> list[Crowd]:
    return [
        Crowd(kind, size, *measure(pack, faces, labels, size))
        for kind, faces, labels, sizes in _kinds(sets, rmfd)
        for size in sizes
    ]


def _kinds(sets: FaceSets, rmfd: Path | None) -> Iterator[tuple[str, Faces, np.ndarray, tuple[int, ...]]]:
    people = np.argsort(np.bincount(sets.labels) < 2, kind="stable")[:_PEOPLE]
    rows = np.concatenate(
        [np.flatnonzero(sets.labels == one)[: 2 if n < _WITH_TWO_PHOTOS else 1] for n, one in enumerate(people)]
    )

    def damaged(how: damage.Damage, quality: int) -> Iterator[bytes]:
        random = np.random.default_rng(0)
        for row in rows:
            yield save(how(Image.open(sets.paths[row]).convert("RGB"), np.empty(0), random), quality=quality)

    yield CLEAN, sets.clean, sets.labels[sets.clean.rows], (50, 200, 1000)
    for name, how, quality in (("Faces of 20 px", damage.distant, 75), ("Blur under noise", damage.grain, 92)):
        faces = sets.of_photos(f"gallery {name}", partial(damaged, how, quality))
        yield name, faces, sets.labels[rows][faces.rows], (50, 200, 1000)
    if rmfd:
        # Its photos without a mask have the person's name in theirs.
        masked = [(name, path) for name, path in labelled_photos(rmfd) if re.fullmatch(r"[\d_]+", path.stem)]
        faces = sets.of_photos("RMFD masks", lambda: (path for _, path in masked))
        labels = np.unique([name for name, _ in masked], return_inverse=True)[1]
        yield MASKED, faces, labels[faces.rows], (50, 100)
        kept = _filed_once(faces, labels[faces.rows], sets.crops("RMFD masks"))
        yield f"{MASKED}, without its copies", faces.only(kept), labels[faces.rows][kept], (50, 100)


def _filed_once(faces: Faces, labels: np.ndarray, crops: np.ndarray) -> np.ndarray:
    """RMFD has some pictures under two names, and a gallery that matches those is right."""
    alike = np.triu((faces.embeddings @ faces.embeddings.T > 0.6) & (labels[:, None] != labels))
    copies = [pair for pair in np.argwhere(alike) if same_picture(*crops[pair])]
    return np.setdiff1d(np.arange(len(labels)), copies)


def measure(pack: Pack, faces: Faces, labels: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each person is enrolled with one photo, however poor, and probes with the others. Strangers probe with all."""
    random, strangers, members = np.random.default_rng(size), [], []
    for _ in range(_DRAWS[size]):
        shuffled = random.permutation(len(labels))
        enrolled = random.permutation(shuffled[np.unique(labels[shuffled], return_index=True)[1]])[:size]
        probes = np.setdiff1d(shuffled, enrolled)
        best, matched = _identified(pack, faces, enrolled, probes)
        known = np.isin(labels[probes], labels[enrolled])
        strangers.append(matched[~known])
        members.append((matched & (labels[best] == labels[probes])[:, None])[known])
    return np.concatenate(strangers).mean(axis=0), np.concatenate(members).mean(axis=0)


def _identified(pack: Pack, faces: Faces, enrolled: np.ndarray, probes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each probe's best face, and whether it matches before and after: the service's rules, without its database."""
    index, relief = FaceIndex(pack.dimension), relief_among(pack.calibration, faces.embeddings[enrolled], enrolled)
    decision = decide_search(pack, people=len(enrolled), fmr=None, relief=relief)
    index.add(enrolled, enrolled, faces.embeddings[enrolled])
    scores = faces.embeddings[probes] @ faces.embeddings[enrolled].T
    best, top = enrolled[scores.argmax(axis=1)], scores.max(axis=1)
    matched = np.stack([top >= decision.threshold] * 2, axis=1)
    for n in np.flatnonzero(matched[:, 0]):
        pair = [probes[n], best[n]]
        added = crowding(index, pack.calibration, faces.embeddings[pair], people=len(enrolled), without=best[n])
        defects = (faces.defects[row] for row in pair)
        ruling = judge(pack, decision, *defects, faces.embeddings[pair], relief=relief, crowding=added)
        matched[n, 1] = ruling.admits(top[n])
    return best, matched
