"""Liveness and readiness probes, and Prometheus metrics."""

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse
from prometheus_client.exposition import choose_encoder

from streamforest.app.auth import Permission, require_permission
from streamforest.app.dependencies import Resources, Service
from streamforest.schemas import ProbeResponse

router = APIRouter(tags=["Probes"])


@router.get("/health")
@require_permission(Permission.PUBLIC)
async def get_health() -> ProbeResponse:
    """Report that the process is alive."""
    return {"status": "alive"}


@router.get("/ready")
@require_permission(Permission.PUBLIC)
async def get_readiness(service: Service) -> ProbeResponse:
    """Respond with 503 until the kernels are compiled and the models are recovered."""
    service.check_ready()
    return {"status": "ready"}


@router.get("/metrics", response_class=PlainTextResponse)
async def get_metrics(request: Request, resources: Resources) -> Response:
    """Export every model's metrics for Prometheus."""
    collector = await resources.metrics.create_collector(await resources.service.list_models())
    encode, media_type = choose_encoder(request.headers.get("accept", ""))
    return Response(await run_in_threadpool(encode, collector), media_type=media_type)
