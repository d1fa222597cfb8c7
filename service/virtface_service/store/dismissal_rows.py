"""Review findings that were dismissed. People and faces share one numbering, so a number names just one of them."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, Self, TypeAlias

from sqlalchemy import Connection, delete, select

from virtface_service.store.database import insert_if_absent
from virtface_service.store.schema import dismissals

FaceKind: TypeAlias = Literal["mislabelled", "poor"]

_FINDINGS = select(dismissals.c.kind, dismissals.c.number, dismissals.c.other)


class Finding(NamedTuple):
    """A duplicate has two people's numbers, the lower first. The other kinds have a face's."""

    kind: Literal["duplicate"] | FaceKind
    number: int
    other: int = 0

    @classmethod
    def duplicate(cls, one: int, another: int) -> Self:
        return cls("duplicate", min(one, another), max(one, another))


def of_gallery(connection: Connection, gallery_id: int) -> set[Finding]:
    return {Finding(*row) for row in connection.execute(_FINDINGS.where(dismissals.c.gallery_id == gallery_id))}


def add(connection: Connection, gallery_id: int, findings: Iterable[Finding]) -> None:
    for finding in findings:
        insert_if_absent(connection, dismissals, {"gallery_id": gallery_id, **finding._asdict()})


def withdraw(connection: Connection, gallery_id: int, findings: Iterable[Finding]) -> None:
    for finding in findings:
        connection.execute(delete(dismissals).filter_by(gallery_id=gallery_id, **finding._asdict()))


def remove(connection: Connection, gallery_id: int, numbers: Sequence[int]) -> None:
    """Those that are about any of these faces or people."""
    for column in (dismissals.c.number, dismissals.c.other):
        connection.execute(delete(dismissals).where(dismissals.c.gallery_id == gallery_id, column.in_(numbers)))


def pass_on(connection: Connection, gallery_id: int, person_number: int, heir: int) -> None:
    """Whoever is not this person is not the one that they are merged into, either."""
    others: set[int] = set()
    for own, other in ((dismissals.c.number, dismissals.c.other), (dismissals.c.other, dismissals.c.number)):
        others.update(
            connection.scalars(select(other).where(dismissals.c.gallery_id == gallery_id, own == person_number))
        )
    add(connection, gallery_id, (Finding.duplicate(heir, other) for other in others - {heir}))
