"""The console at `/` and the API reference at `/docs`: static pages that call the API as any client does."""

from virtface_service.console.pages import mount_console

__all__ = ["mount_console"]
