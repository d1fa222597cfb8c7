"""The threshold of one comparison in a gallery: the higher of what the pair rule and the gallery's own people ask for.

A network maps what it cannot read, such as blur, masks or infants, to a few crowded regions. So a face that scores
higher against the gallery's other people than the pack's curve expects is likely to score high against a stranger too.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from virtface_models.faces import Flag, Floats, Template
from virtface_models.packs.curves import Calibration, shifted
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.decide import Decision
from virtface_models.pipeline.pair_rule import Ruling, judge
from virtface_models.pipeline.person import Reference
from virtface_service.galleries.base.indexes import Indexes, Neighbour
from virtface_service.index import FaceIndex
from virtface_service.store.gallery_rows import GalleryRow

_MOST_RANKS = 8
_PEOPLE_PER_RANK = 6
_FEWEST_RANKS = 3
_CHANCE = 0.035
"""The excess of clean photos seldom passes this, over all ranks. It and the gain were chosen on LFW's names A to J."""
_GAIN = 1.25
"""Crowded scores also spread more widely, so their far tail moves further than the ranks that can be measured."""

DOUBTFUL_ENROLLED = Flag(
    "doubtful_face", "The enrolled picture may not show a human face, so nobody can match it. Enrol a clear photo."
)


@dataclass(frozen=True)
class Thresholds:
    """For one request. `decision` is the unraised one, and it is `fixed` if the request gave the threshold."""

    indexes: Indexes
    gallery: GalleryRow
    pack: Pack
    decision: Decision
    fixed: bool = False
    relief: float = 0

    def for_person(self, probe: Template, person: Neighbour) -> Ruling:
        """That of their best reference. If it fails only for being poor, a better photo of theirs may still match."""
        best, *others = person.references
        ruling = self._for_reference(probe, best, person.owner.person_number)
        for other in () if ruling.admits(best.score) else others:
            if other.score < self.decision.threshold:
                break
            if (milder := self._for_reference(probe, other, person.owner.person_number)).admits(other.score):
                return milder
        return ruling

    def _for_reference(self, probe: Template, enrolled: Reference, person: int) -> Ruling:
        vectors, defects = (probe.vector, enrolled.vector), (probe.defects, enrolled.defects)
        added = gallery_crowding(self.indexes, self.gallery, self.pack, vectors, person)
        ruling = judge(
            self.pack, self.decision, *defects, vectors, fixed=self.fixed, relief=self.relief, crowding=added
        )
        # A doubtful probe has the flag on its own quality, but the answer does not show the enrolled face's.
        unexplained = ruling.barred and not (probe.defects and probe.defects.doubtful)
        return replace(ruling, flags=(DOUBTFUL_ENROLLED,)) if unexplained else ruling


def gallery_crowding(
    indexes: Indexes, gallery: GalleryRow, pack: Pack, vectors: Sequence[Floats], without: int | None = None
) -> float:
    if pack.calibration is None:
        return 0.0
    index = indexes.of(gallery, pack.dimension)
    return crowding(index, pack.calibration, vectors, people=gallery.people, without=without)


def crowding(
    index: FaceIndex, curve: Calibration, vectors: Sequence[Floats], *, people: int, without: int | None
) -> float:
    """The cosine to add, from how far the faces' best scores against all but `without` exceed varied strangers'."""
    wanted = min(_MOST_RANKS, people // _PEOPLE_PER_RANK)
    if wanted < _FEWEST_RANKS:
        return 0.0
    # The very best is passed over: it may be the same person, enrolled under another id.
    scores, faces = index.cohort_scores(vectors, 1 + wanted, without=without)
    ranks = range(2, len(scores[0]) + 1)
    if len(ranks) < _FEWEST_RANKS:  # The others are without faces.
        return 0.0
    # Of n draws, the i-th highest has its median where a share of about (i - 1/3) / n lies above.
    expected = fmean(shifted(curve.threshold_for((rank - 1 / 3) / faces), -curve.margin) for rank in ranks)
    excess = fmean(score for best in scores for score in best[1:]) - expected
    return round(_GAIN * excess, 4) if excess > _CHANCE * math.sqrt(_MOST_RANKS / len(ranks)) else 0.0
