"""Who is calling, and whether they may."""

import hashlib
import hmac
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from starlette.datastructures import Headers
from starlette.requests import Request

from virtface_models.errors import Forbidden, Unauthorized
from virtface_service.api.auth import match_keys
from virtface_service.api.auth.origins import check_origin, refuse_forwarded
from virtface_service.api.work.pools import Pools
from virtface_service.galleries.base.validation import gallery_name
from virtface_service.keys import Keys, Scope, allows
from virtface_service.logs import current_trace
from virtface_service.settings import Settings
from virtface_service.store.database import MustWait

T = TypeVar("T")

_log = logging.getLogger("virtface.http")

SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "apiKey": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
}


@dataclass(frozen=True)
class Caller:
    key_id: str | None = None
    scope: Scope = "admin"
    gallery: str | None = None

    def require(self, scope: Scope, gallery: str | None = None) -> None:
        if not allows(self.scope, scope):
            raise Forbidden(f"This key's scope is `{self.scope}`, and the route needs `{scope}`. Use a wider key.")
        if self.gallery is not None and gallery is not None and gallery_name(gallery) != self.gallery:
            raise Forbidden("This key is bound to another gallery. Use a key for this one.")


class Access:
    """The service is open only with --no-auth, or on loopback for as long as no key has ever been made."""

    def __init__(self, settings: Settings, keys: Keys, pools: Pools) -> None:
        self._settings = settings
        self._keys = keys
        self._pools = pools
        self._given_key = _digest(settings.api_key.get_secret_value()) if settings.api_key else None
        self._closed = self._given_key is not None or not settings.is_loopback

    async def caller(self, request: Request) -> Caller:
        if await self._is_open():
            if not self._settings.no_auth:
                refuse_forwarded(request)
            check_origin(request.headers, self._settings)
            return Caller()
        secret = _secret(request.headers)
        if self._given_key is not None and hmac.compare_digest(_digest(secret), self._given_key):
            return Caller("--api-key")
        key = await self._ask(partial(self._keys.authenticate, secret))
        if key is None:
            raise Unauthorized("This API key is unknown, revoked or expired. `virtface keys create` makes a new one.")
        return Caller(str(key.id), key.scope, key.gallery)

    async def _is_open(self) -> bool:
        if self._settings.no_auth:
            return True
        # Asked afresh each time, so that a first key made beside the running service closes it at once.
        if not self._closed and await self._ask(self._keys.any_ever):
            self._closed = True
        return not self._closed

    async def _ask(self, question: Callable[..., T]) -> T:
        with suppress(MustWait):
            return question(wait=False)
        return await self._pools.run(self._pools.keys, question)


def make_first_key(settings: Settings, keys: Keys) -> str | None:
    """Make an admin key if the service needs keys and has never had one, and return its secret."""
    if settings.no_auth:
        _log.warning("--no-auth: anyone who reaches this address may read and change every gallery")
    elif not (settings.is_loopback or settings.api_key or keys.any_ever()):
        return keys.create(name="first start", scope="admin")[1]
    return None


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()


def _secret(headers: Headers) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    secret = headers.get("x-api-key") or (token.strip() if scheme.lower() == "bearer" else "")
    if not secret:
        raise Unauthorized(
            "This service needs an API key. Send `Authorization: Bearer KEY` or `X-API-Key: KEY`; "
            "`virtface keys create` makes one."
        )
    return secret


@dataclass(frozen=True)
class KeyCheck:
    """A route's first dependency, so that nothing of a stranger's body is read."""

    scope: Scope

    async def __call__(self, request: Request) -> None:
        request.state.caller = caller = await request.app.state.access.caller(request)
        if trace := current_trace.get():
            trace.key_id = caller.key_id
        for gallery in (request.path_params.get("gallery"), *request.query_params.getlist("gallery")):
            caller.require(self.scope, gallery)
        if caller.scope == "match" and request.method == "POST":
            match_keys.check_options(request.query_params)
