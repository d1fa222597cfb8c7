"""The only photos that anything shipped is fitted on. The benchmarks use the others, such as LFW's names K to Z."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from virtface_models import Face, FaceEngine
from virtface_models.errors import NoFace
from virtface_models.labelled.folders import labelled_photos


def fitting_faces(lfw: Path, engine: FaceEngine, *, people: int | None = None) -> Iterator[tuple[Path, Face]]:
    """Every photo; or one each of so many `people`, spread over the alphabet."""
    photos = [(person, path) for person, path in labelled_photos(lfw) if person[0] <= "J"]
    if people:
        one_each = list(dict(photos).items())
        photos = one_each[:: len(one_each) // people][:people]
    for _, path in photos:
        yield path, engine.face(path, face="center")


def fitting_strangers(strangers: Path, engine: FaceEngine) -> Iterator[tuple[Path, Face]]:
    """The generated faces, and FairFace without every third photo."""
    for path in sorted(strangers.glob("*/*.*")):
        if path.parent.name == "synthetic" or int(path.stem) % 3:
            with suppress(NoFace):
                yield path, engine.face(path, face="center")


def fitting_animals(animals: Path) -> list[Path]:
    """The cats, and the dogs with even numbers."""
    return sorted([*animals.glob("cat/*.jpg"), *animals.glob("dog/*[02468].jpg")])
