"""uvicorn's HTTP/1.1 connection, with what it lacks before a request reaches the app.

No setting of uvicorn drops a client that stalls in its headers, and a middleware is not called until they are whole.
"""

import asyncio
import select
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from virtface_models.errors import InvalidHttp, TooLarge, VirtfaceError
from virtface_service.api.problems import problem
from virtface_service.api.work.job import HAS_HUNG_UP

_HEAD_BYTES = 64 << 10
_NOT_HTTP = "This is not a valid HTTP/1.1 request. Use http://, and percent-encode ids in the path."


class Connection(HttpToolsProtocol):
    """Whenever the app is not at work on it, a connection has `timeout_keep_alive` seconds to bring a whole head.

    That one clock ends silent connections, stalled headers, the endless body of a refused request, and a client
    that never reads its answer. uvicorn's own stops at the first byte.
    """

    _descriptor = -1
    _clock: asyncio.TimerHandle | None = None
    _head_bytes = 0
    _close_after_body = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._descriptor = transport.get_extra_info("socket").fileno()
        self._start_clock()

    def connection_lost(self, exc: Exception | None) -> None:
        self._descriptor = -1
        self._stop_clock()
        super().connection_lost(exc)
        if self.cycle:
            self.cycle.body = bytearray()

    def has_hung_up(self) -> bool:
        """For any thread. Only Linux tells this without a read; elsewhere the event loop must see it first."""
        if (descriptor := self._descriptor) >= 0 and hasattr(select, "POLLRDHUP"):
            poll = select.poll()
            poll.register(descriptor, select.POLLRDHUP)
            if poll.poll(0):
                self.loop.call_soon_threadsafe(self.transport.abort)  # or uvicorn might still expect an answer
                return True
        return self._descriptor < 0

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        while data and not self.transport.is_closing():
            try:
                self.parser.feed_data(data)
                data = b""
            except httptools.HttpParserUpgrade as upgrade:
                data = self._without_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError:
                self._refuse(InvalidHttp(_NOT_HTTP))
        if self._head_bytes > _HEAD_BYTES:
            self._refuse(TooLarge(f"The URL and headers are over {_HEAD_BYTES >> 10} KiB. Send images in the body."))

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._head_bytes = 0
        self._stop_clock()
        cast(dict[str, Any], self.scope)[HAS_HUNG_UP] = self.has_hung_up
        super().on_headers_complete()
        # Closing on a client that still sends resets the connection, and it never sees why it was refused.
        self._close_after_body, self.cycle.keep_alive = not self.cycle.keep_alive, True

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        super().on_message_complete()
        if self._close_after_body:
            self.shutdown()

    def on_response_complete(self) -> None:
        if self.cycle.response_complete:
            self.cycle.body = bytearray()  # What came of a refused upload, which no limit counts.
        if not self.pipeline or self.flow.write_paused:
            self._start_clock()
        super().on_response_complete()
        self._unset_keepalive_if_required()  # After a reset, uvicorn's clock would keep the connection in memory.

    def _without_upgrade(self) -> bytes:
        """The head again, to be parsed anew. Java's client offers HTTP/2 by default, and the parser drops the body."""
        method = self.parser.get_method()
        if method == b"CONNECT":
            self._refuse(InvalidHttp(_NOT_HTTP))
        self.parser = httptools.HttpRequestParser(self)
        headers = b"".join(b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade")
        return b"%s %s HTTP/1.1\r\n%s\r\n" % (method, self.url, headers)

    def _refuse(self, error: VirtfaceError) -> None:
        if self.transport.is_closing():
            return
        answer = problem(error)
        headers = b"".join(b"%s: %s\r\n" % header for header in answer.raw_headers)
        self.transport.write(STATUS_LINE[answer.status_code] + headers + b"connection: close\r\n\r\n" + answer.body)
        self.transport.close()

    def _start_clock(self) -> None:
        self._stop_clock()
        self._clock = self.loop.call_later(self.timeout_keep_alive, self.transport.abort)

    def _stop_clock(self) -> None:
        if self._clock is not None:
            self._clock.cancel()
