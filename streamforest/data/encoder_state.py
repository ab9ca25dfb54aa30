"""The stored form of an `Encoder`, and its validation."""

from typing import Annotated, Any, TypedDict

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt, StrictStr
from pydantic_core import ValidationError

from streamforest.data.column_admission import MAX_CANDIDATES, ColumnCandidates
from streamforest.data.column_types import FEATURE_TYPES, IGNORE_TYPE, UNKNOWN_TYPE
from streamforest.data.labels import LabelEncoder
from streamforest.data.limits import MAX_CLASSES
from streamforest.data.schema import Column, Feature, Schema
from streamforest.errors import InvalidStateError
from streamforest.schemas import Task


class _ColumnState(TypedDict):
    name: str
    type: str
    is_declared: bool
    is_nominal: bool
    feature_indices: dict[str, int]
    categories: tuple[str, ...] | None
    has_exact_floats: bool
    tag_indices: dict[str, int]
    is_zoned: bool | None
    value_count: Annotated[int, Field(ge=0)]
    fill_rate: Annotated[float, Field(ge=0, le=1)]


class _FeatureState(TypedDict):
    column_name: str
    is_categorical: bool


class _EncoderState(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    columns: list[_ColumnState]
    features: list[_FeatureState]
    classes: list[StrictStr | StrictBool | StrictInt | StrictFloat]
    task: Task | None
    candidate_row_counts: Annotated[list[tuple[int, int]], Field(max_length=MAX_CANDIDATES)]
    immediate_column_count: Annotated[int, Field(ge=0)]


def dump_encoder(
    schema: Schema, labels: LabelEncoder, candidates: ColumnCandidates
) -> dict[str, Any]:
    return {
        "columns": list(map(_dump_column, schema.columns.values())),
        "features": [
            {"column_name": feature.column_name, "is_categorical": feature.is_categorical}
            for feature in schema.features
        ],
        "classes": list(labels.labels),
        "task": labels.task,
        "candidate_row_counts": list(map(list, candidates.row_counts.items())),
        "immediate_column_count": candidates.immediate_count,
    }


def load_encoder(state: object) -> tuple[Schema, LabelEncoder, ColumnCandidates]:
    try:
        stored = _EncoderState.model_validate(state)
        columns = [Column(**column) for column in stored.columns]
        features = [Feature(f["column_name"], f["is_categorical"]) for f in stored.features]
        schema, label_encoder = Schema(columns, features), LabelEncoder(stored.classes, stored.task)
    except ValidationError as error:  # its own message would include users' data
        first_error = error.errors()[0]
        path = tuple(map(str, first_error["loc"]))
        raise InvalidStateError(first_error["msg"], path) from None
    except ValueError as error:
        raise InvalidStateError(str(error).removesuffix(".")) from None
    if len(schema.columns) != len(columns):
        raise InvalidStateError("expected unique names", ("columns",))
    if not len(label_encoder.indices) == len(stored.classes) <= MAX_CLASSES:
        raise InvalidStateError(f"expected at most {MAX_CLASSES} unique labels", ("classes",))
    if stored.task == "regression" and stored.classes:
        raise InvalidStateError("expected none with task=regression", ("classes",))
    for index, column in enumerate(columns):
        if not _is_consistent(column, features):
            problem = f"expected a type that matches feature_indices={column.feature_indices}"
            raise InvalidStateError(problem, ("columns", str(index)))
    candidates = ColumnCandidates(dict(stored.candidate_row_counts), stored.immediate_column_count)
    return schema, label_encoder, candidates


def _dump_column(column: Column) -> dict[str, Any]:
    return {
        "name": column.name,
        "type": column.type,
        "is_declared": column.is_declared,
        "is_nominal": column.is_nominal,
        "feature_indices": dict(column.feature_indices),
        "categories": None if column.categories is None else list(column.categories),
        "has_exact_floats": column.has_exact_floats,
        "tag_indices": dict(column.tag_indices),
        "is_zoned": column.is_zoned,
        "value_count": column.value_count,
        "fill_rate": column.fill_rate,
    }


def _is_consistent(column: Column, features: list[Feature]) -> bool:
    types = column.feature_indices.keys()
    if column.tag_feature_indices and "tags" not in types:
        return False
    if "text" in types and (column.type, set(types)) != ("text", {"text", "category"}):
        return False
    if not types:
        return column.type in (
            IGNORE_TYPE,
            *(FEATURE_TYPES if column.is_declared else [UNKNOWN_TYPE]),
        )
    if column.type not in types or not types <= FEATURE_TYPES.keys():
        return False
    indices, category_index = column.all_feature_indices, column.feature_indices.get("category")
    return len(set(indices)) == len(indices) and all(
        0 <= index < len(features) and features[index] == (column.name, index == category_index)
        for index in indices
    )
