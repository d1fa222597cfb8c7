"""`where`: conditions on the top-level keys of a person's metadata, which are compared as text."""

import json
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from virtface_models.errors import InvalidRequest
from virtface_service.galleries.base.validation import plain_text

MOST_CONDITIONS = 8


@dataclass(frozen=True)
class Where:
    """Each condition is a key and a value. All must hold."""

    conditions: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, texts: Sequence[str]) -> Self:
        if len(texts) > MOST_CONDITIONS or not all(":" in text for text in texts):
            detail = (
                f"`where` takes up to {MOST_CONDITIONS} conditions, each written as key:value, such as site:berlin."
            )
            raise InvalidRequest(detail, field="where")
        pairs = (text.split(":", 1) for text in texts)
        return cls(tuple((plain_text(k, "A key in `where`"), plain_text(v, "A value in `where`")) for k, v in pairs))

    def holds(self, metadata: Mapping[str, Any]) -> bool:
        return all(_text_of(metadata, key) == value for key, value in self.conditions)

    def holds_in(self, stored: str) -> bool:
        return not self.conditions or self.holds(json.loads(stored))

    def labels(self) -> list[tuple[str, int]]:
        return [(key, _label(value)) for key, value in self.conditions]


def label_of(metadata: Mapping[str, Any], key: str) -> int:
    """The number that stands for a key's value in the index. It is 0 where no condition could find the value."""
    text = _text_of(metadata, key)
    return 0 if text is None else _label(text)


def labels_of(metadata: Mapping[str, Any]) -> dict[str, int]:
    """`label_of` for every key. They are composed once, or each decomposed one would scan all the others."""
    keys = keys_of(metadata)
    composed = dict(reversed([*zip(keys, metadata.values(), strict=True)])) | dict(metadata)
    return {key: label_of(composed, key) for key in keys}


def keys_of(names: Iterable[str]) -> list[str]:
    """As a condition would give them."""
    return [unicodedata.normalize("NFC", name) for name in names]


def _label(text: str) -> int:
    """Python's hash has 64 bits. It differs between processes, so a label is never stored."""
    return hash(f"={text}")


def _text_of(metadata: Mapping[str, Any], key: str) -> str | None:
    value = metadata.get(key)
    if key not in metadata and not key.isascii():
        value = next((value for name, value in metadata.items() if unicodedata.normalize("NFC", name) == key), None)
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value)
    return str(value).lower() if isinstance(value, (int, float)) else None  # as JSON writes it
