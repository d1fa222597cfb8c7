"""Where the detector alone is not enough, the net of defects has a say: masked faces, and squeezed frames."""

import math

from PIL import Image

from virtface_models.detectors.detector import Detector, Sighting
from virtface_models.imaging.photo import Photo
from virtface_models.pipeline.align import align
from virtface_models.pipeline.assess import Reading, read_defects
from virtface_models.pipeline.confirm import confirm, near_look

_SEEN_FROM_NEAR = 0.7
# In log-odds.
_SURELY_HUMAN, _SQUEEZED, _IN_SHAPE = -2.0, 5.0, -4.0


def vouched_for(photo: Photo, detector: Detector, guess: Sighting, *, alone: bool) -> Sighting | None:
    """A face that the detector gave up, if the net takes it for a person's. Unless it is `alone`, it must be masked."""

    def convinces(face: Sighting) -> bool:
        reading = read_defects(align(photo, face.landmarks))
        return reading.no_face < _SURELY_HUMAN and (alone or reading.mouth > 0.5)

    if not alone and not convinces(guess):
        return None
    face = near_look(photo, detector, guess)
    return face if face and face.confidence >= _SEEN_FROM_NEAR and convinces(face) else None


def cut_out(photo: Photo, face: Sighting, detector: Detector | None) -> tuple[Image.Image, Sighting, Reading]:
    """The aligned crop, the face as that shows it, and its reading. A `detector` gives a squeezed face its shape.

    Many recorders save frames at half their width or height, and strangers look alike in those.
    """
    crop = align(photo, face.landmarks)
    reading = read_defects(crop)
    if detector and max(reading.narrow, reading.flat) > _SQUEEZED:
        sideways = abs(math.sin(face.roll)) > abs(math.cos(face.roll))
        part, guess = _stretched(photo, face, *((2, 1) if (reading.narrow > reading.flat) != sideways else (1, 2)))
        if whole := confirm(part, detector, guess, [guess]):
            other, _, again = cut_out(part, whole, None)
            if max(again.narrow, again.flat) < _IN_SHAPE:
                return other, whole._replace(width=face.width), again
    return crop, face, reading


def _stretched(photo: Photo, face: Sighting, across: int, down: int) -> tuple[Photo, Sighting]:
    """The face's surroundings as a photo of their own, and where the face lies in that."""
    x, y, reach = face.center.real, face.center.imag, 2 * face.size
    part, where = photo.view(int(face.size / 112), (x - reach, y - reach, x + reach, y + reach))
    part = part.resize((part.width * across, part.height * down), Image.Resampling.BICUBIC)
    part.info.clear()  # Its colours are sRGB already.
    points = map(where.to_view, (face.center, *face.landmarks))
    center, *landmarks = (complex(point.real * across, point.imag * down) for point in points)
    size = face.size * 2**0.5 / abs(where.step)
    return Photo(part, 1, lambda _factor, _rows: (part, 1)), Sighting(center, size, size, (*landmarks,), 1)
