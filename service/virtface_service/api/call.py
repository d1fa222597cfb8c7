"""One request on its way through a route: its key is checked, then its body read, then its work run on a thread."""

import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeAlias
from urllib.parse import parse_qsl

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from pydantic_core import to_json

from virtface_models.errors import InvalidRequest
from virtface_service.api.access import Caller
from virtface_service.api.body import Body
from virtface_service.api.decisions import check_embeddings, check_options
from virtface_service.api.documents import parse_changes
from virtface_service.api.problems import validated
from virtface_service.api.service import Service
from virtface_service.api.uploads import Form, Received, Upload
from virtface_service.logs import current_trace
from virtface_service.settings import MIB

Answer: TypeAlias = dict[str, Any] | Response | None
"""A JSON body, a finished response, or None for 204."""


def respond(answer: Answer, status: int = 200) -> Response:
    if answer is None:
        return Response(status_code=204)
    if isinstance(answer, Response):
        return answer
    return Response(to_json(answer, inf_nan_mode="null"), status, media_type="application/json")


class Call(Request):
    """A request whose caller may use the route."""

    def __init__(self, request: Request, service: Service, caller: Caller) -> None:
        super().__init__(request.scope, request.receive)
        self.service = service
        self.caller = caller
        self.engine = service.engine
        self.galleries = service.deployment.galleries
        self._content_type = request.headers.get("content-type", "")
        self.incoming = Body(request, service.buffer, service.settings.timeout)

    async def on_photos(self, form: Form, work: Callable[[list[Upload]], Answer], status: int = 200) -> Response:
        self.service.photos.check_room()  # before the upload, which would be wasted
        received = Received(form, self.service.settings)
        started = time.perf_counter()
        await received.fill(self.incoming, self._content_type)
        queued = time.perf_counter()
        self.service.metrics.on_stage("upload", queued - started)

        def run() -> Response:
            self.service.metrics.on_stage("queue", time.perf_counter() - queued)
            uploads = received.uploads()
            check_embeddings(self.caller, uploads)
            return respond(work(uploads), status)

        return await self.service.photos.run(run)

    async def on_records(self, work: Callable[[], Answer]) -> Response:
        return await self.service.records.run(lambda: respond(work()))

    async def changes(self, shape: type[BaseModel]) -> dict[str, Any]:
        self.incoming.limit(MIB, "The body", "Send less.")
        return parse_changes(await self.incoming.rest(), shape)


class GuardedRoute(APIRoute):
    """Enforces the scope that the route documents as `x-scope`. A route that declares none cannot be built.

    Its endpoint takes a `Call`, its path parameters and at most one model of options. They are handed over here,
    because FastAPI's general way of doing so takes a quarter of the event loop's time.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        scope = (self.openapi_extra or {})["x-scope"]
        if scope is None:
            return super().get_route_handler()
        in_path = {field.name: field.alias for field in self.dependant.path_params}
        in_query: dict[str, Any] = {field.name: field.field_info.annotation for field in self.dependant.query_params}

        async def guarded(request: Request) -> Response:
            service: Service = request.app.state.service
            caller = await service.access.caller(request.headers)
            if trace := current_trace.get():
                trace.key_id = caller.key_id
            caller.require(scope, request.path_params.get("gallery"))
            query = dict(parse_qsl(request.scope["query_string"].decode(errors="replace"), keep_blank_values=True))
            check_options(caller, query)
            if query and not in_query and request.method != "GET":
                raise InvalidRequest("This route takes no query parameters. What it changes goes in a JSON body.")
            arguments = {name: request.path_params[alias] for name, alias in in_path.items()}
            arguments |= {name: validated(shape, query, "query") for name, shape in in_query.items()}
            call = Call(request, service, caller)
            try:
                response: Response = await self.endpoint(call, **arguments)
            finally:
                call.incoming.release()
            return response

        return guarded
