"""What a route declares about itself (scope, body, answer, errors), and the OpenAPI document made from that."""

from collections import defaultdict
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel

from virtface_service.api.problems import MEDIA_TYPE, STATUSES, problem_fields
from virtface_service.api.schemas import MODEL_EXAMPLE, Problem
from virtface_service.api.uploads import Form
from virtface_service.keys import Scope

_DESCRIPTION = """\
Face verification and identification.

An image is a multipart file, base64 in JSON or, where a route takes one image, the raw body.
Options are query parameters. Errors are `application/problem+json`, with a stable `code`.
"""
_CAUSES = {
    "invalid_image": "An image is empty, damaged or cut off.",
    "unauthorized": "The API key is missing, unknown or revoked.",
    "forbidden": "The key does not allow this; or, without keys, the Host or Origin is foreign.",
    "not_found": "There is no such gallery, person or face.",
    "request_timeout": "The upload stalled.",
    "model_mismatch": "The embedding is another model's, or the gallery's pack cannot be had.",
    "too_large": "The request or an image is past a limit.",
    "unsupported_format": "The bytes are no image in a known format.",
    "no_face": "An image shows no face.",
    "multiple_faces": "An image shows several faces, and none can be chosen.",
    "poor_quality": "A face is too poor to match reliably; `?force=true` enrols it anyway.",
    "invalid_request": "An option, id or field is wrong.",
    "overloaded": "Too much work is waiting. Nothing was done, so a retry is safe.",
    "unavailable": "The database or the disk cannot be used now.",
}
_GUARD_ERRORS = ("unauthorized", "forbidden", "invalid_request", "overloaded", "unavailable")
_BODY_ERRORS = ("request_timeout", "too_large")
_IMAGE_ERRORS = ("invalid_image", "unsupported_format")
_FILE = {"type": "string", "format": "binary"}
_BASE64 = {"type": "string", "description": "The file as base64, bare or as a data: URL."}
_VECTOR = {"type": "array", "items": {"type": "number"}, "description": "In place of the image."}


def declare(
    scope: Scope | None,
    answer: type[BaseModel] | tuple[str, ...] | None,
    *errors: str,
    body: Form | type[BaseModel] | None = None,
    statuses: tuple[int, ...] = (200,),
) -> dict[str, Any]:
    """A route decorator's arguments. `answer` is a JSON shape, media types, or None for 204; no `scope`, no key."""
    extra: dict[str, Any] = {"x-scope": scope, "security": [{"bearer": []}, {"apiKey": []}] if scope else []}
    errors += _GUARD_ERRORS if scope else ()
    if isinstance(body, Form):
        errors += _BODY_ERRORS + _IMAGE_ERRORS
        extra["requestBody"] = {"required": True, "content": _form_content(body)}
    elif body:
        errors += _BODY_ERRORS
        extra["requestBody"] = {"content": {"application/json": {"schema": body.model_json_schema()}}}
    success: dict[str, Any] = {"description": "Done."}
    if answer is None:
        statuses = (204,)
    elif isinstance(answer, tuple):
        success["content"] = {media_type: {"schema": _FILE} for media_type in answer}
    else:
        success["model"] = answer
    return {
        "status_code": statuses[0],
        "response_model": None,
        "responses": dict.fromkeys(statuses, success) | _error_responses(errors),
        "openapi_extra": extra,
    }


def _form_content(form: Form) -> dict[str, Any]:
    def many(schema: dict[str, Any]) -> dict[str, Any]:
        return {"type": "array", "items": schema}

    def one_or_many(schema: dict[str, Any]) -> dict[str, Any]:
        return {"anyOf": [schema, many(schema)]} if form.repeatable else schema

    files = dict.fromkeys(form.images, many(_FILE) if form.repeatable else _FILE)
    fields = dict.fromkeys(form.images, one_or_many(_BASE64)) | dict.fromkeys(form.vectors, one_or_many(_VECTOR))
    if form.embeddings:
        fields["model"] = {"type": "string", "description": "Needed with an embedding.", "examples": [MODEL_EXAMPLE]}
    content: dict[str, Any] = {
        "multipart/form-data": {"schema": {"type": "object", "properties": files, "required": form.images}},
        "application/json": {
            "schema": {"type": "object", "properties": fields, "additionalProperties": False},
            "example": dict.fromkeys(form.images, "data:image/jpeg;base64,/9j/4AAQSkZJRg…"),
        },
    }
    return content if len(form.images) > 1 else content | {"application/octet-stream": {"schema": _FILE}}


def _error_responses(codes: tuple[str, ...]) -> dict[int, Any]:
    by_status = defaultdict(list)
    for code in sorted(codes, key=STATUSES.__getitem__):
        by_status[STATUSES[code]].append(code)
    responses: dict[int, Any] = {
        status: {
            "description": "\n\n".join(f"`{code}`: {_CAUSES[code]}" for code in codes),
            "content": {
                MEDIA_TYPE: {
                    "schema": {"$ref": f"#/components/schemas/{Problem.__name__}"},
                    "examples": {code: {"value": problem_fields(code, _CAUSES[code])} for code in codes},
                }
            },
        }
        for status, codes in by_status.items()
    }
    if 503 in responses:
        responses[503]["headers"] = {"Retry-After": {"description": "Seconds.", "schema": {"type": "integer"}}}
    return responses


def build_document(app: FastAPI) -> dict[str, Any]:
    document = get_openapi(title=app.title, version=version("virtface"), description=_DESCRIPTION, routes=app.routes)
    components = document["components"]
    components["securitySchemes"] = {
        "bearer": {"type": "http", "scheme": "bearer"},
        "apiKey": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
    }
    for operation in (operation for path in document["paths"].values() for operation in path.values()):
        operation["operationId"] = operation["summary"].lower().replace(" ", "_")
        if scope := operation.get("x-scope"):
            operation["description"] += f"\n\nScope: `{scope}` or wider."
        for response in operation["responses"].values():
            content = response.get("content", {})
            if content.get("application/json", {}).get("schema"):
                answer = content["application/json"]
                answer["example"] = _example(answer["schema"], components["schemas"])
            else:
                content.pop("application/json", None)  # FastAPI adds it to every route
    return document


def _example(schema: dict[str, Any], schemas: dict[str, Any]) -> Any:
    """A whole answer, from its fields' examples. A plain field without one is left out."""
    if "examples" in schema:
        return schema["examples"][0]
    if "$ref" in schema:
        return _example(schemas[schema["$ref"].rpartition("/")[2]], schemas)
    if "anyOf" in schema:
        return _example(schema["anyOf"][0], schemas)
    if "items" in schema:
        return [_example(schema["items"], schemas)]
    if "properties" in schema:
        fields = {name: _example(field, schemas) for name, field in schema["properties"].items()}
        return {name: value for name, value in fields.items() if value is not ...}
    return ...
