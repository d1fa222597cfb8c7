"""A closer look at what may be a face: cut out, scaled to the detector's best size, and turned upright."""

import cmath
import math
from collections.abc import Sequence

from virtface_models.detectors.detector import Detector, Sighting, detect_in_each
from virtface_models.imaging.geometry import Placement
from virtface_models.imaging.photo import Photo
from virtface_models.imaging.views import turns
from virtface_models.pipeline.align import warp

SURE = 0.91
"""Nearly every clear upright face scores this, and nearly no face that is upside down."""
NEARLY_SURE = 0.89
"""What a face must score that shows only in a turned or softened picture."""
ACCEPTED = 0.85
"""What an upright face must score."""
LEVEL = math.radians(4)

_ACCEPTED_TWICE, _PROMISING = 0.8, 0.7
_NOISE = 0.02
_SIDE, _FACE_SIZE = 128, 72
_NEAR_SIDE, _NEAR_FACE_SIZE = 160, 128
# The detector's landmarks lean towards upright: they show about half of a tilt.
_OVERSHOOT = 1.7
# Up to this tilt, one look at the expected angle does as well as levelling step by step.
_SLIGHT = math.radians(10)
_MOST_LOOKS = 4
_FILLS = 0.92


def confirm(
    photo: Photo, detector: Detector, guess: Sighting, sure: Sequence[Sighting], *, upright: bool = False
) -> Sighting | None:
    """The face with better landmarks, or None where there is no face after all.

    `sure` faces show which way is up. With `upright`, no other way is tried.
    """
    ways_up = [0, *(face.roll for face in sure)]
    any_way = not upright and not any(face.stands_at(0) for face in sure)
    promising = None
    if not sure and guess.confidence < _ACCEPTED_TWICE:
        promising = _glance(photo, detector, guess, any_way=any_way)
        if not promising:
            return None
    if guess.confidence >= SURE and abs(guess.roll) < _SLIGHT:
        face = _look(photo, detector, guess, guess.roll * _OVERSHOOT)
        if face and face.confidence >= SURE and abs(face.roll - guess.roll * _OVERSHOOT) < LEVEL:
            return face
    best = _levelled(photo, detector, guess, guess.roll)
    if _score(best) < SURE and any_way:
        promising = promising or _glance(photo, detector, guess, any_way=True)
        looks = [_look(photo, detector, guess, guess.roll + eighth * math.pi / 4) for eighth in promising if eighth]
        if turned := max(looks, key=_score, default=None):
            turned = _levelled(photo, detector, turned, turned.roll)
            if _score(turned) >= min(_score(best) + _NOISE, SURE) and _accepted(turned, guess, ways_up):
                return turned
    return best if _accepted(best, guess, ways_up) else None


def near_look(photo: Photo, detector: Detector, guess: Sighting) -> Sighting | None:
    """A face that shows only in part needs more pixels, and less of the black beyond the photo's edge."""
    step = complex(guess.size / _NEAR_FACE_SIZE)
    where = Placement(guess.center - step * complex(_NEAR_SIDE, _NEAR_SIDE) / 2, step)
    return _seen_again(photo, detector, guess, where, _NEAR_SIDE)


def steadied(photo: Photo, detector: Detector, face: Sighting) -> Sighting:
    """Without the head's outline the landmarks waver, so a face that fills the frame gets the mean of three looks."""
    if face.size < _FILLS * math.sqrt(photo.width * photo.height) or not face.stands_at(0):
        return face
    looks = [face, *filter(None, (near_look(photo, detector, face), _levelled(photo, detector, face, face.roll)))]
    points = zip(*(look.landmarks for look in looks), strict=True)
    return face._replace(landmarks=tuple(sum(point) / len(looks) for point in points))


def _glance(photo: Photo, detector: Detector, guess: Sighting, *, any_way: bool) -> list[int]:
    """The eighths of a turn that deserve a look. It takes one pass at half the size, and decodes nothing more."""
    side = _SIDE // 2
    views = {}
    for eighth in range(2 if any_way else 1):
        where = _around(guess, guess.roll + eighth * math.pi / 4, side)
        views[eighth] = warp(photo, where, side, finest=photo.decoded_at), where
        if any_way:
            views.update(zip((eighth + 2, eighth + 6, eighth + 4), turns(views[eighth]), strict=True))
    sheet = detect_in_each(detector, [image for image, _ in views.values()], side)
    return [
        eighth
        for (eighth, (_, where)), seen in zip(views.items(), sheet, strict=True)
        if any(face.confidence >= _PROMISING and face.in_photo(where).same_place(guess) for face in seen)
    ]


def _levelled(photo: Photo, detector: Detector, guess: Sighting, angle: float) -> Sighting | None:
    best = None
    for _ in range(_MOST_LOOKS):
        face = _look(photo, detector, guess, angle)
        if face is None or face.confidence < _score(best) - _NOISE:
            break
        best = guess = face
        tilt = math.remainder(face.roll - angle, math.tau)
        if abs(tilt) < LEVEL / 2:
            break
        angle += tilt * _OVERSHOOT
    return best


def _look(photo: Photo, detector: Detector, guess: Sighting, angle: float) -> Sighting | None:
    return _seen_again(photo, detector, guess, _around(guess, angle, _SIDE), _SIDE)


def _seen_again(photo: Photo, detector: Detector, guess: Sighting, where: Placement, side: int) -> Sighting | None:
    seen = (face.in_photo(where) for face in detector(warp(photo, where, side)))
    return next((face for face in seen if face.same_place(guess)), None)


def _around(guess: Sighting, angle: float, side: int) -> Placement:
    step = cmath.rect(guess.size / _FACE_SIZE * _SIDE / side, angle)
    return Placement(guess.center - step * complex(side, side) / 2, step)


def _accepted(face: Sighting | None, guess: Sighting, ways_up: Sequence[float]) -> bool:
    """Each look and each turn is another chance to see a face in a pattern, so it raises the bar."""
    if face is None or not any(map(face.stands_at, ways_up)):
        return _score(face) >= NEARLY_SURE
    return face.confidence >= ACCEPTED or min(face.confidence, guess.confidence) >= _ACCEPTED_TWICE


def _score(face: Sighting | None) -> float:
    return face.confidence if face else 0
