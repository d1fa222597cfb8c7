"""Says whose each file is: by its folder, by its own name, or by a list. Nothing is guessed between two people."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from virtface_models.errors import InvalidRequest, NotFound
from virtface_models.imaging.formats import PHOTO_SUFFIX
from virtface_models.labelled.folders import refuse_wrapper
from virtface_models.labelled.lookup import Names
from virtface_models.labelled.people_list import Listed, read_people
from virtface_models.labelled.text_table import decoded, read_text
from virtface_models.terminal import kept_notes
from virtface_service.answers import ImportPlan, PlannedPerson, Skipped
from virtface_service.galleries.base import validation
from virtface_service.galleries.importing.sources import File, Source, named_source
from virtface_service.galleries.people.records import People

_SUFFIX = re.compile(f"(?:{PHOTO_SUFFIX})+$", re.IGNORECASE)
_ABOUT_PHOTOS = re.compile("photo|foto|image|img|pic|file|portrait", re.IGNORECASE)


@dataclass
class Planned:
    photos: list[File] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    """Their `name`, `metadata` and `expires_at`, where a list gives any."""


@dataclass
class Plan:
    people: dict[str, Planned] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)

    def add(self, person: str, photo: File) -> None:
        try:
            self.people.setdefault(validation.person_id(person), Planned()).photos.append(photo)
        except InvalidRequest as error:
            self.skip(photo.label, error.detail, person)

    def skip(self, path: str, reason: str, person: str | None = None, code: str = "invalid_request") -> None:
        self.skipped.append(Skipped(path, code, reason, person))


def make_plan(
    source: Source,
    *,
    flat: bool = False,
    people_list: Path | None = None,
    encoding: str | None = None,
    force: bool = False,
    list_text: str | None = None,
) -> Plan:
    """Only the list is ever read from the disk, and not even that where `list_text` is given."""
    plan = Plan(skipped=list(source.skipped))
    if people_list is None:
        for person, photo in _by_name(source.files) if flat else _by_folder(source, source.files, plan):
            plan.add(person, photo)
        return plan
    files = [file for file in source.files if file.name.rpartition("/")[2] != people_list.name]
    rows = read_people(_list_text(source, people_list, encoding) if list_text is None else list_text, str(people_list))
    details = _details(rows, people_list)
    if rows[0].photo is None:
        _refuse_untitled_photos(files, rows, people_list)
        owned = _by_name(files) if flat else _by_folder(source, files, plan)
        _add_described(plan, list(owned), rows, people_list)
    else:
        _add_listed(plan, files, rows, people_list, force)
    for person in list(plan.people):
        if (theirs := details[person]) is not None:
            plan.people[person].details = theirs
            continue
        for photo in plan.people.pop(person).photos:
            plan.skip(photo.label, "Their `expires_at` has passed. If they are enrolled, delete them.", person)
    return plan


def preview(people: People, gallery: str, files: Sequence[str], people_list: bytes | None, **rules: Any) -> ImportPlan:
    """The plan for a folder that stays on the caller's machine. The gallery need not exist.

    `rules` are `make_plan`'s, with the names of the `folder` and of the list.
    """
    warnings: list[str] = []
    kept_notes.set(warnings)
    source, called = named_source(rules.pop("folder"), files), rules.pop("list_name")
    if people_list is not None:
        rules |= {"people_list": Path(called), "list_text": decoded(people_list, called, rules["encoding"])}
    plan, known = make_plan(source, **rules), {}
    with suppress(NotFound):
        known = people.called(gallery, {person: each.details.get("name") for person, each in plan.people.items()})
    planned = (
        PlannedPerson(
            person=person,
            photos=tuple(photo.label for photo in each.photos),
            **{"name": None, "metadata": {}, "expires_at": None} | each.details,
            enrolled=next((other for other in known.get(person, ()) if other.person == person), None),
            namesakes=tuple(other for other in known.get(person, ()) if other.person != person),
        )
        for person, each in plan.people.items()
    )
    return ImportPlan(people=tuple(planned), skipped=tuple(plan.skipped), warnings=tuple(warnings))


def _by_folder(source: Source, files: Sequence[File], plan: Plan) -> Iterator[tuple[str, File]]:
    owned = [(file.name.partition("/")[0], file) for file in files if "/" in file.name]
    if not owned:
        raise InvalidRequest(
            f"{source.path} holds no labelled photos. Put each person's photos in <person>/, give --flat if the "
            "files are named for the people, or give a --list with the columns `person` and `photo`."
        )
    if len({person for person, _ in owned}) == 1:
        refuse_wrapper(source.path / owned[0][0], [source.path / file.name for _, file in owned])
    for file in files:
        if "/" not in file.name:
            plan.skip(file.label, "It lies in no person's folder.")
    yield from sorted(owned, key=lambda each: each[0])


def _by_name(files: Sequence[File]) -> Iterator[tuple[str, File]]:
    firsts: dict[str, File] = {}
    for file in files:
        folder, _, name = file.name.rpartition("/")
        person = _SUFFIX.sub("", name).strip()
        if (first := firsts.setdefault(person, file)).name.rpartition("/")[0] != folder:
            raise InvalidRequest(
                f"With --flat, {first.label} and {file.label} would be one person. "
                "Rename one, or put them in one folder if they are."
            )
        yield person, file


def _list_text(source: Source, path: Path, encoding: str | None) -> str:
    """An export often holds its own list."""
    inside = None if path.exists() else _Lookup(source.files).get(path.as_posix())
    return decoded(inside.read(), inside.label, encoding) if inside else read_text(path, encoding)


def _details(rows: Sequence[Listed], called: Path) -> dict[str, dict[str, Any] | None]:
    """None for those who have expired. Rows of one person that disagree may be two people who were given one id."""
    cells: dict[str, dict[str, tuple[str, int]]] = defaultdict(dict)
    for row in rows:
        for title, cell in ({"name": row.name} | row.others).items() if row.person else ():
            if cell and (earlier := cells[row.person].setdefault(title, (cell, row.line)))[0] != cell:
                raise InvalidRequest(
                    f"{called}: {row.person!r:.60} has the {title:.60} {earlier[0]!r:.60} on line {earlier[1]}, and "
                    f"{cell!r:.60} on line {row.line}. Give two people two ids, or make the rows agree."
                )
    details: dict[str, dict[str, Any] | None] = defaultdict(dict)
    for person, titled in cells.items():
        others = {title: cell for title, (cell, _) in titled.items()}
        given = {"name": others.pop("name", None), "expires_at": others.pop("expires_at", None), "metadata": others}
        try:
            details[person] = validation.person_changes({key: value for key, value in given.items() if value})
        except validation.Expired:
            details[person] = None
        except InvalidRequest as error:
            raise InvalidRequest(f"{called}, line {min(n for _, n in titled.values())}: {error.detail}") from None
    return details


def _refuse_untitled_photos(files: Sequence[File], rows: Sequence[Listed], called: Path) -> None:
    """Were the column of photos taken for metadata, the files would go to whom their names happen to fit."""
    lookup = _Lookup(files)
    cells = [(title, cell) for row in rows for title, cell in row.others.items()]
    naming = Counter(
        title
        for title, cell in cells
        if (_SUFFIX.search(cell) or _ABOUT_PHOTOS.search(title)) and lookup.get(cell) is not None
    )
    for title, count in Counter(title for title, _ in cells).items():
        if naming[title] > count / 2:
            raise InvalidRequest(
                f"{called}: the column {title!r:.60} names the photos. Title it `photo`, or remove it."
            )


def _add_described(plan: Plan, owned: list[tuple[str, File]], rows: Sequence[Listed], called: Path) -> None:
    """The list has no `photo`, so it only says who is wanted, and describes them."""
    wanted = Names((row.person, row.person) for row in rows if row.person)
    for owner, photo in owned:
        if person := wanted.get(owner):
            plan.add(person, photo)
        else:
            plan.skip(photo.label, "The list does not name this person.", owner)
    for row in rows:
        if row.person not in plan.people:
            plan.skip(f"{called}, line {row.line}", "No photo is theirs, and the list has no `photo`.", row.person)


def _add_listed(plan: Plan, files: Sequence[File], rows: Sequence[Listed], called: Path, force: bool) -> None:
    lookup, pairs = _Lookup(files), {}
    for row in rows:
        where = f"{called}, line {row.line}"
        if not row.person or not row.photo:
            plan.skip(where, f"The row has no `{'photo' if row.person else 'person'}`.", row.person or None)
        elif photo := lookup.get(row.photo):
            if not force:
                _refuse_lost_zeros(row, photo, where)
            pairs[row.person, photo] = where
        else:
            plan.skip(where, f"No file is called {row.photo!r:.200}, or several are.", row.person, "not_found")
    uses = Counter(photo for _, photo in pairs)
    for (person, photo), where in pairs.items():
        if uses[photo] > 1:
            plan.skip(where, f"{photo.label} is listed for {uses[photo]} people.", person)
        else:
            plan.add(person, photo)
    for file in files:
        if file not in uses:
            plan.skip(file.label, "The list does not name this file.")


def _refuse_lost_zeros(row: Listed, photo: File, where: str) -> None:
    """Opening a list in a spreadsheet and saving it turns 007 into 7, and leaves 007.jpg as it was."""
    padded = row.person.isdecimal() and re.fullmatch(rf"(?:.*/)?(0+{row.person})\.\w+", photo.name)
    if padded:
        raise InvalidRequest(
            f"{where}: the id is {row.person} and the photo {photo.name}, so a spreadsheet seems to have dropped "
            f"leading zeros. Write {padded[1]}, in a column formatted as text. If {row.person} is right, give --force."
        )


class _Lookup:
    """A list's path may start above the source or within it. `ada/1.jpg` never finds `bob/1.jpg`."""

    def __init__(self, files: Sequence[File]) -> None:
        levels = zip(*(file.name.split("/")[:-2] for file in files if _SUFFIX.search(file.name)), strict=False)
        outer = list(takewhile(lambda names: len(set(names)) == 1, levels))  # Folders that only wrap the rest.
        self._whole = Names((end, file) for file in files for end in islice(_ends(file.name), len(outer) + 1))
        self._ends = Names((end, file) for file in files for end in _ends(file.name))
        self._stems = Names((_SUFFIX.sub("", end), file) for file in files for end in _ends(file.name))

    def get(self, written: str) -> File | None:
        name = written.replace("\\", "/").removeprefix("./")
        found = self._whole.get(name) or self._ends.get(name) or self._stems.get(name)
        return found or next(filter(None, map(self._whole.get, _ends(name))), None)


def _ends(path: str) -> Iterator[str]:
    parts = path.split("/")[-16:]
    return ("/".join(parts[start:]) for start in range(len(parts)))
