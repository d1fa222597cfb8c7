"""One request on its way through a route: its key is checked, then its body read, then its work run on a thread."""

import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeAlias

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel
from pydantic_core import to_json

from virtface_service.api.access import Caller
from virtface_service.api.body import Body
from virtface_service.api.decisions import check_embeddings, check_options
from virtface_service.api.documents import parse_changes
from virtface_service.api.problems import invalid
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
        self.incoming = Body(request, service.buffer, service.settings.timeout)

    async def on_photos(self, form: Form, work: Callable[[list[Upload]], Answer], status: int = 200) -> Response:
        self.service.photos.check_room()  # before the upload, which would be wasted
        received = Received(form, self.service.settings)
        started = time.perf_counter()
        await received.fill(self.incoming, self.headers.get("content-type", ""))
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
    """Enforces the scope that the route documents as `x-scope`. A route that declares none cannot be built."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        scope = (self.openapi_extra or {})["x-scope"]
        if scope is None:
            return handle

        async def guarded(request: Request) -> Response:
            service: Service = request.app.state.service
            caller = await service.access.caller(request.headers)
            if trace := current_trace.get():
                trace.key_id = caller.key_id
            caller.require(scope, request.path_params.get("gallery"))
            call = Call(request, service, caller)
            check_options(caller, call.query_params)
            try:
                return await handle(call)
            except RequestValidationError as error:
                raise self._invalid(error) from None
            finally:
                call.incoming.release()

        return guarded

    def _invalid(self, error: RequestValidationError) -> Exception:
        fault = error.errors()[0]
        where, *location = fault["loc"]
        known = [name for options in self.dependant.query_params for name in options.field_info.annotation.model_fields]
        return invalid([{**fault, "loc": location}], known=known, where=where)
