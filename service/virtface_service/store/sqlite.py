"""SQLite with a write-ahead log, shared by a server and the commands beside it."""

import logging
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, cast

from filelock import FileLock, Timeout
from sqlalchemy import Connection, QueuePool, create_engine, event, exc

from virtface_models.errors import Unavailable
from virtface_service.store import reclaim

_log = logging.getLogger("virtface.store")
_LOCK_SECONDS = 30
_FLUSH_SECONDS = 2
_SWEPT_FOR_EACH_ROW_WRITTEN, _MOST_SWEPT = 4, 4096
DISK_FULL = "The database's disk is full, so nothing was written. Free some space, and try again."


class Busy(Unavailable):
    def __init__(self) -> None:
        super().__init__("The database is busy with other writes. Try again.")


class Sqlite:
    def __init__(self, file: Path) -> None:
        self._file = file.absolute()
        # SQLite gives its log the database file's mode. An existing file must not be opened here:
        # closing it would drop the locks that this process holds on it.
        with suppress(FileExistsError):
            self._file.touch(mode=0o600, exist_ok=False)
        self.engine = create_engine(
            "sqlite://", creator=self._connect, poolclass=QueuePool, pool_size=8, max_overflow=56, hide_parameters=True
        )
        event.listen(self.engine, "checkin", self._close_if_read_only)
        event.listen(self.engine, "close", lambda connection, _: self._read_only.discard(connection))
        self._opening = threading.RLock()
        self._read_only: set[sqlite3.Connection] = set()
        self._writer = threading.Lock()  # Threads queue here; at SQLite's own lock they would poll.
        # Before SQLite 3.51.3, a checkpoint that races another process's write can lose commits (the "WAL-reset bug"
        # of sqlite.org/wal.html). A commit's own checkpoint runs outside SQLite's write lock, so this one covers both.
        self._of_all_processes = FileLock(f"{self._file}-lock", mode=0o600, thread_local=False)
        self._closed = threading.Event()
        self._late_flush_lock = threading.Lock()
        self._late_flush: threading.Thread | None = None
        self._watching = threading.Lock()
        self._watcher: sqlite3.Connection | None = None

    def _connect(self) -> sqlite3.Connection:
        """Read-only while the disk has no room for the log's index, which SQLite then keeps in memory.

        A process's connections share that index, so none can write until the last read-only one has been closed.
        """
        with self._opening:
            if not self._read_only:
                try:
                    return _open(self._file)
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorname not in ("SQLITE_IOERR_SHMSIZE", "SQLITE_IOERR_SHMOPEN"):
                        raise
            connection = _open(f"{self._file.as_uri()}?mode=ro&readonly_shm=1")
            self._read_only.add(connection)
            return connection

    def _close_if_read_only(self, connection: sqlite3.Connection, in_pool: Any) -> None:
        if connection in self._read_only:
            with self._opening:
                in_pool.close()

    def prepare(self) -> None:
        with suppress(OSError, AttributeError):  # As with SQLite's own files, root must not lock the owner out.
            (lock := Path(self._of_all_processes.lock_file)).touch(mode=0o600)
            os.chown(lock, self._file.stat().st_uid, self._file.stat().st_gid)
        deadline = time.monotonic() + _LOCK_SECONDS
        while True:  # Of two processes that both change the mode, SQLite fails one at once.
            try:
                with self.engine.connect() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                return
            except exc.OperationalError as error:
                if "locked" not in str(error.orig) or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def check(self, connection: Connection) -> None:
        """A full disk is no reason to turn requests away: faces can still be matched."""

    def is_standby(self, connection: Connection) -> bool:
        return False

    def version(self, *, wait: bool) -> int | None:
        """It changes with every commit of any process. None where it cannot be told at once."""
        with suppress(sqlite3.Error):
            if wait and not (self._watcher or self._read_only):
                with self._opening:
                    if not (self._watcher or self._read_only or self._closed.is_set()):
                        self._watcher = _open(self._file, timeout=0)
            with self._watching:
                if self._watcher:
                    return int(self._watcher.execute("PRAGMA data_version").fetchall()[0][0])
        return None

    @contextmanager
    def _alone(self, seconds: float) -> Iterator[None]:
        if not self._writer.acquire(timeout=_LOCK_SECONDS):
            raise Busy
        with ExitStack() as locks:
            locks.callback(self._writer.release)
            try:
                locks.enter_context(self._of_all_processes.acquire(timeout=seconds, poll_interval=0.002))
            except OSError as error:
                unusable = Unavailable(f"The database's lock file cannot be used: {error.strerror}.")
                raise Busy() if isinstance(error, Timeout) else unusable from None
            yield

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self.engine.connect() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._alone(_LOCK_SECONDS), self.engine.connect() as connection:
            driver = _driver(connection)
            if driver in self._read_only:
                raise Unavailable(DISK_FULL)
            before = driver.total_changes
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()
            self._reclaim(driver, driver.total_changes - before)

    def _reclaim(self, connection: sqlite3.Connection, written: int) -> None:
        """The write is on disk already, so this never fails it, and waits for no other process."""
        rows = min(written * _SWEPT_FOR_EACH_ROW_WRITTEN, _MOST_SWEPT)
        with suppress(sqlite3.Error), _waiting_at_most(connection, 0):
            for _ in range(0, rows, reclaim.ROWS_AT_ONCE):
                if not reclaim.wasteful_tables(connection):
                    break
                with connection:
                    connection.execute("BEGIN IMMEDIATE")
                    for table in reclaim.wasteful_tables(connection):
                        reclaim.sweep(connection, table)

    def flush_erasures(self) -> None:
        """Copy the log into the database and empty it. If a long reader such as a backup is in the way, do it after."""
        if self._late_flush is None:
            deadline = time.monotonic() + _FLUSH_SECONDS
            while time.monotonic() < deadline:
                if self._empty_log():
                    return
                time.sleep(0.02)
        with self._late_flush_lock:
            if self._late_flush is None:
                _log.warning("Erased data stays in the write-ahead log until a reader ends or the disk has room.")
                self._late_flush = threading.Thread(target=self._flush_when_possible, name="erasure", daemon=True)
                self._late_flush.start()

    def _flush_when_possible(self) -> None:
        while not self._closed.wait(1):
            with self._late_flush_lock:
                if self._empty_log():
                    self._late_flush = None
                    return

    def _empty_log(self) -> bool:
        with suppress(FileNotFoundError):
            if Path(f"{self._file}-wal").stat().st_size == 0:
                return True
        try:
            with self._alone(0.1), self.engine.connect() as connection, _waiting_at_most(_driver(connection), 0.1):
                busy, _, _ = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()
        except (exc.SQLAlchemyError, sqlite3.Error, Unavailable):
            return False
        return not busy

    def close(self) -> None:
        self._closed.set()
        if late_flush := self._late_flush:
            late_flush.join()
        with self._opening, self._watching:
            if self._watcher:
                self._watcher.close()
        self.engine.dispose()


def _open(file: Path | str, timeout: float = _LOCK_SECONDS) -> sqlite3.Connection:
    connection = sqlite3.connect(file, timeout=timeout, isolation_level=None, check_same_thread=False, uri=True)
    try:
        # Without `fullfsync`, macOS leaves a commit in the drive's cache.
        connection.executescript(
            "PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA secure_delete=ON; PRAGMA temp_store=MEMORY"
        )
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _driver(connection: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.driver_connection)


@contextmanager
def _waiting_at_most(connection: sqlite3.Connection, seconds: float) -> Iterator[None]:
    """For upkeep, since this process's writers wait while it does."""
    connection.execute(f"PRAGMA busy_timeout={seconds * 1000:.0f}")
    try:
        yield
    finally:
        connection.execute(f"PRAGMA busy_timeout={_LOCK_SECONDS * 1000}")
