"""Refuses to put faces that are clearly of two people under one id, where either would then match as the other."""

from collections.abc import Mapping, Sequence

import numpy as np

from virtface_models.errors import DifferentPerson, Forbidden
from virtface_models.faces import Template
from virtface_models.packs.curves import Calibration
from virtface_models.packs.pack import Pack
from virtface_service.store.face_rows import Owner
from virtface_service.store.gallery_rows import GalleryRow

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
    linked = scores >= lenient_threshold(pack.calibration)
    linked[: len(stored), : len(stored)] = True
    groups = np.arange(len(faces))
    while (groups != (lowest := np.where(linked, groups, groups[:, None]).min(axis=1))).any():
        groups = lowest
    # Where faces must be unique, a mask must not be a way round the check.
    covered = np.array([_is_covered(face) and not unique for face in faces])
    least_if_covered = lenient_threshold(pack.calibration, _MISSED_IF_COVERED)
    sizes = np.bincount(groups, np.where(covered, 9, 10))  # Of a bare and a covered face, the bare one is the person.
    own = 0 if stored else sizes.argmax() if (sizes == sizes.max()).sum() == 1 else None
    found = {}
    for place in np.flatnonzero(groups != own).tolist():
        others = groups != groups[place] if own is None else groups == own
        best = float(scores[place, others].max())
        # A covered face needs less likeness, but is no link by which a stranger could follow it in.
        if best < least_if_covered or not (covered[place] or covered[others].all()):
            found[place - len(stored)] = best
    return found


def refuse(gallery: GalleryRow, odd: Mapping[int, float], labels: Sequence[str], *, force: bool, admin: bool) -> None:
    """Raises if there are `odd` faces, unless they may be forced."""
    if odd and not force:
        raise DifferentPerson(
            f"{labels[min(odd)]}: The face is clearly of another person (similarity {odd[min(odd)]:.2f}), so nothing "
            "was changed. Check the id and the photos, or set `force` if they do show one person.",
            similarity=odd[min(odd)],
            outsiders=sorted(odd),
        )
    if odd and gallery.unique and not admin:
        raise Forbidden("Only an `admin` key may force unlike faces on one person while `unique` is on.", field="force")


def _is_covered(face: Template | Owner) -> bool:
    return (defects := face.defects) is not None and max(defects.eyes, defects.mouth) > 0.5
