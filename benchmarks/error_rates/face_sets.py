"""The faces on which error rates are measured. Their crops are cached for all packs, and embeddings for each."""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.error_rates.damage import Damage
from benchmarks.variants import save
from virtface_models import FaceEngine, Quality
from virtface_models.detectors.detector import Sighting
from virtface_models.errors import NoFace
from virtface_models.faces import Defects
from virtface_models.labelled.folders import labelled_photos
from virtface_models.pipeline.assess import assess

PHOTOS_EACH = 3
_NON_FACES = 120


@dataclass(frozen=True)
class Faces:
    """The photos that gave a face. `rows` are their places among the `photos` tried."""

    photos: int
    rows: np.ndarray
    landmarks: np.ndarray
    embeddings: np.ndarray
    qualities: Sequence[Quality]
    defects: Sequence[Defects]

    def only(self, kept: np.ndarray) -> "Faces":
        arrays = (each[kept] for each in (self.rows, self.landmarks, self.embeddings))
        return Faces(self.photos, *arrays, [self.qualities[n] for n in kept], [self.defects[n] for n in kept])


class FaceSets:
    def __init__(self, engine: FaceEngine, lfw: Path, initials: str, people: int, cache: Path) -> None:
        self._engine, self._cache = engine, cache / f"{initials}-{people}-{engine.detector}"
        self._cache.mkdir(parents=True, exist_ok=True)
        listed = [(name, path) for name, path in labelled_photos(lfw) if initials[0] <= name[0] <= initials[-1]]
        self.paths = [path for _, path in listed]
        _, self.labels = np.unique([name for name, _ in listed], return_inverse=True)
        enough = np.random.default_rng(0).permutation(np.flatnonzero(np.bincount(self.labels) >= PHOTOS_EACH))
        self.chosen = np.concatenate([np.flatnonzero(self.labels == one)[:PHOTOS_EACH] for one in enough[:people]])
        """The photos that are damaged."""
        self.clean = self.of_photos("clean", lambda: iter(self.paths))

    def damaged(self, name: str, damage: Damage) -> Faces:
        def photos() -> Iterator[bytes]:
            random = np.random.default_rng(zlib.crc32(name.encode()))
            landmarks = dict(zip(self.clean.rows, self.clean.landmarks, strict=True))
            for row in self.chosen:
                yield save(damage(Image.open(self.paths[row]).convert("RGB"), landmarks[row], random), quality=92)

        return self.of_photos(name, photos)

    def in_folder(self, folder: Path) -> Faces:
        return self.of_photos(f"folder {folder.name}", partial(iter, sorted(folder.iterdir())))

    def uncropped(self) -> Faces:
        firsts = np.unique(self.labels, return_index=True)[1][:_NON_FACES]
        return self.of_photos("uncropped", lambda: (self.paths[row] for row in firsts), aligned=True)

    def noise(self) -> Faces:
        def pictures() -> Iterator[Image.Image]:
            random = np.random.default_rng(0)
            for side in random.choice([112, 112, 56, 14], _NON_FACES):
                yield Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)).resize((112, 112))

        return self.of_photos("random pixels", pictures, aligned=True)

    def of_photos(self, name: str, photos: Callable[[], Iterator], *, aligned: bool = False) -> Faces:
        seen = self._file(name)
        embedded = seen.with_name(f"{seen.stem}-{self._engine.pack.id}.npy")
        if not seen.exists():
            self._find(photos(), aligned, seen, embedded)
        with np.load(seen) as found:
            if not embedded.exists():
                np.save(embedded, self._engine.embed_crops(found["crops"]))
            assessed = self.assessed(name, aligned=aligned)
            return Faces(int(found["photos"]), found["rows"], found["landmarks"], np.load(embedded), *assessed)

    def assessed(self, name: str, *, aligned: bool = False) -> tuple[list[Quality], list[Defects]]:
        """Of a set's cached crops, by today's code."""
        with np.load(self._file(name)) as found:
            columns = found["crops"], *(found[key].tolist() for key in ("sizes", "landmarks", "confidences"))
        assessed = [
            assess(Image.fromarray(crop), Sighting(0j, size, size, tuple(points), own), aligned=aligned)
            for crop, size, points, own in zip(*columns, strict=True)
        ]
        return [each[0] for each in assessed], [each[1] for each in assessed]

    def crops(self, name: str) -> np.ndarray:
        with np.load(self._file(name)) as found:
            return found["crops"]

    def _file(self, name: str) -> Path:
        return self._cache / (re.sub(r"\W+", "-", name.lower()) + ".npz")

    def _find(self, photos: Iterator, aligned: bool, seen: Path, embedded: Path) -> None:
        faces = []
        for photo in photos:
            try:
                faces.append(self._engine.face(photo, face="center", aligned=aligned))
            except NoFace:
                faces.append(None)
        found = [face for face in faces if face]
        np.save(embedded, np.reshape([face.embedding for face in found], (-1, self._engine.pack.dimension)))
        np.savez(
            seen,
            photos=len(faces),
            rows=np.flatnonzero([face is not None for face in faces]),
            crops=np.array([face.crop for face in found], np.uint8).reshape(-1, 112, 112, 3),
            sizes=[face.quality.size for face in found],
            landmarks=[[complex(*point) for point in face.landmarks] for face in found],
            confidences=[face.confidence for face in found],
        )
