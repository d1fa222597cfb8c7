"""Measures a pack on labelled photos. A photo in which no face was found counts against it, never for it.

Rates at the pack's thresholds are those of the service, which asks more of two poor photos. Accuracy and the curves
over all thresholds describe the embedder alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from virtface_models.errors import InvalidRequest
from virtface_models.evaluation.rates import ErrorRates, error_rates
from virtface_models.evaluation.scores import Discount, ScoreCounts, fold_accuracies
from virtface_models.labelled.embedded import LabelledFaces
from virtface_models.labelled.pairs import Pair, PairList
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.decide import DEFAULT_FMR, check_rate, decide
from virtface_models.pipeline.pair_rule import PairRule

_RATES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
_PACK_RATES = (1e-2, 1e-3, 1e-4, 1e-5)
_DRAWN_PAIRS = 3000


@dataclass(frozen=True)
class GroupRates:
    """Only pairs within the group count: strangers who are alike are the ones that get confused."""

    people: int
    photos: int
    undetected: int
    rates: ErrorRates


class Evaluation:
    """`groups` maps people to groups. `fmr` or `threshold` sets the threshold at which those are compared."""

    def __init__(
        self,
        pack: Pack,
        faces: LabelledFaces,
        pair_list: PairList | None = None,
        *,
        groups: Mapping[str, str] | None = None,
        fmr: float | None = None,
        threshold: float | None = None,
    ) -> None:
        wanted = check_rate("fmr", DEFAULT_FMR if fmr is None else fmr)
        if not faces.found.any():
            reason = f" {faces.skipped[0][0]}: {faces.skipped[0][1]}" if faces.skipped else ""
            raise InvalidRequest(f"No photo gave a face. For ready crops, add --aligned.{reason}")
        self.pack, self.faces, self.listed = pack, faces, pair_list is not None
        self.undetected = len(faces.skipped) if self.listed else int((~faces.found).sum())

        self.pairs = pair_list.pairs if pair_list else _drawn_pairs(faces)
        vectors = dict(zip(faces.paths, faces.embeddings, strict=True))
        scores = [vectors[a] @ vectors[b] if a in vectors and b in vectors else np.nan for a, b, _ in self.pairs]
        self.scores, same = np.array(scores, np.float32), np.array([pair.same for pair in self.pairs])
        self.counts, self.folds = ScoreCounts.of_pairs(self.scores, same), fold_accuracies(self.scores, same)
        self.accuracy = float(self.folds.mean())
        self.all_pairs = _all_pairs(faces) if pair_list is None or pair_list.people_known else None
        """None where only the listed pairs say who is who."""

        self.raised = pack.calibration is not None and threshold is None
        """Whether the pair rule raises `threshold`. One that the user gave stays as it is."""
        if pack.calibration or threshold is not None:
            self.threshold = decide(pack, fmr=wanted, threshold=threshold).threshold
        else:
            self.threshold = (self.all_pairs or self.counts).threshold_at(wanted)
        self.at_pack_thresholds: dict[float, ErrorRates] = {}
        if self.all_pairs and pack.calibration:
            discount = pair_discount(pack, faces)
            for rate in sorted({*_PACK_RATES, wanted}, reverse=True):
                at = pack.calibration.threshold_for(rate)
                self.at_pack_thresholds[rate] = error_rates(faces.embeddings, faces.labels, at, discount)
        names = [groups.get(person, "(no group)") for person in faces.people] if groups and self.all_pairs else []
        self.groups = {name: self._within(faces.where([own == name for own in names])) for name in sorted(set(names))}

    def _within(self, group: LabelledFaces) -> GroupRates:
        discount = pair_discount(self.pack, group) if self.raised else None
        rates = error_rates(group.embeddings, group.labels, self.threshold, discount)
        return GroupRates(len(set(group.people)), len(group.paths), int((~group.found).sum()), rates)

    def to_json(self) -> dict[str, Any]:
        headline = self.counts if self.listed or self.all_pairs is None else self.all_pairs
        all_pairs = self.all_pairs and {
            "people": len(set(self.faces.people)),
            "photos": len(self.faces.paths),
            "same_pairs": self.all_pairs.same_pairs,
            "different_pairs": self.all_pairs.different_pairs,
            "tar_at_fmr": _keyed(accepted_shares(self.all_pairs)),
            "at_pack_thresholds": _keyed({fmr: rates.to_json() for fmr, rates in self.at_pack_thresholds.items()}),
        }
        return {
            "model": self.pack.id,
            "name": self.pack.name,
            "accuracy": self.accuracy,
            "accuracy_std": float(self.folds.std(ddof=1)),
            "tar_at_fmr": _keyed(accepted_shares(headline)),
            "pairs": len(self.pairs),
            "undetected": self.undetected,
            "undetected_pairs": int(np.isnan(self.scores).sum()),
            "all_pairs": all_pairs,
            "groups": {
                name: {"people": g.people, "photos": g.photos, "undetected": g.undetected, **g.rates.to_json()}
                for name, g in self.groups.items()
            },
            "skipped": self.faces.skipped_json(),
        }


def pair_discount(pack: Pack, faces: LabelledFaces) -> Discount:
    return PairRule(pack, faces.defects or [None] * len(faces.paths), faces.embeddings).discount


def accepted_shares(counts: ScoreCounts) -> dict[float, float]:
    """The share of same-person pairs accepted, at each false-match rate that there are pairs enough to tell from 0."""
    rates = [rate for rate in _RATES if rate * counts.different_pairs > 0.999999]
    return {rate: counts.accepted_at(rate) for rate in rates}


def _keyed(by_rate: Mapping[float, Any]) -> dict[str, Any]:
    return {np.format_float_positional(rate): value for rate, value in by_rate.items()}


def _drawn_pairs(faces: LabelledFaces) -> list[Pair]:
    """Alternating same-person and different-person pairs, the same on every run. Each photo has an equal chance."""
    order = np.argsort(faces.labels, kind="stable")
    sizes = np.bincount(faces.labels)
    if len(sizes) < 2 or sizes.max() < 2:
        raise InvalidRequest("Measuring needs at least two people, and two photos of one of them.")
    size, start = sizes[faces.labels[order]], (sizes.cumsum() - sizes)[faces.labels[order]]
    random = np.random.default_rng(0)
    count = min(_DRAWN_PAIRS, int((sizes * (sizes - 1) // 2).sum()))
    own = random.choice(np.flatnonzero(size > 1), count)
    mate = start[own] + (own - start[own] + random.integers(1, size[own])) % size[own]
    anyone = random.integers(len(order), size=count)
    stranger = (start[anyone] + random.integers(size[anyone], len(order))) % len(order)
    paths = [faces.paths[row] for row in order]
    return [
        pair
        for a, b, c, d in zip(own, mate, anyone, stranger, strict=True)
        for pair in (Pair(paths[a], paths[b], same=True), Pair(paths[c], paths[d], same=False))
    ]


def _all_pairs(faces: LabelledFaces) -> ScoreCounts | None:
    counts = ScoreCounts.of_all_pairs(faces.embeddings[faces.found], faces.labels[faces.found])
    sizes = np.bincount(faces.labels)
    counts = replace(counts, failures=int((sizes * (sizes - 1) // 2).sum()) - counts.same_pairs)
    return counts if counts.same_pairs else None
