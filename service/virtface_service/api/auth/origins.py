"""Without keys, these checks are what keeps a web page in the user's browser away from the service."""

import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request

from virtface_models.errors import Forbidden
from virtface_service.settings import Settings

_OF_PROXIES = ("forwarded", "via", "x-forwarded-", "x-real-ip", "cf-connecting-ip", "true-client-ip", "x-client-ip")


def refuse_forwarded(request: Request) -> None:
    """Loopback is open because its callers are local, and a proxy's are not. Plain nginx shows only by HTTP/1.0."""
    outside = False
    with suppress(ValueError):
        address = ipaddress.ip_address(_host_name(f"//{request.headers.get('host', '')}"))
        outside = not (address.is_loopback or address.is_unspecified)
    if outside or request.scope["http_version"] == "1.0" or any(h.startswith(_OF_PROXIES) for h in request.headers):
        raise Forbidden(
            "This request seems to come through a proxy, and the service has no API key yet. "
            "Make one with `virtface keys create`, or give --no-auth if the proxy lets in only trusted callers."
        )


def check_origin(headers: Headers, settings: Settings) -> None:
    host = headers.get("host", "localhost").lower()
    if not _is_ours(_host_name(f"//{host}"), settings):
        raise Forbidden(
            "Without API keys, the service answers only to localhost and to IP addresses. "
            "Add this host name to --allowed-hosts, or use keys."
        )
    origin = headers.get("origin")
    if origin is None:
        foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    else:
        # A proxy may rewrite Host, and then the console's origin is known only by its name.
        foreign = origin.lower().partition("://")[2] != host and _host_name(origin) not in settings.allowed_hosts
    if foreign and origin not in settings.cors_origins:
        raise Forbidden(
            "Without API keys, the service refuses requests from other sites' pages. "
            "Add this origin to --cors-origins, or use keys."
        )


def _host_name(url: str) -> str:
    try:
        return (urlsplit(url).hostname or "").removesuffix(".")
    except ValueError:
        return ""


def _is_ours(name: str, settings: Settings) -> bool:
    """False for any name that a stranger's DNS server could point at this machine."""
    if name in (settings.host.lower(), "localhost") or name.endswith(".localhost") or name in settings.allowed_hosts:
        return True
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return settings.no_auth and bool(name) and "." not in name  # a container's name on its own network
    return True
