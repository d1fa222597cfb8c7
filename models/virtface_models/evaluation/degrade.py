"""What poor cameras and poor moments do to an aligned crop. Each takes a strength from 0 to 1."""

import io
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from virtface_models.faces import CROP_SIZE

Degradation: TypeAlias = Callable[[Image.Image, float, Generator], Image.Image]

_SIZE = (CROP_SIZE, CROP_SIZE)


def blur(crop: Image.Image, strength: float, random: Generator) -> Image.Image:
    return crop.filter(ImageFilter.GaussianBlur(0.5 + 4.5 * strength))


def grain(crop: Image.Image, strength: float, random: Generator) -> Image.Image:
    """Blur under sensor noise, which hides it from a measure of the finest detail."""
    return _noisy(np.asarray(blur(crop, strength, random)), random.uniform(3, 9), random)


def motion(crop: Image.Image, strength: float, random: Generator, angle: float | None = None) -> Image.Image:
    angle = random.uniform(0, math.pi) if angle is None else angle
    reach = 1.5 + 10.5 * strength
    padded = np.pad(np.asarray(crop), ((12, 12), (12, 12), (0, 0)), mode="edge")
    steps = np.linspace(-reach, reach, round(2 * reach) + 1)
    total = np.zeros((*_SIZE, 3), np.uint16)
    for x, y in (12 + np.outer(steps, (math.cos(angle), math.sin(angle)))).round().astype(int).tolist():
        total += padded[y : y + CROP_SIZE, x : x + CROP_SIZE]
    return Image.fromarray((total // len(steps)).astype(np.uint8))


def small(crop: Image.Image, strength: float, random: Generator) -> Image.Image:
    """A distant face, from 64 pixels wide down to 13."""
    side = round(80 * 0.2**strength)
    shrunk = crop.resize((side, side), Image.Resampling.BICUBIC)
    return _jpeg(shrunk, int(random.integers(70, 96))).resize(_SIZE, Image.Resampling.BILINEAR)


def pixelated(crop: Image.Image, strength: float, random: Generator) -> Image.Image:
    side = round(48 * 0.3**strength)
    return crop.resize((side, side), Image.Resampling.BOX).resize(_SIZE, Image.Resampling.NEAREST)


def compressed(crop: Image.Image, strength: float, random: Generator) -> Image.Image:
    side, margin = int(random.integers(80, 140)), int(random.integers(8))
    framed = crop.resize((side, side), Image.Resampling.BICUBIC).crop((-margin, -margin, side, side))
    box = (margin, margin, margin + side, margin + side)
    return _jpeg(framed, round(25 * 0.12**strength)).resize(_SIZE, Image.Resampling.BILINEAR, box)


def noise(crop: Image.Image, strength: float, random: Generator) -> Image.Image:
    return _noisy(np.asarray(crop), 5 + 40 * strength, random)


def dark(crop: Image.Image, strength: float, random: Generator) -> Image.Image:
    return _noisy(np.asarray(crop) * np.float32(0.4 * 0.12**strength), random.uniform(1.5, 4), random)


def bright(crop: Image.Image, strength: float, random: Generator) -> Image.Image:
    pixels = np.asarray(crop, np.float32)
    return _clipped(pixels * ((200 + 250 * strength) / max(float(pixels[36:104, 28:84].mean()), 1)))


def sunglasses(crop: Image.Image, strength: float, random: Generator) -> Image.Image:
    cover = Image.new("L", _SIZE)
    draw, opacity = ImageDraw.Draw(cover), round(min(170 + 170 * strength, 255))
    width, height = (11 + 6 * strength) * random.uniform(0.9, 1.1), (7 + 7 * strength) * random.uniform(0.85, 1.15)
    y, corner = 52 + random.normal(0, 1), height * random.uniform(0.4, 1)
    draw.line((38, y - 2, 74, y - 2), opacity, int(random.integers(1, 5)))
    for x in (37.5, 74.5):
        lens = (x - width, y - height, x + width, y + height)
        if corner > 0.7 * height:
            draw.ellipse(lens, opacity)
        else:
            draw.rounded_rectangle(lens, int(corner), opacity)
    return _covered(crop, cover, random.uniform(0, 40) + random.uniform(0, 10, 3), random)


def mask(
    crop: Image.Image, strength: float, random: Generator, colour: NDArray[np.float64] | None = None
) -> Image.Image:
    cover, top, side = Image.new("L", _SIZE), 80 - 21 * strength, random.uniform(12, 24)
    outline = np.array(
        [(side, top + 6), (56, top), (112 - side, top + 6), (104 - side, 102), (56, 118), (side + 8, 102)]
    )
    ImageDraw.Draw(cover).polygon((outline + random.normal(0, 1.5, outline.shape)).ravel().tolist(), 255)
    if colour is None:
        colour = random.uniform(20, 235) + random.uniform(-20, 20, 3)
    return _covered(crop, cover, colour, random)


def cut_brow(crop: Image.Image, strength: float, random: Generator) -> Image.Image:
    """Alignment fills what lies beyond the photo's edge with black."""
    return _blackened(crop, 20 + 28 * strength, 0, random)


def cut_chin(crop: Image.Image, strength: float, random: Generator) -> Image.Image:
    return _blackened(crop, 106 - 26 * strength, CROP_SIZE, random)


def _noisy(pixels: NDArray[np.uint8 | np.float32], spread: float, random: Generator) -> Image.Image:
    return _clipped(spread * random.standard_normal(pixels.shape, np.float32) + pixels)


def _clipped(pixels: NDArray[np.floating]) -> Image.Image:
    return Image.fromarray((pixels + 0.5).clip(0, 255).astype(np.uint8))


def _jpeg(image: Image.Image, quality: int) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def _covered(crop: Image.Image, cover: Image.Image, colour: NDArray[np.float64], random: Generator) -> Image.Image:
    folds = 1 + random.normal(0, random.uniform(0, 0.12), (int(random.integers(3, 24)), 4, 1))
    cloth = _clipped(folds * colour).resize(_SIZE, Image.Resampling.BILINEAR)
    return Image.composite(cloth, crop, cover.filter(ImageFilter.BoxBlur(0.5)))


def _blackened(crop: Image.Image, edge: float, end: int, random: Generator) -> Image.Image:
    cut, tilt = crop.copy(), random.normal(0, 4)
    ImageDraw.Draw(cut).polygon((0, end, 0, edge - tilt, CROP_SIZE, edge + tilt, CROP_SIZE, end), "black")
    return cut
