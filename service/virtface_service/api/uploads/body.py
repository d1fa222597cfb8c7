"""A request's body as it streams in, held to its limits of size and time and to the memory that all bodies share."""

import asyncio
import io
from contextlib import AbstractContextManager

from starlette.requests import Request

from virtface_models.errors import InvalidHttp, Overloaded, RequestTimeout, TooLarge
from virtface_service.api.metrics import Metrics
from virtface_service.settings import MIB

# Past the first `timeout` seconds an upload must keep this pace, or a byte now and then would hold memory for ever.
_LEAST_BYTES_A_SECOND = 8 << 10


class Buffer:
    """Counts the bytes of all bodies in this process's memory. Use it from the event loop only."""

    def __init__(self, size: int, metrics: Metrics) -> None:
        self._size = size
        self._held = 0
        self._gauge = metrics.buffered

    def add(self, size: int) -> None:
        self._held += size
        self._gauge.set(self._held)

    def check_room(self, wanted: int) -> None:
        if self._held + wanted > self._size:
            raise Overloaded("Too many uploads are in memory. Nothing was done; try again shortly.")


class Body(AbstractContextManager["Body"]):
    """Its bytes count against the buffer until its `with` block ends."""

    def __init__(self, request: Request) -> None:
        self._receive = request.receive
        self._buffer: Buffer = request.app.state.buffer
        self._timeout: float = request.app.state.settings.timeout
        self._declared = int(request.headers.get("content-length", 0))
        self._started = asyncio.get_running_loop().time()
        self._received = 0
        self._ended = False
        self._limit = 0
        self._excess = ""

    def limit(self, size: int, what: str, cure: str) -> None:
        """Refuse a body of more than `size` bytes: now if its length is declared, or else as soon as it shows."""
        self._limit = size
        self._excess = f"{what} is over the limit of {size / MIB:g} MiB. {cure}"
        if max(self._declared, self._received) > size:
            raise TooLarge(self._excess)

    async def read(self) -> bytes:
        """The next bytes, or none at the end."""
        if not self._received:
            self._buffer.check_room(self._declared)
        chunk = b""
        while not (chunk or self._ended):
            chunk = await self._next_chunk()
        if self._received + len(chunk) > self._limit:
            raise TooLarge(self._excess)
        # Only bytes that came are counted, so that a stalled upload cannot reserve room.
        self._buffer.check_room(len(chunk))
        self._buffer.add(len(chunk))
        self._received += len(chunk)
        return chunk

    async def rest(self, start: bytes = b"") -> bytes:
        whole = io.BytesIO()
        whole.write(start)
        while chunk := await self.read():
            whole.write(chunk)
        return whole.getvalue()

    def __exit__(self, *_: object) -> None:
        self._buffer.add(-self._received)

    async def _next_chunk(self) -> bytes:
        earned = self._started + self._received / _LEAST_BYTES_A_SECOND
        try:
            async with asyncio.timeout_at(min(earned, asyncio.get_running_loop().time()) + self._timeout):
                message = await self._receive()
        except TimeoutError:
            raise RequestTimeout("The upload stalled, or was too slow. Send it again.") from None
        if message["type"] != "http.request":
            raise InvalidHttp("The connection closed before the body was whole. Send it again.")
        self._ended = not message.get("more_body")
        chunk: bytes = message.get("body", b"")
        return chunk
