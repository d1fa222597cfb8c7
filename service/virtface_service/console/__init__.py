"""The console at `/` and the API reference at `/docs`: static pages that hold no data, and so need no key."""

from functools import partial
from importlib.resources import files
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

_STATIC = Path(__file__).parent / "static"

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob: data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# Under this rule the browser refuses to parse any string as markup, so a name can only ever be text.
_NO_MARKUP = "; require-trusted-types-for 'script'; trusted-types 'none'"

# Without `no-cache`, a browser may mix the modules of two releases after an upgrade.
_HEADERS = {"Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff", "Referrer-Policy": "same-origin"}


class _Assets(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update({**_HEADERS, "Content-Security-Policy": _POLICY})
        if path.endswith(".js"):
            # The Windows registry often calls these text/plain, which browsers refuse to run.
            response.headers["Content-Type"] = "text/javascript; charset=utf-8"
        return response


async def _page(name: str, policy: str, _: Request) -> Response:
    return FileResponse(_STATIC / name, headers={**_HEADERS, "Content-Security-Policy": policy})


def mount_console(app: Starlette) -> None:
    """Add `/`, `/docs` and `/assets/`. Build the app with `docs_url=None`: FastAPI's own page loads from a CDN."""
    app.add_route("/", partial(_page, "index.html", _POLICY + _NO_MARKUP), ["GET"], "console", include_in_schema=False)
    app.add_route("/docs", partial(_page, "docs.html", _POLICY), ["GET"], "reference", include_in_schema=False)
    app.mount("/assets/swagger", _Assets(directory=str(files("fastapi_swagger.resources"))))
    app.mount("/assets", _Assets(directory=_STATIC))
