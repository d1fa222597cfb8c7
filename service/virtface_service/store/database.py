"""Transactions on SQLite or PostgreSQL. Any trouble with the database or its disk becomes `Unavailable`."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from sqlalchemy import Connection, Table, exc, inspect, make_url
from sqlalchemy.dialects import postgresql, sqlite

from virtface_models.errors import InvalidRequest, Unavailable
from virtface_service.store.migrate import is_current, migrate
from virtface_service.store.sqlite import DISK_FULL, Busy, Sqlite

if TYPE_CHECKING:  # Its driver may not be installed.
    from virtface_service.store.postgres import Postgres

T = TypeVar("T")

_log = logging.getLogger("virtface.store")
_OUR_OWN_FAULTS = (exc.IntegrityError, exc.DataError)
_PLAIN_CAUSES = {
    "SQLITE_FULL": DISK_FULL,
    "53100": DISK_FULL,
    "25006": "The database is read-only, as a standby is, so nothing was written. Connect to the primary.",
}
_LOCKED = ("SQLITE_BUSY", "55P03")


class MustWait(Exception):
    """The answer is not at hand, so it takes a thread that may wait for the database."""


class Database:
    def __init__(self, url: str | None, default_file: Path, *, timeout: float = 30, upgrade: bool = True) -> None:
        """`timeout` is how many seconds a PostgreSQL server may stay silent. A dry run turns `upgrade` off."""
        self._backend = _backend_for(url, default_file, timeout)
        self._opened = False
        self._recalled: tuple[int | None, dict[object, Any]] = None, {}
        try:
            with self.reading(standby=True) as connection:
                current = is_current(connection)
                if not (current or upgrade or not inspect(connection).has_table("alembic_version")):
                    raise Unavailable(
                        "An earlier release wrote this database, and a dry run will not upgrade it. "
                        "`virtface galleries list` does, after which the earlier release can no longer open it."
                    )
            with self._translated():
                self._backend.prepare()  # Only now that the schema is known not to be newer than ours.
                while not current:
                    current = self._upgrade()
        except BaseException:
            self.close()
            raise
        self._opened = True

    def _upgrade(self) -> bool:
        """False if it timed out behind another process, whose upgrade of a large gallery can take minutes."""
        try:
            with self._backend.writing() as connection:
                migrate(connection)
        except (Busy, exc.OperationalError) as error:
            if not isinstance(error, Busy) and _code(error) not in _LOCKED:
                raise
            _log.warning("Waiting to upgrade the database, which another process is upgrading or writing to.")
            return False
        return True

    @contextmanager
    def reading(self, *, standby: bool = False) -> Iterator[Connection]:
        """One snapshot, which holds every write acknowledged before its first statement. A `standby`'s may not."""
        with self._translated(), self._backend.reading() as connection:
            if not standby and self._backend.is_standby(connection):
                raise Unavailable(
                    "The database is a standby, which may still hold deleted people and revoked keys. "
                    "Connect to the primary, or promote this one."
                )
            yield connection

    def recall(self, read: Callable[..., T], *arguments: str, wait: bool = True) -> T:
        """What `read(connection, *arguments)` gives now. SQLite's answers, unless None, are kept until any commit."""
        version, (of_version, known) = self._backend.version(wait=wait), self._recalled
        if version is None or version != of_version:
            self._recalled = _, known = version, {}
        if (found := known.get((read, arguments))) is None:
            if not wait:
                raise MustWait
            with self.reading() as connection:
                if (found := read(connection, *arguments)) is not None:
                    known[read, arguments] = found
        return cast(T, found)

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """All or nothing, and on disk when the block ends."""
        with self._translated(), self._backend.writing() as connection:
            yield connection

    def flush_erasures(self) -> None:
        """Leave no older copy of erased rows in the files that we own."""
        self._backend.flush_erasures()

    def check(self) -> None:
        with self.reading() as connection:
            if not is_current(connection):
                raise Unavailable("The database has lost its tables or was put back to an older schema. Restart.")
            self._backend.check(connection)

    def close(self) -> None:
        self._backend.close()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except _OUR_OWN_FAULTS:
            raise
        except exc.TimeoutError:
            raise Unavailable("The database is busy. Try again.") from None
        except exc.DBAPIError as error:
            # Only the first line: later ones may quote a row.
            cause = str(error.orig).strip().partition("\n")[0]
            if not self._opened:
                raise Unavailable(f"The database cannot be opened: {cause}. Check its address and its disk.") from None
            # The cause can name hosts and users, which are for the operator and not for every client.
            _log.warning("The database failed: %s", cause)
            raise Unavailable(
                _PLAIN_CAUSES.get(_code(error))
                or "The database cannot be used now: it is unreachable, busy or out of disk space. "
                "The log has the cause. Trying again is safe."
            ) from None


def insert_if_absent(connection: Connection, table: Table, values: dict[str, Any]) -> bool:
    """Insert a row unless its key is taken, even by a transaction that runs at the same time."""
    insert = sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert
    statement = insert(table).values(values).on_conflict_do_nothing()
    return bool(connection.execute(statement, execution_options={"preserve_rowcount": True}).rowcount)


def _code(error: exc.DBAPIError) -> str:
    """SQLite's name for the error, or PostgreSQL's SQLSTATE."""
    return str(getattr(error.orig, "sqlite_errorname", None) or getattr(error.orig, "sqlstate", ""))


def _backend_for(text: str | None, default_file: Path, timeout: float) -> "Sqlite | Postgres":
    if not text:
        return Sqlite(default_file)
    with suppress(exc.ArgumentError, ValueError):
        if re.match(r"postgres(ql)?(\+\w+)?://", text):
            return _postgres(text, timeout)
        url = make_url(text)
        if url.get_backend_name() == "sqlite" and url.database and url.database != ":memory:":
            return Sqlite(Path(url.database))
    raise InvalidRequest(
        "The database URL is not understood. Write postgresql://user:password@host:5432/name, "
        "or leave it out for SQLite in the data folder."
    )


def _postgres(text: str, timeout: float) -> "Postgres":
    try:
        from virtface_service.store.postgres import Postgres, with_several_hosts
    except ImportError:
        raise Unavailable("PostgreSQL needs its driver: pip install 'virtface[postgres]'.") from None
    hosts = re.split(r"[/?]", re.sub(r"^[^/]*//([^:/@]*(:[^@]*)?@)?", "", text))[0]
    return Postgres(with_several_hosts(text) if "," in hosts else make_url(text), timeout)
