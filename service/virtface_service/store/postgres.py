"""PostgreSQL, which any number of replicas can share."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import URL, Connection, create_engine

from virtface_models.errors import Unavailable

# Without these, a server that vanishes from the network holds a request for many minutes. The URL overrides them.
_TIMEOUTS = {
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "2",
    "tcp_user_timeout": "20000",
}
# A replica that freezes while it holds a gallery's lock must not stop the others for good.
_WRITE_LIMITS = "SET LOCAL lock_timeout = '30s'; SET LOCAL idle_in_transaction_session_timeout = '120s'"


class Postgres:
    def __init__(self, url: URL) -> None:
        try:
            self.engine = create_engine(
                url.set(drivername="postgresql+psycopg", query={**_TIMEOUTS, **url.query, "client_encoding": "utf8"}),
                hide_parameters=True,
                pool_pre_ping=True,
                pool_size=5,
                max_overflow=10,
                # Prepared statements would break behind a pooler, and keep plans made for an empty gallery.
                connect_args={"prepare_threshold": None},
            )
        except ImportError:
            raise Unavailable("PostgreSQL needs its driver: pip install 'virtface[postgres]'.") from None

    def prepare(self) -> None:
        with self.reading() as connection:
            encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding != "UTF8":
            raise Unavailable(f"The database's encoding is {encoding}. Create it with ENCODING 'UTF8'.")

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self.engine.connect().execution_options(isolation_level="REPEATABLE READ") as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        # A writer waits for its gallery's lock and must then see what the one before it committed.
        with self.engine.connect().execution_options(isolation_level="READ COMMITTED") as connection:
            connection.exec_driver_sql(_WRITE_LIMITS)
            yield connection
            connection.commit()

    def flush_erasures(self) -> None:
        """The server's files are its own to vacuum."""

    def close(self) -> None:
        self.engine.dispose()
