"""Group files: rows of a person and the group, such as an age band or a camera, under which to report them."""

from collections.abc import Iterable
from pathlib import Path

from virtface_models.errors import InvalidRequest
from virtface_models.lookup import Names
from virtface_models.tables import Row, read_rows

_LAYOUT = "Write `person, group` on each line, with each person named as their folder is."


def read_groups(path: str | Path, people: Iterable[str]) -> dict[str, str]:
    """The group of each of `people` whom the file names. Its other rows, titles among them, are passed over."""
    path = Path(path)
    known = Names((person, person) for person in people)
    rows = read_rows(path, lambda cells: len(cells) > 1 and any(known.get(cell) for cell in cells))
    width = max((len(row.cells) for row in rows), default=0)
    column = max(range(min(width, 64)), default=0, key=lambda c: len({known.get(_cell(r, c)) for r in rows} - {None}))
    named = [(person, row) for row in rows if (person := known.get(_cell(row, column)))]
    if not named:
        raise InvalidRequest(f"{path} names none of the people in the photos. {_LAYOUT}")
    header = [title.lower() for row in rows[: rows.index(named[0][1])][-1:] for title in row.cells]
    filled = {c for _, row in named for c, cell in enumerate(row.cells) if cell} - {column}
    if "group" in header and header.index("group") in filled:
        filled = {header.index("group")}
    if len(filled) != 1:
        raise InvalidRequest(f"{path} has {len(filled)} columns beside the names, and none called `group`. {_LAYOUT}")
    (group_column,) = filled
    groups: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for person, row in named:
        if group := " ".join(_cell(row, group_column).split()):
            group = spellings.setdefault(group.casefold(), group)
            if groups.setdefault(person, group) != group:
                raise InvalidRequest(f"{path}, {row}: {person} is already in {groups[person]}. Give one group each.")
    return groups


def _cell(row: Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""
