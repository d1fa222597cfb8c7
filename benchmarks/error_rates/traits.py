"""Whether real faces are doubted or flagged more often for their skin tone, age, beard, glasses or headscarf."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.error_rates.face_sets import FaceSets

HEADER = "Clean photos", "Count", "Doubtful", "Refused as aligned", "Any flag"


def by_trait(sets: FaceSets, listing: Path) -> Iterator[tuple[str, ...]]:
    """`listing` has rows of `photo, trait`, where a photo is a file's name without its ending."""
    clean = sets.clean
    place = {sets.paths[row].stem: n for n, row in enumerate(clean.rows)}
    members = defaultdict(list, {"All": list(place.values())})
    for photo, trait in csv.reader(listing.read_text().splitlines()):
        if photo in place:
            members[trait].append(place[photo])
    aligned = sets.assessed("clean", aligned=True)
    doubted = np.array([[face.doubtful for face in each] for each in (clean.defects, aligned[1])])
    flagged = np.array([bool(quality.flags) for quality in clean.qualities])
    for trait, rows in members.items():
        yield trait, f"{len(rows):,}", *map(str, doubted[:, rows].sum(axis=1)), f"{flagged[rows].mean():.1%}"
