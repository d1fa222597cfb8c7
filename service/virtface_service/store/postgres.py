"""PostgreSQL, which any number of replicas can share."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.abc import RV, PQGen
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import URL, Connection, create_engine, event

from virtface_models.errors import Unavailable

# Without these, a server that vanishes from the network holds a connection for many minutes. The URL overrides them.
_KEEPALIVES = {
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "2",
    "tcp_user_timeout": "20000",
}
_CONNECTIONS = 15
_WRITERS = 8  # Those that wait for a gallery's lock must leave connections to the readers.


class _ImpatientConnection(psycopg.Connection):
    """Hangs up on a silent server. A frozen one enforces no timeout of its own, and its kernel answers keepalives."""

    patience: float

    def wait(self, gen: PQGen[RV], *arguments: Any, **options: Any) -> RV:
        return super().wait(self._until_silent(gen), *arguments, **options)

    def _until_silent(self, exchange: PQGen[RV]) -> PQGen[RV]:
        heard = time.monotonic()
        try:
            awaited = next(exchange)
            while True:
                if ready := (yield awaited):
                    heard = time.monotonic()
                elif time.monotonic() - heard > self.patience:
                    self.pgconn.finish()
                    raise psycopg.OperationalError(f"the server has not answered for {self.patience:g} s")
                awaited = exchange.send(ready)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]


def with_several_hosts(text: str) -> URL:
    """Reads `postgresql://one:5432,two:5432/name` as libpq does. SQLAlchemy takes such lists only as parameters."""
    try:
        parameters = conninfo_to_dict(f"postgresql://{text.partition('://')[2]}")
    except psycopg.ProgrammingError:
        raise ValueError("not a libpq URL") from None
    return URL.create("postgresql", query={name: str(value) for name, value in parameters.items()})


class Postgres:
    def __init__(self, url: URL, timeout: float) -> None:
        self._timeout = max(timeout, 2)
        defaults = {**_KEEPALIVES, "connect_timeout": str(min(int(self._timeout), 5))}
        self.engine = create_engine(
            url.set(drivername="postgresql+psycopg", query={**defaults, **url.query, "client_encoding": "utf8"}),
            hide_parameters=True,
            pool_pre_ping=True,
            pool_size=5,
            max_overflow=_CONNECTIONS - 5,
            pool_timeout=self._timeout,
            # Prepared statements would break behind a pooler, and keep plans made for an empty gallery.
            connect_args={"prepare_threshold": None},
        )
        event.listen(self.engine, "do_connect", self._connect)
        self._writers = threading.Semaphore(_WRITERS)

    def _connect(self, _dialect: object, _record: object, arguments: list[Any], options: dict[str, Any]) -> object:
        primary: dict[str, Any] = {"target_session_attrs": "read-write"} if "," in options.get("host", "") else {}
        connection = _ImpatientConnection.connect(*arguments, **primary | options)
        connection.patience = self._timeout
        return connection

    def prepare(self) -> None:
        with self.reading() as connection:
            encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding != "UTF8":
            raise Unavailable(f"The database's encoding is {encoding}. Create it with ENCODING 'UTF8'.")

    def check(self, connection: Connection) -> None:
        if connection.exec_driver_sql("SHOW transaction_read_only").scalar() == "on":
            raise Unavailable("The database is read-only. Connect to one that takes writes.")

    def is_standby(self, connection: Connection) -> bool:
        """From version 14 on the server says so unasked. Its yes is checked, since it may be older than a promotion."""
        driver: Any = connection.connection.driver_connection
        if driver.info.parameter_status("in_hot_standby") == "off":
            return False
        return bool(connection.exec_driver_sql("SELECT pg_is_in_recovery()").scalar())

    def version(self, *, wait: bool) -> None:
        """Only a query could tell whether anything was committed."""

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self.engine.connect().execution_options(isolation_level="REPEATABLE READ") as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        if not self._writers.acquire(timeout=self._timeout):
            raise Unavailable("The database is busy with other writes. Try again.")
        try:
            # A writer waits for its gallery's lock and must then see what the one before it committed.
            with self.engine.connect().execution_options(isolation_level="READ COMMITTED") as connection:
                # A replica that freezes while it holds that lock must not stop the others for good.
                connection.exec_driver_sql(
                    f"SET LOCAL lock_timeout = '{min(self._timeout, 3600) * 900:.0f}ms'; "
                    "SET LOCAL idle_in_transaction_session_timeout = '120s'"
                )
                yield connection
                connection.commit()
        finally:
            self._writers.release()

    def flush_erasures(self) -> None:
        """The server's files are its own to vacuum."""

    def close(self) -> None:
        self.engine.dispose()
