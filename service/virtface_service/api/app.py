"""Opens everything that lives as long as the process, and puts the app together."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware

from virtface_models.cpus import available_cpus
from virtface_models.limits import Limits
from virtface_service.api.auth.access import SCHEMES, Access
from virtface_service.api.decision_log import DecisionLog
from virtface_service.api.metrics import Metrics
from virtface_service.api.middleware.paths import PathCheck, RootPath, no_such_method, no_such_route
from virtface_service.api.middleware.request_log import RequestLog
from virtface_service.api.routes import galleries, people, photos, status
from virtface_service.api.uploads.body import Buffer
from virtface_service.api.work.pools import Pools
from virtface_service.api.work.readiness import Readiness
from virtface_service.console import mount_console
from virtface_service.deployment import Deployment
from virtface_service.settings import MIB, Settings

_DESCRIPTION = """\
Face verification and identification.

An image is a multipart file, base64 in JSON or, where a route takes one image, the raw body.
Options are query parameters. Errors are `application/problem+json`, with a stable `code`.
"""


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["securitySchemes"] = SCHEMES
        return document


def create_app(settings: Settings) -> FastAPI:
    """Opens the data folder and loads the model now, so that a wrong setting fails here. Shutdown closes them."""
    app = _App(
        title="virtface",
        version=version("virtface"),
        description=_DESCRIPTION,
        lifespan=_lifespan,
        docs_url=None,
        redoc_url=None,
        servers=[{"url": settings.root_path}] if settings.root_path else None,
        # A client folds DELETE …/staff/people/.. to …/staff/, and a redirect would then delete the gallery.
        redirect_slashes=False,
        exception_handlers={404: no_such_route, 405: no_such_method},
        # The built-in spans hold URL paths, and so people's ids.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    _open(app, settings)
    for part in (photos, galleries, people, status):
        app.router.routes.extend(part.router.routes)
    mount_console(app)
    app.add_middleware(PathCheck)
    app.add_middleware(RequestLog, metrics=app.state.metrics)
    if settings.root_path:
        app.add_middleware(RootPath, prefix=settings.root_path)
    if settings.cors_origins:  # Outermost, so that a page can read errors too.
        app.add_middleware(
            CORSMiddleware,
            allow_origins=list(settings.cors_origins),
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["Retry-After", "X-Image-Height", "X-Image-Width", "X-Request-ID"],
        )
    return app


def _open(app: FastAPI, settings: Settings) -> None:
    """Fills `app.state`, where the routes' dependencies find what they need."""
    state, workers, image_bytes = app.state, settings.workers, int(settings.max_image_mib * MIB)
    cores = math.ceil((settings.threads or available_cpus()) / workers)
    state.settings = settings
    state.metrics = metrics = Metrics(shared=workers > 1)
    state.deployment = deployment = Deployment(
        **settings.model_dump(include={"data_dir", "database_url", "model", "device", "liveness_threshold", "timeout"}),
        limits=Limits(image_bytes=image_bytes, megapixels=settings.max_megapixels, faces=settings.max_faces),
        threads=cores,
        on_stage=metrics.on_stage,
    )
    engine = deployment.engine
    room = math.ceil(settings.max_queue / workers)
    state.pools = Pools(cores=cores, room=room, timeout=settings.timeout, metrics=metrics)
    # A request within its own limit must fit when it is alone, or it would be told to retry for ever.
    state.buffer = Buffer(int(max(settings.max_buffer_mib / workers, settings.max_request_mib) * MIB), metrics)
    state.access = Access(settings, deployment.keys, state.pools)
    state.decisions = DecisionLog(metrics, lines=settings.log_decisions)
    state.readiness = Readiness(deployment)
    deployment.keep_erasing_expired()
    metrics.model.info({"id": engine.pack.id, "device": engine.device, "runtime": engine.runtime})


def close_app(app: FastAPI) -> None:
    app.state.pools.close()
    app.state.readiness.close()
    app.state.deployment.close()


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    try:
        yield
    finally:
        close_app(app)
