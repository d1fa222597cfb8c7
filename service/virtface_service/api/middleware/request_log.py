"""The outermost layer: each request gets an id, a log line, its metrics, and a problem answer if it fails."""

import logging
import re
import secrets
import time
from http import HTTPMethod

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from virtface_models.errors import InternalError, Overloaded, VirtfaceError
from virtface_service.api.metrics import Metrics
from virtface_service.api.problems import problem
from virtface_service.jobs import Abandoned
from virtface_service.logs import Trace, current_trace

_log = logging.getLogger("virtface.http")

_REQUEST_ID = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_METHODS = frozenset(method.value for method in HTTPMethod)
_CLIENT_GONE = 499  # As nginx logs it.
_POLLED = frozenset({"/healthz", "/readyz", "/metrics"})
# Answers hold biometric data: no cache may keep them, and no other site may embed them.
_PRIVATE = (
    (b"cache-control", b"no-store"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
)


class RequestLog:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = time.perf_counter()
        method = scope["method"] if scope["method"] in _METHODS else "OTHER"
        if method == "HEAD":  # the server keeps its own scope, and leaves the body out
            scope = {**scope, "method": "GET"}
        given = Headers(scope=scope).get("x-request-id", "")
        trace = Trace(given if _REQUEST_ID.fullmatch(given) else secrets.token_hex(8))
        token = current_trace.set(trace)
        status = 0

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                private = _PRIVATE if scope["path"].startswith("/v1/") else ()
                message["headers"] = [*message["headers"], (b"x-request-id", trace.request_id.encode()), *private]
            await send(message)

        code = None
        try:
            await self._app(scope, receive, send_marked)
        except Abandoned:
            status = _CLIENT_GONE
        except Exception as error:
            named = _named(error, trace)
            code = named.code
            answer = problem(named)
            del named  # its traceback holds the request's images, and this frame
            if not status:
                await answer(scope, receive, send_marked)
        finally:
            self._record(method, getattr(scope.get("route"), "path", "unmatched"), status, code, started)
            current_trace.reset(token)

    def _record(self, method: str, route: str, status: int, code: str | None, started: float) -> None:
        seconds = time.perf_counter() - started
        self._metrics.requests.labels(method, route, status).inc()
        self._metrics.request_seconds.labels(method, route).observe(seconds)
        fields = {"method": method, "route": route, "status": status, "ms": round(seconds * 1000, 1)}
        if code:
            fields["code"] = code
        level = logging.DEBUG if route in _POLLED and status == 200 else logging.INFO
        _log.log(level, "request", extra={"fields": fields})


def _named(error: Exception, trace: Trace) -> VirtfaceError:
    if isinstance(error, VirtfaceError):
        return error
    _log.error("request failed", exc_info=error)
    if isinstance(error, MemoryError):
        return Overloaded("The service ran out of memory. Try again, or send smaller images.")
    return InternalError(f"The service failed. Its log has the place, under request id {trace.request_id}.")
