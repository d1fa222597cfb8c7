"""NUAA's sessions and London's views as frames whose faces are found once, and then played to the tracker."""

import math
import pickle
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

from PIL import Image, ImageFilter

from virtface_models import Face, FaceEngine
from virtface_models.faces import Template
from virtface_models.options import PhotoOptions
from virtface_models.tracking.burst import people_in
from virtface_models.tracking.tracker import Tracker
from virtface_service.answers import IdentifiedFace
from virtface_service.watching.visits import Visits

Blur = tuple[float, float] | None
FPS = 5
_VIEWS = ("left_profile", "left_3quarter", "front", "right_3quarter", "right_profile")


@dataclass(frozen=True)
class Recording:
    """Each of `frames` holds its largest face, or none."""

    person: str
    name: str
    paths: list[Path]
    frames: list[list[Face]] = ()

    def __getitem__(self, part: slice) -> "Recording":
        return replace(self, paths=self.paths[part], frames=self.frames[part])

    def cut(self, length: int) -> list["Recording"]:
        return [self[start : start + length] for start in range(0, len(self.paths) - length + 1, length)]

    def without_liveness(self) -> "Recording":
        frames = [[face.model_copy(update={"liveness": None}) for face in faces] for faces in self.frames]
        return replace(self, frames=frames)


def nuaa(folder: Path) -> list[Recording]:
    """A file's name is its person, its conditions, its session and its number."""
    named = sorted((name, int(n), path) for path in folder.glob("*/*.jpg") for name, n in [path.stem.rsplit("_", 1)])
    return [Recording(name[:4], name, [row[2] for row in rows]) for name, rows in groupby(named, lambda row: row[0])]


def london(folder: Path) -> list[Recording]:
    """Each head turns from left to right, and back with a smile."""
    names = [f"neutral_{view}" for view in _VIEWS] + [f"smiling_{view}" for view in _VIEWS[::-1]]
    people = sorted(path for path in folder.iterdir() if path.is_dir())
    return [Recording(each.name, each.name, [each / f"{name}.webp" for name in names]) for each in people]


def seen(
    engine: FaceEngine, recordings: list[Recording], cache: Path, *, liveness: bool = False, blur: Blur = None
) -> list[Recording]:
    """With `blur`, each frame is shrunk to a fifth, and blurred by a random radius between those two."""
    chance = random.Random(0)

    def largest(path: Path) -> list[Face]:
        frame = Image.open(path).reduce(5).filter(ImageFilter.GaussianBlur(chance.uniform(*blur))) if blur else path
        faces = engine.find(frame, PhotoOptions(search="quick", liveness=liveness))
        return [face.model_copy(update={"crop": face.crop[:1, :1].copy()}) for face in faces[:1]]

    if not cache.exists():
        cache.parent.mkdir(parents=True, exist_ok=True)
        cache.write_bytes(pickle.dumps([replace(each, frames=[*map(largest, each.paths)]) for each in recordings]))
    return pickle.loads(cache.read_bytes())


def as_burst(engine: FaceEngine, visit: Recording) -> list[Template]:
    replay = SimpleNamespace(pack=engine.pack, limits=engine.limits, find=lambda faces, _: faces)
    return people_in(replay, visit.frames, PhotoOptions())


def as_watched(engine: FaceEngine, visit: Recording, identify: Callable[[Template], IdentifiedFace]) -> list[dict]:
    tracker = Tracker(engine.pack)
    visits, events = Visits(tracker, identify, float), []
    for number, faces in enumerate(visit.frames):
        now = number / FPS
        events += visits.leaving(now)
        kept = tracker.sift(now, [(face.box, face.quality, face.defects) for face in faces])
        tracker.add(now, [face for face, keep in zip(faces, kept, strict=True) if keep])
        events += visits.arriving(now)
    return [*events, *visits.leaving(math.inf)]
