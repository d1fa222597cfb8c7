"""From photos to who is in them. Of each face only its place and its embedding stay in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from virtface_models.engine import FaceEngine
from virtface_models.errors import NoFace, Unavailable, VirtfaceError
from virtface_models.faces import Box, Defects, Face, Floats
from virtface_models.labelled.bulk import each_result
from virtface_models.pipeline.decide import decide_search
from virtface_models.pipeline.pair_rule import PairRule
from virtface_models.terminal import Progress
from virtface_service.clustering.whispers import cluster


@dataclass(frozen=True, slots=True)
class Seen:
    """A face. `place` counts from 1 among those of its photo, and is None if the photo has no other."""

    path: Path
    box: Box
    place: int | None


@dataclass(frozen=True, slots=True)
class LeftOut:
    path: Path
    box: Box | None
    code: str
    reason: str


@dataclass
class Found:
    faces: list[Seen] = field(default_factory=list)
    vectors: list[Floats] = field(default_factory=list)
    defects: list[Defects] = field(default_factory=list)
    photos: list[int] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)


@dataclass(frozen=True)
class Sorting:
    people: dict[str, list[Seen]]
    left_out: list[LeftOut]
    threshold: float


def find(
    engine: FaceEngine, files: Sequence[Path], faces_in: Callable[[Path], list[Face]], progress: Progress | None = None
) -> Found:
    """A face that enrolment would refuse is left out: such faces look alike, and would join strangers."""
    found = Found()
    for photo, (path, faces) in enumerate(each_result(faces_in, files, threads=engine.threads, progress=progress)):
        if isinstance(faces, Unavailable):
            raise faces
        if isinstance(faces, VirtfaceError) or not faces:
            error = faces if isinstance(faces, VirtfaceError) else NoFace("No face was found.")
            found.left_out.append(LeftOut(path, None, error.code, error.detail))
            continue
        for place, face in enumerate(faces, 1):
            if not face.quality.usable:
                found.left_out.append(LeftOut(path, face.box, "poor_quality", " ".join(face.quality.warnings)))
                continue
            found.faces.append(Seen(path, face.box, place if (face.faces_seen or len(faces)) > 1 else None))
            found.vectors.append(face.embedding.vector)
            found.defects.append(face.defects)
            found.photos.append(photo)
    return found


def sort(
    engine: FaceEngine,
    found: Found,
    *,
    fpir: float | None,
    threshold: float | None,
    fewest: int,
    progress: Progress | None = None,
) -> Sorting:
    """Two faces are linked as a search of all the faces would match them, so the threshold rises with their number."""
    threshold = decide_search(engine.pack, fpir=fpir, threshold=threshold, people=len(found.faces)).threshold
    vectors = np.array(found.vectors, np.float32)
    groups = cluster(
        vectors, np.array(found.photos), PairRule(engine.pack, found.defects, vectors), threshold, progress
    )
    sizes = np.bincount(groups)
    people: list[list[Seen]] = [[] for _ in range(int((sizes >= fewest).sum()))]
    left_out = list(found.left_out)
    reason = f"The face is in no group of at least {fewest} photos."
    for face, group in zip(found.faces, groups.tolist(), strict=True):
        if group < len(people):
            people[group].append(face)
        else:
            left_out.append(LeftOut(face.path, face.box, "too_few", reason))
    digits = max(4, len(str(len(people))))
    return Sorting({f"person-{n:0{digits}}": faces for n, faces in enumerate(people, 1)}, left_out, threshold)
