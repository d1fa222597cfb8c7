"""Every error as RFC 9457 `application/problem+json`, with a stable `code`."""

from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.responses import Response

from virtface_models.errors import InvalidRequest, VirtfaceError
from virtface_service.answers import Problem

Shape = TypeVar("Shape", bound=BaseModel)

MEDIA_TYPE = "application/problem+json"

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def problem(error: VirtfaceError) -> Response:
    body = Problem.of(error)
    return Response(body.model_dump_json(exclude_unset=True), body.status, _HEADERS.get(body.status), MEDIA_TYPE)


def validated(shape: type[Shape], fields: dict[str, Any], where: Literal["query", "body"]) -> Shape:
    """Raises pydantic's first fault as a sentence, without the value. A query holds only text, so it is not strict."""
    try:
        return shape.model_validate(fields, strict=where == "body")
    except ValidationError as error:
        fault = error.errors()[0]
    name = str(fault["loc"][0])[:64]
    if fault["type"] == "extra_forbidden":
        taken = ", ".join(field.alias or key for key, field in shape.model_fields.items())
        raise InvalidRequest(f"The {where} takes no `{name}`. It takes: {taken}.", field=name)
    raise InvalidRequest(f"`{name}` in the {where} is wrong. {fault['msg']}.", field=name)
