"""Every error as RFC 9457 `application/problem+json`, with a stable `code`."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from pydantic_core import to_json
from starlette.responses import Response

from virtface_models.errors import InvalidRequest, VirtfaceError

MEDIA_TYPE = "application/problem+json"

STATUSES = {
    "invalid_image": 400,
    "invalid_http": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "request_timeout": 408,
    "model_mismatch": 409,
    "invalid_pack": 409,
    "too_large": 413,
    "unsupported_format": 415,
    "no_face": 422,
    "multiple_faces": 422,
    "poor_quality": 422,
    "invalid_request": 422,
    "overloaded": 503,
    "unavailable": 503,
}

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class InvalidHttp(VirtfaceError):
    """The bytes on the connection are not a whole HTTP request."""

    code = "invalid_http"


class MethodNotAllowed(VirtfaceError):
    """The route exists, but not with this method."""

    code = "method_not_allowed"


class RequestTimeout(VirtfaceError):
    """The request stopped arriving."""

    code = "request_timeout"


class InternalError(VirtfaceError):
    """A fault in the service."""

    code = "internal_error"


def problem_fields(code: str, detail: str) -> dict[str, Any]:
    status = HTTPStatus(STATUSES.get(code, 500))
    return {"type": "about:blank", "title": status.phrase, "status": status.value, "code": code, "detail": detail}


def problem_body(error: VirtfaceError) -> dict[str, Any]:
    body = problem_fields(error.code, error.detail.encode(errors="replace").decode())
    return body if error.field is None else body | {"field": error.field}


def problem(error: VirtfaceError) -> Response:
    body = problem_body(error)
    return Response(to_json(body), body["status"], _HEADERS.get(body["status"]), MEDIA_TYPE)


def invalid(faults: Sequence[Mapping[str, Any]], *, known: Sequence[str], where: str) -> InvalidRequest:
    """Pydantic's first fault as a sentence. It never quotes the value, which may be a whole image."""
    fault = faults[0]
    reason = fault["msg"].removeprefix("Value error, ")
    if not fault["loc"]:
        return InvalidRequest(f"The {where} is wrong. {reason}.")
    name = str(fault["loc"][0])[:64]
    if fault["type"] == "extra_forbidden":
        return InvalidRequest(f"The {where} takes no `{name}` here. It takes: {', '.join(known)}.", field=name)
    return InvalidRequest(f"`{name}` in the {where} is wrong. {reason}.", field=name)
