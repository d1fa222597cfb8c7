"""The database's copy of each pack in use, from which any replica can serve any gallery."""

from collections.abc import Iterator
from typing import IO, NamedTuple

from sqlalchemy import Connection, select, update

from virtface_service.store.database import insert_if_absent
from virtface_service.store.schema import model_choice, pack_parts

_PART_BYTES = 4 * 2**20
_KEPT = "The bundled pack stands in for the default."
UNUSED = "The bundled pack stands in until the default can be had."
"""The notice of a fallback of which no embedding was stored or handed out yet, so that it may still give way."""


class Choice(NamedTuple):
    """The pack that a deployment uses when none is named."""

    pack: str
    notice: str | None


def holds(connection: Connection, pack: str) -> bool:
    query = select(pack_parts.c.part).where(pack_parts.c.pack == pack, ~pack_parts.c.file.startswith("left/"))
    return connection.execute(query.limit(1)).first() is not None


def keys(connection: Connection) -> list[str]:
    return sorted(connection.scalars(select(pack_parts.c.pack).distinct()))


def add_file(connection: Connection, pack: str, name: str, file: IO[bytes]) -> None:
    for part, data in enumerate(iter(lambda: file.read(_PART_BYTES), b"")):
        insert_if_absent(connection, pack_parts, {"pack": pack, "file": name, "part": part, "data": data})


def read_file(connection: Connection, pack: str, name: str) -> Iterator[bytes]:
    which = (pack_parts.c.pack == pack, pack_parts.c.file == name)
    for part in connection.scalars(select(pack_parts.c.part).where(*which).order_by(pack_parts.c.part)).all():
        yield connection.execute(select(pack_parts.c.data).where(*which, pack_parts.c.part == part)).scalar_one()


def note_left(connection: Connection, pack: str, gallery_id: int, revision: int) -> None:
    """A gallery moves away from this pack, whose calibration it may want back. An empty file of the pack says so."""
    insert_if_absent(
        connection, pack_parts, {"pack": pack, "file": f"left/{gallery_id}", "part": revision, "data": b""}
    )


def left_by(connection: Connection, gallery_id: int) -> list[str]:
    """The latest first."""
    query = select(pack_parts.c.pack).where(pack_parts.c.file == f"left/{gallery_id}")
    return list(connection.scalars(query.order_by(pack_parts.c.part.desc())))


def choice(connection: Connection) -> Choice | None:
    row = connection.execute(select(model_choice.c.pack, model_choice.c.notice)).first()
    return Choice(*row) if row else None


def choose(connection: Connection, chosen: Choice, *, overrule: bool = False) -> None:
    """Record the choice. One that is there already stays, unless it is overruled."""
    if not insert_if_absent(connection, model_choice, {"id": 1, **chosen._asdict()}) and overrule:
        connection.execute(update(model_choice), chosen._asdict())


def settle(connection: Connection, pack: str, on: Choice | None = None) -> bool:
    """If `pack` is an unused fallback, it stays for good, or gives way to `on`. False if it is none."""
    unused = update(model_choice).where(model_choice.c.pack == pack, model_choice.c.notice == UNUSED)
    return bool(connection.execute(unused, (on or Choice(pack, _KEPT))._asdict()).rowcount)
