"""JSON bodies, whatever their Content-Type says: `curl -d` calls them forms. Also an enrolment's details."""

import codecs
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json
from starlette.requests import Request

from virtface_models.errors import InvalidRequest, TooLarge
from virtface_service.api.problems import validated
from virtface_service.api.uploads.body import Body
from virtface_service.galleries.base.validation import METADATA_BYTES
from virtface_service.settings import MIB

_KEPT = "Keys that the person has already, and that are left out here, stay."
DETAILS: dict[str, dict[str, Any]] = {
    "name": {"type": "string", "description": "The person's name."},
    "metadata": {"type": "object", "description": f"A JSON object. {_KEPT}"},
    "expires_at": {"type": "string", "format": "date-time", "description": "When the person is to be erased."},
}
_HOW = "Send one JSON object, in UTF-8 and not compressed."


def is_json(start: bytes) -> bool:
    return start.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"["))


def parse_object(text: bytes, *, most_values: int) -> dict[str, Any]:
    # Two bytes of JSON can become sixty in memory, so values are counted before any is built.
    if len(text) > most_values and sum(map(text.count, (b",", b"[", b"{"))) > most_values:
        raise TooLarge(f"The JSON body holds over {most_values} values. Send images as base64 text, and fewer at once.")
    try:
        document = from_json(text.removeprefix(codecs.BOM_UTF8), cache_strings=False)
    except ValueError as error:
        raise InvalidRequest(f"The body is not valid JSON: {error}. {_HOW}") from None
    if not isinstance(document, dict):
        raise InvalidRequest("The JSON body is not an object. Send {…}, with the fields that /docs lists.")
    return document


@dataclass(frozen=True)
class Changes:
    """A dependency: the fields that a JSON body sets, checked against `shape`. An empty body sets none.

    FastAPI would read a body parameter before it checks the key, and only under a JSON Content-Type.
    """

    shape: type[BaseModel]
    mib: int = 1

    async def __call__(self, request: Request) -> AsyncIterator[dict[str, Any]]:
        with Body(request) as body:
            body.limit(self.mib * MIB, "The body", "Send less.")
            text = await body.rest()
            document = parse_object(text, most_values=100_000) if text.strip() else {}
            validated(self.shape, document, "body")
            yield document

    def openapi(self) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": self.shape.model_json_schema()}}}


def detail_from_form(name: str, data: bytes) -> Any:
    """None for a field that was left blank."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidRequest(f"`{name}` is not UTF-8. Send it as UTF-8 text.", field=name) from None
    if name != "metadata" or not text:
        return text or None
    try:
        return parse_object(data, most_values=METADATA_BYTES)
    except InvalidRequest:
        raise InvalidRequest('`metadata` is no JSON object. Write it like {"floor": 3}.', field=name) from None
