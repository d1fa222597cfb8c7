"""Checks what callers send, so that both databases can store it and every route can answer with it."""

import base64
import json
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from virtface_models.errors import InvalidRequest
from virtface_models.pipeline.decide import check_rate
from virtface_service.store.schema import as_stored, now

LONGEST_TEXT = 200
LONGEST_PAGE = 1000
METADATA_BYTES = 16 * 1024
LONGEST_RETENTION = 36_500
_METADATA_DEPTH = 16
SAFEGUARDS = ("require_liveness", "protected", "unique")
_SWITCHES = ("store_crops", *SAFEGUARDS)


class Expired(InvalidRequest):
    """A mistyped year would erase the person at once."""


def plain_text(value: object, what: str) -> str:
    """Any text of up to 200 characters that a database can hold, in NFC."""
    if not isinstance(value, str):
        raise InvalidRequest(f"{what} must be text.")
    text = unicodedata.normalize("NFC", value[: 4 * LONGEST_TEXT + 1])  # NFC joins at most four characters into one.
    if len(text) > LONGEST_TEXT:
        raise InvalidRequest(f"{what} is too long. Use at most {LONGEST_TEXT} characters.")
    if any(c == "\0" or "\ud800" <= c <= "\udfff" for c in text):
        raise InvalidRequest(f"{what} holds a NUL character or is not valid Unicode. Send it as UTF-8, without NUL.")
    return text


def gallery_name(value: object) -> str:
    return _path_segment(value, "A gallery's name")


def person_id(value: object) -> str:
    return _path_segment(value, "A person's id")


def _path_segment(value: object, what: str) -> str:
    text = plain_text(value, what)
    if text in ("", ".", "..") or "/" in text:
        raise InvalidRequest(
            f"{what} cannot be empty, '.' or '..', or hold a '/': no URL could name it. Choose another."
        )
    return text


def count(value: object, what: str, most: int) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not 1 <= value <= most:
        raise InvalidRequest(f"{what} must be a whole number from 1 to {most}.")
    return value


def gallery_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    _only(settings, ("fmr", "fpir", "retention_days", *_SWITCHES))
    if settings.get("retention_days") is not None:
        count(settings["retention_days"], "retention_days", LONGEST_RETENTION)
    for rate in ("fmr", "fpir"):
        if settings.get(rate) is not None:
            check_rate(rate, settings[rate])
    for switch in _SWITCHES:
        if not isinstance(settings.get(switch), bool | None):
            raise InvalidRequest(f"{switch} must be true or false.")
    return {name: value for name, value in settings.items() if value is not None or name not in _SWITCHES}


def person_changes(changes: Mapping[str, Any]) -> dict[str, Any]:
    _only(changes, ("name", "metadata", "expires_at"))
    checked = dict(changes)
    if changes.get("name") is not None:
        checked["name"] = plain_text(changes["name"], "A name")
    if "metadata" in changes:
        checked["metadata"] = {} if changes["metadata"] is None else metadata(changes["metadata"])
    if changes.get("expires_at") is not None:
        checked["expires_at"] = _expiry(changes["expires_at"])
    return checked


def _expiry(value: object) -> str:
    """A time without a zone is refused: a wrong guess would lock someone out hours early."""
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(value) if isinstance(value, str) else value
        if isinstance(time, datetime) and time.tzinfo:
            if as_stored(time) <= now():
                raise Expired(
                    "expires_at has passed. Check the year, or use null for never. To erase someone, delete them.",
                    field="expires_at",
                )
            return as_stored(time)
    detail = "expires_at must be a time with its zone, such as 2031-01-31T18:00:00Z or 2031-01-31T19:00:00+01:00."
    raise InvalidRequest(detail, field="expires_at")


def metadata(value: object) -> Any:
    if not isinstance(value, dict) or _deeper_than(value, _METADATA_DEPTH):
        raise InvalidRequest(f"metadata must be a JSON object, at most {_METADATA_DEPTH} levels deep.")
    try:
        encoded = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
    except (TypeError, ValueError):
        raise InvalidRequest("metadata must be plain JSON, with finite numbers and valid Unicode.") from None
    if len(encoded) > METADATA_BYTES:
        raise InvalidRequest(f"metadata is over {METADATA_BYTES // 1024} KiB. Keep large records elsewhere.")
    return json.loads(encoded)


def _deeper_than(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_deeper_than(item, levels - 1) for item in inner)


def _only(given: Mapping[str, Any], known: tuple[str, ...]) -> None:
    if unknown := [name for name in given if name not in known]:
        raise InvalidRequest(f"{unknown[0]!r} cannot be set. The settable fields are {', '.join(known)}.")


def to_cursor(position: str | int) -> str:
    return base64.urlsafe_b64encode(str(position).encode()).decode().rstrip("=")


def from_cursor(cursor: str | None, *, numeric: bool = False) -> str | None:
    if not cursor:
        return None
    try:
        position = plain_text(base64.b64decode(cursor + "=" * (-len(cursor) % 4), b"-_", True).decode(), "A cursor")
        if not numeric or 0 <= int(position) < 2**62:
            return position
    except (ValueError, InvalidRequest):
        pass
    raise InvalidRequest("The cursor is not one of this listing's. Pass `next_cursor` as it came, or leave it out.")
