"""Embeds photos whose people are known, for measuring a model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from virtface_models.engine import FaceEngine
from virtface_models.errors import InvalidImage, MultipleFaces, NoFace, TooLarge, UnsupportedFormat, VirtfaceError
from virtface_models.faces import Defects, Floats, Pixels
from virtface_models.labelled.bulk import each_result, read_ahead
from virtface_models.options import FaceChoice
from virtface_models.terminal import Progress

_FACELESS = (NoFace, MultipleFaces)
_UNREADABLE = (InvalidImage, UnsupportedFormat, TooLarge)


@dataclass(frozen=True)
class LabelledFaces:
    """One row for each photo. A photo that gave no face keeps its row, as NaN, so that it can count as an error."""

    people: list[str]
    paths: list[Path]
    embeddings: Floats
    skipped: list[tuple[Path, str]]
    """The photos without a face and the files that are no photos, each with the reason."""
    defects: list[Defects | None] | None = None
    """For each row, where the pictures were seen."""
    crop_of: Callable[[Path], Pixels | None] = lambda _: None
    """Gets a photo's crop again, since there are too many to keep."""

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        numbers: dict[str, int] = {}
        return np.array([numbers.setdefault(person, len(numbers)) for person in self.people], dtype=np.int64)

    @cached_property
    def found(self) -> NDArray[np.bool_]:
        return np.asarray(~np.isnan(self.embeddings[:, 0]))

    def where(self, wanted: Sequence[bool] | NDArray[np.bool_]) -> "LabelledFaces":
        rows = np.flatnonzero(wanted)
        people, paths = [self.people[row] for row in rows], [self.paths[row] for row in rows]
        defects = self.defects and [self.defects[row] for row in rows]
        return replace(self, people=people, paths=paths, embeddings=self.embeddings[rows], defects=defects)

    def one_crop_of_each(self) -> Iterator[Pixels]:
        """Of each person who shows a face beyond doubt, in an order that is random and the same each time."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(self.found)).tolist()
        sure = (row for row in rows if not (self.defects and (defects := self.defects[row]) and defects.doubtful))
        paths = {self.people[row]: self.paths[row] for row in sure}.values()
        return (crop for crop in map(self.crop_of, paths) if crop is not None)

    def embedded_by(self, engine: FaceEngine) -> "LabelledFaces":
        """The same crops under another pack. A face without one gets a row of NaN."""
        embeddings = np.full((len(self.paths), engine.pack.dimension), np.nan, np.float32)

        def embed(row: int) -> None:
            if (crop := self.crop_of(self.paths[row])) is not None:
                embeddings[row] = engine.embed_crops(crop[None])[0]

        list(read_ahead(embed, np.flatnonzero(self.found).tolist(), threads=engine.threads, ahead=4 * engine.threads))
        return replace(self, embeddings=embeddings)

    def skipped_json(self) -> list[dict[str, str]]:
        return [{"path": str(path), "reason": reason} for path, reason in self.skipped]


def embed_labelled(
    engine: FaceEngine,
    photos: Sequence[tuple[str, Path]],
    *,
    face: FaceChoice = "center",
    aligned: bool = False,
    progress: Progress | None = None,
) -> LabelledFaces:
    """Embed each (person, photo) on every core. A file that cannot be read as an image gets no row."""
    embeddings = np.full((len(photos), engine.pack.dimension), np.nan, np.float32)
    readable = np.ones(len(photos), dtype=bool)
    defects: list[Defects | None] = [None] * len(photos)
    skipped = []

    people, paths = [person for person, _ in photos], [path for _, path in photos]
    find = partial(engine.face, face=face, aligned=aligned)
    for row, (path, result) in enumerate(each_result(find, paths, threads=engine.threads, progress=progress)):
        if not isinstance(result, VirtfaceError):
            embeddings[row], defects[row] = result.embedding, result.defects
        elif isinstance(result, _FACELESS + _UNREADABLE) or not path.is_file():
            readable[row] = isinstance(result, _FACELESS)
            skipped.append((path, result.detail))
        else:
            raise result
    return LabelledFaces(people, paths, embeddings, skipped, defects, lambda path: find(path).crop).where(readable)
