"""What the service says about itself. None of these waits behind photos."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from virtface_models.errors import Forbidden
from virtface_service.api import schemas
from virtface_service.api.call import Call, GuardedRoute, respond
from virtface_service.api.openapi import declare

router = APIRouter(tags=["service"], route_class=GuardedRoute)


@router.get("/v1/model", **declare("match", schemas.Model))
async def get_model(call: Call) -> Response:
    """The pack that serves routes without a gallery and that new galleries get, and what the caller's key allows."""
    engine, caller = call.engine, call.caller
    return respond(
        {
            "id": engine.pack.id,
            **engine.pack.manifest.model_dump(include=set(schemas.Model.model_fields)),
            "detector": engine.detector,
            "device": engine.device,
            "runtime": engine.runtime,
            "notice": call.service.deployment.notice,
            "auth": {"required": caller.key_id is not None, "scope": caller.scope, "gallery": caller.gallery},
        }
    )


@router.get("/healthz", **declare(None, schemas.Status))
async def health() -> Response:
    """The process is alive."""
    return respond({"status": "ok"})


@router.get("/readyz", **declare(None, schemas.Status, "unavailable"))
async def readiness(request: Request) -> Response:
    """The galleries are loaded and the database answers."""
    await request.app.state.service.readiness.check()
    return respond({"status": "ok"})


@router.get("/metrics", **declare("read", ("text/plain",)))
async def metrics(call: Call) -> Response:
    """Prometheus metrics."""
    if call.caller.gallery is not None:
        raise Forbidden("Metrics cover every gallery, and this key is bound to one. Use an unbound key.")
    return Response(generate_latest(call.service.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
