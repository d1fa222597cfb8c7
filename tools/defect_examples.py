"""Examples for the defects net, each made from one photo: faces with known damage, and pictures that are no face."""

import cmath
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from tools.spectrum import by_band, spectrum
from virtface_models.evaluation import degrade
from virtface_models.imaging.geometry import Placement
from virtface_models.pipeline.align import crop_placement
from virtface_models.pipeline.assess import Reading

T = TypeVar("T")
Example = tuple[Image.Image, Reading]
"""A grey crop and what the net should say of it. NaN is not asked."""
UNASKED = Reading(*[np.nan] * len(Reading._fields))

_SIZE, _MIDDLE = (112, 112), 56 + 66j
_BLURS = (degrade.blur, degrade.blur, degrade.motion, degrade.motion, degrade.small, degrade.small)
_SENSORS = (degrade.noise, degrade.compressed, degrade.compressed, degrade.dark, degrade.bright, degrade.pixelated)


def example(photo: Image.Image, landmarks: Sequence[complex], random: Generator, *, sunglasses: bool) -> Example:
    place, kind = crop_placement(landmarks), random.random()
    if kind < 0.8:
        return _damaged(_varied(_cut_out(photo, place), photo, random), photo, random, 0.8 * sunglasses)
    if kind < 0.87:
        picture, no_face, misplaced = _cut_out(photo, _misplaced(place, photo, random)), np.nan, 1.0
    else:
        make = _pick((_texture, _pattern, _drawing, _muzzle, _muzzle), random)
        picture, no_face, misplaced = make(photo, place, random), 1.0, np.nan
    return _worn(picture, random), UNASKED._replace(no_face=no_face, misplaced=misplaced)


def as_seen(photo: Image.Image, landmarks: Sequence[complex], random: Generator) -> Image.Image:
    """A crop of whatever the detector took for a face."""
    return _worn(_varied(_cut_out(photo, crop_placement(landmarks)), photo, random), random)


def _worn(picture: Image.Image, random: Generator) -> Image.Image:
    if random.random() < 0.3:
        picture = _pick(_BLURS + _SENSORS, random)(picture, random.uniform(0, 0.4), random)
    grey = _jittered(picture, random).convert("L")
    return _framed(grey, random)[0] if random.random() < 0.15 else grey


def _damaged(face: Image.Image, photo: Image.Image, random: Generator, eyes: float) -> Example:
    mouth = cut = 0.0
    if random.random() < 0.12:
        strength = random.random()
        face, eyes = _glinting(degrade.sunglasses(face, strength, random), face, random), 0.55 + 0.45 * strength
    elif random.random() < 0.03:
        box = np.array([16, 42, 96, 62]) + random.normal(0, 3, 4)
        face, eyes = _patched(face, box, photo, random), 1.0
    if random.random() < 0.1:
        strength = random.random()
        face, mouth = degrade.mask(face, strength, random), 0.55 + 0.45 * strength
    elif random.random() < 0.05:
        top = random.uniform(60, 82)
        box = np.array([random.uniform(0, 32), top, random.uniform(80, 112), random.uniform(106, 130)])
        face, mouth = _patched(face, box, photo, random), 0.55 + 0.45 * (82 - top) / 22
    soft = _pick(_BLURS, random)(face, random.uniform(0, 1.0), random) if random.random() < 0.42 else face
    seen = soft
    if random.random() < 0.35:
        seen = _pick((*_SENSORS, _speckled, _flattened), random)(soft, random.random(), random)
    elif random.random() < 0.45:
        seen = degrade.noise(soft, random.uniform(-0.1, 0.15), random)
    if random.random() < 0.2:
        seen = degrade.compressed(seen, random.uniform(-0.6, 0), random)
    stages = _jittered(Image.merge("RGB", [each.convert("L") for each in (face, soft, seen)]), random)
    grey, strength = stages.getchannel("B"), random.random()
    if random.random() < 0.1:
        grey, cut = _pick((degrade.cut_brow, degrade.cut_chin), random)(grey, strength, random), 0.25 + 0.75 * strength
    elif random.random() < (0.5 if mouth else 0.2):
        grey, cut = _framed(grey, random)
    return grey, Reading(*_losses(*np.asarray(stages).transpose(2, 0, 1)), eyes, mouth, cut, 0, 0, 0, 0)


def _framed(grey: Image.Image, random: Generator) -> tuple[Image.Image, float]:
    """The black margins of a tight portrait, and the level of `cut` at which `degrade` would take as much."""
    left, top, right, bottom = random.random(4) ** 0.7 * [24, 24, 24, 8] * random.uniform(0.3, 1.5)
    frame = Image.new("L", _SIZE)
    ImageDraw.Draw(frame).rectangle((left, top, 112 - right, 112 - bottom), 255)
    lost = max((top - 20) / 28, (bottom - 6) / 26)
    return ImageChops.darker(grey, frame.rotate(random.normal(0, 5))), 0.25 + 0.75 * lost if lost > 0 else 0.0


def _glinting(shaded: Image.Image, face: Image.Image, random: Generator) -> Image.Image:
    """Real lenses mirror their surroundings."""
    lenses = np.asarray(ImageChops.difference(shaded, face).convert("L")) > 6
    lights = random.random(random.integers(6, 30, 2), np.float32) ** random.uniform(1, 8) * 200 * random.random() ** 2
    return _image(np.asarray(shaded) + (lenses * np.asarray(Image.fromarray(lights).resize(_SIZE)))[..., None])


def _losses(sharp: np.ndarray, soft: np.ndarray, seen: np.ndarray) -> tuple[float, float]:
    """Blur is the share of the sharp face's waves that is gone, and noise the share of what came in their place."""
    before, between, after = (spectrum(each) for each in (sharp, soft, seen))
    after = after / max(np.vdot(between, after).real / (np.vdot(between, between).real + 1), 0.01)
    energy = by_band(abs(before) ** 2)[:6] + 1
    kept = by_band((after * before.conj()).real)[:6] / energy
    lost = 1 - kept.clip(0, 1).mean(axis=0)
    foreign = (by_band(abs(after) ** 2)[:6] - kept**2 * energy).clip(0).sum(axis=1)
    noise = np.sqrt(foreign / (foreign + energy.sum(axis=1))).mean()
    return float(lost.mean() + lost.max()) / 2, float(noise)


def _varied(face: Image.Image, photo: Image.Image, random: Generator) -> Image.Image:
    """What is no defect: a darker or lighter skin against the same surroundings, a headscarf, a crisper camera."""
    oval = Image.new("L", _SIZE)
    ImageDraw.Draw(oval).ellipse((np.array([18, 18, 94, 118]) + random.normal(0, 3, 4)).tolist(), 255)
    if random.random() < 0.35:
        gain, gamma = random.uniform(0.4, 1.1), random.uniform(0.7, 1.6)
        toned = face.point([round(min(255 * gain * (value / 255) ** gamma, 255)) for value in range(256)] * 3)
        face = Image.composite(toned, face, oval.filter(ImageFilter.BoxBlur(4)))
    if random.random() < 0.06:
        face = Image.composite(face, _cloth(photo, random), oval.filter(ImageFilter.BoxBlur(1)))
    if random.random() < 0.3:
        face = face.filter(ImageFilter.UnsharpMask(random.uniform(0.6, 1.5), int(random.integers(40, 200)), 0))
    return face.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else face


def _speckled(crop: Image.Image, strength: float, random: Generator) -> Image.Image:
    """Coarse grain, dead pixels or scan lines."""
    side = int(random.integers(40, 113))
    shape = _pick([(side, side), (side, side), (side, 1)], random)
    grain = random.standard_normal(shape, np.float32) ** _pick((1, 1, 3), random)
    grain = np.asarray(Image.fromarray(grain / grain.std()).resize(_SIZE))
    return _image(np.asarray(crop) + (4 + 26 * strength) * grain[..., None])


def _flattened(crop: Image.Image, strength: float, random: Generator) -> Image.Image:
    """Haze, or few grey levels."""
    if random.random() < 0.5:
        return degrade.noise(_image(np.asarray(crop) * (0.5 - 0.4 * strength) + random.uniform(60, 125)), -0.08, random)
    step = round(20 + 50 * strength)
    return crop.point([value // step * step for value in range(256)] * 3)


def _misplaced(place: Placement, photo: Image.Image, random: Generator) -> Placement:
    kind = random.random()
    if kind < 0.3:
        return Placement(0j, photo.width / 112)
    scale, angle, shift = random.uniform(0.9, 1.3), random.normal(0, 0.15), random.uniform(0, 12)
    if kind < 0.7:
        scale = random.uniform(1.5, 3) if kind < 0.62 else random.uniform(0.35, 0.6)
    elif kind < 0.85:
        angle = random.uniform(0.7, 2 * np.pi - 0.7)
    else:
        shift = random.uniform(22, 60)
    step = place.step * cmath.rect(scale, angle)
    return Placement(place.to_photo(_MIDDLE + cmath.rect(shift, random.uniform(0, 7))) - step * _MIDDLE, step)


def _texture(photo: Image.Image, place: Placement, random: Generator) -> Image.Image:
    """A piece of the photo's rim: hair, clothes or background."""
    room = min(photo.size) - (side := random.uniform(0.12, 0.3) * min(photo.size)) - 0.01
    along, across = random.uniform(0, room), _pick((0, room), random)
    left, top = (along, across) if random.random() < 0.4 else (across, along)
    return photo.resize(_SIZE, Image.Resampling.BILINEAR, (left, top, left + side, top + side))


def _pattern(photo: Image.Image, place: Placement, random: Generator) -> Image.Image:
    shape = np.exp(random.uniform(0, np.log(112), 2) if random.random() < 0.4 else [random.uniform(0.7, 5.2)] * 2)
    cells = random.uniform(-1, 1, (*np.minimum(shape, 112).astype(int), 3)) * random.uniform(0, 200)
    return _image(cells + random.uniform(30, 220)).resize(_SIZE, _pick(list(Image.Resampling), random))


def _drawing(photo: Image.Image, place: Placement, random: Generator) -> Image.Image:
    picture, ink = _cloth(photo, random), _grey(0, 70, random)
    draw, line = ImageDraw.Draw(picture), int(random.integers(1, 5))
    draw.ellipse(_around(56, 62, *random.uniform(38, 58, 2)), _grey(110, 255, random), ink, line)
    eye, white = random.uniform(2, 8, 2), random.uniform(1, 2.2)
    for x in (38, 74):
        draw.ellipse(_around(x, 52, *eye * white), "white", ink)
        draw.ellipse(_around(x, 52, *eye), ink)
    draw.line((56, 72 - random.uniform(0, 16), 56 + random.normal(0, 4), 73), ink, line)
    _pick((draw.arc, draw.chord), random)(_around(56, 88, *random.uniform((12, 2), (24, 14))), 0, 180, ink, width=line)
    return picture


def _muzzle(photo: Image.Image, place: Placement, random: Generator) -> Image.Image:
    """What fools a detector: two round eyes and a snout, in fur."""
    coat = _cut_out(photo, place).filter(ImageFilter.GaussianBlur(random.uniform(5, 12)))
    coat = Image.blend(coat, _texture(photo, place, random), random.uniform(0, 0.8))
    coat = _image(np.asarray(coat) * random.uniform(0.3, 1.5))
    marks = coat.copy()
    draw = ImageDraw.Draw(marks)
    nose = (56 + random.normal(0, 5), random.uniform(68, 90))
    draw.ellipse(_around(nose[0], nose[1] + 3, *random.uniform(13, 28, 2)), _grey(10, 240, random))
    patch, size = _grey(0, 200, random), random.uniform(0, 18, 2)
    for x in (37, 75):
        draw.ellipse(_around(x, 51, *size), patch)
    ears = _grey(0, 200, random)
    for x in (random.uniform(-10, 12), random.uniform(100, 122)):
        draw.ellipse(_around(x, random.uniform(10, 60), *random.uniform((8, 15), (20, 45))), ears)
    coat = Image.blend(coat, marks.filter(ImageFilter.GaussianBlur(random.uniform(1, 5))), random.uniform(0.2, 1))
    draw, radius, glow = ImageDraw.Draw(coat), random.uniform(3, 7), _pick((0.15, 0.25, 0.6), random)
    iris, glint = _grey(0, 60, random), _grey(60, 255, random)
    for x, y in np.array([(38, 52), (74, 52)]) + random.normal(0, 1.5, (2, 2)):
        draw.ellipse(_around(x, y, radius * random.uniform(1, 1.3), radius), iris)
        draw.ellipse(_around(x, y, radius * glow, radius * glow), glint)
    width, ink = random.uniform(5, 15), _grey(0, 80, random)
    jaw = _around(nose[0], nose[1] + width, *random.uniform((10, 3), (24, 16)))
    _pick((draw.arc, draw.arc, draw.chord), random)(jaw, 0, 180, ink, width=int(random.integers(0, 4)))
    draw.ellipse(_around(*nose, width, width * random.uniform(0.6, 0.95)), ink)
    for side in (-0.4, 0.4):
        draw.ellipse(_around(nose[0] + side * width, nose[1] + 1, width / 5, width / 5), "black")
    fur = sum(
        np.asarray(Image.fromarray(random.standard_normal(shape, np.float32)).resize(_SIZE)) * random.uniform(0, 0.11)
        for shape in ((8, 8), (18, 24), random.integers(25, 90, 2))
    )
    return _image(np.asarray(coat.filter(ImageFilter.GaussianBlur(random.uniform(0.4, 1.6)))) * (1 + fur[..., None]))


def _patched(face: Image.Image, box: np.ndarray, photo: Image.Image, random: Generator) -> Image.Image:
    cover = Image.new("L", _SIZE)
    ImageDraw.Draw(cover).rounded_rectangle(box.round().tolist(), int(random.integers(0, 20)), 255)
    return Image.composite(_cloth(photo, random), face, cover)


def _cloth(photo: Image.Image, random: Generator) -> Image.Image:
    plain = Image.new("RGB", _SIZE, _grey(0, 255, random))
    return Image.blend(
        plain, _pick((_texture, _pattern), random)(photo, Placement(0j, 1), random), random.random() ** 2
    )


def _jittered(crop: Image.Image, random: Generator) -> Image.Image:
    """Landmarks are less exact on a poor face."""
    if random.random() < 0.25:
        return crop
    step = cmath.rect(np.exp(random.normal(0, 0.06)), random.normal(0, 0.06))
    origin = 16 + 16j + _MIDDLE + complex(*random.normal(0, 2.2, 2)) - step * _MIDDLE
    padded = np.pad(np.asarray(crop), ((16, 16), (16, 16), (0, 0)), mode="reflect")
    return _cut_out(Image.fromarray(padded), Placement(origin, step))


def _cut_out(photo: Image.Image, place: Placement) -> Image.Image:
    origin, step = place.origin, complex(place.step)
    matrix = (step.real, -step.imag, origin.real, step.imag, step.real, origin.imag)
    return photo.transform(_SIZE, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)


def _around(x: float, y: float, width: float, height: float) -> tuple[float, ...]:
    return x - width, y - height, x + width, y + height


def _grey(darkest: int, lightest: int, random: Generator) -> tuple[int, ...]:
    return (int(random.integers(darkest, lightest + 1)),) * 3


def _image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _pick(choices: Sequence[T], random: Generator) -> T:
    return choices[random.integers(len(choices))]
