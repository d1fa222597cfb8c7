"""API keys. The database holds only a hash of each secret. Each use sees every commit, so revoking works at once."""

import hashlib
import hmac
import re
import secrets
from dataclasses import asdict, dataclass, fields
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, TypeAlias, get_args

from sqlalchemy import Connection, Row, bindparam, insert, select, update

from virtface_models.errors import InvalidRequest, NotFound
from virtface_service.audit import audit
from virtface_service.galleries.base.validation import gallery_name, plain_text
from virtface_service.store.database import Database
from virtface_service.store.schema import api_keys, as_stored, now

Scope: TypeAlias = Literal["match", "read", "write", "admin", "metrics"]
SCOPES: tuple[Scope, ...] = ("match", "read", "write", "admin")
"""Each allows all that those before it do. `metrics` stands apart: it reaches /metrics alone, as `read` also does."""

_SECRET = re.compile(r"vf_(?P<id>[0-9a-f]{12})_[0-9a-f]{48}")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_BY_ID = select(api_keys).where(api_keys.c.id == bindparam("id"))
_ANY = select(api_keys.c.id).limit(1)


def allows(held: Scope, needed: Scope) -> bool:
    if held == "metrics":
        return needed == "metrics"
    return SCOPES.index(held) >= SCOPES.index("read" if needed == "metrics" else needed)


@dataclass(frozen=True)
class Key:
    id: str
    name: str
    scope: Scope
    gallery: str | None = None
    created_at: str = ""
    revoked_at: str | None = None
    expires_at: str | None = None

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= now()


class Keys:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create(
        self, *, name: str, scope: Scope, gallery: str | None = None, expires: str | None = None
    ) -> tuple[Key, str]:
        """A new key and its secret, which cannot be had again. `expires` is a span such as 90d, or a date or time."""
        if scope not in get_args(Scope):
            raise InvalidRequest(f"There is no scope {scope!r}. Choose one of {', '.join(get_args(Scope))}.")
        if scope == "metrics" and gallery is not None:
            raise InvalidRequest("Metrics cover every gallery, so a `metrics` key cannot be bound to one.")
        only = None if gallery is None else gallery_name(gallery)
        until = None if expires is None else _expiry(expires)
        key = Key(secrets.token_hex(6), plain_text(name, "A key's name"), scope, only, now(), None, until)
        secret = f"vf_{key.id}_{secrets.token_hex(24)}"
        with self._database.writing() as connection:
            connection.execute(insert(api_keys), {**asdict(key), "digest": _digest(secret)})
        audit("key_created", key=key.id, scope=scope)
        return key, secret

    def list(self) -> list[Key]:
        with self._database.reading() as connection:
            return [_read(row) for row in connection.execute(select(api_keys).order_by("created_at", "id"))]

    def revoke(self, key_id: str) -> Key:
        """Takes a key's id, or its whole secret, which is what one finds leaked."""
        key_id = match["id"] if (match := _SECRET.fullmatch(key_id)) else plain_text(key_id, "A key's id")
        with self._database.writing() as connection:
            live = update(api_keys).where(api_keys.c.id == key_id, api_keys.c.revoked_at.is_(None))
            connection.execute(live.values(revoked_at=now()))
            row = connection.execute(_BY_ID, {"id": key_id}).first()
        if row is None:
            raise NotFound("There is no key with that id. `virtface keys list` shows the ids.")
        audit("key_revoked", key=key_id)
        return _read(row)

    def authenticate(self, secret: str, *, wait: bool = True) -> Key | None:
        if not (match := _SECRET.fullmatch(secret)):
            return None
        key, digest = self._database.recall(_with_digest, match["id"], wait=wait) or (None, "")
        if key is None or not hmac.compare_digest(digest, _digest(secret)) or key.revoked_at or key.expired:
            return None
        return key

    def any_ever(self, *, wait: bool = True) -> bool:
        """Revoked and expired keys count: revoking the last key must not open the service."""
        return self._database.recall(_any, wait=wait)


def _any(connection: Connection) -> bool:
    return connection.execute(_ANY).first() is not None


def _with_digest(connection: Connection, key_id: str) -> tuple[Key, str] | None:
    row = connection.execute(_BY_ID, {"id": key_id}).first()
    return (_read(row), row.digest) if row else None


def _expiry(text: str) -> str:
    try:
        if span := re.fullmatch(r"(\d+)([smhdw])", text):
            moment = datetime.now(UTC) + timedelta(seconds=int(span[1]) * _SECONDS[span[2]])
        else:
            moment = datetime.fromisoformat(text)
        until = as_stored(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise InvalidRequest(
            f"{text[:40]!r} is no expiry. Give a span such as 12h or 90d, or a time such as 2030-01-31T18:00Z."
        ) from None
    if until <= now():
        raise InvalidRequest(f"The key would expire at {until}, which has passed. Give a later time.")
    return until


def _digest(secret: str) -> str:
    # 192 random bits cannot be guessed, so a slow password hash would only slow each request.
    return hashlib.sha256(secret.encode()).hexdigest()


def _read(row: Row[Any]) -> Key:
    return Key(**{field.name: getattr(row, field.name) for field in fields(Key)})
