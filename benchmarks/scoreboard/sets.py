"""The sets of real photos. Their faces are cached until the code that finds and assesses them changes."""

import csv
import hashlib
import pickle
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from virtface_models import Face, FaceEngine, detectors, pipeline
from virtface_models.errors import VirtfaceError
from virtface_models.faces import Template
from virtface_models.packs.regions import Regions, fit_regions
from virtface_models.pipeline.same_picture import same_picture

CACHE = user_cache_path("virtface") / "scoreboard"
CHILDREN = ("0-2", "3-9")
ADULTS = ("20-29", "30-39", "40-49", "50-59", "60-69", "70+")
_NUAA_STEP = 10
"""Neighbouring frames of a session are nearly the same picture."""
_MOST_COPIES = 500
_STEPS = ("align", "assess", "confirm", "decode", "defects", "detect", "second_look")


@dataclass(frozen=True)
class Photo:
    path: Path
    person: str
    traits: dict[str, str]


@dataclass(frozen=True)
class Shots:
    """Photos with their faces. Where none was found, the face is None and the vector is zero."""

    photos: list[Photo]
    faces: list[Face | None]
    vectors: np.ndarray

    def __len__(self) -> int:
        return len(self.photos)

    @property
    def people(self) -> np.ndarray:
        return np.array([photo.person for photo in self.photos])

    @property
    def found(self) -> np.ndarray:
        return np.array([face is not None for face in self.faces], bool)

    def trait(self, name: str) -> np.ndarray:
        return np.array([photo.traits[name] for photo in self.photos])

    def template(self, row: int) -> Template:
        return Template(self.vectors[row], self.faces[row])

    def only(self, kept: np.ndarray) -> "Shots":
        rows = np.arange(len(self))[kept]
        return Shots([self.photos[n] for n in rows], [self.faces[n] for n in rows], self.vectors[rows])

    def having(self, **traits: str | tuple[str, ...]) -> "Shots":
        return self.only(np.all([np.isin(self.trait(name), values) for name, values in traits.items()], axis=0))


def lfw(root: Path) -> Iterator[Photo]:
    """What ships was fitted on the names A to J."""
    for path in sorted(root.glob("*/*.*")):
        yield Photo(path, path.parent.name, {"part": "fitted" if path.parent.name[0].upper() <= "J" else "apart"})


def london(root: Path) -> Iterator[Photo]:
    """The curve for two turned faces was measured on the odd numbers."""
    for path in sorted(root.glob("*/*.*")):
        part = "fitted" if int(path.parent.name) % 2 else "apart"
        yield Photo(path, path.parent.name, {"view": path.stem.rpartition("_")[2], "part": part})


def fairface(root: Path) -> Iterator[Photo]:
    """It has no identities. Every third photo is held apart, though the shipped regions take all children."""
    with (root / "fairface.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            path = root / "fairface" / row["photo"]
            yield Photo(path, path.stem, row | {"part": "fitted" if int(path.stem) % 3 else "apart"})


def synthetic(root: Path) -> Iterator[Photo]:
    return (Photo(path, f"synthetic {path.stem}", {}) for path in sorted((root / "synthetic").iterdir()))


def nuaa(root: Path) -> Iterator[Photo]:
    for folder in sorted((root / "ClientRaw").glob("0*")):
        yield from (Photo(path, folder.name, {}) for path in sorted(folder.glob("*.jpg"))[::_NUAA_STEP])


def rmfd(root: Path) -> Iterator[Photo]:
    """Its photos without a mask have the person's name in theirs."""
    for path in sorted(root.glob("*/*.jpg")):
        yield Photo(path, path.parent.name, {"mask": "on" if re.fullmatch(r"[\d_]+", path.stem) else "off"})


def celeba(root: Path) -> Iterator[Photo]:
    """Aligned crops: up to six each of the first 400 people who have four."""
    everyone = (sorted(folder.iterdir())[:6] for folder in sorted(root.iterdir()))
    for paths in islice((paths for paths in everyone if len(paths) >= 4), 400):
        yield from (Photo(path, path.parent.name, {"aligned": "yes"}) for path in paths)


def shoot(engine: FaceEngine, photos: Iterator[Photo], cache: Path) -> Shots:
    listed = list(photos)
    sources = [Path(pipeline.__path__[0]).glob(f"{step}.*") for step in _STEPS] + [
        Path(detectors.__path__[0]).glob("*.py")
    ]
    key = hashlib.sha256(str([photo.path for photo in listed]).encode())
    for source in sorted(path for paths in sources for path in paths):
        key.update(source.read_bytes())
    cache.mkdir(parents=True, exist_ok=True)
    seen, embedded = cache / f"{key.hexdigest()[:16]}.pickle", cache / f"{key.hexdigest()[:16]}-{engine.pack.id}.npy"
    if not seen.exists():
        seen.write_bytes(pickle.dumps([_central_face(engine, photo) for photo in listed]))
    faces = pickle.loads(seen.read_bytes())
    if not embedded.exists():
        vectors = np.zeros((len(faces), engine.pack.dimension), np.float32)
        for row, face in enumerate(faces):
            if face:
                ready = face.embedding.model == engine.pack.id
                vectors[row] = face.embedding if ready else engine.embed_crops(face.crop[None])[0]
        np.save(embedded, vectors)
    return Shots(listed, faces, np.load(embedded))


def regions_of(*some: Shots) -> Regions | None:
    """Side views are left out, or they would form regions of their own, which the pair rule covers already."""
    vectors = [s.vectors[n] for s in some for n, face in enumerate(s.faces) if face and abs(face.quality.yaw) < 45]
    return fit_regions(np.array(vectors), np.arange(len(vectors)))


def filed_once(shots: Shots) -> Shots:
    """Without pictures that a set has under two names, since matching those is right."""
    rows = np.flatnonzero(shots.found)
    vectors, people = np.array([shots.faces[n].embedding for n in rows]), shots.people[rows]  # Alike for every pack.
    scores = np.triu((vectors @ vectors.T) * (people[:, None] != people))
    alike = rows[np.argwhere(scores > max(0.6, np.sort(scores, axis=None)[-_MOST_COPIES]))]
    copies = [pair for pair in alike if same_picture(*(shots.faces[n].crop for n in pair))]
    return shots.only(np.setdiff1d(np.arange(len(shots)), copies))


def _central_face(engine: FaceEngine, photo: Photo) -> Face | None:
    try:
        return engine.face(photo.path, face="center", aligned="aligned" in photo.traits)
    except VirtfaceError:
        return None
