"""Paths that name nothing, or would name the wrong thing."""

from urllib.parse import unquote_to_bytes

from fastapi.routing import iter_route_contexts
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Match
from starlette.types import ASGIApp, Receive, Scope, Send

from virtface_models.errors import InvalidRequest, MethodNotAllowed, NotFound
from virtface_service.api.problems import problem

_ID_RULE = "A gallery's name or a person's id cannot be empty, `.` or `..`, or hold a `/`"


class RootPath:
    """Takes a proxy's prefix off, where the proxy has not. uvicorn's `root_path` serves only a proxy that has."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app = app
        self._prefix = prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, answer = scope.get("path", ""), self._app
        if path == self._prefix:  # The console's links are relative, so they need the slash.
            answer = RedirectResponse(f"{path}/")
        elif path.startswith(f"{self._prefix}/"):
            scope = {**scope, "path": path.removeprefix(self._prefix)}
        await answer(scope, receive, send)


class PathCheck:
    """Routing sees the decoded path, where the person `a%2Ffaces%2F1` would pass for a face of the person `a`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"].startswith("/v1/galleries"):
            try:
                segments = [unquote_to_bytes(segment).decode() for segment in scope["raw_path"].split(b"/")]
            except UnicodeDecodeError:
                raise InvalidRequest("The path is not UTF-8. Percent-encode each id's UTF-8 bytes.") from None
            if any("/" in segment or segment in (".", "..") for segment in segments):
                raise InvalidRequest(f"{_ID_RULE}. Choose another; a person's `name` may be any text.")
        await self._app(scope, receive, send)


async def no_such_route(request: Request, _: Exception) -> Response:
    # Clients fold `.` and `..` away before sending, so those ids end up here too.
    hint = f" {_ID_RULE}." if request.scope["path"].startswith("/v1/galleries") else ""
    raise NotFound(f"No route has this path; /docs lists them all.{hint}")


async def no_such_method(request: Request, _: Exception) -> Response:
    allowed = {
        method
        for context in iter_route_contexts(request.app.routes)
        if context.route.matches(request.scope)[0] is not Match.NONE
        for method in context.methods or ("GET",)
    }
    listed = ", ".join(sorted(allowed))
    answer = problem(MethodNotAllowed(f"This route does not take that method. Use {listed}."))
    answer.headers["Allow"] = listed
    return answer
