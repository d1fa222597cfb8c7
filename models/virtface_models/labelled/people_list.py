"""A spreadsheet's list of people: the columns `person`, `photo` and `name`, and any others. Every cell stays text."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product

from virtface_models.errors import InvalidRequest
from virtface_models.labelled.spreadsheets import unguarded
from virtface_models.labelled.text_table import Row, trimmed
from virtface_models.terminal import note

_SEPARATORS = ",;\t|"
_OWN_COLUMNS = ("person", "photo", "name")
_HEADER_WITHIN = 50
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+")


@dataclass(frozen=True)
class Listed:
    """One row. `photo` is None if the list has no such column. Empty cells are absent from `others`."""

    line: int
    person: str
    photo: str | None
    name: str
    others: dict[str, str]


def read_people(text: str, called: str) -> list[Listed]:
    """`called` names the list in errors."""
    separator, header = _header(text, called)
    titles = [title.lower() if title.lower() in _OWN_COLUMNS else title for title in header.cells]
    titles = ["expires_at" if re.fullmatch(r"(?i)expires[ _-]?at", title) else title for title in titles]
    if "photo" not in titles:
        titles = ["photo" if title.lower() in ("image", "picture") else title for title in titles]
    if twice := [title for title in titles if title and titles.count(title) > 1]:
        raise InvalidRequest(f"{called} has two columns called {twice[0]!r:.60}. Rename or remove one.")
    people, untitled = [], set()
    for row in _rows(text, separator, called, after=header.line):
        if row.cells == header.cells:
            continue
        if len(row.cells) > len(titles):
            raise InvalidRequest(
                f"{called}, {row}: there are more cells than columns. Give each column a title, "
                f'and put "quotes" around text that holds {separator!r}.'
            )
        cells = dict(zip(titles, map(unguarded, row.cells), strict=False))
        untitled |= {place for place, cell in enumerate(row.cells, 1) if cell and not titles[place - 1]}
        person = cells.get("person", "")
        if _ROUNDED.fullmatch(person):
            raise InvalidRequest(
                f"{called}, line {row.line}: a spreadsheet has rounded the id to {person}. "
                "Format that column as text, and export it again."
            )
        others = {title: cell for title, cell in cells.items() if title and cell and title not in _OWN_COLUMNS}
        photo = cells.get("photo", "") if "photo" in titles else None
        people.append(Listed(row.line, person, photo, cells.get("name", ""), others))
    if untitled:
        note(f"warning: Column {min(untitled)} of {called} has no title, and is passed over.")
    if not people:
        raise InvalidRequest(f"{called} has no rows under its titles.")
    return people


def _header(text: str, called: str) -> tuple[str, Row]:
    """Reports put a title above it, and the separator depends on the computer's language."""
    lines = list(islice(io.StringIO(text), _HEADER_WITHIN))
    found = []
    for (number, line), separator in product(enumerate(lines, 1), _SEPARATORS):
        split = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
        if "person" in map(str.lower, cells := trimmed([cell.strip(' "\n\ufeff') for cell in split])):
            found.append((separator, Row(number, cells)))
    if not found:
        start = next((line.strip() for line in lines if line.strip()), "")
        raise InvalidRequest(
            f"{called} has no column called `person`; it starts with {start[:100]!r}. Title the ids `person` and the "
            "file names `photo`, with commas, semicolons or tabs between the columns."
        )
    return max(found, key=lambda each: sum(title.lower() in _OWN_COLUMNS for title in each[1].cells))


def _rows(text: str, separator: str, called: str, *, after: int) -> Iterator[Row]:
    """Strict, because a stray quote would otherwise make one cell of the rows that follow."""
    lines = islice(io.StringIO(text), after, None)
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), after + 1
    try:
        for row in reader:
            if cells := trimmed(row):
                yield Row(start, cells)
            start = after + reader.line_num + 1
    except csv.Error as error:
        raise InvalidRequest(
            f'{called}, line {start}: a quote is out of place ({error}). Within "quotes", write each quote twice.'
        ) from None
