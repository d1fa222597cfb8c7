"""Runs the service on uvicorn until SIGTERM or Ctrl-C: in this process, or in several workers on one port."""

import asyncio
import gc
import logging
import math
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

import uvicorn
from fastapi import FastAPI

from virtface_models.errors import Unavailable, VirtfaceError
from virtface_service.api.app import close_app, create_app
from virtface_service.api.auth.access import make_first_key
from virtface_service.api.connection import Connection
from virtface_service.api.workers import end_with_parent, run_workers
from virtface_service.deployment import Deployment
from virtface_service.logs import log_as_json
from virtface_service.settings import Settings

_log = logging.getLogger("virtface.http")
_CLOSING_SECONDS = 2


def run_server(settings: Settings, announce: Callable[[str, str, str | None], None]) -> None:
    """`announce` is told the URL, the pack's name and, at the start that made it, the first key."""
    log_as_json(settings.log_level)
    # uvicorn raises the signal again once it has drained; a stop that was asked for is a success.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    # Bound first: a taken port should fail at once, and before a key is made that nobody would see.
    with _bind(settings.host, settings.port) as listener:
        host, port, *_ = listener.getsockname()
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

        def on_open(deployment: Deployment) -> None:
            pack = deployment.packs.own()[0]
            announce(url, pack.name, make_first_key(settings, deployment.keys))
            _log.info("listening", extra={"fields": {"url": url, "model": pack.id}})

        if settings.workers == 1:
            app = _open(settings)
            on_open(app.state.deployment)
            uvicorn.Server(_config(settings, lambda: app)).run([listener])
            return
        gc.enable()
        with Deployment(**settings.model_dump(include={"data_dir", "database_url", "model", "timeout"})) as deployment:
            deployment.packs.own()  # The migration and the choice of a pack happen once, and their errors show here.
            run_workers(_config(settings, partial(_open_worker, settings)), listener, partial(on_open, deployment))


def _bind(host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        return socket.create_server(address, family=family, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        cause = (getattr(error, "strerror", None) or str(error)).partition(" (while")[0]
        raise Unavailable(f"Cannot listen on {host}, port {port}: {cause}. Choose another --port or --host.") from None


def _config(settings: Settings, open_app: Callable[[], FastAPI]) -> uvicorn.Config:
    timeout = math.ceil(settings.timeout)
    return uvicorn.Config(
        open_app,
        factory=True,
        workers=settings.workers,
        http=Connection,
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=timeout,
        timeout_graceful_shutdown=timeout,
        timeout_worker_healthcheck=120,  # A worker on a loaded machine must not be taken for a hung one.
    )


def _open(settings: Settings) -> FastAPI:
    app = create_app(settings)
    app.router.lifespan_context = _closing_in_time
    gc.freeze()  # what start-up built lives for ever; full collections need not walk it
    gc.enable()
    return app


def _open_worker(settings: Settings) -> FastAPI:
    """A worker listens only once its galleries are loaded, so that the others serve while it replaces a dead one."""
    log_as_json(settings.log_level)
    end_with_parent()
    try:
        app = _open(settings)
    except VirtfaceError as error:
        _log.error("A worker could not start. %s", error.detail)
        sys.exit(2)
    app.state.readiness.await_loading()
    return app


@asynccontextmanager
async def _closing_in_time(app: FastAPI) -> AsyncIterator[None]:
    """A thread that waits for a frozen database cannot be stopped. Its transaction is rolled back, as after a crash."""
    yield
    try:
        await asyncio.wait_for(asyncio.to_thread(close_app, app), _CLOSING_SECONDS)
    except TimeoutError:
        _log.warning("Stopping without the work that is still running.")
        os._exit(0)
