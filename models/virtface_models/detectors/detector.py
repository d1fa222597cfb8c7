"""What every detector offers, and what it sees before that is confirmed, aligned and embedded."""

import cmath
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from PIL import Image

from virtface_models.imaging.geometry import Placement

FAINTEST = 0.5
"""A plain call of a detector reports nothing below this confidence."""
GLIMPSED = 0.3
"""A survey reports down to this one. A face that was reduced to a few dozen pixels may score no more."""
MOST_HINTS = 96
"""From one pass."""


class Sighting(NamedTuple):
    """`width` and `height` are the face's own, whichever way it is turned."""

    center: complex
    width: float
    height: float
    landmarks: tuple[complex, ...]
    confidence: float

    @property
    def size(self) -> float:
        return float((self.width * self.height) ** 0.5)

    @property
    def roll(self) -> float:
        """Clockwise, in radians: across the eyes and mouth, and square to the way from one to the other."""
        left_eye, right_eye, _, left_mouth, right_mouth = self.landmarks
        across, down = right_eye - left_eye + right_mouth - left_mouth, left_mouth + right_mouth - left_eye - right_eye
        return cmath.phase(across - 1j * down)

    def stands_at(self, roll: float) -> bool:
        return abs(math.remainder(self.roll - roll, math.tau)) < math.pi / 6

    def in_photo(self, view: Placement) -> "Sighting":
        scale, landmarks = abs(view.step), tuple(view.to_photo(point) for point in self.landmarks)
        return Sighting(view.to_photo(self.center), self.width * scale, self.height * scale, landmarks, self.confidence)

    def same_place(self, other: "Sighting") -> bool:
        """A small face in front of a much larger one, such as an ID card's, is a face of its own."""
        smaller, larger = sorted((self.size, other.size))
        return abs(self.center - other.center) < (smaller + larger) / 4 and larger < 3 * smaller


def distinct(sightings: Iterable[Sighting]) -> list[Sighting]:
    """The surest sighting of each face, surest first."""
    kept: list[Sighting] = []
    for sighting in sorted(sightings, key=lambda s: -s.confidence):
        if not any(sighting.same_place(other) for other in kept):
            kept.append(sighting)
    return kept


class Hint(NamedTuple):
    """Where a small face may be that is too faint to be a sighting: it may be tiny, or turned."""

    strength: float
    center: complex


Survey: TypeAlias = tuple[list[Sighting], Callable[[], list[Hint]]]


class Detector(ABC):
    name: str
    gives_hints = False

    def __call__(self, image: Image.Image) -> list[Sighting]:
        """What may be an upright face in an RGB image, surest first."""
        return self.survey(image, FAINTEST)[0]

    @abstractmethod
    def survey(self, image: Image.Image, least: float) -> Survey:
        """The same down to the confidence `least`, and a function that works out the hints of that pass."""


def detect_in_each(detector: Detector, images: Sequence[Image.Image], side: int) -> list[list[Sighting]]:
    """What is seen in each image, in its own pixels. None is larger than `side`.

    They take one pass, as on a contact sheet. A pass for each would cost more than their pixels do.
    """
    if not images:
        return []
    rows = min(len(images), 2)
    sheet = Image.new("RGB", (-(-len(images) // rows) * side, rows * side))
    for number, image in enumerate(images):
        sheet.paste(image, (number // rows * side, number % rows * side))
    seen: list[list[Sighting]] = [[] for _ in images]
    for face in detector(sheet):
        column, row = int(face.center.real // side), int(face.center.imag // side)
        if column >= 0 and 0 <= row < rows and (number := column * rows + row) < len(images):
            seen[number].append(face.in_photo(Placement(-side * complex(column, row), 1)))
    return seen
