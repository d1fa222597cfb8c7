"""The database's copy of each pack in use, from which any replica can serve any gallery."""

from collections.abc import Iterator
from typing import IO, NamedTuple

from sqlalchemy import Connection, select, update

from virtface_service.store.database import insert_if_absent
from virtface_service.store.schema import model_choice, pack_parts

_PART_BYTES = 4 * 2**20


class Choice(NamedTuple):
    """The pack that a deployment uses when none is named."""

    pack: str
    notice: str | None


def holds(connection: Connection, pack: str) -> bool:
    return connection.execute(select(pack_parts.c.part).where(pack_parts.c.pack == pack).limit(1)).first() is not None


def add_file(connection: Connection, pack: str, name: str, file: IO[bytes]) -> None:
    for part, data in enumerate(iter(lambda: file.read(_PART_BYTES), b"")):
        insert_if_absent(connection, pack_parts, {"pack": pack, "file": name, "part": part, "data": data})


def read_file(connection: Connection, pack: str, name: str) -> Iterator[bytes]:
    which = (pack_parts.c.pack == pack, pack_parts.c.file == name)
    for part in connection.scalars(select(pack_parts.c.part).where(*which).order_by(pack_parts.c.part)).all():
        yield connection.execute(select(pack_parts.c.data).where(*which, pack_parts.c.part == part)).scalar_one()


def choice(connection: Connection) -> Choice | None:
    row = connection.execute(select(model_choice.c.pack, model_choice.c.notice)).first()
    return Choice(*row) if row else None


def choose(connection: Connection, chosen: Choice, *, overrule: bool = False) -> bool:
    """Record the choice. False if there was one already, which stays unless it is overruled."""
    first = insert_if_absent(connection, model_choice, {"id": 1, **chosen._asdict()})
    if overrule and not first:
        connection.execute(update(model_choice), chosen._asdict())
    return first
