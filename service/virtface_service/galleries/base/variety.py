"""How much of a curve's margin for strangers who are alike a gallery does without, because its own people are varied.

It depends only on what is stored, so every replica finds the same.
"""

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from virtface_models.faces import Floats
from virtface_models.packs.curves import Calibration, stretch
from virtface_service.store import face_rows
from virtface_service.store.gallery_rows import GalleryRow

_TRUST = (60, 180)
"""A gallery's own people begin to count at the first number, and alone count from the second."""
_MOST_PEOPLE = 400
_FACES = 1024
_MOST_DRAWS = 8192
_RATE = 5e-3
_GAIN = 1.5
"""Alike people's scores also spread more widely, so their far tail lies further out than this rate shows."""
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def most_relief(curve: Calibration | None, people: int) -> float:
    return curve.margin * float(np.interp(people, _TRUST, (0, 1))) if curve else 0.0


def relief_among(curve: Calibration | None, vectors: Floats, people: NDArray[np.generic]) -> float:
    """In atanh(score). It is never more than the margin, so no gallery is looser than the curve as it was measured."""
    faces = vectors[np.unique(people, return_index=True)[1]]
    if curve is None or not (most := most_relief(curve, len(faces))):
        return 0.0
    faces = faces[np.linspace(0, len(faces) - 1, min(len(faces), _MOST_PEOPLE)).astype(int)].astype(np.float64)
    seen = float(np.quantile((faces @ faces.T)[np.triu_indices(len(faces), 1)], 1 - _RATE))
    excess = stretch(seen) - (stretch(curve.threshold_for(_RATE)) - curve.margin)
    return round(most * min(max(1 - _GAIN * excess / curve.margin, 0), 1), 3)


def relief_of(connection: Connection, gallery: GalleryRow, curve: Calibration) -> float:
    if gallery.faces <= _FACES:
        batches = list(filter(None, [face_rows.vectors_after(connection, gallery, 0, _FACES)]))
    else:  # With powers of two, a write seldom changes which numbers are drawn.
        span = 1 << gallery.last_number.bit_length()
        draws = min(1 << (_FACES // 2 * span // gallery.faces).bit_length(), _MOST_DRAWS)
        numbers = np.unique((np.arange(draws) * _GOLDEN_RATIO % 1 * span).astype(int))
        batches = list(face_rows.vectors_of(connection, gallery, numbers[numbers <= gallery.last_number].tolist()))
    if not batches:
        return 0.0
    _, people, vectors = map(np.concatenate, zip(*batches, strict=True))
    return relief_among(curve, vectors, people)
