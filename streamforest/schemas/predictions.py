"""Predictions and their explanations."""

from typing import Annotated, TypedDict

from pydantic import Field

from streamforest.schemas.common import InputWarning, Label


class SimilarRow(TypedDict):
    row: dict[str, Label | list[str] | None]
    label: Label
    proximity: Annotated[
        float, Field(description="The fraction of trees in which the two rows share a leaf.")
    ]


class TokenContribution(TypedDict):
    token: str
    contribution: Annotated[
        float, Field(description="Its effect on the predicted label's probability.")
    ]


class Explanation(TypedDict):
    similar_rows: list[SimilarRow]
    outlier_score: Annotated[
        float,
        Field(description="The fraction of stored rows that are closer to their own similar rows."),
    ]
    contributions: Annotated[
        dict[str, float],
        Field(description="Each column's effect on the predicted value or label's probability."),
    ]
    tokens: Annotated[
        dict[str, list[TokenContribution]], Field(description="For each text or tags column.")
    ]


class PendingExplanation(TypedDict):
    id: str
    predicted_at: Annotated[float, Field(description="In Unix time.")]
    predicted_label: Annotated[Label | None, Field(description="The prediction at that time.")]
    label: Annotated[Label | None, Field(description="The current prediction, which is explained.")]
    revision: int
    explanation: Explanation


class PredictionMetadata(TypedDict):
    revision: int
    unknown_columns: list[str]
    warnings: list[InputWarning]


class PredictionResponse(PredictionMetadata, total=False):
    """It has `label` and `probabilities` or, in regression, `value`, `interval` and `level`."""

    label: Label | None
    probabilities: dict[str, float]
    value: Annotated[float | None, Field(description="The conditional mean.")]
    interval: Annotated[list[float | None], Field(description="The lower and the upper bound.")]
    level: Annotated[float, Field(description="The share of targets that such intervals cover.")]
    explanation: Explanation | None


class BatchPredictionResponse(PredictionMetadata, total=False):
    """In regression, `values`, `intervals` and `level` replace the keys of classification."""

    labels: list[Label | None]
    classes: list[Label]
    probabilities: list[list[float]]
    values: list[float | None]
    intervals: list[list[float | None]]
    level: float
    explanations: list[Explanation | None]
