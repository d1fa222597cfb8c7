"""`--workers`: uvicorn's own processes, with a socket for each and one folder for the metrics of all."""

import logging
import multiprocessing
import os
import shutil
import signal
import socket
import tempfile
import threading
from collections.abc import Callable
from typing import Any, cast

import uvicorn
from prometheus_client.multiprocess import mark_process_dead
from uvicorn.supervisors import Multiprocess

from virtface_models.errors import Unavailable
from virtface_service.api.metrics import FOLDER_VARIABLE

_log = logging.getLogger("virtface.http")


def run_workers(config: uvicorn.Config, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    port = _SharedPort(listener)
    # In memory where possible: the counters are mapped files, and writing to one on a full disk kills the process.
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with port.reserved(), tempfile.TemporaryDirectory(prefix="virtface-metrics-", dir=in_memory) as folder:
        os.environ[FOLDER_VARIABLE] = folder
        _Workers(config, [cast(socket.socket, port)], on_ready).run()


def end_with_parent() -> None:
    """uvicorn would leave a worker serving for ever after its parent was killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            shutil.rmtree(os.environ[FOLDER_VARIABLE], ignore_errors=True)
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, name="parent", daemon=True).start()


class _SharedPort:
    """Reaches each worker as a socket of its own, so that Linux spreads the connections over them.

    On one socket, whichever worker wakes first takes a client's whole pool of connections, and keeps it.
    """

    def __init__(self, listener: socket.socket) -> None:
        self._place = listener.family, listener.getsockname()
        listener.close()

    def reserved(self) -> socket.socket:
        """Makes the port look taken to another service, even while no worker listens."""
        holder = _bound(*self._place)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, False)
        return holder

    def __reduce__(self) -> tuple[Any, ...]:
        return _bound, self._place


def _bound(family: socket.AddressFamily, address: tuple[Any, ...]) -> socket.socket:
    bound = socket.socket(family)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
    if address[0] == "::":
        bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
    bound.bind(address)
    return bound


class _Workers(Multiprocess):
    def __init__(self, config: uvicorn.Config, sockets: list[socket.socket], on_ready: Callable[[], None]) -> None:
        super().__init__(config, sockets)
        self._on_ready = on_ready

    def init_processes(self) -> None:
        super().init_processes()
        try:
            while not all(process.wait_until_ready(1) for process in self.processes):
                self.handle_signals()
                if self.should_exit.is_set():
                    return
                if any(process.exitcode is not None for process in self.processes):
                    raise Unavailable("A worker could not start. If the log names no cause, try fewer --workers.")
            self._on_ready()
        except BaseException:
            self.terminate_all()
            self.join_all()
            raise

    def keep_subprocess_alive(self) -> None:
        before = set(self.processes)
        super().keep_subprocess_alive()
        for ended in before - set(self.processes):
            _log.warning("worker ended", extra={"fields": {"worker": ended.pid, "status": ended.exitcode}})
            mark_process_dead(ended.pid)  # type: ignore[no-untyped-call]
