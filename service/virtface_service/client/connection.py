"""One request: its address, its retries, and its failure as a named error."""

import random
import time
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

import httpx

from virtface_models import errors
from virtface_models.errors import InvalidRequest, Overloaded, TooLarge, Unavailable, VirtfaceError

_BY_CODE = {
    kind.code: kind for kind in vars(errors).values() if isinstance(kind, type) and issubclass(kind, VirtfaceError)
}
_LONGEST_WAIT = 30.0


class Connection:
    def __init__(self, url: str, api_key: str | None, *, timeout: float, retries: int) -> None:
        if not url.lower().startswith(("http://", "https://")):
            raise InvalidRequest("The server's address must start with http:// or https://.")
        key = (api_key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InvalidRequest("The API key holds a character that no key has. Copy it again.")
        self._http = httpx.Client(base_url=url, headers={"X-API-Key": key} if key else {}, timeout=timeout)
        self._retries = retries

    def send(self, method: str, path: Sequence[str], query: Mapping[str, Any] = {}, **body: Any) -> httpx.Response:
        """`path` lists the segments after /v1. Options that are None are left to the server."""
        url = "/".join(["v1", *map(_segment, path)])
        try:
            request = self._http.build_request(method, url, params=given(query), **body)
        except (TypeError, ValueError) as error:
            raise InvalidRequest(f"The request cannot be written as UTF-8 and JSON: {error}.") from None
        attempt = 0
        while True:
            try:
                response = self._http.send(request)
            except httpx.RequestError as error:
                server = request.url.netloc.decode()
                raise Unavailable(f"No answer came from {server}: {error}. Check that the server runs.") from error
            if response.is_success:
                return response
            failure = _error_of(response)
            if attempt >= self._retries or not _may_repeat(response, failure):
                raise failure
            time.sleep(_wait(response, attempt))
            attempt += 1

    def close(self) -> None:
        self._http.close()


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _segment(name: str) -> str:
    # Folded away by httpx or a proxy, these would turn the deletion of a person into that of their gallery.
    if not isinstance(name, str) or name in ("", ".", "..") or "/" in name:
        raise InvalidRequest(f"{name!r} cannot be an id. Use text that is not empty, `.` or `..`, and holds no `/`.")
    try:
        return quote(name, safe="")
    except UnicodeEncodeError:
        raise InvalidRequest(f"{name!r} cannot be an id: it is not valid Unicode.") from None


def _may_repeat(response: httpx.Response, failure: VirtfaceError) -> bool:
    """`overloaded` means that nothing was done. After another 503 the work may have been, and only a deletion would
    come out differently the second time."""
    return response.status_code == 503 and (isinstance(failure, Overloaded) or response.request.method != "DELETE")


def _wait(response: httpx.Response, attempt: int) -> float:
    """Growing and spread out, so that clients which were refused together do not return together."""
    asked = response.headers.get("Retry-After", "")
    seconds = float(asked) if asked.isdecimal() else 1.0
    return min(seconds * random.uniform(1, 2.0 ** min(attempt + 1, 5)), _LONGEST_WAIT)


def _error_of(response: httpx.Response) -> VirtfaceError:
    try:
        problem = response.json()
        return _BY_CODE.get(problem["code"], VirtfaceError)(problem["detail"], field=problem.get("field"))
    except (ValueError, KeyError, TypeError):
        kind = Unavailable if response.is_server_error else TooLarge if response.status_code == 413 else VirtfaceError
        status = f"{response.status_code} {response.reason_phrase}"
        return kind(f"The answer was {status}, and not from virtface. Check the address, and any proxy on the way.")
