"""Step 3: turn and scale a face so that its five landmarks lie on the template that embedders are trained on."""

from collections.abc import Sequence

from PIL import Image

from virtface_models.detectors.detector import Sighting
from virtface_models.errors import InvalidRequest
from virtface_models.faces import CROP_SIZE, Box
from virtface_models.imaging.geometry import Placement, fit
from virtface_models.imaging.photo import Photo

TEMPLATE = (38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j, 70.7299 + 92.2041j)
"""Eyes, nose tip and mouth corners in the crop, each pair from the viewer's left."""


def crop_placement(landmarks: Sequence[complex]) -> Placement:
    return fit(landmarks, TEMPLATE)


def align(photo: Photo, landmarks: Sequence[complex]) -> Image.Image:
    return warp(photo, crop_placement(landmarks), CROP_SIZE)


def warp(photo: Photo, placement: Placement, side: int, *, finest: int = 1) -> Image.Image:
    """The square of the photo at `placement`, black beyond its edges, from pixels reduced by at least `finest`."""
    corners = [placement.to_photo(side * corner) for corner in (0, 1, 1j, 1 + 1j)]
    xs, ys, rim = [c.real for c in corners], [c.imag for c in corners], max(abs(placement.step), finest) + 1
    # Reducing first averages the pixels that the warp would skip, which would turn fine detail into noise.
    bounds = (min(xs) - rim, min(ys) - rim, max(xs) + rim, max(ys) + rim)
    part, where = photo.view(max(int(abs(placement.step)), finest), bounds)
    origin, step = where.to_view(placement.origin), placement.step / where.step
    # Rounding drops the noise of the fit, so that a ready crop comes through untouched.
    matrix = [round(value, 9) for value in (step.real, -step.imag, origin.real, step.imag, step.real, origin.imag)]
    return part.transform((side, side), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)


def as_aligned(photo: Photo) -> Sighting:
    """The face of a ready crop: square, or the older 96×112 kind, which is the middle of the square."""
    if not 0.8 <= photo.width / photo.height <= 1.02:
        raise InvalidRequest(
            f"An aligned crop is square, but this image is {photo.width}×{photo.height}. "
            "Leave out `aligned`, so that the face is found and aligned."
        )
    where = Placement(complex((photo.width - photo.height) / 2), photo.height / CROP_SIZE)
    landmarks = tuple(where.to_photo(point) for point in TEMPLATE)
    return Sighting(complex(photo.width, photo.height) / 2, photo.width, photo.height, landmarks, 1.0)


def box_of(face: Sighting, photo: Photo) -> Box:
    """The level box around a face that may be turned, cut to the photo."""
    step = crop_placement(face.landmarks).step
    width, height = (face.height, face.width) if abs(step.imag) > abs(step.real) else (face.width, face.height)
    left, right = (min(max(face.center.real + side, 0), photo.width) for side in (-width / 2, width / 2))
    top, bottom = (min(max(face.center.imag + side, 0), photo.height) for side in (-height / 2, height / 2))
    return Box(*(round(float(value), 1) for value in (left, top, right - left, bottom - top)))
