"""Stored crops are PNG. Being lossless, they give another model the very pixels that the first one saw."""

import base64
import io

import numpy as np
from PIL import Image

from virtface_models.faces import CROP_SIZE, Pixels

MEDIA_TYPE = "image/png"


def encode_crop(crop: Pixels) -> bytes:
    file = io.BytesIO()
    Image.fromarray(crop).save(file, "PNG", compress_level=1)
    return file.getvalue()


def crop_url(crop: Pixels) -> str:
    return png_url(encode_crop(crop))


def png_url(png: bytes) -> str:
    return f"data:{MEDIA_TYPE};base64,{base64.b64encode(png).decode()}"


def decode_crop(png: bytes | None) -> Pixels | None:
    """None if there is none, or it is damaged."""
    try:
        with Image.open(io.BytesIO(png or b""), formats=["PNG"]) as image:
            return np.asarray(image.convert("RGB")) if image.size == (CROP_SIZE, CROP_SIZE) else None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None
