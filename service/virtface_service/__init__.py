"""Galleries, the HTTP API, its client and the `virtface` command."""

from typing import TYPE_CHECKING

__all__ = ["Client"]

if TYPE_CHECKING:
    from virtface_service.client import Client
else:
    # Loaded on first use: `virtface --help` imports this package, and must not wait for httpx and pydantic.
    def __getattr__(name: str) -> object:
        if name != "Client":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from virtface_service.client import Client

        return Client
