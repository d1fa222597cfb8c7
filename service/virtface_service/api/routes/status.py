"""What the service says about itself. None of these waits behind photos."""

from fastapi import Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from virtface_models.errors import Forbidden
from virtface_service.answers import Auth, Model, Status
from virtface_service.api.routes.contract import Call, Router, file_of, needs, problems

router = Router(tags=["service"])


@router.get("/v1/model", **needs("match"))
async def get_model(call: Call) -> Model:
    """The pack that serves routes without a gallery and that new galleries get, and what the caller's key allows."""
    engine = call.deployment.engine
    return Model(
        id=engine.pack.id,
        **engine.pack.current.model_dump(include=set(Model.model_fields)),
        detector=engine.detector,
        device=engine.device,
        runtime=engine.runtime,
        notice=call.deployment.notice,
        auth=Auth(required=call.caller.key_id is not None, scope=call.caller.scope, gallery=call.caller.gallery),
    )


@router.get("/healthz")
async def health() -> Status:
    """The process is alive."""
    return Status(status="ok")


@router.get("/readyz", responses=problems("unavailable"))
async def readiness(request: Request) -> Status:
    """The galleries are loaded and the database answers."""
    await request.app.state.readiness.check()
    return Status(status="ok")


@router.get("/metrics", response_class=Response, **needs("metrics", answers=file_of("text/plain")))
async def metrics(request: Request, call: Call) -> Response:
    """Prometheus metrics."""
    if call.caller.gallery is not None:
        raise Forbidden("Metrics cover every gallery, and this key is bound to one. Use an unbound key.")
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
