"""Puts the app together: `Journal`, then `PathCheck`, then a route."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import cache

from fastapi import FastAPI

from virtface_service.api.journal import Journal
from virtface_service.api.openapi import build_document
from virtface_service.api.paths import PathCheck, no_such_method, no_such_route
from virtface_service.api.routes import galleries, people, photos, status
from virtface_service.api.service import Service
from virtface_service.console import mount_console
from virtface_service.settings import Settings


def create_app(settings: Settings) -> FastAPI:
    """Opens the data folder and loads the model now, so that a wrong setting fails here. Shutdown closes them."""
    service = Service(settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with closing(service):
            yield

    app = FastAPI(
        title="virtface",
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        # A client folds DELETE …/staff/people/.. to …/staff/, and a redirect would then delete the gallery.
        redirect_slashes=False,
        exception_handlers={404: no_such_route, 405: no_such_method},
        # The built-in spans hold URL paths, and so people's ids.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service = service
    for part in (photos, galleries, people, status):
        app.router.routes.extend(part.router.routes)
    mount_console(app)
    app.openapi = cache(lambda: build_document(app))  # type: ignore[method-assign]
    app.add_middleware(PathCheck)
    app.add_middleware(Journal, metrics=service.metrics)
    return app
