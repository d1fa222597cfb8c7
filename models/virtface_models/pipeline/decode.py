"""Step 1: a path, bytes, file, PIL image or array to a `Photo`, within the limits."""

import base64
import io
import math
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, TypeAlias
from urllib.parse import unquote

import numpy as np
from PIL import ExifTags, Image

from virtface_models.cpus import available_cpus
from virtface_models.errors import InvalidImage, InvalidRequest, TooLarge, VirtfaceError
from virtface_models.faces import Pixels
from virtface_models.imaging.formats import format_of, open_header
from virtface_models.imaging.jpeg import MOST_SCANS, has_several_scans, scans, top_of, with_end_marker
from virtface_models.imaging.memory import PICTURE, decoding_bytes, return_freed_memory
from virtface_models.imaging.photo import Photo
from virtface_models.limits import LONGEST_SIDE, Budget, Limits

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Image.Image | Pixels

SMALLEST_SIDE = 16
_BLOCK_ROWS = 32
_ORDINARY_BYTES = 64_000_000
# One for the process, whose memory all its engines share.
_MEMORY = Budget(max(Limits().memory, _ORDINARY_BYTES * available_cpus()))

# Broken metadata is expected input, and Pillow would print a warning for each such photo.
warnings.filterwarnings("ignore", module=r"PIL\.TiffImagePlugin")


@contextmanager
def open_photo(source: Source, limits: Limits) -> Iterator[Photo]:
    """The photo's memory is set aside until the block ends, and a photo for which too little is left waits."""
    if isinstance(source, np.ndarray):
        source = _from_array(source)
    data = None if isinstance(source, Image.Image) else read_source(source, limits.image_bytes)
    kind = "image" if data is None else format_of(data)
    with _decoding(kind):
        image = source if isinstance(source, Image.Image) else open_header(data or b"")
        _check_size(image, limits)
        memory = decoding_bytes(image, data) if data else image.width * image.height * PICTURE
    if memory > limits.memory:
        raise TooLarge(
            f"This {kind} of {image.width}×{image.height} pixels takes {memory / 1e6:,.0f} MB to decode, over the "
            f"limit of {limits.memory / 1e6:,.0f} MB. Scale it down, or save it as an ordinary JPEG."
        )
    with _MEMORY.reserve(memory):
        try:
            if data and kind == "JPEG":
                with closing(_JpegDecoder(data, image)) as decoder:
                    yield Photo(image, _orientation(image), decoder)
            else:
                with _decoding(kind):
                    image.load()
                    if data:  # WebP's and AVIF's would keep their copies of the picture, even once it is closed
                        vars(image).pop("_decoder", None)
                    photo = Photo(image, _orientation(image), lambda _factor, _rows: (image, 1))
                yield photo
        finally:
            if data:
                image.close()
            if memory > _ORDINARY_BYTES:
                return_freed_memory()


def decode_base64(text: str) -> bytes:
    """Bare or as a `data:` URL; standard or URL-safe; wrapped in lines or not; padded or not."""
    text = text.strip()
    if re.match(r"(?i)(?:https?|file|ftp|s3)://", text):
        raise InvalidImage("This is a URL, and none is ever fetched. Send the image itself, as base64.")
    if text[:5].lower() == "data:":
        text = unquote(text.partition(",")[2])
    try:
        letters = text.encode("ascii").translate(bytes.maketrans(b"-_", b"+/"), b" \t\r\n").rstrip(b"=")
        return base64.b64decode(letters + b"=" * (-len(letters) % 4), validate=True)
    except ValueError:
        raise InvalidImage("The image is not valid base64. Encode the file's bytes, bare or as a data: URL.") from None


def preview_jpeg(source: Source, longest_side: int, limits: Limits) -> tuple[bytes, int, int]:
    """An upright JPEG that any browser shows, with the width and height of the photo as shown."""
    with open_photo(source, limits) as photo:
        shrink = max(photo.width / longest_side, photo.height / longest_side, 1)
        size = (max(round(photo.width / shrink), 1), max(round(photo.height / shrink), 1))
        preview = photo.view(int(shrink))[0].resize(size, Image.Resampling.BILINEAR)
    preview.info.clear()
    file = io.BytesIO()
    preview.save(file, "JPEG", quality=88)
    return file.getvalue(), photo.width, photo.height


class _JpegDecoder:
    """A JPEG decodes much faster at a half, a quarter or an eighth, so it is decoded no finer than is asked for.

    Once all of it has been decoded, a finer decoding may also stop below the rows that are asked for.
    """

    def __init__(self, data: bytes, header: Image.Image) -> None:
        with _decoding("JPEG"):
            self._in_one_scan = not has_several_scans(data, header)
            if not self._in_one_scan and next(islice(scans(data), MOST_SCANS, None), None):
                raise TooLarge(f"The JPEG has over {MOST_SCANS} scans; a photo has about ten. Save it again.")
        self._data = data
        self._image = header
        self._height = header.height
        self._factor = 0
        self._top: tuple[Image.Image, int, int] | None = None

    def __call__(self, factor: int, rows: int) -> tuple[Image.Image, int]:
        if 0 < self._factor <= factor:
            return self._image, self._factor
        with _decoding("JPEG"):
            if self._factor and self._in_one_scan and not self._top and rows < 0.75 * self._height:
                # The last block of rows is left unused, as it gets its colour without the rows below.
                usable = math.ceil(rows / _BLOCK_ROWS) * _BLOCK_ROWS
                top = open_header(top_of(self._data, min(usable + _BLOCK_ROWS, self._height)))
                self._top = top, self._load(top, factor), usable
            if self._top and self._top[1] <= factor and rows <= self._top[2]:
                return self._top[:2]
            if self._factor:  # the coarser pictures stay open, as a view may be that very image
                self._image, self._top = open_header(self._data), None
            try:
                self._factor = self._load(self._image, factor)
            except OSError:
                self.close()
                self._data = with_end_marker(self._data)
                self._image = open_header(self._data)
                self._factor = self._load(self._image, factor)
        return self._image, self._factor

    def close(self) -> None:
        self._image.close()
        self._top = None

    def _load(self, image: Image.Image, factor: int) -> int:
        width, height = image.size
        factor = min(factor, 8)
        image.draft(None, (max(width // factor, 1), max(height // factor, 1)))
        # In one block, as the decoder takes a slower path near the end of each.
        image.decodermaxblock = len(self._data)  # type: ignore[attr-defined]
        image.load()
        return round(width / image.width) if width > height else round(height / image.height)


def read_source(source: object, limit: int) -> bytes:
    """The bytes of a path or a binary file, if they are at most `limit`."""
    if isinstance(source, str | os.PathLike):
        try:
            with Path(source).open("rb") as file:
                data = file.read(min(os.fstat(file.fileno()).st_size or limit, limit) + 1)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InvalidRequest(f"Cannot read {os.fspath(source)[:200]}: {cause}. Give a photo's path.") from error
    else:
        data = source.read(limit + 1) if hasattr(source, "read") else source  # type: ignore[assignment]
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InvalidRequest(
            f"A photo is a path, bytes, a binary file, a PIL image or an RGB array, not {type(data).__name__}."
        )
    if len(data) > limit:
        raise TooLarge(f"The image is over the limit of {limit / 2**20:g} MiB. Send a smaller file.")
    return bytes(data)


def _from_array(array: Pixels) -> Image.Image:
    if array.dtype != np.uint8 or not (array.ndim == 2 or array.shape[2:] in ((3,), (4,))) or not array.size:
        raise InvalidImage(f"An array must be height × width × RGB of uint8, not {array.shape} of {array.dtype}.")
    return Image.fromarray(np.ascontiguousarray(array))


def _check_size(image: Image.Image, limits: Limits) -> None:
    size = f"The image is {image.width}×{image.height} pixels"
    if image.width * image.height > limits.megapixels * 1e6:
        raise TooLarge(f"{size}, over the limit of {limits.megapixels:g} megapixels. Scale it down.")
    if min(image.size) < SMALLEST_SIDE:
        raise InvalidImage(f"{size}, too small to show a face. Each side needs at least {SMALLEST_SIDE}.")
    if max(image.size) > LONGEST_SIDE:
        raise TooLarge(f"{size}, and no side may be over {LONGEST_SIDE}. Scale it down.")


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # a viewer shows a photo with broken EXIF as it is stored
        return 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


@contextmanager
def _decoding(kind: str) -> Iterator[None]:
    try:
        yield
    except VirtfaceError:
        raise
    except (MemoryError, Image.DecompressionBombError) as error:
        raise TooLarge(f"The {kind} needs more memory than there is to decode it. Scale it down.") from error
    except Exception as error:  # the readers raise almost anything on damaged input
        raise InvalidImage(f"The {kind} is damaged or cut off. Send the whole file, or save it again.") from error
