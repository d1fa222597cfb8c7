"""What a route declares once, for the server and for OpenAPI alike: the scope it needs, its body and its errors."""

from collections import defaultdict
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request

from virtface_service.answers import STATUSES, Problem
from virtface_service.api.auth.access import SCHEMES, Caller, KeyCheck
from virtface_service.api.decision_log import DecisionLog
from virtface_service.api.problems import MEDIA_TYPE
from virtface_service.api.routes.options import Options
from virtface_service.api.uploads.documents import Changes
from virtface_service.api.uploads.reader import Form
from virtface_service.api.work.pools import Work
from virtface_service.deployment import Deployment
from virtface_service.keys import Scope

_CAUSES = {
    "invalid_image": "An image is empty, damaged or cut off.",
    "unauthorized": "The API key is missing, unknown, revoked or expired.",
    "forbidden": "The key does not allow this; or, without keys, the Host or Origin is foreign. Scope: `{}` or wider.",
    "not_found": "There is no such gallery, person, face or model.",
    "request_timeout": "The upload stalled.",
    "model_mismatch": "The embedding is another model's, or the gallery's pack cannot be had.",
    "protected": "The gallery is protected. An `admin` key can turn that off first.",
    "duplicate_face": "The face must be unique, and matches the `person` that the problem names.",
    "too_large": "The request or an image is past a limit.",
    "unsupported_format": "The bytes are in no format that the route reads.",
    "no_face": "An image shows no face.",
    "multiple_faces": "An image shows several faces, and none can be chosen.",
    "poor_quality": "A face is too poor to match reliably; `?force=true` enrols it anyway.",
    "not_live": "A live face is needed, and this is a print, a screen or an embedding, or cannot be judged.",
    "invalid_request": "An option, id or field is wrong.",
    "overloaded": "Too much work is waiting. Nothing was done, so a retry is safe.",
    "unavailable": "The database, the disk or a model's files cannot be used now.",
}
_KEY_ERRORS = ("unauthorized", "forbidden", "invalid_request", "overloaded", "unavailable")
_BODY_ERRORS = ("request_timeout", "too_large", "unsupported_format")

Router = partial(APIRouter, generate_unique_id_function=lambda route: route.name)


def needs(
    scope: Scope,
    *errors: str,
    query: type[Options] | None = None,
    body: Form | Changes | None = None,
    answers: dict[int, Any] | None = None,
) -> dict[str, Any]:
    """A route decorator's arguments. The key is checked before any other dependency, and so before the body is read."""
    extra: dict[str, Any] = {"x-scope": scope, "security": [{name: []} for name in SCHEMES]}
    if query:
        extra["parameters"] = query.openapi()
    if body:
        errors += (*_BODY_ERRORS, "invalid_image") if isinstance(body, Form) else _BODY_ERRORS
        extra["requestBody"] = body.openapi()
    return {
        "dependencies": [Depends(KeyCheck(scope))],
        "response_model_exclude_unset": True,
        "responses": (answers or {}) | problems(*errors, *_KEY_ERRORS, scope=scope),
        "openapi_extra": extra,
    }


def problems(*codes: str, scope: str = "") -> dict[int | str, Any]:
    causes = defaultdict(list)
    for code in sorted(codes, key=STATUSES.__getitem__):
        causes[STATUSES[code]].append(f"`{code}`: {_CAUSES[code].format(scope)}")
    content = {MEDIA_TYPE: {"schema": {"$ref": f"#/components/schemas/{Problem.__name__}"}}}
    retry = {"headers": {"Retry-After": {"description": "Seconds.", "schema": {"type": "integer"}}}}
    return {
        status: {"description": "\n\n".join(lines), "content": content} | (retry if status == 503 else {})
        for status, lines in causes.items()
    }


def file_of(media_type: str) -> dict[int, Any]:
    return {200: {"content": {media_type: {"schema": {"type": "string", "format": "binary"}}}}}


class _Call(Work):
    """What a route works with: who is calling, the use cases, and the threads to run them on."""

    def __init__(self, request: Request) -> None:
        super().__init__(request.app.state.pools, request)
        self.caller: Caller = request.state.caller
        self.deployment: Deployment = request.app.state.deployment
        self.decisions: DecisionLog = request.app.state.decisions


async def _call(request: Request) -> _Call:
    return _Call(request)


Call = Annotated[_Call, Depends(_call)]
