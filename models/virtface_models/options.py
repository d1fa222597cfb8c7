"""How a photo is to be read. Routes, commands and keywords each make this one value, which goes on whole."""

from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal, Self, TypeAlias, TypedDict, get_args

from virtface_models.errors import InvalidRequest
from virtface_models.limits import LONGEST_SIDE

FaceChoice: TypeAlias = Literal["dominant", "largest", "center", "only"]
Search: TypeAlias = Literal["thorough", "quick"]
Point: TypeAlias = tuple[float, float] | str
"""`(x, y)` or `"x,y"`, in the pixels that boxes refer to."""


@dataclass(frozen=True)
class PhotoOptions:
    face: FaceChoice | None = None
    """Which face is meant. Without a choice all of them are, or the dominant one where only one can be used."""
    aligned: bool = False
    """The image is a ready crop, so nothing is searched for."""
    liveness: bool = False
    search: Search = "thorough"
    """`quick` looks for upright faces only, as in a camera's frame."""
    min_face: int = 0
    """Faces under this many pixels wide are ignored, and cost no work."""
    strict: bool = False
    """Refuse a photo in which no face clearly dominates."""
    crops: bool = False
    """Give each face its `crop_url`."""
    face_at: Point | None = None
    """The face nearest this point is meant, whatever `face` says. `only` still refuses a second face."""

    def __post_init__(self) -> None:
        if self.face not in (None, *get_args(FaceChoice)):
            raise InvalidRequest(f"`face` must be dominant, largest, center or only, not {str(self.face)[:40]!r}.")
        if self.face_at is not None:
            _point(self.face_at)
            object.__setattr__(self, "face", "only" if self.face == "only" else "center")
        if self.search not in get_args(Search):
            raise InvalidRequest(f"`search` must be thorough or quick, not {str(self.search)[:40]!r}.")
        if not (isinstance(self.min_face, Real) and 0 <= self.min_face <= LONGEST_SIDE):
            raise InvalidRequest(
                f"`min_face` must be from 0 to {LONGEST_SIDE} pixels, not {str(self.min_face)[:40]!r}."
            )
        if self.face == "only" and (self.search == "quick" or self.min_face):
            option = "min_face" if self.min_face else "search=quick"
            raise InvalidRequest(
                f"face=only cannot be used with {option}, because a second face could go unseen. Leave out one of them."
            )

    @classmethod
    def of(cls, **given: Any) -> Self:
        """None stands for an option's default."""
        return cls(**{name: value for name, value in given.items() if value is not None})

    @classmethod
    def of_pair(cls, **given: Any) -> tuple[Self, Self]:
        """An option that ends with `_a` or `_b` is for that photo alone, and the others are for both."""
        both = {name: value for name, value in given.items() if not name.endswith(("_a", "_b"))}
        a, b = ({k[:-2]: v for k, v in given.items() if k.endswith(end) and v is not None} for end in ("_a", "_b"))
        return cls.of(**both | a), cls.of(**both | b)

    def for_one_face(self) -> Self:
        return self if self.face else replace(self, face="dominant")

    def center_of(self, width: int, height: int) -> complex:
        """The point of a photo by which its face is chosen."""
        return complex(width, height) / 2 if self.face_at is None else _point(self.face_at)


def _point(given: Point) -> complex:
    with suppress(TypeError, ValueError, OverflowError):
        x, y = map(float, given.split(",") if isinstance(given, str) else given)
        if 0 <= x <= LONGEST_SIDE and 0 <= y <= LONGEST_SIDE:
            return complex(x, y)
    detail = f"`face_at` must be x,y in pixels from the photo's top left, such as 320,180, not {str(given)[:40]!r}."
    raise InvalidRequest(detail, field="face_at")


class _SearchKeywords(TypedDict, total=False):
    search: Search
    min_face: int | None


class PhotoKeywords(_SearchKeywords, total=False):
    """`PhotoOptions`, as the engine and the clients take them."""

    face: FaceChoice | None
    face_at: Point | None
    aligned: bool
    liveness: bool


class PairKeywords(_SearchKeywords, total=False):
    face_a: FaceChoice
    face_b: FaceChoice
    face_at_a: Point | None
    face_at_b: Point | None
    aligned_a: bool
    aligned_b: bool
    liveness_a: bool
    liveness_b: bool
