"""The plan for a folder that stays on the caller's machine, of which only the names and the list are sent."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from virtface_models.errors import NotFound
from virtface_models.labelled.text_table import decoded
from virtface_models.terminal import kept_notes
from virtface_service.answers import ImportPlan, PlannedPerson
from virtface_service.galleries.importing.plan import make_plan
from virtface_service.galleries.importing.sources import named_source
from virtface_service.galleries.people.records import People


def preview(people: People, gallery: str, files: Sequence[str], people_list: bytes | None, **rules: Any) -> ImportPlan:
    """`rules` are `make_plan`'s, with the names of the `folder` and of the list. The gallery need not exist."""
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
