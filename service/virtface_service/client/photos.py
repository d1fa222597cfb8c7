"""Whatever the caller has, as a request's body."""

import base64
import io
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
from PIL import ExifTags, Image

from virtface_models.embedding import Embedding
from virtface_models.errors import InvalidImage, InvalidRequest, ModelMismatch
from virtface_models.faces import Pixels

Photo: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Image.Image | Pixels

_PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")


def body_of(fields: Sequence[tuple[str, Photo | Embedding]], beside: Mapping[str, Any]) -> dict[str, Any]:
    """httpx's arguments: multipart, or JSON where there is an embedding. Files are read now, so a retry is whole."""
    models = {source.model for _, source in fields if isinstance(source, Embedding)}
    if not models:
        texts = {k: v if isinstance(v, str) else json.dumps(v, allow_nan=False) for k, v in beside.items()}
        # A file's name may be a person's, and the server has no use for it.
        return {"data": texts, "files": [(field, ("photo", _bytes_of(source, field))) for field, source in fields]}
    if len(models) > 1:
        raise ModelMismatch(f"The embeddings come from different models: {sorted(models)}. Send the photos instead.")
    values: dict[str, list[Any]] = {}
    for field, source in fields:
        if isinstance(source, Embedding):
            values.setdefault(field.replace("image", "embedding"), []).append(source.tolist())
        else:
            values.setdefault(field, []).append(base64.b64encode(_bytes_of(source, field)).decode())
    return {"json": {"model": models.pop(), **beside} | {k: v if len(v) > 1 else v[0] for k, v in values.items()}}


def _bytes_of(photo: object, field: str) -> bytes:
    if isinstance(photo, str | os.PathLike):
        try:
            return Path(photo).read_bytes()
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InvalidRequest(
                f"Cannot read {str(photo)[:200]}: {cause}. Give a photo's path.", field=field
            ) from error
    if isinstance(photo, np.ndarray):
        if photo.dtype != np.uint8 or photo.ndim < 2 or photo.shape[2:] not in ((), (3,), (4,)) or not photo.size:
            found = f"{photo.shape} of {photo.dtype}"
            raise InvalidImage(f"An array must be height × width × RGB of uint8, not {found}.", field=field)
        photo = Image.fromarray(np.ascontiguousarray(photo))
    if isinstance(photo, Image.Image):
        return _png_of(photo)
    data = photo.read() if hasattr(photo, "read") and not isinstance(photo, io.TextIOBase) else photo
    if not isinstance(data, bytes | bytearray | memoryview):
        kinds = "a path, bytes, a binary file, a PIL image or an RGB array"
        raise InvalidRequest(f"A photo is {kinds}, not {type(data).__name__}.", field=field)
    return bytes(data)


def _png_of(image: Image.Image) -> bytes:
    """Lossless, and with the orientation, so that the server sees what it would see in the file."""
    image.load()
    turn = Image.Exif()
    turn[ExifTags.Base.Orientation] = image.getexif().get(ExifTags.Base.Orientation, 1)
    file = io.BytesIO()
    if image.mode in _PNG_MODES:
        image.save(file, "PNG", compress_level=1, exif=turn)
    else:
        image.save(file, "TIFF", exif=turn)
    return file.getvalue()
