"""Posts events in order from a thread, so that a dead receiver never holds up the camera."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from virtface_models.errors import InvalidRequest
from virtface_service.watching.visits import Event

_log = logging.getLogger("virtface.watch")
# In seconds: for one try, for one event since it happened, and for all that are left at the end.
_TIMEOUT, _PATIENCE, _LAST_CALL = 3, 30, 3


class Webhook:
    """No message repeats the address, which may hold a secret."""

    def __init__(self, url: str) -> None:
        try:
            self._url = httpx.URL(url)
        except httpx.InvalidURL:
            self._url = httpx.URL()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise InvalidRequest("--webhook must be an http or https address.")
        self._client = httpx.Client(timeout=_TIMEOUT)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="webhook")
        self._closing = float("inf")
        self.dropped = 0

    def send(self, event: Event) -> None:
        self._thread.submit(self._deliver, event, time.monotonic() + _PATIENCE)

    def close(self) -> None:
        self._closing = time.monotonic() + _LAST_CALL
        self._thread.shutdown()
        self._client.close()

    def _deliver(self, event: Event, deadline: float) -> None:
        cause = "earlier events took its time"
        while time.monotonic() < min(deadline, self._closing):
            try:
                with self._client.stream("POST", self._url, json=event) as response:
                    if response.is_success:
                        return
                cause = f"status {response.status_code}"
                if response.status_code < 500 and response.status_code not in (408, 429):
                    break
            except httpx.HTTPError as error:
                cause = type(error).__name__
            time.sleep(1)
        self.dropped += 1
        _log.warning("The webhook did not take an event (%s). Dropped so far: %d.", cause, self.dropped)
