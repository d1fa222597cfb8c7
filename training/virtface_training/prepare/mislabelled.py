"""Names the photos that a gallery's review would find under the wrong person."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from virtface_models.faces import Floats
from virtface_models.labelled.suspects import find_suspects
from virtface_models.packs.pack import Pack
from virtface_models.pipeline.pair_rule import PairRule


@dataclass(frozen=True)
class Suspect:
    """`similarity` is to the nearest of the person's own photos, or None if the whole person `looks_like` another."""

    photo: str
    person: str
    similarity: float | None
    looks_like: str | None


def likely_mislabelled(people: Iterable[tuple[str, list[str], Floats]], pack: Pack) -> list[Suspect] | None:
    """The surest first. None if the pack has no calibration to judge by."""
    if pack.calibration is None or not (listed := list(people)):
        return None
    names = [(photo, person) for person, photos, _ in listed for photo in photos]
    sizes = np.array([len(photos) for _, photos, _ in listed])
    vectors, labels = np.concatenate([each for *_, each in listed]), np.arange(len(sizes)).repeat(sizes)
    found = find_suspects(vectors, labels, PairRule(pack, [None] * len(names)), pack.calibration)
    fewer_first = (sorted(pair[:2], key=lambda row: sizes[labels[row]]) for pair in found.duplicates)
    return [
        Suspect(*names[own.a], round(own.similarity, 3), names[other.b][1] if other else None)
        for own, other in found.strays
    ] + [Suspect(*names[a], None, names[b][1]) for a, b in fewer_first]
