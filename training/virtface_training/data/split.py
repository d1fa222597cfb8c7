"""Joins the sources by person, and holds some people out of training, with all their photos."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from virtface_models.errors import InvalidRequest
from virtface_models.faces import Pixels
from virtface_models.packs.manifest import name_hash
from virtface_training.data.cache import FaceSet
from virtface_training.recipes.settings import DataSpec

_ENOUGH_TO_CALIBRATE = 3
_FEWEST_HELD_OUT = 8
_MOST_PHOTOS_HELD_OUT = 20


class Split:
    """Faces are numbered through the sources in order. Held-out people are measured on the first source alone.

    `known` are the hashed names of those whom the starting weights saw. None of them is held out.
    """

    def __init__(self, sources: Sequence[FaceSet], spec: DataSpec, known: NDArray[np.int64] | None = None) -> None:
        self._sources = sources
        self._starts = np.cumsum([0, *map(len, sources)])
        self.fingerprint = "+".join(source.fingerprint for source in sources)

        # Ordered by a hash of the name, so that a person stays held out under another seed and as the data grows.
        names = sorted({source.namespace + name for source in sources for name in source.people}, key=name_hash)
        number = {name: index for index, name in enumerate(names)}
        person = np.concatenate(
            [np.array([number[s.namespace + name] for name in s.people])[s.labels] for s in sources]
        )
        first = person[: len(sources[0])]

        measurable = np.flatnonzero(np.bincount(first, minlength=len(names)) >= 2)
        if len(measurable) < 2 * _ENOUGH_TO_CALIBRATE:
            raise InvalidRequest(
                f"Training needs at least {2 * _ENOUGH_TO_CALIBRATE} people with two or more photos each (half to "
                f"learn from, half to measure on), and the data has {len(measurable)}, of {len(names)} in all. "
                "Add people as <person>/<photo> folders."
            )
        hashes = np.array([int.from_bytes(name_hash(name)[:8], signed=True) for name in names], np.int64)
        known = hashes[:0] if known is None else known
        # A pack keeps only the upper halves. A run's own are whole, or among millions a resume would hold out others.
        new = measurable[~(np.isin(hashes, known) | np.isin(hashes >> 32 << 32, known))[measurable]]
        if len(new) < _ENOUGH_TO_CALIBRATE:
            raise InvalidRequest(
                f"The starting model was trained on all but {len(new)} of these people, and measuring it takes "
                f"{_ENOUGH_TO_CALIBRATE} others with two photos each. Add some, or rename the folders of any who only "
                "share a name with its people."
            )
        wanted = max(_FEWEST_HELD_OUT, round(spec.holdout * len(measurable)))
        held_out = new[: min(wanted, spec.max_holdout_people, len(measurable) // 2)]
        self.held_out = np.concatenate([np.flatnonzero(first == p)[:_MOST_PHOTOS_HELD_OUT] for p in held_out])
        self.held_out_labels: NDArray[np.int64] = person[self.held_out]
        self.held_out_people = len(held_out)

        photos = np.bincount(person, minlength=len(names))
        trained = np.setdiff1d(np.flatnonzero(photos >= spec.min_photos), held_out)[: spec.max_people]
        if len(trained) < 2:
            raise InvalidRequest(f"Under two people are left with {spec.min_photos} photos. Lower data.min_photos.")
        classes = np.full(len(names), -1)
        classes[trained] = np.arange(len(trained))
        self.labels: NDArray[np.int64] = classes[person]
        self.training = np.flatnonzero(self.labels >= 0)
        self.first_source_training = self.training[self.training < len(first)]
        self.classes = len(trained)
        self.known_people = np.union1d(known, hashes[trained])
        self.people_with_one_photo = int((photos[trained] == 1).sum())
        self.people_unused = len(names) - len(trained) - len(held_out)

    def read(self, faces: NDArray[np.int64]) -> Pixels:
        if len(self._sources) == 1:
            return self._sources[0].read(faces)
        size = self._sources[0].size
        crops = np.empty((len(faces), size, size, 3), np.uint8)
        for source, start in zip(self._sources, self._starts, strict=False):
            inside = (faces >= start) & (faces < start + len(source))
            if inside.any():
                crops[inside] = source.read(faces[inside] - start)
        return crops

    def describe(self) -> list[str]:
        lines = [
            f"Training on {len(self.training):,} faces of {self.classes:,} people; "
            f"measuring on {len(self.held_out):,} faces of {self.held_out_people:,} other people."
        ]
        if self.people_with_one_photo:
            lines.append(
                f"{self.people_with_one_photo:,} people have one photo only, which teaches little. "
                "data.min_photos=2 leaves them out."
            )
        if self.people_unused:
            lines.append(f"{self.people_unused:,} people are left out by data.min_photos or data.max_people.")
        return lines


def to_manifest(known: NDArray[np.int64]) -> str:
    return np.unique(known >> 32).astype(">i4").tobytes().hex()


def from_manifest(trained_on: str) -> NDArray[np.int64]:
    return np.frombuffer(bytes.fromhex(trained_on), ">i4").astype(np.int64) << 32
