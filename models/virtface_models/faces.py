"""What the engine finds in a photo. Coordinates are pixels of the photo as a viewer shows it."""

import struct
from dataclasses import astuple, dataclass
from typing import Annotated, Any, Literal, Self, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, GetPydanticSchema, PlainSerializer, SkipValidation, WithJsonSchema

from virtface_models.answer import HIDDEN, Answer, absent_if_none, like
from virtface_models.embedding import Embedding

Floats: TypeAlias = NDArray[np.float32]
Pixels: TypeAlias = NDArray[np.uint8]
"""Height × width × RGB, with a leading axis for a batch."""

CROP_SIZE = 112

FlagCode: TypeAlias = Literal[
    # On a face's quality
    "small",
    "blurred",
    "dark",
    "bright",
    "turned",
    "tipped",
    "covered",
    "cut_off",
    "doubtful_face",
    "not_aligned",
    # On a verification or an identified face
    "both_poor",
    "alike",
    "crowded",
    "same_picture",
    "several_faces",
    "named_twice",
    "not_live",
    # On an enrolment
    "resembles_other",
    "unlike_own",
]

_STORED_DEFECTS = struct.Struct("8B")
# A newer server may send a code that this release does not know. OpenAPI still lists the known ones.
_ANY_CODE = GetPydanticSchema(lambda _, of: of(str), lambda _, __: {"type": "string", "enum": [*get_args(FlagCode)]})


@dataclass(frozen=True)
class Flag:
    """`code` is for programs, and `detail` for people. Only `resembles_other` has a `person` and a `similarity`."""

    code: Annotated[FlagCode, _ANY_CODE]
    detail: str
    person: Annotated[str | None, absent_if_none("Whom the face resembles.")] = None
    similarity: Annotated[float | None, absent_if_none("How closely.")] = None


@dataclass(frozen=True)
class Defects:
    """What is wrong with a crop, whichever pack embeds it: each from 0 to 1, in the 255 steps that are stored."""

    blur: float = 0
    noise: float = 0
    eyes: float = 0
    mouth: float = 0
    cut: float = 0
    doubt: float = 0
    """That it shows an aligned human face at all."""
    faint: float = 0
    """Lack of contrast, as in darkness or haze."""
    turn: float = 0
    """The head's yaw, where 1 is a full profile."""

    @property
    def doubtful(self) -> bool:
        return self.doubt > 0.5

    def to_bytes(self) -> bytes:
        return _STORED_DEFECTS.pack(*(round(255 * level) for level in astuple(self)))

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        return cls(*(step / 255 for step in _STORED_DEFECTS.unpack(stored)))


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
    flags: tuple[Flag, ...] = ()


class Liveness(Answer):
    """`live` and `score` are null, with a `detail`, where the face cannot be judged. Only a live face can match."""

    live: Annotated[bool | None, like(True)]
    score: Annotated[float | None, like(0.98, f"From 0 to 1. {HIDDEN}")] = None
    threshold: Annotated[float, like(0.5)]
    detail: Annotated[str | None, like(None)] = None

    def __bool__(self) -> bool:
        """Otherwise `if face.liveness:` would admit every print."""
        return self.live is True


_POINTS = [[102.4, 112.0], [149.7, 113.1], [126.5, 139.8], [105.3, 160.2], [145.9, 161.0]]
_MEASURES = {"size": 104.6, "sharpness": 0.82, "exposure": 0.55, "yaw": -4.1, "pitch": 2.3, "roll": 0.8}
_Box = Annotated[Box, like({"x": 71.2, "y": 58.9, "width": 104.6, "height": 135.1})]
_Landmarks = Annotated[tuple[tuple[float, float], ...], like(_POINTS, "Eyes, nose and mouth corners.")]
_Confidence = Annotated[float, like(0.94)]
_Quality = Annotated[
    Quality, like(_MEASURES | {"usable": True, "warnings": [], "flags": []}, "Enrolment needs a `usable` face.")
]
Flags = Annotated[tuple[Flag, ...], like([])]
CropUrl = Annotated[
    str | None, absent_if_none("With `?crops=true`: the crop's data: URL.", serialization_alias="crop", repr=False)
]


class PerhapsFace(Answer):
    """These are absent where an embedding stood in for the photo."""

    box: _Box | None = None
    landmarks: _Landmarks | None = None
    confidence: _Confidence | None = None
    quality: _Quality | None = None
    liveness: Annotated[Liveness | None, absent_if_none("Present where it was checked.")] = None
    faces_seen: Annotated[int | None, absent_if_none("How many faces the image holds, where one was chosen.")] = None
    frames: Annotated[int | None, absent_if_none("Of a burst: how many frames decided.")] = None
    best_frames: Annotated[tuple[int, ...] | None, absent_if_none("Of a burst: best first, counted from 0.")] = None
    last_frame: Annotated[int | None, absent_if_none("Of a burst: the last with this face, which `box` is in.")] = None


class ShownFace(PerhapsFace):
    """In pixels of the image as a viewer shows it."""

    box: _Box
    landmarks: _Landmarks
    confidence: _Confidence
    quality: _Quality
    crop_url: CropUrl = None

    @property
    def not_live(self) -> Flag | None:
        """Set on a face that was checked and did not pass. Such a face matches nobody."""
        if self.liveness is None or self.liveness.live:
            return None
        return Flag("not_live", self.liveness.detail or "The face seems to be on a print or a screen.")

    def shown(self) -> dict[str, Any]:
        """The fields that an answer about this face repeats."""
        return {name: getattr(self, name) for name in ShownFace.model_fields}


class EmbeddedFace(ShownFace):
    embedding: Annotated[
        Embedding,
        PlainSerializer(lambda embedding: embedding.tolist(), when_used="json"),
        WithJsonSchema({"type": "array", "items": {"type": "number"}}),
        like([0.0713, -0.1284, 0.0352], "Of unit length, with the model's dimension."),
    ] = Field(repr=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EmbeddedFace) and self.shown() == other.shown()

    def __hash__(self) -> int:
        return hash(self.landmarks)


class Face(EmbeddedFace):
    """As the engine gives it. The further fields never leave the process."""

    crop: SkipValidation[Pixels] = Field(exclude=True, repr=False)
    defects: Defects = Field(default=Defects(), exclude=True, repr=False)
    ambiguous: bool = Field(default=False, exclude=True)
    """It was chosen as the dominant face, but another came close."""


@dataclass(frozen=True)
class Template:
    """What is compared: a unit vector, with its `face` unless an embedding stood in for the photo."""

    vector: Floats
    face: Face | None = None
    share: float = 1
    """Its part of the wanted error rate, where one person may be judged more than once."""

    @classmethod
    def of(cls, face: Face) -> Self:
        return cls(face.embedding.vector, face)

    @property
    def defects(self) -> Defects | None:
        return self.face.defects if self.face else None
