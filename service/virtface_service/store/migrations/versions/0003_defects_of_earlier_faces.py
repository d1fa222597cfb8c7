"""Every stored face has its flags, and is assessed anew if it has a crop. No table changes."""

import sqlalchemy as sa
from alembic import op

from virtface_service.store.backfill import backfill

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    galleries = sa.table("galleries", sa.column("id"), sa.column("name"))
    # Locked, or a face that a replica of the earlier release erases meanwhile would be written again.
    live = sa.select(galleries.c.id).where(galleries.c.name.is_not(None)).with_for_update()
    backfill(op.get_bind(), op.get_bind().scalars(live).all())
