"""Comparing a challenger with its champion, and exchanging the two."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from streamforest.app import openapi
from streamforest.app.dependencies import AppResources, IdempotencyKey, Resources, Service
from streamforest.app.requests import ComparisonQuery
from streamforest.app.responses import NumpyJSONResponse
from streamforest.schemas import Comparison, ModelDescription
from streamforest.storage.idempotency import compute_fingerprint

router = APIRouter(prefix="/models/{name}", tags=["Challengers"])

Name = Annotated[str, openapi.describe_name("shop-next")]


@router.get("/comparison", response_model=Comparison)
async def get_comparison(
    service: Service, name: Name, query: Annotated[ComparisonQuery, Query()]
) -> Response:
    """Compare the challenger with its champion, on the newest rows that both have predicted."""
    return NumpyJSONResponse(await service.get_comparison(name, query.rows))


@router.post("/promote", response_model=ModelDescription)
async def promote_challenger(resources: Resources, name: Name, key: IdempotencyKey) -> Response:
    """Exchange the challenger's model with its champion's, and describe the new champion.

    The champion's name keeps its pending ids, thresholds, costs, label policy and sources.
    """
    return await _exchange_models(resources, name, key, is_undo=False)


@router.post("/promote/undo", response_model=ModelDescription)
async def undo_promotion(resources: Resources, name: Name, key: IdempotencyKey) -> Response:
    """Exchange the two models back. Both have learned the rows that came since the promotion."""
    return await _exchange_models(resources, name, key, is_undo=True)


async def _exchange_models(
    resources: AppResources, name: str, idempotency_key: str | None, is_undo: bool
) -> Response:
    service = resources.service
    fingerprint = compute_fingerprint(idempotency_key, name.encode(), bytes([is_undo]))
    champion = (await service.get_comparison(name, rows=1))["champion"]
    async with (
        resources.admission.transfer_semaphore,
        resources.metrics.exclude_drift_change(name, champion),
    ):
        await service.promote_challenger(name, is_undo, fingerprint)
    return NumpyJSONResponse(await service.describe_model(champion))
