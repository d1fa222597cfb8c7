"""Reads a small text table however it was saved: any usual encoding, line ending and separator."""

import csv
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_bytes

from virtface_models.errors import InvalidRequest, NotFound, TooLarge
from virtface_models.labelled.folders import person_name
from virtface_models.terminal import note

_MOST_BYTES = 64 << 20
_SEPARATORS = "\t;,| "
# A short list of names cannot tell one code page from another: with more of them, Windows-1252 files would be misread.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]
_NAME_IT = "name its encoding, as in --encoding windows-1251"


class Row(NamedTuple):
    line: int
    cells: list[str]

    def __str__(self) -> str:
        return f"line {self.line} ({', '.join(self.cells)[:120]!r})"


def read_rows(path: Path, fits: Callable[[list[str]], bool], encoding: str | None = None) -> list[Row]:
    """The rows that are not blank, split by the separator under which the most of them are ones that `fits`."""
    lines = read_text(path, encoding).split("\n")
    best = max(_SEPARATORS, key=lambda each: sum(fits(row.cells) for row in islice(_split(lines, each), 200)))
    return list(_split(lines, best))


def _split(lines: list[str], separator: str) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if separator == " ":
            line = line.replace("\t", " ").replace("\xa0", " ")
        try:
            # Line by line, so that one stray quote cannot swallow the rest of the file.
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        except csv.Error:
            cells = [line]
        if cells := trimmed(cells):
            yield Row(number, cells)


def trimmed(cells: list[str]) -> list[str]:
    """Without what cannot be seen: space around a cell, and empty cells at the end."""
    cells = [person_name(cell.replace("\ufeff", "").replace("\u200b", "").strip("\x1a").strip()) for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def read_text(path: Path, encoding: str | None) -> str:
    if path.is_dir() or not path.exists():
        raise NotFound(f"{path} is not a file.")
    with path.open("rb") as file:
        return decoded(file.read(_MOST_BYTES + 1), str(path), encoding)


def decoded(data: bytes, path: str, encoding: str | None) -> str:
    """With each line ending as `\\n`."""
    if len(data) > _MOST_BYTES:
        raise TooLarge(f"{path} is over {_MOST_BYTES >> 20} MiB. Split it, or give a sample of it.")
    if encoding:
        try:
            text = data.decode(encoding)
        except (LookupError, ValueError) as error:
            raise InvalidRequest(f"{path} cannot be read as {encoding!r:.40}: {error}. Check --encoding.") from None
    else:
        found = from_bytes(data, cp_isolation=_ENCODINGS, threshold=1, preemptive_behaviour=False).best()
        text = "\0" if found is None else str(found)
        if found is not None and found.encoding != "utf_8":
            note(f"{path} is not UTF-8, and was read as {found.encoding}. If its words come out wrong, {_NAME_IT}.")
    if "\0" in text:
        raise InvalidRequest(f"{path} is not text in a known encoding. Save it as CSV in UTF-8, or {_NAME_IT}.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
