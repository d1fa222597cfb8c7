"""Which of a photo's faces is meant, where one is needed."""

from collections.abc import Sequence

from virtface_models.detectors.detector import Sighting
from virtface_models.errors import MultipleFaces, NoFace
from virtface_models.options import FaceChoice

_CLEAR_LEAD = 1.4


def choose(faces: Sequence[Sighting], center: complex, choice: FaceChoice, *, strict: bool) -> tuple[Sighting, bool]:
    """The face, and whether the choice was clear. `center` is the photo's, or the point that was asked for."""
    if not faces:
        raise NoFace("No face was found. Send a photo that shows the whole face, sharp and at least 40 pixels wide.")
    if len(faces) == 1 or choice == "largest":
        return max(faces, key=lambda face: face.size), True
    if choice == "center":
        return min(faces, key=lambda face: abs(face.center - center)), True
    if choice == "only":
        raise MultipleFaces(f"The photo shows {len(faces)} faces, and face=only allows one. Crop it to that person.")

    def weight(face: Sighting) -> float:
        """A face in a corner counts as much as one of half its width in the middle."""
        return face.size * (1 - 0.5 * min(abs(face.center - center) / abs(center), 1))

    first, second = sorted(faces, key=weight, reverse=True)[:2]
    clear = weight(first) >= _CLEAR_LEAD * weight(second)
    if strict and not clear:
        raise MultipleFaces(
            f"The photo shows {len(faces)} faces and none clearly dominates. "
            "Crop it to one person, or choose with face=largest, face=center or face_at=x,y."
        )
    return first, clear


def outranked(face: Sighting, by: Sighting, center: complex, choice: FaceChoice) -> bool:
    """Whether `face` can neither be chosen nor make the choice unclear, whatever else is in the photo."""
    return choice != "only" and choose([face, by], center, choice, strict=False) == (by, True)
