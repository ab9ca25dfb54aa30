"""Prediction for one row in a query string, or for many in a body."""

from fastapi import APIRouter, HTTPException, Request, Response

from streamforest.app import openapi
from streamforest.app.auth import Permission, require_permission
from streamforest.app.dependencies import DirectRoute, get_model_name, get_service
from streamforest.app.middleware import set_operation
from streamforest.app.parsing import parse_predict_query, read_payload
from streamforest.app.requests import PredictQuery
from streamforest.app.responses import NumpyJSONResponse, build_array_response, format_label
from streamforest.schemas import BatchPredictionResponse, PredictionResponse
from streamforest.serving.service import DEFAULT_MODEL
from streamforest.storage.commands import PredictCommand
from streamforest.streaming.predictions import Prediction

router = APIRouter(route_class=DirectRoute)


@router.get("/predict", response_model=PredictionResponse, openapi_extra=openapi.PREDICT_ONE)
@require_permission(Permission.PREDICT)
async def predict_one(request: Request) -> Response:
    """Predict the row in the query string."""
    set_operation(request, "predict", name := await get_model_name(request))
    command = parse_predict_query(request.scope["query_string"])
    if request.method == "HEAD":  # Link checkers and caches send it, and expect no side effect.
        command = command._replace(ids=None)
    prediction = await _predict(request, name, command)
    body: PredictionResponse = {
        "revision": prediction.revision,
        "unknown_columns": prediction.unknown_columns,
        "warnings": list(prediction.warnings),
    }
    if prediction.intervals is not None and prediction.level:
        body["value"], body["interval"] = prediction.labels[0], prediction.intervals[0].tolist()
        body["level"] = prediction.level
    else:
        keys, body["label"] = map(format_label, prediction.classes), prediction.labels[0]
        body["probabilities"] = dict(zip(keys, prediction.probabilities[0].tolist(), strict=True))
    if prediction.explanations:
        body["explanation"] = prediction.explanations[0]
    return NumpyJSONResponse(body)


@router.post(
    "/predict",
    response_model=BatchPredictionResponse,
    dependencies=[openapi.declare_query(PredictQuery)],
    openapi_extra=openapi.PREDICT,
)
@require_permission(Permission.PREDICT)
async def predict_rows(request: Request) -> Response:
    """Predict rows. With ids, also store them and their predictions for `/labels`."""
    set_operation(request, "predict", name := await get_model_name(request))
    async with read_payload(request) as payload:
        prediction = await _predict(request, name, await payload.run(payload.parse_predict_command))
    return build_array_response(prediction.to_response(), prediction.value_count)


async def _predict(request: Request, name: str, command: PredictCommand) -> Prediction:
    has_full_access = request.state.permission is Permission.FULL
    if command.explain and not has_full_access:
        raise HTTPException(403, "An explanation shows training rows, so it requires a full key.")
    if command.offsets and not has_full_access:
        raise HTTPException(403, "offsets changes the model's sources, so it requires a full key.")
    service = await get_service(request)
    return await service.predict(name, command, may_create=has_full_access or name == DEFAULT_MODEL)
