"""One request: its address, its retries, and its failure as a named error. Nothing here waits or sends."""

import os
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import httpx

from virtface_models import errors
from virtface_models.embedding import Embedding
from virtface_models.errors import InvalidRequest, Overloaded, TooLarge, Unavailable, VirtfaceError
from virtface_service.client.photos import Photo, body_of

T = TypeVar("T")

_BY_CODE = {
    kind.code: kind for kind in vars(errors).values() if isinstance(kind, type) and issubclass(kind, VirtfaceError)
}
_LONGEST_WAIT = 30.0


@dataclass(frozen=True)
class Call(Generic[T]):
    """`path` lists the segments after /v1. Options that are None are left to the server."""

    read: Callable[[httpx.Response], T]
    method: str
    path: Sequence[str]
    query: Mapping[str, Any] = field(default_factory=dict)
    photos: Sequence[tuple[str, Photo | Embedding]] = ()
    fields: Mapping[str, Any] | None = None
    """The JSON body, or what goes with the photos."""
    idempotent: bool = True
    """False where the answer would be an error once the work has been done."""
    slow: bool = False
    """The answer may take longer than the client's `timeout`. The server's own still ends work that stands still."""

    def request(self, http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        url = "/".join(["v1", *map(_segment, self.path)])
        try:
            body = body_of(self.photos, self.fields or {}) if self.photos else {"json": self.fields}
            timeout = httpx.Timeout(http.timeout.connect, read=None) if self.slow else http.timeout
            query = without_none(self.query)  # httpx would repeat an option for each number of a point.
            query |= {k: ",".join(map(str, v)) for k, v in query.items() if "face_at" in k and not isinstance(v, str)}
            return http.build_request(self.method, url, params=query, timeout=timeout, **body)
        except (TypeError, ValueError) as error:
            raise InvalidRequest(f"The request cannot be written as UTF-8 and JSON: {error}.") from None

    def wait_or_raise(self, refusal: httpx.Response, attempt: int, retries: int) -> float:
        """The seconds until the next attempt. `overloaded` means that nothing was done; another 503 does not."""
        failure = _error_of(refusal)
        if attempt >= retries or refusal.status_code != 503 or not (self.idempotent or isinstance(failure, Overloaded)):
            raise failure
        # Growing and spread out, so that clients which were refused together do not return together.
        seconds = float(asked) if (asked := refusal.headers.get("Retry-After", "")).isdecimal() else 1.0
        return min(seconds * random.uniform(1, 2.0 ** min(attempt + 1, 5)), _LONGEST_WAIT)


@dataclass(frozen=True)
class Listing(Generic[T]):
    """A route that answers in pages of `item`."""

    item: Callable[..., T]
    path: Sequence[str]
    query: Mapping[str, Any] = field(default_factory=dict)

    def page(self, cursor: str | None) -> Call[tuple[list[T], str | None]]:
        def read(response: httpx.Response) -> tuple[list[T], str | None]:
            page = response.json()
            return [self.item(**item) for item in page["items"]], page["next_cursor"]

        return Call(read, "GET", self.path, {**self.query, "cursor": cursor})


def http_options(url: str, api_key: str | None, timeout: float) -> dict[str, Any]:
    if not url.lower().startswith(("http://", "https://")):
        raise InvalidRequest("The server's address must start with http:// or https://.")
    key = (os.environ.get("VIRTFACE_API_KEY", "") if api_key is None else api_key).strip()
    if not (key.isascii() and key.isprintable()):
        raise InvalidRequest("The API key holds a character that no key has. Copy it again.")
    return {"base_url": url, "headers": {"X-API-Key": key} if key else {}, "timeout": timeout}


@contextmanager
def expecting_answer(request: httpx.Request) -> Iterator[None]:
    try:
        yield
    except httpx.RequestError as error:
        server, cause = request.url.netloc.decode(), str(error) or type(error).__name__
        raise Unavailable(f"No answer came from {server}: {cause}. Check that the server runs.") from error


def without_none(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _segment(name: str) -> str:
    # Folded away by httpx or a proxy, these would turn the deletion of a person into that of their gallery.
    if not isinstance(name, str) or name in ("", ".", "..") or "/" in name:
        raise InvalidRequest(f"{name!r} cannot be an id. Use text that is not empty, `.` or `..`, and holds no `/`.")
    try:
        return quote(name, safe="")
    except UnicodeEncodeError:
        raise InvalidRequest(f"{name!r} cannot be an id: it is not valid Unicode.") from None


def _error_of(response: httpx.Response) -> VirtfaceError:
    try:
        problem = response.json()
        return _BY_CODE.get(problem["code"], VirtfaceError)(**problem)
    except (ValueError, KeyError, TypeError):
        kind = Unavailable if response.is_server_error else TooLarge if response.status_code == 413 else VirtfaceError
        status = f"{response.status_code} {response.reason_phrase}"
        return kind(f"The answer was {status}, and not from virtface. Check the address, and any proxy on the way.")
