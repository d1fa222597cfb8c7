"""Step 2: find the faces."""

from virtface_models.photo import Photo
from virtface_models.sighting import Sighting
from virtface_models.yunet import Detector


def find_faces(photo: Photo, detector: Detector, most: int) -> list[Sighting]:
    factor = 1
    while photo.width * photo.height > 420_000 * factor**2:
        factor *= 2
    image, where = photo.view(factor)
    return sorted((s.in_photo(where) for s in detector(image) if s.confidence > 0.7), key=lambda s: -s.size)
