"""What an enrolment may say about the person, as fields beside its images."""

from typing import Any

from virtface_models.errors import InvalidRequest
from virtface_service.api.uploads.documents import parse_object
from virtface_service.galleries.base.validation import METADATA_BYTES

_KEPT = "Keys that the person has already, and that are left out here, stay."
DETAILS: dict[str, dict[str, Any]] = {
    "name": {"type": "string", "description": "The person's name."},
    "metadata": {"type": "object", "description": f"A JSON object. {_KEPT}"},
    "expires_at": {"type": "string", "format": "date-time", "description": "When the person is to be erased."},
}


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
