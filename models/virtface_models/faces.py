"""What the engine finds in a photo. Coordinates are pixels of the photo as a viewer shows it."""

from dataclasses import asdict, dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]
Pixels: TypeAlias = NDArray[np.uint8]
"""Height × width × RGB, with a leading axis for a batch."""

CROP_SIZE = 112


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Quality:
    """`size` is in pixels, angles are in degrees, `sharpness` and `exposure` run from 0 to 1."""

    size: float
    sharpness: float
    exposure: float
    yaw: float
    pitch: float
    roll: float
    usable: bool
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Face:
    box: Box
    landmarks: tuple[tuple[float, float], ...]
    confidence: float
    quality: Quality
    crop: Pixels = field(repr=False, compare=False)
    embedding: Floats = field(repr=False, compare=False)
    faces_seen: int | None = None
    """Set where this face was chosen as the photo's one face."""
    ambiguous: bool = False
    """It was chosen as the dominant face, but another came close."""

    def to_json(self, *, embedding: bool = False) -> dict[str, Any]:
        body = {
            "box": asdict(self.box),
            "landmarks": self.landmarks,
            "confidence": self.confidence,
            "quality": asdict(self.quality),
        }
        if self.faces_seen is not None:
            body["faces_seen"] = self.faces_seen
        if embedding:
            body["embedding"] = self.embedding.tolist()
        return body
