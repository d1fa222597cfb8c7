"""The tables. A change here needs a migration in `migrations/versions`, and a new `VERSION`."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
    text,
)

VERSION = "0003"

metadata = MetaData()


def now() -> str:
    return as_stored(datetime.now(UTC))


def as_stored(time: datetime) -> str:
    """To the second, in UTC, so that the texts sort as the times do."""
    return time.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def _personal(name: str, *columns: Column[Any], unique: tuple[str, ...], lookups: tuple[str, ...] = ()) -> Table:
    """A table of personal data. Its rows are only appended and erased, and indexes hold only numbers and times.

    Every column may be NULL because an erased row stays behind, empty, in SQLite: see `erasure`.
    """
    live: dict[str, Any] = {"sqlite_where": text("gallery_id IS NOT NULL")}
    return Table(
        name,
        metadata,
        Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("gallery_id", BigInteger),
        *columns,
        Index(f"{name}_by_number", "gallery_id", *unique, unique=True, **live),
        *(Index(f"{name}_by_{lookup}", "gallery_id", lookup, *unique, **live) for lookup in lookups),
    )


galleries = Table(
    "galleries",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("name", Text, unique=True),  # NULL from its deletion until its rows are all erased
    Column("model", Text, nullable=False),
    Column("pack", Text, nullable=False),
    Column("fmr", Double),
    Column("fpir", Double),
    Column("store_crops", Boolean, nullable=False),
    Column("people", BigInteger, nullable=False),
    Column("faces", BigInteger, nullable=False),
    Column("last_number", BigInteger, nullable=False),  # people and faces are numbered within their gallery
    Column("revision", BigInteger, nullable=False),
    Column("stamp", BigInteger, nullable=False),
    Column("created_at", Text, nullable=False),
    Column("require_liveness", Boolean, nullable=False, server_default=false()),
    Column("protected", Boolean, nullable=False, server_default=false()),
    Column("unique", Boolean, nullable=False, server_default=false()),
    Column("retention_days", Integer),
)

changes = Table(
    "changes",
    metadata,
    Column("gallery_id", BigInteger, primary_key=True),
    Column("revision", BigInteger, primary_key=True),
    Column("stamp", BigInteger, nullable=False),
    Column("face_numbers", Text, nullable=False),
)

people = _personal(
    "people",
    Column("number", BigInteger),
    Column("bucket", Integer),
    Column("person", Text),
    Column("name", Text),
    Column("metadata", Text),
    Column("searchable", Text),
    Column("created_at", Text),
    Column("enrolled_at", Text),
    Column("expires_at", Text),
    unique=("number",),
    lookups=("bucket", "enrolled_at", "expires_at"),
)

faces = _personal(
    "faces",
    Column("number", BigInteger),
    Column("person_number", BigInteger),
    Column("id", Text),
    Column("digest", Text),
    Column("found", Text),
    Column("has_crop", Boolean),
    Column("created_at", Text),
    unique=("number",),
    lookups=("person_number",),
)

# While `reembed` runs, a face has an embedding from each of two models.
embeddings = _personal(
    "embeddings",
    Column("number", BigInteger),
    Column("model", Text),
    Column("person_number", BigInteger),
    Column("vector", LargeBinary),
    unique=("number", "model"),
)

crops = _personal("crops", Column("number", BigInteger), Column("png", LargeBinary), unique=("number",))

PERSONAL = (crops, embeddings, faces, people)

# Findings that stay out of a review. `number` is a face's; for a duplicate, it and `other` are two people's.
dismissals = Table(
    "dismissals",
    metadata,
    Column("gallery_id", BigInteger, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("other", BigInteger, primary_key=True),
    Column("kind", Text, primary_key=True),
    Index("dismissals_by_other", "gallery_id", "other", "number"),
)

pack_parts = Table(
    "pack_parts",
    metadata,
    Column("pack", Text, primary_key=True),
    Column("file", Text, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

model_choice = Table(
    "model_choice",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),  # always 1
    Column("pack", Text, nullable=False),
    Column("notice", Text),
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("scope", Text, nullable=False),
    Column("gallery", Text),
    Column("digest", Text, nullable=False),
    Column("created_at", Text, nullable=False),
    Column("revoked_at", Text),
    Column("expires_at", Text),
)
