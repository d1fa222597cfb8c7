"""Step 4: how well a face can be matched, and what to do about it."""

import math
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from virtface_models.detectors.detector import Sighting
from virtface_models.faces import Defects, Flag, FlagCode, Floats, Pixels, Quality
from virtface_models.pipeline.align import crop_placement
from virtface_models.runtime.network import Network
from virtface_models.runtime.onnx_runtime import OnnxRuntimeNetwork

WEIGHTS = Path(__file__).with_name("defects.onnx")
"""Written by tools/fit_defects.py."""
ASSESSMENT = 2
"""Stored with each face. When it rises, a migration must have the stored faces assessed anew."""
_INNER_FACE = np.s_[36:104, 28:84]
# In pixels of the crop: where the nose's tip lies, from the middle of eyes and mouth, and how far it stands out.
_NOSE_AT_REST, _NOSE_DEPTH = 2.5j, 20
# In heights from eyes to mouth: the detector's spacing of the eyes in full profile, and the nose's reach for each more.
_EYES_IN_PROFILE, _NOSE_REACH = 0.3, 0.6
# The log-odds of "no face" past which a face is doubtful. A bar is worse for a person than a raised threshold.
_DOUBTFUL = 1.0
_FULL_CONTRAST = 20


class Reading(NamedTuple):
    """The levels of `Defects`, then log-odds: that this is no human face, that it is a face out of place, and that
    its picture was squeezed to half the face's width or height."""

    blur: float
    noise: float
    eyes: float
    mouth: float
    cut: float
    no_face: float
    misplaced: float
    narrow: float
    flat: float


def read_defects(crop: Image.Image) -> Reading:
    """By a small net, which sees grey values scaled to one contrast, so neither colour nor brightness."""
    return Reading(*_network()(np.asarray(crop.convert("L"))[None])[0].tolist())


@cache
def _network() -> Network:
    return OnnxRuntimeNetwork(WEIGHTS.read_bytes(), one_shape=True)


def assess(
    crop: Image.Image, face: Sighting, reading: Reading | None = None, *, aligned: bool = False
) -> tuple[Quality, Defects]:
    """With `aligned`, no detector has vouched for the crop."""
    inner, reading = np.asarray(crop.convert("L"))[_INNER_FACE].astype(np.float32), reading or read_defects(crop)
    brightness, contrast = _mean_and_deviation(inner)
    size, exposure, sharpness = face.width, brightness / 255, _sharpness(inner)
    yaw, pitch, roll = _pose(face)
    doubt = max(reading.no_face, reading.misplaced) if aligned else reading.no_face - _DOUBTFUL
    defects = with_turn(_defects(reading, doubt, contrast), yaw)
    # The net's levels mean nothing for a picture that is no face.
    seen = Defects() if defects.doubtful else defects
    failed: list[tuple[FlagCode, str, bool]] = []
    details: dict[FlagCode, list[str]] = {}

    def warn(code: FlagCode, warning: str, unusable: bool = False) -> None:
        failed.append((code, warning, unusable))
        details.setdefault(code, []).append(warning)

    if defects.doubtful and aligned:
        cure = "Send it as an ordinary photo, so that the face is found."
        warn("not_aligned", f"The picture is not an aligned crop of a face. {cure}", True)
    elif defects.doubtful:
        warn("doubtful_face", "This may not be a human face. Send a clear photo of a person, from the front.", True)
    if size < 40:
        warn("small", f"The face is only {size:.0f} pixels wide. Move closer, or send a larger photo.", size < 20)
    if sharpness < 0.15 or seen.blur > 0.35:
        unusable = sharpness < 0.1 or seen.blur > 0.75
        warn("blurred", "The face is blurred. Hold the camera still and focus on the face.", unusable)
    if seen.noise > (0.55 if abs(yaw) > 45 else 0.3):  # A side view's sharp outline reads as noise.
        warn("blurred", "Noise or heavy compression hides the face's detail. Add light, or send the original photo.")
    if exposure < 0.12:
        warn("dark", "The face is too dark. Add light from the front.", exposure < 0.05)
    if exposure > 0.88:
        warn("bright", "The face is washed out. Use less light, or no flash.", exposure > 0.94)
    if abs(yaw) > 45:
        warn("turned", "The head is turned to the side. Look at the camera.", abs(yaw) > 70)
    if abs(pitch) > 35:
        warn("tipped", "The head is tipped up or down. Hold the camera at eye level.")
    if seen.eyes > 0.5:
        warn("covered", "The eyes are covered. Take off sunglasses.")
    if seen.mouth > 0.5:
        warn("covered", "The mouth is covered. Take off a mask or a scarf.")
    if seen.cut > 0.45:
        warn("cut_off", "The brow or the chin is cut off. Step back, so that the whole face shows.")
    quality = Quality(
        size=round(size, 1),
        sharpness=round(sharpness, 3),
        exposure=round(exposure, 3),
        yaw=round(yaw, 1),
        pitch=round(pitch, 1),
        roll=round(roll, 1),
        usable=not any(unusable for _, _, unusable in failed),
        warnings=tuple(warning for _, warning, _ in failed),
        flags=tuple(Flag(code, " ".join(warnings)) for code, warnings in details.items()),
    )
    return quality, defects


def measure_defects(crop: Pixels) -> Defects:
    """Of a crop alone, which does not tell how far the head is turned."""
    picture = Image.fromarray(crop)
    reading = read_defects(picture)
    _, contrast = _mean_and_deviation(np.asarray(picture.convert("L"))[_INNER_FACE].astype(np.float32))
    return _defects(reading, reading.no_face - _DOUBTFUL, contrast)


def with_turn(defects: Defects, yaw: float) -> Defects:
    return replace(defects, turn=round(255 * min(abs(yaw) / 90, 1)) / 255)


def _defects(reading: Reading, doubt: float, contrast: float) -> Defects:
    """In the steps that are stored, so that a face is judged alike before and after. `doubt` is in log-odds."""
    chance, faint = (1 + math.tanh(doubt / 2)) / 2, max(1 - contrast / _FULL_CONTRAST, 0)
    levels = (reading.blur, reading.noise, reading.eyes, reading.mouth, reading.cut, chance, faint)
    return Defects(*(round(255 * level) / 255 for level in levels))


def _mean_and_deviation(grey: Floats) -> tuple[float, float]:
    """NumPy's own `mean` and `std` take several times as long on so few pixels."""
    mean = float(grey.sum()) / grey.size
    centred = grey - mean
    return mean, math.sqrt(float(np.vdot(centred, centred)) / grey.size)


def _sharpness(grey: Floats) -> float:
    """Slopes over 2 pixels against slopes over 8, along the worse axis: blur evens them out, and light cancels."""
    ratios = []
    for near, far in (
        (grey[2:] - grey[:-2], grey[8:] - grey[:-8]),
        (grey[:, 2:] - grey[:, :-2], grey[:, 8:] - grey[:, :-8]),
    ):
        ratios.append(math.sqrt(float(np.vdot(near, near)) / near.size / (float(np.vdot(far, far)) / far.size + 1e-3)))
    return min(max((min(ratios) - 0.25) / 0.45, 0.0), 1.0)


def _pose(face: Sighting) -> tuple[float, float, float]:
    """Rough angles. As a head turns, the nose's offset soon stops growing, but the eyes keep drawing together."""
    left_eye, right_eye, nose, left_mouth, right_mouth = face.landmarks
    offset = nose - (left_eye + right_eye + left_mouth + right_mouth) / 4
    down = (left_mouth + right_mouth - left_eye - right_eye) / 2 or 1j
    spacing = max(abs((right_eye - left_eye) / down) - _EYES_IN_PROFILE, 0)
    yaw = math.atan2((offset * 1j / down).real, _NOSE_REACH * spacing)
    lean = (offset / crop_placement(face.landmarks).step - _NOSE_AT_REST) / _NOSE_DEPTH
    return math.degrees(yaw), math.degrees(math.atan(-lean.imag)), math.degrees(face.roll)
