"""Every error as RFC 9457 `application/problem+json`, with a stable `code`."""

from http import HTTPStatus
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.responses import Response

from virtface_models.errors import InvalidRequest, VirtfaceError

Shape = TypeVar("Shape", bound=BaseModel)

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


def validated(shape: type[Shape], fields: dict[str, Any], where: Literal["query", "body"]) -> Shape:
    """Raises pydantic's first fault as a sentence, without the value. A query holds only text, so it is not strict."""
    try:
        return shape.model_validate(fields, strict=where == "body")
    except ValidationError as error:
        fault = error.errors()[0]
    name = str(fault["loc"][0])[:64]
    if fault["type"] == "extra_forbidden":
        raise InvalidRequest(f"The {where} takes no `{name}`. It takes: {', '.join(shape.model_fields)}.", field=name)
    raise InvalidRequest(f"`{name}` in the {where} is wrong. {fault['msg']}.", field=name)
