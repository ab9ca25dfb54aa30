"""A model's evaluation metrics, inputs, feature ranking, explanations and traffic."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from streamforest.app.dependencies import ModelName, Resources, Service
from streamforest.app.requests import CurvesQuery, ExplanationQuery, RankingQuery
from streamforest.app.responses import NumpyJSONResponse
from streamforest.schemas import (
    CurvesResponse,
    InputsResponse,
    PendingExplanation,
    RankingResponse,
    StatsResponse,
    TrafficResponse,
)
from streamforest.storage.commands import UpdateCommand

router = APIRouter()


@router.get("/stats", response_model=StatsResponse)
async def get_stats(service: Service, name: ModelName) -> Response:
    """Get the metrics of the model's task with their baselines, drift events and memory use."""
    return NumpyJSONResponse(await service.get_stats(name))


@router.delete("/stats", status_code=204, response_class=Response)
async def reset_stats(resources: Resources, name: ModelName) -> None:
    """Reset the statistics. The model keeps what it has learned."""
    async with resources.metrics.exclude_drift_change(name):
        await resources.service.update_model(name, UpdateCommand(reset_stats=True))


@router.get("/curves", response_model=CurvesResponse)
async def get_curves(
    service: Service, name: ModelName, query: Annotated[CurvesQuery, Query()]
) -> Response:
    """Get one-vs-rest precision-recall and ROC curves over the recent rows."""
    return NumpyJSONResponse({"curves": await service.get_curves(name, query.label, query.rows)})


@router.get("/features", response_model=RankingResponse)
async def rank_features(
    resources: Resources, name: ModelName, query: Annotated[RankingQuery, Query()]
) -> Response:
    """Rank the columns on recent rows, and compare them with the rows before the last drift."""
    async with resources.admission.ranking_semaphore:
        ranking = await resources.service.rank_features(
            name, query.method, query.rows, query.order, query.limit
        )
    return NumpyJSONResponse(ranking)


@router.get("/inputs", response_model=InputsResponse)
async def get_inputs(service: Service, name: ModelName) -> Response:
    """Compare recently predicted rows with recently learned ones, and list the alerts."""
    return NumpyJSONResponse(await service.get_inputs(name))


@router.get("/explanation", response_model=PendingExplanation)
async def explain_pending(
    service: Service, name: ModelName, query: Annotated[ExplanationQuery, Query()]
) -> Response:
    """Explain the current prediction for a row that was predicted with an id."""
    return NumpyJSONResponse(await service.explain_pending(name, query.id, query.explain))


@router.get("/traffic")
async def get_traffic(resources: Resources, name: ModelName) -> TrafficResponse:
    """Get rows learned per second, and the rate and latency of learn and predict requests."""
    if name not in resources.service:
        await resources.service.get_signature(name)  # Raises the matching error, if there is one.
    return resources.metrics.compute_traffic(name)
