"""Learning from labeled rows and from delayed labels."""

from collections.abc import Callable

from fastapi import APIRouter, Depends, Request, Response

from streamforest.app import openapi
from streamforest.app.dependencies import (
    DirectRoute,
    get_model_name,
    get_resources,
    validate_idempotency_key,
)
from streamforest.app.middleware import set_operation
from streamforest.app.parsing import RequestPayload, read_payload
from streamforest.app.requests import LabelsQuery, LearnQuery
from streamforest.app.responses import NumpyJSONResponse
from streamforest.schemas import LabelsResponse, LearnResponse
from streamforest.storage.commands import LabelsCommand, LearnCommand

router = APIRouter(route_class=DirectRoute, dependencies=[Depends(validate_idempotency_key)])
_QUERY = [openapi.declare_query(LearnQuery)]


@router.post(
    "/partial_fit", response_model=LearnResponse, dependencies=_QUERY, openapi_extra=openapi.LEARN
)
@router.post(
    "/learn", response_model=LearnResponse, dependencies=_QUERY, openapi_extra=openapi.LEARN
)
async def learn_rows(request: Request) -> Response:
    """Score labeled rows, then learn them. After an error, none of them is learned."""
    return await _learn(request, RequestPayload.parse_learn_command)


@router.post(
    "/labels",
    response_model=LabelsResponse,
    dependencies=[openapi.declare_query(LabelsQuery)],
    openapi_extra=openapi.LABELS,
)
async def learn_labels(request: Request) -> Response:
    """Score the predictions that were made for these ids, then learn their rows."""
    return await _learn(request, RequestPayload.parse_labels_command)


async def _learn(
    request: Request,
    parse_command: Callable[[RequestPayload, str | None], LearnCommand | LabelsCommand],
) -> Response:
    resources, name = await get_resources(request), await get_model_name(request)
    set_operation(request, "learn", name)
    idempotency_key = await validate_idempotency_key(request.headers.get("idempotency-key"))
    async with read_payload(request) as payload:
        command = await payload.run(parse_command, payload, idempotency_key)
        result = await resources.service.learn(name, command)
    response_type = LabelsResponse if isinstance(command, LabelsCommand) else LearnResponse
    fields = result._asdict() | dict(result.errors or {})
    body = {key: fields[key] for key in response_type.__annotations__ if key in fields}
    if result.replayed:
        return NumpyJSONResponse(body, headers={"Idempotent-Replayed": "true"})
    resources.metrics.record_learned_rows(name, result.learned)
    return NumpyJSONResponse(body)
