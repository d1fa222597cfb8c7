"""Any pixel format to 8-bit sRGB, as a viewer shows it."""

import io
from collections.abc import Callable
from functools import cache

import numpy as np
from PIL import Image, ImageFilter

_PROFILE_MODES = {b"RGB ": "RGB", b"CMYK": "CMYK"}
# Codes of ITU-T H.273, and for each wide set of primaries the way from its linear light to sRGB's.
_PQ, _HLG = 16, 18
_TO_SRGB = {
    9: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    12: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]],
}
_WHITE_NITS, _KNEE = 203, 0.8


def eight_bit_converter(whole: Image.Image) -> Callable[[Image.Image], Image.Image]:
    """Returns what turns any part of `whole` into mode L, RGB or CMYK. Transparency lies on white."""
    if whole.mode.startswith(("I", "F")):
        scale = np.float32(255 / _white_level(whole))
        return lambda part: Image.fromarray(
            (np.nan_to_num(np.asarray(part, np.float32)) * scale + 0.5).clip(0, 255).astype(np.uint8)
        )
    if whole.has_transparency_data:
        return _on_white
    return lambda part: part if part.mode in ("L", "RGB", "CMYK") else part.convert("RGB")


def srgb_converter(whole: Image.Image) -> Callable[[Image.Image], Image.Image]:
    """Returns what takes an 8-bit part of `whole` to sRGB. A profile that is broken or does not fit is passed over."""
    profile = whole.info.get("icc_profile")
    mode = _PROFILE_MODES.get(profile[16:20]) if isinstance(profile, bytes) else None
    tags = whole.info.get("nclx_profile") or {}
    if not profile and tags.get("transfer_characteristics") in (_PQ, _HLG):
        table = _hdr_table(tags["transfer_characteristics"], tags["color_primaries"])
        return lambda part: _as_rgb(part).filter(table)
    if not profile or not mode or b"sRGB IEC61966" in profile:
        return _as_rgb
    from PIL import ImageCms

    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return _as_rgb
    return lambda part: transform.apply(part) if part.mode == mode else _as_rgb(part)


@cache
def _hdr_table(transfer: int, primaries: int) -> ImageFilter.Color3DLUT:
    """By the curves of ITU-R BT.2100. Paper white becomes nearly white, and what is brighter is pressed in above it."""
    signal = np.linspace(0, 1, 52)[np.indices((52, 52, 52))[::-1].reshape(3, -1).T]
    if transfer == _PQ:
        root = signal ** (1 / 78.84375)
        nits = 10_000 * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    else:
        scene = np.where(signal < 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        nits = 1000 * scene * (scene @ [[0.2627], [0.678], [0.0593]]) ** 0.2
    light = (nits @ np.transpose(_TO_SRGB.get(primaries, np.eye(3))) / _WHITE_NITS).clip(0)
    light = np.minimum(light, _KNEE) + (1 - _KNEE) * np.tanh((light - _KNEE).clip(0) / (1 - _KNEE))
    shown = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return ImageFilter.Color3DLUT(52, shown.astype(np.float32).ravel())


def _white_level(image: Image.Image) -> float:
    """Wide samples do not say what they span: 0 to 1, or 8, 10, 12, 14 or 16 bits."""
    width, height = image.size
    sparse = image.resize((min(width, 256), min(height, 256)), Image.Resampling.NEAREST)
    brightest = float(np.nan_to_num(np.asarray(sparse, np.float32), posinf=0).max())
    return next((level for level in (1, 255, 1023, 4095, 16383, 65535) if brightest <= level * 1.05), brightest)


def _on_white(part: Image.Image) -> Image.Image:
    part = part.convert("RGBA")
    paper = Image.new("RGB", part.size, "white")
    paper.paste(part, mask=part)
    return paper


def _as_rgb(part: Image.Image) -> Image.Image:
    return part if part.mode == "RGB" else part.convert("RGB")
