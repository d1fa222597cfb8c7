"""What a route declares once, for the server and for OpenAPI alike: the scope it needs, its body and its errors."""

from collections import defaultdict
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from inspect import iscoroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute

from virtface_models.answer import Answer
from virtface_service.answers import ERRORS, STATUSES, Problem
from virtface_service.api.auth.access import SCHEMES, Caller, KeyCheck
from virtface_service.api.decision_log import DecisionLog
from virtface_service.api.problems import MEDIA_TYPE
from virtface_service.api.routes.options import QueryReader
from virtface_service.api.uploads.documents import Changes
from virtface_service.api.uploads.reader import Form
from virtface_service.api.work.pools import Lane
from virtface_service.deployment import Deployment
from virtface_service.keys import Scope

_KEY_ERRORS = ("unauthorized", "forbidden", "invalid_request", "overloaded", "unavailable")
_BODY_ERRORS = ("request_timeout", "too_large", "unsupported_format")


class _Route(APIRoute):
    """Describes the query and the body that the endpoint's own parameters read, and reads them in their order."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        super().__init__(path, endpoint, **options)
        extra = self.openapi_extra or {}
        for reader in (dependency.call for dependency in self.dependant.dependencies):
            if isinstance(reader, QueryReader):
                extra["parameters"] = reader.openapi()
            elif isinstance(reader, Form | Changes):
                extra["requestBody"] = reader.openapi()
                errors = (*_BODY_ERRORS, "invalid_image") if isinstance(reader, Form) else _BODY_ERRORS
                self.responses = dict(sorted((self.responses | problems(*errors)).items()))

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Each dependency takes only the request. FastAPI's general solver would cost a fifth of an identification."""
        wants = self.dependant
        readers = [
            (each.name, asynccontextmanager(read) if isinstance(read, Form | Changes) else read)
            for each in wants.dependencies
            if (read := each.call)
        ]

        async def handle(request: Request) -> Response:
            given = {field.name: request.path_params[field.alias] for field in wants.path_params}
            given[wants.request_param_name or ""] = request
            given[wants.response_param_name or ""] = response = Response(status_code=self.status_code or 200)
            async with AsyncExitStack() as bodies:
                for name, read in readers:
                    reading = read(request)
                    given[name or ""] = await (reading if iscoroutine(reading) else bodies.enter_async_context(reading))
                given.pop("", None)
                answer = await self.endpoint(**given)
            if isinstance(answer, Answer):
                body = answer.__pydantic_serializer__.to_json(answer, exclude_unset=True)
                return Response(body, response.status_code, media_type="application/json")
            return answer or response

        return handle


Router = partial(APIRouter, route_class=_Route, generate_unique_id_function=lambda route: route.name)


def needs(scope: Scope, *errors: str, answers: dict[int, Any] | None = None) -> dict[str, Any]:
    """A route decorator's arguments. The key is checked before any other dependency, and so before the body is read."""
    return {
        "dependencies": [Depends(KeyCheck(scope))],
        "responses": (answers or {}) | problems(*errors, *_KEY_ERRORS, scope=scope),
        "openapi_extra": {"x-scope": scope, "security": [{name: []} for name in SCHEMES]},
    }


def problems(*codes: str, scope: str = "") -> dict[int | str, Any]:
    causes = defaultdict(list)
    for code in sorted(codes, key=STATUSES.__getitem__):
        status, cause = ERRORS[code]
        causes[status].append(f"`{code}`: {cause}" + (f" Scope: `{scope}` or wider." if code == "forbidden" else ""))
    content = {MEDIA_TYPE: {"schema": {"$ref": f"#/components/schemas/{Problem.__name__}"}}}
    retry = {"headers": {"Retry-After": {"description": "Seconds.", "schema": {"type": "integer"}}}}
    return {
        status: {"description": "\n\n".join(lines), "content": content} | (retry if status == 503 else {})
        for status, lines in causes.items()
    }


def file_of(media_type: str) -> dict[int, Any]:
    return {200: {"content": {media_type: {"schema": {"type": "string", "format": "binary"}}}}}


class _Call:
    """What a route works with: who is calling, the use cases, and the threads to run them on. Read the body first."""

    def __init__(self, request: Request) -> None:
        pools = request.app.state.pools
        self.compute = Lane(pools, pools.photos, request)  # for a photo or a pair, with no database
        self.match, self.enrol = Lane(pools, pools.matching, request), Lane(pools, pools.enrolling, request)
        self.read, self.write = Lane(pools, pools.reading, request), Lane(pools, pools.writing, request)
        self.caller: Caller = request.state.caller
        self.deployment: Deployment = request.app.state.deployment
        self.decisions: DecisionLog = request.app.state.decisions


async def _call(request: Request) -> _Call:
    return _Call(request)


Call = Annotated[_Call, Depends(_call)]
