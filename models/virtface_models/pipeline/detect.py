"""Step 2: find the faces. One clear face takes one pass; the rest is for when that finds none, or all are wanted.

Most of a camera's frames hold no face. So in what may be one, a finer pass is first tried only around the hints, where
the last pass saw the faintest trace of a face. In any large picture, the softened pass is first tried at half the size.
"""

import math
from collections.abc import Iterable, Sequence

from PIL import Image, ImageFilter

from virtface_models.detectors.detector import (
    FAINTEST,
    GLIMPSED,
    MOST_HINTS,
    Detector,
    Hint,
    Sighting,
    Survey,
    detect_in_each,
)
from virtface_models.errors import NoFace, TooLarge
from virtface_models.imaging import views
from virtface_models.imaging.geometry import Placement
from virtface_models.imaging.photo import Photo
from virtface_models.imaging.views import View
from virtface_models.options import PhotoOptions
from virtface_models.pipeline.choose import outranked
from virtface_models.pipeline.confirm import ACCEPTED, LEVEL, NEARLY_SURE, SURE, confirm, steadied
from virtface_models.pipeline.second_look import vouched_for

_LEAST_PIXELS, _CHEAP_PIXELS, _OVERVIEW_PIXELS, _FINEST_PIXELS = 128**2, 320**2, 420_000, 13_000_000
# Sizes in the pixels that the detector was given. A pass finds a `_PLAIN` face, and gives a hint of a `_FAINT` one.
_FAINT, _PLAIN, _SMALL, _CLEAR, _LARGE = 10, 20, 24, 48, 300
_WELL_MATCHED = 40
_PATCH = 64
_FRAME_PIXELS = 3840 * 2160
# Bounds the work on a picture that is full of things that look like faces at first.
_MOST_DOUBTS = 64
# Most photos pay in vain for the softened pass or for turns beside an upright face, so those follow up what is likely.
_WORTH_A_LOOK = 0.75


def overview_of(photo: Photo, wanted: PhotoOptions) -> View:
    """All of the photo, at a size that is quick to search."""
    allowed = min(int(wanted.min_face / _PLAIN), photo.factor_for(_LEAST_PIXELS))
    factor = max(photo.factor_for(_OVERVIEW_PIXELS), allowed)
    # Decoding a JPEG again costs more than decoding it a step too finely, and the next step is often needed.
    goes_finer = factor >= 8 or (factor >= 4 and wanted.search == "thorough" and wanted.min_face < 4 * _PLAIN)
    photo.decode(factor // 2 if goes_finer else factor)
    return photo.view(factor)


def find_faces(photo: Photo, overview: View, detector: Detector, most: int, wanted: PhotoOptions) -> list[Sighting]:
    """Largest first."""
    search, factor = _Search(photo, detector, most, wanted), int(abs(overview[1].step))
    hints = search.survey([overview])
    if wanted.search == "quick":
        if wanted.min_face:
            search.scan_finer(factor, hints)
    else:
        if not search.sure:
            search.scan(views.from_afar(overview))
        if not any(face.stands_at(0) for face in search.sure):
            for view in views.turns(overview):
                search.scan(view)
        elif wanted.face == "only" or (not wanted.face and photo.width * photo.height > _CHEAP_PIXELS):
            for view in views.turns(overview):
                search.scan(view, _WORTH_A_LOOK)
        search.scan_finer(factor, hints)
        search.reconsider()
        if not search.faces:
            search.scan_softened(overview)
        search.faces = [steadied(photo, detector, face) for face in search.faces]
    if wanted.face and not search.faces and (wanted.min_face or wanted.search == "quick"):
        raise NoFace(_none_wanted(wanted))
    return search.faces


def _none_wanted(wanted: PhotoOptions) -> str:
    quick, size = wanted.search == "quick", f" at least {wanted.min_face:g} pixels wide" if wanted.min_face else ""
    options = " and ".join(["search=quick"] * quick + ["min_face"] * bool(wanted.min_face))
    return f"No {'upright ' * quick}face{size} was found. Send a photo that shows one, or leave out {options}."


class _Search:
    def __init__(self, photo: Photo, detector: Detector, most: int, wanted: PhotoOptions) -> None:
        self._photo, self._detector, self._most, self._wanted = photo, detector, most, wanted
        self._doubts = 0
        self._given_up: list[Sighting] = []
        self.faces: list[Sighting] = []

    @property
    def sure(self) -> list[Sighting]:
        return [face for face in self.faces if face.confidence >= SURE]

    def scan(self, view: View, least: float = FAINTEST) -> None:
        self._follow(self._detector.survey(view[0], least)[0], view[1])

    def survey(self, parts: Iterable[View], largest: float = math.inf) -> list[complex]:
        """Scans them, and returns the places in the photo of their best hints."""
        hints: list[Hint] = []
        for image, where in parts:
            seen, faint = self._detector.survey(image, GLIMPSED if abs(where.step) > 1 else FAINTEST)
            self._follow([face for face in seen if face.confidence >= FAINTEST and face.size <= largest], where)
            if self.sure:  # no finer pass may follow to find these
                self._follow([face for face in seen if face.confidence < FAINTEST and face.size < _CLEAR], where)
            goes_finer = abs(where.step) > max(1, self._wanted.min_face / _PLAIN)
            if goes_finer and self._may_use_hints():
                hints += [Hint(hint.strength, where.to_photo(hint.center)) for hint in faint()]
        return [hint.center for hint in sorted(hints, key=lambda hint: -hint.strength)]

    def scan_finer(self, factor: int, hints: Sequence[complex]) -> None:
        finest, least = self._photo.factor_for(_FINEST_PIXELS), self._wanted.min_face
        quick = self._wanted.search == "quick"
        while factor > finest and least < _PLAIN * factor:
            # Faces that show only at full size are barely recognised, so they are sought only in a crowd of their like.
            if factor == 2 and (quick or self._wanted.face or sum(face.size < 2 * _PLAIN for face in self.faces) < 2):
                return
            all_large = bool(self.sure) and self.faces[-1].size >= _SMALL * factor
            if all_large and self._wanted.face not in (None, "only") and not (quick or least):
                return
            hints_suffice = self._detector.gives_hints and (least or _WELL_MATCHED) >= _FAINT * factor
            factor //= 2
            if hints_suffice and self._may_use_hints() and (quick or all_large or not self.faces):
                known, most = len(self.faces), MOST_HINTS * math.ceil(self._pixels_at(2 * factor) / _OVERVIEW_PIXELS)
                fresh = [hint for hint in hints if all(abs(hint - face.center) > face.size / 2 for face in self.faces)]
                self._scan_patches([views.patch(self._photo, factor, hint, _PATCH) for hint in fresh[:most]])
                if len(self.faces) == known:
                    return
            hints = self.survey(views.tiles(self._photo, factor), largest=2 * views.TILE_OVERLAP)

    def reconsider(self) -> None:
        for guess in sorted(self._given_up, key=lambda guess: -guess.confidence * guess.size):
            if not any(map(guess.same_place, self.faces)):
                face = vouched_for(self._photo, self._detector, guess, alone=not self.faces)
                if face and self._is_news(face):
                    self._add(face)

    def scan_softened(self, overview: View) -> None:
        image = overview[0]
        costly = self._detector.gives_hints and image.width * image.height > _CHEAP_PIXELS
        if costly and not self._detector(image.reduce(2).filter(ImageFilter.GaussianBlur(1))):
            return
        self._detector, self._doubts = _Softened(self._detector), 0
        self.scan(overview)
        self.faces = [face for face in self.faces if face.confidence >= NEARLY_SURE]

    def _may_use_hints(self) -> bool:
        """Hints miss a few small faces, so a thorough search trusts them only in a frame, or beside large faces."""
        if self._wanted.search == "quick":
            return bool(self._wanted.min_face)
        return not self._wanted.face and (bool(self.sure) or self._pixels_at(1) <= _FRAME_PIXELS)

    def _pixels_at(self, factor: int) -> float:
        return self._photo.width * self._photo.height / factor**2

    def _scan_patches(self, patches: Sequence[View]) -> None:
        sheet = detect_in_each(self._detector, [image for image, _ in patches], _PATCH)
        for seen, (_, where) in zip(sheet, patches, strict=True):
            self._follow(seen, where)

    def _follow(self, sightings: Sequence[Sighting], where: Placement) -> None:
        guesses = [seen.in_photo(where) for seen in sightings]
        self._photo.expect(max((guess.center.imag + 1.6 * guess.size for guess in guesses), default=0))
        for seen, guess in zip(sightings, guesses, strict=True):
            # The size of a faint sighting is rough.
            if guess.width < 0.6 * self._wanted.min_face or not self._is_news(guess):
                continue
            is_plain = seen.confidence >= SURE and abs(seen.roll) < LEVEL and _CLEAR <= seen.size <= _LARGE
            if is_plain or (seen.confidence >= ACCEPTED and seen.size >= _SMALL and self._is_bystander(guess)):
                self._add(guess)
            elif self._doubts < _MOST_DOUBTS * (1 if seen.confidence < SURE else 2) + 2 * len(self.faces):
                face = confirm(self._photo, self._detector, guess, self.sure, upright=self._wanted.search == "quick")
                if face and self._is_news(face):
                    self._add(face)
                else:
                    self._doubts += 1
                    if seen.confidence >= FAINTEST and seen.size >= _SMALL and guess.stands_at(0):
                        self._given_up.append(guess)

    def _is_bystander(self, face: Sighting) -> bool:
        """It will only be counted, so it needs no better landmarks."""
        choice, center = self._wanted.face, self._wanted.center_of(self._photo.width, self._photo.height)
        leaders = (known for known in self.sure if known.stands_at(0))
        return bool(choice and face.stands_at(0) and any(outranked(face, by, center, choice) for by in leaders))

    def _is_news(self, face: Sighting) -> bool:
        """In a new place, or sure where we were not."""
        return all(known.confidence < SURE <= face.confidence for known in self.faces if known.same_place(face))

    def _add(self, face: Sighting) -> None:
        if face.width < self._wanted.min_face:
            return
        others = (known for known in self.faces if not known.same_place(face))
        self.faces = sorted([face, *others], key=lambda each: -each.size)
        if len(self.faces) > self._most:
            raise TooLarge(f"The photo shows more than the limit of {self._most} faces. Send it in parts.")


class _Softened(Detector):
    """Fine lines across a portrait, as on an ID card, hide it from the detector until they are blurred away."""

    def __init__(self, detector: Detector) -> None:
        self.name = detector.name
        self._detector = detector

    def survey(self, image: Image.Image, least: float) -> Survey:
        seen = self._detector(image.filter(ImageFilter.GaussianBlur(2)))
        return [face for face in seen if face.confidence >= _WORTH_A_LOOK], list
