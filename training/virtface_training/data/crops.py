"""Ready crops: aligned already, square, of any size."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from virtface_models.errors import InvalidImage
from virtface_models.faces import Pixels
from virtface_models.limits import Limits
from virtface_models.pipeline.decode import open_photo

_LIMITS = Limits(megapixels=17)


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
