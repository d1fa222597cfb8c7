"""Galleries, their change log, packs and keys."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _required(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in types.items()]


def _optional(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in types.items()]


def _create_personal(table: str, unique: list[str], lookup: str | None, /, **types: Any) -> None:
    position = sa.Column("position", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)
    op.create_table(table, position, *_optional(gallery_id=sa.BigInteger, number=sa.BigInteger, **types))
    live = sa.text("gallery_id IS NOT NULL")
    op.create_index(f"{table}_by_number", table, ["gallery_id", *unique], unique=True, sqlite_where=live)
    if lookup:
        op.create_index(f"{table}_by_{lookup}", table, ["gallery_id", lookup, *unique], sqlite_where=live)


def upgrade() -> None:
    big, text = sa.BigInteger, sa.Text
    op.create_table(
        "galleries",
        sa.Column("id", big, primary_key=True, autoincrement=False),
        sa.Column("name", text, unique=True),
        *_required(model=text, pack=text),
        *_optional(fmr=sa.Double, fpir=sa.Double),
        *_required(store_crops=sa.Boolean, people=big, faces=big, last_number=big, revision=big, stamp=big),
        *_required(created_at=text),
    )
    op.create_table(
        "changes",
        *_required(gallery_id=big, revision=big, stamp=big, face_numbers=text),
        sa.PrimaryKeyConstraint("gallery_id", "revision"),
    )
    labels = {"person": text, "name": text, "metadata": text, "searchable": text}
    _create_personal("people", ["number"], "bucket", bucket=sa.Integer, **labels, created_at=text)
    details = {"id": text, "digest": text, "found": text, "has_crop": sa.Boolean}
    _create_personal("faces", ["number"], "person_number", person_number=big, **details, created_at=text)
    _create_personal("embeddings", ["number", "model"], None, model=text, person_number=big, vector=sa.LargeBinary)
    _create_personal("crops", ["number"], None, png=sa.LargeBinary)
    op.create_table(
        "pack_parts",
        *_required(pack=text, file=text, part=sa.Integer, data=sa.LargeBinary),
        sa.PrimaryKeyConstraint("pack", "file", "part"),
    )
    op.create_table(
        "model_choice",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        *_required(pack=text),
        *_optional(notice=text),
    )
    op.create_table(
        "api_keys",
        sa.Column("id", text, primary_key=True),
        *_required(name=text, scope=text),
        *_optional(gallery=text),
        *_required(digest=text, created_at=text),
        *_optional(revoked_at=text),
    )
