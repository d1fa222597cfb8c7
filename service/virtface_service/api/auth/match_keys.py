"""What a `match` key may ask and see: decisions about photos, and nothing else.

A score lets a stolen door key climb towards an enrolled face, one small change at a time, and a threshold of its own
choosing gives the score away by bisection. These are allowlists, so that nothing new reaches such a key by default.
"""

from collections.abc import Iterable
from typing import Any

from virtface_models.errors import Forbidden
from virtface_models.faces import Flag
from virtface_models.pipeline.compare import Verification
from virtface_service.answers import Identification, IdentifiedFace

_SIDED = [f"{name}{side}" for name in ("face", "face_at", "aligned", "liveness") for side in ("", "_a", "_b")]
_OPTIONS = frozenset({*_SIDED, "search", "min_face", "crops", "size", "gallery"})
_FLAGS = frozenset({"same_picture", "several_faces", "named_twice", "not_live"})


def _fields(*names: str, **nested: Any) -> dict[str, Any]:
    return dict.fromkeys(names, True) | nested


_THRESHOLD = _fields("threshold", "false_match_rate", "extrapolated")
_PACK = _fields("model", "calibration_id")
_BURST = _fields("frames", "best_frames", "last_frame")
_FACE = _BURST | _fields(
    "box", "landmarks", "confidence", "quality", "faces_seen", "crop_url", liveness={"live", "threshold", "detail"}
)
_VERIFICATION = _PACK | _fields("match", "same_picture", "frames", face_a=_FACE, face_b=_FACE)
_IDENTIFIED_FACE = _FACE | {"match": {"person"}}


def check_options(names: Iterable[str]) -> None:
    for name in names:
        if name not in _OPTIONS:
            name = name[:64]
            raise Forbidden(f"A `match` key cannot set `{name}`. Leave it out, or use a `read` key.", field=name)


def verification(answer: Verification, *, of_pair: bool) -> Verification:
    """A raised threshold and its rate track scores, so the unraised ones stand in their place."""
    assert answer.unraised
    flags = _shown(answer.flags, both_poor=of_pair or answer.match)
    hidden = [flag.detail for flag in answer.flags if flag not in flags]
    return Verification(
        **answer.model_dump(include=_VERIFICATION, exclude_unset=True, by_alias=False),
        **answer.unraised.model_dump(include=_THRESHOLD),
        flags=flags,
        warnings=tuple(warning for warning in answer.warnings if not any(detail in warning for detail in hidden)),
    )


def identification(answer: Identification) -> Identification:
    unraised = answer.model_dump(include=_THRESHOLD)
    faces = tuple(
        IdentifiedFace(
            **face.model_dump(include=_IDENTIFIED_FACE, exclude_unset=True, by_alias=False),
            **unraised,
            flags=_shown(face.flags, both_poor=face.match is not None),
        )
        for face in answer.faces
    )
    return Identification(**answer.model_dump(include=_PACK), **unraised, faces=faces)


def _shown(flags: Iterable[Flag], *, both_poor: bool) -> tuple[Flag, ...]:
    """Short of a match, `both_poor` would tell which of the enrolled faces is the nearest."""
    return tuple(flag for flag in flags if flag.code in _FLAGS or (both_poor and flag.code == "both_poor"))
