"""A model pack: a folder with an ONNX embedder and its manifest. It is all that passes from training to serving."""

import hashlib
import os
import secrets
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Final

from pydantic import ValidationError

from virtface_models.errors import InvalidPack, InvalidRequest
from virtface_models.packs.curves import CAUTIOUS, Calibration, PairCurves
from virtface_models.packs.manifest import FORMAT_VERSION, Manifest, Preprocessing, first_problem

__all__ = ["Manifest", "Pack", "Preprocessing", "require_empty", "write_pack"]

MANIFEST: Final = "manifest.json"
EMBEDDER: Final = "embedder.onnx"
MOST_BYTES: Final = 1 << 30


@dataclass(frozen=True)
class Pack:
    manifest: Manifest
    weights: Path

    @classmethod
    def load(cls, folder: str | Path) -> "Pack":
        folder = Path(folder)
        for name in (MANIFEST, EMBEDDER):
            if not (folder / name).is_file():
                raise InvalidPack(
                    f"{folder} is no pack: it lacks {name}. `virtface train` and `virtface models import` write packs."
                )
        pack = cls(Manifest.read(folder / MANIFEST), folder / EMBEDDER)
        pack._check_hash(file_hash(pack.weights))
        return pack

    @cached_property
    def id(self) -> str:
        return self.manifest.pack_id()

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def dimension(self) -> int:
        return self.manifest.dimension

    @cached_property
    def current(self) -> Manifest:
        """What decisions go by. `manifest` stays as it was written, since a stored pack is known by its hash."""
        return self.manifest.current()

    @property
    def calibration(self) -> Calibration | None:
        return self.current.calibration

    @cached_property
    def calibration_id(self) -> str | None:
        return self.calibration.id if self.calibration else None

    @property
    def pair_curves(self) -> PairCurves:
        return self.current.pair_curves or CAUTIOUS

    def graph(self) -> bytes:
        """What a runtime compiles: float32 ONNX with one input, one output and a free batch axis."""
        from virtface_models.packs import graphs  # onnx is slow to import, and listing packs needs none of it

        model = graphs.runnable(self._stored())
        graphs.require_shapes(model, size=self.manifest.input.size, dimension=self.dimension)
        return bytes(model.SerializeToString())

    def copy_to(self, folder: str | Path) -> "Pack":
        return _write(Path(folder), self.manifest, self._stored())

    def remeasured(self, folder: str | Path, **changes: object) -> "Pack":
        """Write the same weights, and so the same id, as a new pack. `changes` to its manifest count unless None."""
        manifest = _manifest(**dict(self.manifest) | {k: v for k, v in changes.items() if v is not None})
        return _write(Path(folder), manifest, self._stored())

    def _stored(self) -> bytes:
        data = self.weights.read_bytes()
        self._check_hash(hashlib.sha256(data).hexdigest())
        return data

    def _check_hash(self, found: str) -> None:
        if found != self.manifest.files[EMBEDDER]:
            raise InvalidPack(
                f"{self.weights} does not have the hash that its manifest states, so it is damaged or was replaced. "
                "Copy or export the pack again."
            )


def write_pack(folder: str | Path, onnx_bytes: bytes, *, half: bool = False, **fields: Any) -> Pack:
    """Write a whole pack or nothing. `fields` are those of the manifest that the weights do not tell.

    `half` stores the weight matrices as float16; they still run as float32.
    """
    from virtface_models.packs import graphs

    if half:
        onnx_bytes = graphs.narrowed(onnx_bytes)
    dimension = graphs.dimension_of(graphs.runnable(onnx_bytes), size=fields["input"].size)
    files = {EMBEDDER: hashlib.sha256(onnx_bytes).hexdigest()}
    manifest = _manifest(format_version=FORMAT_VERSION, dimension=dimension, files=files, **fields)
    return _write(Path(folder), manifest, onnx_bytes)


def require_empty(folder: Path) -> None:
    """Lets a command refuse its output folder before the long work, not after."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidRequest(f"{folder} already exists, and a pack is never overwritten. Choose a new folder.")


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _manifest(**fields: Any) -> Manifest:
    try:
        return Manifest.model_validate(fields, extra="forbid")
    except ValidationError as error:
        raise InvalidRequest(f"The pack cannot be written: {first_problem(error)}.") from None


def _write(folder: Path, manifest: Manifest, weights: bytes) -> Pack:
    require_empty(folder)
    # An empty folder that is already there may be a mount point, which cannot be replaced. It is filled instead.
    in_place = folder.is_dir()
    staging = (folder if in_place else folder.parent) / f".pack-{secrets.token_hex(6)}"
    staging.mkdir(parents=True)
    try:
        for name, data in ((EMBEDDER, weights), (MANIFEST, manifest.model_dump_json(indent=1).encode() + b"\n")):
            with (staging / name).open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        if in_place:
            for name in (EMBEDDER, MANIFEST):  # the manifest comes last: without it the folder is no pack
                (staging / name).rename(folder / name)
        else:
            staging.rename(folder)
    except OSError:
        if not in_place:
            require_empty(folder)  # another process got there first
        raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return Pack(manifest, folder / EMBEDDER)
