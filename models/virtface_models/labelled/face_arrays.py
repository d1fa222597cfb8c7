"""Faces as an .npz file of plain arrays, a row for each face, that loads without pickle."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from virtface_models.errors import InvalidRequest
from virtface_models.faces import Face, Floats, Quality
from virtface_models.packs.pack import Pack

FORMAT_VERSION = 1
"""A reader passes over arrays that it does not know, so adding one keeps the version."""

_QUALITY = dict.fromkeys(("size", "sharpness", "exposure", "yaw", "pitch", "roll"), "float32") | {"usable": "bool"}


@contextmanager
def face_arrays(target: Path, pack: Pack) -> Iterator[Callable[[Path, Sequence[Face]], None]]:
    """Yields what adds a photo's faces. A bad `target` fails at once, and it is replaced only by a finished file."""
    if target.suffix.lower() != ".npz" or target.is_dir():
        raise InvalidRequest(f"{target} must name an .npz file. For JSON Lines, leave out --out and redirect.")
    paths: list[str] = []
    rows: list[Floats] = []
    qualities: list[Quality] = []

    def add(path: Path, faces: Sequence[Face]) -> None:
        for face in faces:
            paths.append(str(path))
            qualities.append(face.quality)
            rows.append(np.r_[astuple(face.box), np.ravel(face.landmarks), face.confidence, face.embedding].astype("f"))

    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".embed-") as folder:
        yield add
        table = np.array(rows, np.float32).reshape(-1, 15 + pack.dimension)
        partial = Path(folder, "faces.npz")
        with partial.open("wb") as file:
            np.savez(
                file,
                format_version=FORMAT_VERSION,
                model=pack.id,
                paths=np.array(paths, str),
                boxes=table[:, :4],
                landmarks=table[:, 4:14].reshape(-1, 5, 2),
                confidences=table[:, 14],
                embeddings=table[:, 15:],
                quality=_records(qualities),
            )
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)


def _records(qualities: Sequence[Quality]) -> NDArray[np.void]:
    """With the JSON's names. `flags` holds the codes, between spaces."""
    columns = {name: np.array([getattr(each, name) for each in qualities], kind) for name, kind in _QUALITY.items()}
    columns["flags"] = np.array([" ".join(flag.code for flag in each.flags) for each in qualities], str)
    return np.array([*zip(*columns.values(), strict=True)], [(name, each.dtype) for name, each in columns.items()])
