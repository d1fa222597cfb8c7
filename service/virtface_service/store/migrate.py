"""Brings a database's schema up to date, and leaves alone one that a newer release wrote."""

import threading
from pathlib import Path

from sqlalchemy import Connection, inspect, text

from virtface_models.errors import Unavailable
from virtface_service.store.schema import VERSION, metadata

_SCRIPTS = Path(__file__).with_name("migrations")
_MIGRATION_LOCK = int.from_bytes(b"virtface", "big")
_ALEMBIC = threading.Lock()  # Alembic keeps the running migration in module variables


def is_current(connection: Connection) -> bool:
    """False for an empty or older database. Refuses a newer one, and one that another program uses."""
    tables = set(inspect(connection).get_table_names())
    version = (
        connection.scalar(text("SELECT version_num FROM alembic_version")) if "alembic_version" in tables else None
    )
    if version is None and (taken := tables & set(metadata.tables)):
        raise Unavailable(f"The database has another program's table '{min(taken)}'. Give virtface one of its own.")
    if version is not None and not any(file.name.startswith(f"{version}_") for file in _SCRIPTS.glob("versions/*.py")):
        raise Unavailable(
            f"The database has schema '{version}', and this release knows none newer than '{VERSION}'. "
            "It was left untouched. Upgrade virtface, or name another database."
        )
    return bool(version == VERSION)


def migrate(connection: Connection) -> None:
    from alembic import command  # Only a first start or an upgrade pays for this import.
    from alembic.config import Config

    if connection.dialect.name == "postgresql":  # Replicas start together.
        connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": _MIGRATION_LOCK})
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
    with _ALEMBIC:
        command.upgrade(config, VERSION)
