"""Refuses to put faces that are clearly of two people under one id, where either would then match as the other."""

from collections.abc import Sequence

import numpy as np

from virtface_models.errors import DifferentPerson, Forbidden
from virtface_models.faces import Template
from virtface_models.packs.curves import Calibration
from virtface_models.packs.pack import Pack
from virtface_service.store.face_rows import Owner
from virtface_service.store.gallery_rows import GalleryRow

FACES_COMPARED = 256
"""A person's newest. They are read under the gallery's lock."""
_MISSED = 0.005
"""The share of a person's own photos that may be refused. It is half of the 1% that must hold on other people's."""
_MISSED_IF_COVERED = 0.0005
"""The miss curve knows no masks or sunglasses, behind which one person's scores are far lower."""
_ALIKE_ANYWAY = 0.001
"""A pack that was calibrated on easy photos misses nobody even at scores that hardly a stranger reaches."""
_ALIKE_UNMEASURED = 0.1
"""The share of strangers who pass where the pack has no miss curve."""


def lenient_threshold(curves: Calibration, missed: float = _MISSED) -> float:
    if curves.misses is None:
        return curves.threshold_for(_ALIKE_UNMEASURED)
    at_that_rate = float(np.interp(missed, curves.misses.rates, curves.misses.scores))
    return min(at_that_rate, curves.threshold_for(_ALIKE_ANYWAY))


def outsiders(
    pack: Pack, stored: Sequence[Owner], new: Sequence[Template | Owner], *, unique: bool
) -> dict[int, float]:
    """The places of the `new` faces that no chain of likeness joins to the person, each with its best similarity.

    The person is whom the `stored` faces show, or else the largest group of new ones. On a tie it is nobody.
    """
    faces = [*stored, *new]
    if pack.calibration is None or not new or len(faces) < 2:
        return {}
    vectors = np.array([face.vector for face in faces])
    scores = (vectors @ vectors.T).clip(-1, 1)
    plain, covered = (lenient_threshold(pack.calibration, rate) for rate in (_MISSED, _MISSED_IF_COVERED))
    # Where faces must be unique, a mask must not be a way round the check.
    least = np.array([covered if _is_covered(face) and not unique else plain for face in faces])
    linked = scores >= np.minimum.outer(least, least)
    linked[: len(stored), : len(stored)] = True
    groups = np.arange(len(faces))
    while (groups != (lowest := np.where(linked, groups, groups[:, None]).min(axis=1))).any():
        groups = lowest
    sizes = np.bincount(groups)
    own = 0 if stored else sizes.argmax() if (sizes == sizes.max()).sum() == 1 else None
    return {
        place - len(stored): float(scores[place, groups != group if own is None else groups == own].max())
        for place, group in enumerate(groups.tolist())
        if group != own
    }


def refusal(label: str, similarity: float, places: Sequence[int] = ()) -> DifferentPerson:
    return DifferentPerson(
        f"{label}: The face is clearly not of the same person as the others of this id (similarity {similarity:.2f}), "
        "so nothing was changed. Check the id and the photos, or set `force` if they do show one person.",
        similarity=similarity,
        outsiders=list(places) or None,
    )


def check_forcing(gallery: GalleryRow, *, admin: bool) -> None:
    if gallery.unique and not admin:
        raise Forbidden("Only an `admin` key may force unlike faces on one person while `unique` is on.", field="force")


def _is_covered(face: Template | Owner) -> bool:
    return (defects := face.defects) is not None and max(defects.eyes, defects.mouth) > 0.5
