"""Multipart bodies, parsed as they stream in and kept in memory.

Starlette's reader cannot refuse one large file before it ends, and garbles an image that is sent without a file name.
"""

import io
from collections.abc import Callable
from typing import Any, NamedTuple

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from virtface_models.errors import InvalidRequest, TooLarge
from virtface_service.api.uploads.body import Body
from virtface_service.settings import MIB

_MALFORMED = "The multipart body is malformed or cut off. Let your HTTP library build it, and its Content-Type too."


class Part(NamedTuple):
    name: str
    data: bytes
    is_file: bool


async def read_parts(
    body: Body, start: bytes, content_type: str, *, part_bytes: int, admit: Callable[[str], None]
) -> list[Part]:
    """`admit(name)` may refuse a part before its bytes are read."""
    if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
        raise InvalidRequest(_MALFORMED)
    collector = _Collector(part_bytes, admit)
    try:
        callbacks: Any = {name: getattr(collector, name) for name in vars(_Collector) if name.startswith("on_")}
        parser = MultipartParser(boundary, callbacks)
        parser.write(start)
        while chunk := await body.read():
            if not collector.ended:
                parser.write(chunk)
    except FormParserError:
        raise InvalidRequest(_MALFORMED) from None
    if not collector.ended:
        raise InvalidRequest(_MALFORMED)
    return collector.parts


class _Collector:
    """Its methods are the parser's callbacks, by name."""

    def __init__(self, part_bytes: int, admit: Callable[[str], None]) -> None:
        self._part_bytes, self._admit = part_bytes, admit
        self.parts: list[Part] = []
        self.ended = False
        self._name, self._header, self._data = "", b"", io.BytesIO()
        self._disposition: dict[bytes, bytes] = {}

    def on_header_field(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    on_header_value = on_header_field

    def on_header_end(self) -> None:
        if self._header.lower().startswith(b"content-disposition"):
            self._disposition = parse_options_header(self._header)[1]
        self._header = b""

    def on_headers_finished(self) -> None:
        self._name = self._disposition.get(b"name", b"").decode(errors="replace")
        self._admit(self._name)

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        if self._data.tell() + end - start > self._part_bytes:
            raise TooLarge(
                f"`{self._name}` is over the limit of {self._part_bytes / MIB:g} MiB an image. "
                "Send a smaller file, or raise --max-image-mib.",
                field=self._name,
            )
        self._data.write(memoryview(data)[start:end])

    def on_part_end(self) -> None:
        self.parts.append(Part(self._name, self._data.getvalue(), b"filename" in self._disposition))
        self._data, self._disposition = io.BytesIO(), {}

    def on_end(self) -> None:
        self.ended = True
