"""Ready crops: aligned already, square, of any size. Reads them, and tells them from raw photos."""

import math
import random
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from virtface_models.detectors.detector import Detector
from virtface_models.detectors.select import load_detector
from virtface_models.errors import InvalidImage, InvalidRequest, VirtfaceError
from virtface_models.faces import CROP_SIZE, Pixels
from virtface_models.limits import Limits
from virtface_models.packs.catalog import detector_file
from virtface_models.pipeline.align import TEMPLATE, crop_placement
from virtface_models.pipeline.decode import open_photo

_LIMITS = Limits(megapixels=17)
_SAMPLE = 100
_BORDER = 24
# Distances are in pixels of the 112 px template. Aligned sets have a median near 3, faces merely cut out along
# their boxes near 9, and LFW's photos near 15. A single aligned crop of a turned face may reach 10.
_TYPICAL, _FAR = 5.5, 10.0
_FAR_SHARE = 0.1


def decode_crop(source: Path | bytes) -> Image.Image:
    with open_photo(source, _LIMITS) as photo:
        if photo.width != photo.height:
            raise InvalidImage(f"The image is {photo.width}×{photo.height}, and an aligned crop is square.")
        return photo.view(1)[0].convert("RGB")


def scaled(crop: Image.Image, size: int) -> Pixels:
    """With the filter that serving uses."""
    return np.asarray(crop.resize((size, size), Image.Resampling.BILINEAR))


@dataclass
class FolderCrops:
    root: Path
    photos: list[tuple[str, Path]]
    skipped: list[tuple[str, str]]
    is_aligned: Callable[[Image.Image], bool] | None = None
    """May turn down single files."""

    def __len__(self) -> int:
        return len(self.photos)

    def name(self, index: int) -> str:
        return self.photos[index][1].relative_to(self.root).as_posix()

    def crop(self, index: int, size: int) -> tuple[str, Pixels]:
        person, path = self.photos[index]
        crop = decode_crop(path)
        if self.is_aligned and not self.is_aligned(crop):
            raise InvalidImage("The photo lies among aligned crops, but is none. Align it with `virtface prepare`.")
        return person, scaled(crop, size)


def crop_check(
    count: int, photo_at: Callable[[int], Path | bytes], *, presumed: bool = False
) -> Callable[[Image.Image], bool] | None:
    """None for raw photos. For ready crops, a check of each one, which detects only at sizes not yet vouched for.

    Where the detector finds the face tells them apart. Shape alone cannot: photos may be square. Where it finds
    none, they are crops only if that is `presumed`.
    """
    detector = load_detector(detector_file())
    by_width: defaultdict[int, list[float]] = defaultdict(list)
    faceless = 0
    for index in random.Random(0).sample(range(count), min(_SAMPLE, count)):
        try:
            with open_photo(photo_at(index), Limits()) as photo:
                square = photo.width == photo.height
                distance = _distance(photo.view(photo.width // CROP_SIZE)[0], detector) if square else math.inf
        except VirtfaceError:
            continue  # it is reported later, with the other skipped files
        if distance is None:
            faceless += 1
        else:
            by_width[photo.width].append(distance)
    distances = [distance for group in by_width.values() for distance in group]
    if distances and not _are_aligned(distances):
        return None
    if faceless > len(distances) and not presumed:
        raise InvalidRequest(
            f"No face was found in {faceless} of {faceless + len(distances)} sampled images, so it is unknown whether "
            "they are aligned crops. If they are, add --set data.aligned=true; if not, --set data.aligned=false."
        )
    trusted = {width for width, group in by_width.items() if len(group) >= 10 and _are_aligned(group)}

    def is_aligned(crop: Image.Image) -> bool:
        return crop.width in trusted or ((distance := _distance(crop, detector)) is not None and distance < _FAR)

    return is_aligned


def _are_aligned(distances: list[float]) -> bool:
    return bool(np.median(distances) < _TYPICAL and np.mean(np.greater(distances, _FAR)) <= _FAR_SHARE)


def _distance(square: Image.Image, detector: Detector) -> float | None:
    """How far aligning the image would move its landmarks, or None where no face is seen."""
    crop = square.convert("RGB").resize((CROP_SIZE, CROP_SIZE), Image.Resampling.BILINEAR)
    distances = []
    # Detectors expect some room around a face.
    for face in detector(ImageOps.expand(crop, _BORDER)):
        placement = crop_placement([point - _BORDER * (1 + 1j) for point in face.landmarks])
        distances.append(float(np.mean([abs(placement.to_photo(point) - point) for point in TEMPLATE])))
    return min(distances, default=None)
