"""OpenAPI examples and request bodies.

FastAPI cannot derive the bodies, because endpoints read them themselves: after authorization,
under admission control, and in any format and Content-Type.
"""

from typing import Annotated, Any

from fastapi import Depends, Path, Query
from pydantic import BaseModel

from streamforest.app import requests
from streamforest.app.inference_protocol import InferRequest
from streamforest.schemas import JsonObject
from streamforest.serving.service import NAME_PATTERN

_BINARY = {"schema": {"type": "string", "format": "binary"}}
_FILE_MEDIA_TYPES = (
    "application/x-ndjson",
    "text/x-arff",
    "application/vnd.apache.arrow.stream",
    "application/vnd.apache.parquet",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
)


def describe_name(example: str) -> Any:
    """Describe a model name or checkpoint tag in a path. The service validates it."""
    examples: Any = {example: {"value": example}}
    return Path(json_schema_extra={"pattern": NAME_PATTERN}, openapi_examples=examples)


async def declare_model_name(name: Annotated[str, describe_name("shop")]) -> None:
    """Declare `{name}` for endpoints that also serve the default model, without the parameter."""


def declare_query(query_type: type[BaseModel]) -> Any:
    """Return a dependency that declares the query parameters of a `DirectRoute`."""

    async def dependency(query: Annotated[query_type, Query()]) -> None: ...  # type: ignore[valid-type]

    return Depends(dependency)


def _describe_body(request_type: type[BaseModel], example: JsonObject, csv: str = "") -> JsonObject:
    schema = request_type.model_json_schema()
    definitions = schema.pop("$defs", {})
    content: JsonObject = {
        "application/json": {"schema": _inline_refs(schema, definitions), "example": example}
    }
    if csv:
        content["text/csv"] = {"schema": {"type": "string"}, "example": csv}
        content |= dict.fromkeys(_FILE_MEDIA_TYPES, _BINARY)
    return {"requestBody": {"required": True, "content": content}}


def _inline_refs(node: Any, definitions: JsonObject) -> Any:
    """Replace each `$ref`, which would not resolve in the enclosing document."""
    if isinstance(node, list):
        return [_inline_refs(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return _inline_refs(definitions[node["$ref"].rpartition("/")[2]], definitions)
    return {key: _inline_refs(value, definitions) for key, value in node.items()}


_ROWS = [{"size": 1.5, "color": "red"}, {"size": 7, "color": "blue"}]
_TENSORS = [
    {"name": "size", "shape": [2], "datatype": "FP64", "data": [1.5, 7]},
    {"name": "color", "shape": [2], "datatype": "BYTES", "data": ["red", "blue"]},
]
_FEATURES_PARAMETER = {
    "name": "features",
    "in": "query",
    "description": "One parameter for each column. `_id` stores the row for `/labels`, "
    "`_explain` adds the most similar training rows, and `_level` sets an interval's coverage.",
    "schema": {"type": "object", "additionalProperties": {"type": "string"}},
    "example": {"size": "1.5", "color": "red"},
}

LEARN = _describe_body(
    requests.LearnRequest,
    {"rows": _ROWS, "labels": ["yes", "no"]},
    csv="size,color,bought\n1.5,red,yes\n7,blue,no\n",
)
LABELS = _describe_body(
    requests.LabelsRequest,
    {"ids": ["a", "b"], "labels": ["yes", "no"]},
    csv="order,bought\na,yes\nb,no\n",
)
PREDICT = _describe_body(
    requests.PredictRequest, {"rows": _ROWS, "ids": ["a", "b"]}, csv="size,color\n1.5,red\n"
)
PREDICT_ONE = {"parameters": [_FEATURES_PARAMETER]}
INFER = _describe_body(InferRequest, {"inputs": _TENSORS})
CREATE = _describe_body(
    requests.CreateModelRequest,
    {"kind": "pdsrf", "params": {"memory_mb": 64}, "columns": {"zip": "category"}},
)
UPDATE = _describe_body(requests.UpdateModelRequest, {"thresholds": {"yes": 0.3}, "paused": False})
PLACEMENT = _describe_body(requests.PlacementRequest, {"replicas": 0, "spread_members": False})
ADVANCE_SOURCES = _describe_body(
    requests.AdvanceSourcesRequest, {"offsets": {"orders:0": {"start": 0, "end": 500}}}
)
MODEL_FILE = {"content": {"application/octet-stream": _BINARY}}
IMPORT = {"requestBody": {"required": True, **MODEL_FILE}}
