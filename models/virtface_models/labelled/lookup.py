"""Finds the person or the photo that a hand-kept list means."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Generic, TypeVar

from virtface_models.errors import NotFound
from virtface_models.labelled.folders import person_name, photo_files

_Value = TypeVar("_Value")
_LAST_NUMBER = re.compile(r"([0-9]{1,18})\D*$")


class Names(Generic[_Value]):
    """Exact spelling wins. Otherwise case is ignored and a space is an underscore, if that leaves one candidate."""

    def __init__(self, entries: Iterable[tuple[str, _Value]]) -> None:
        self._exact: dict[str, set[_Value]] = defaultdict(set)
        self._loose: dict[str, set[_Value]] = defaultdict(set)
        for name, value in entries:
            self._exact[name].add(value)
            self._loose[_loosely(name)].add(value)

    def get(self, name: str) -> _Value | None:
        candidates = self._exact.get(name) or self._loose.get(_loosely(name), set())
        return next(iter(candidates)) if len(candidates) == 1 else None


class PhotoLookup:
    def __init__(self, root: Path, *, beside: Path) -> None:
        """A path is looked for under `root`, then in the folder `beside`, where the list itself lies."""
        if not root.is_dir():
            raise NotFound(f"{root} is not a folder. Give the one that holds the photos.")
        self.root = root
        self._beside = beside
        files = {file: person_name(file.relative_to(root).as_posix()) for file in photo_files([root])}
        self._owners = {file: name.split("/")[0] for file, name in files.items() if "/" in name}
        self._by_place = {os.path.abspath(file): file for file in files}  # noqa: PTH100 (links stay as they are)
        self._paths = Names((name, file) for file, name in files.items())
        self._stems = Names((_without_suffix(name), file) for file, name in files.items())
        self._bare = Names((name.rpartition("/")[2], file) for file, name in files.items())
        self.person = Names((owner, owner) for owner in self._owners.values()).get
        self.owner = self._owners.get
        """The person in whose folder a photo lies."""
        self._numbered: dict[tuple[str, int], list[Path]] = defaultdict(list)
        for file, owner in self._owners.items():
            if number := _LAST_NUMBER.search(file.stem):
                self._numbered[owner, int(number[1])].append(file)

    def numbered(self, name: str, number: int) -> list[Path]:
        """LFW's `Name 3` is `Name/Name_0003.jpg`: any photo of that person whose name ends in that number."""
        return self._numbered.get((self.person(name) or "", number), [])

    def photo(self, written: str) -> Path | None:
        name = written.replace("\\", "/").removeprefix("./")
        if found := self._paths.get(name):
            return found
        for path in (self.root / name, self._beside / name, Path(name)):
            if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on an overlong name)
                return self._by_place.get(os.path.abspath(path), path)  # noqa: PTH100
        name = name.removeprefix(f"{self.root.name}/")
        # Lists outlive a conversion of their photos to another format.
        return self._stems.get(name) or self._stems.get(_without_suffix(name)) or self._bare.get(name)


def _loosely(name: str) -> str:
    return "_".join(name.casefold().split())


def _without_suffix(name: str) -> str:
    return re.sub(r"\.[A-Za-z]{3,4}$", "", name)
