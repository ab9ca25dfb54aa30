"""The Open Inference Protocol (V2) over REST, for KServe, Seldon and Triton clients."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Annotated, get_args

import numpy as np
import orjson
from fastapi import APIRouter, Depends, HTTPException, Request, Response

from streamforest.app import openapi
from streamforest.app.auth import Permission, require_permission
from streamforest.app.dependencies import DirectRoute, Service, get_model_name, get_service
from streamforest.app.inference_protocol import (
    InferOutput,
    InferRequest,
    OutputName,
    Tensor,
    decode_inputs,
)
from streamforest.app.middleware import set_operation
from streamforest.app.parsing import read_payload
from streamforest.app.requests import check_query_names
from streamforest.app.responses import NumpyJSONResponse, build_array_response
from streamforest.data.column_types import IGNORE_TYPE
from streamforest.errors import InvalidInputError, UnavailableError
from streamforest.schemas import JsonObject
from streamforest.storage.commands import PredictCommand
from streamforest.streaming.predictions import Prediction

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])
infer_router = APIRouter(
    prefix=router.prefix,
    tags=router.tags,
    route_class=DirectRoute,
    dependencies=[Depends(openapi.declare_model_name)],
)

Name = Annotated[str, openapi.describe_name("shop")]
_REGRESSION_OUTPUTS = [
    {"name": "value", "datatype": "FP64", "shape": [-1]},
    {"name": "interval", "datatype": "FP64", "shape": [-1, 2]},
]
_OUTPUTS = {name: InferOutput(name=name) for name in get_args(OutputName)}
_DATATYPES = {"number": "FP64", "boolean": "BOOL"}


@router.get("")
@router.get("/", include_in_schema=False)  # The form in the protocol's OpenAPI document.
@require_permission(Permission.PREDICT)
async def get_server_metadata() -> JsonObject:
    """Get the server's name, version and extensions."""
    extensions = ["binary_tensor_data"]
    return {"name": "streamforest", "version": version("streamforest"), "extensions": extensions}


@router.get("/health/live")
@require_permission(Permission.PUBLIC)
async def get_server_liveness() -> JsonObject:
    """The equivalent of `/health`."""
    return {"live": True}


@router.get("/health/ready")
@require_permission(Permission.PUBLIC)
async def get_server_readiness(service: Service) -> JsonObject:
    """The equivalent of `/ready`, with 409 in place of 503."""
    with _translate_unavailable():
        service.check_ready()
    return {"ready": True}


@router.get("/models/{name}/ready")
@require_permission(Permission.PREDICT)
async def get_model_readiness(service: Service, name: Name) -> JsonObject:
    """Respond with 409 until the model is trained."""
    with _translate_unavailable():
        await service.get_signature(name, require_trained=True)
    return {"name": name, "ready": True}


@router.get("/models/{name}")
@require_permission(Permission.PREDICT)
async def get_model_metadata(service: Service, name: Name) -> JsonObject:
    """Describe the model's tensors. The order of the inputs is the column order of a matrix."""
    columns, classes = await service.get_signature(name)
    label_datatype = Tensor.from_labels([], classes).datatype
    inputs = [
        {"name": column, "datatype": _DATATYPES.get(column_type, "BYTES"), "shape": [-1]}
        for column, column_type in columns.items()
        if column_type != IGNORE_TYPE
    ]
    outputs = [
        {"name": "label", "datatype": label_datatype, "shape": [-1]},
        {"name": "probabilities", "datatype": "FP64", "shape": [-1, -1]},
        {"name": "classes", "datatype": label_datatype, "shape": [-1]},
    ]
    if await service.get_task(name) == "regression":
        outputs = _REGRESSION_OUTPUTS
    return {"name": name, "platform": "streamforest", "inputs": inputs, "outputs": outputs}


@infer_router.post("/models/{name}/infer", openapi_extra=openapi.INFER)
@require_permission(Permission.PREDICT)
async def run_inference(request: Request) -> Response:
    """Predict from one tensor for each column, or from one matrix."""
    service, name = await get_service(request), await get_model_name(request)
    set_operation(request, "predict", name)
    if request.scope["query_string"]:
        check_query_names(request.query_params, [])
    async with read_payload(request) as payload:
        json_length = _get_json_length(request)
        body, binary = await payload.run(payload.parse_json_prefix, InferRequest, json_length)
        columns: dict[str, str] = {}
        if len(body.inputs) == 1:  # It may be a matrix, whose columns have no names.
            columns, _ = await service.get_signature(name, require_trained=True)
        features = [column for column, column_type in columns.items() if column_type != IGNORE_TYPE]
        rows = await payload.run(decode_inputs, body.inputs, binary, features, payload.max_rows)
        level = body.parameters.level if body.parameters else None
        prediction = await service.predict(name, PredictCommand(rows, level=level))
        return await payload.run(_build_response, name, body, prediction)


@contextmanager
def _translate_unavailable() -> Iterator[None]:
    """The protocol reports "not ready" with a 4xx status."""
    try:
        yield
    except UnavailableError as error:
        raise HTTPException(409, error.detail) from None


def _get_json_length(request: Request) -> int | None:
    value = request.headers.get(JSON_LENGTH_HEADER)
    try:
        return None if value is None else int(value)
    except ValueError:
        raise InvalidInputError(
            f"{JSON_LENGTH_HEADER} must be a number of bytes, got {value!r:.40}."
        ) from None


def _build_tensors(prediction: Prediction) -> dict[str, Tensor]:
    if prediction.intervals is not None:
        values = np.array(prediction.labels, np.float64)
        return {"value": Tensor("FP64", values), "interval": Tensor("FP64", prediction.intervals)}
    return {
        "label": Tensor.from_labels(prediction.labels, prediction.classes),
        "probabilities": Tensor("FP64", prediction.probabilities),
        "classes": Tensor.from_labels(prediction.classes, prediction.classes),
    }


def _build_response(name: str, request: InferRequest, prediction: Prediction) -> Response:
    tensors, outputs, binary_parts = _build_tensors(prediction), [], []
    for requested in request.outputs or map(_OUTPUTS.__getitem__, tensors):
        if requested.name not in tensors:
            raise InvalidInputError(
                f"This model has no output {requested.name!r}. Use: {', '.join(tensors)}."
            )
        datatype, values = tensor = tensors[requested.name]
        output: JsonObject = {"name": requested.name, "datatype": datatype, "shape": values.shape}
        if request.is_binary_output(requested):
            binary_parts.append(tensor.to_bytes())
            output["parameters"] = {"binary_data_size": len(binary_parts[-1])}
        else:
            output["data"] = values.tolist() if datatype == "BYTES" else values.ravel()
        outputs.append(output)
    parameters: JsonObject = {"revision": prediction.revision}
    for key in ("unknown_columns", "warnings"):
        if items := getattr(prediction, key):  # The protocol does not allow a list as a parameter.
            parameters[key] = orjson.dumps(items).decode()
    body = {
        "model_name": name,
        "id": request.id or "",
        "parameters": parameters,
        "outputs": outputs,
    }
    if not binary_parts:
        return build_array_response(body, prediction.value_count)
    json_part = NumpyJSONResponse(body).body
    return Response(
        b"".join([json_part, *binary_parts]),
        headers={JSON_LENGTH_HEADER: str(len(json_part))},
        media_type="application/octet-stream",
    )
