"""Comparisons of predicted rows with learned ones, and of a challenger with its champion."""

from typing import Annotated, Literal, NotRequired, TypedDict

from pydantic import Field

from streamforest.schemas.common import Label

InputAlertType = Literal["missing", "unseen", "shift"]


class ColumnInputs(TypedDict):
    missing_rate: float
    learned_missing_rate: float
    unseen_rate: Annotated[
        float, Field(description="The share of its values that are categories in no learned row.")
    ]
    shift: Annotated[float, Field(description="Of its distribution, from 0 to 1.")]


class InputAlert(TypedDict):
    column: str
    type: InputAlertType
    detail: str


class ClassShare(TypedDict):
    label: Label
    share: Annotated[float, Field(description="Of the predictions for the predicted rows.")]
    learned_share: Annotated[
        float | None, Field(description="Of the predictions for the recently learned rows.")
    ]


class PredictionDistribution(TypedDict):
    classes: list[ClassShare]
    quantiles: NotRequired[
        Annotated[list[float], Field(description="In regression: at 5%, 50% and 95%.")]
    ]
    learned_quantiles: NotRequired[list[float]]
    shift: Annotated[float | None, Field(description="The distance between the two, from 0 to 1.")]


class InputsResponse(TypedDict):
    rows: Annotated[int, Field(description="The number of recently predicted rows.")]
    learned_rows: Annotated[int, Field(description="The number that they are compared with.")]
    columns: dict[str, ColumnInputs]
    predictions: PredictionDistribution
    alerts: list[InputAlert]


class LossComparison(TypedDict):
    """Mean losses on the same rows. Lower is better."""

    champion: float
    challenger: float
    difference: Annotated[float, Field(description="The challenger's loss minus the champion's.")]
    interval: Annotated[
        list[float] | None, Field(description="The difference's 99% confidence interval.")
    ]
    p_value: Annotated[float | None, Field(description="Two-sided. Null below 1,000 rows.")]
    significant: Annotated[bool, Field(description="`p_value` is below 0.01.")]


class Comparison(TypedDict):
    champion: str
    rows: Annotated[int, Field(description="The number of rows that `losses` cover.")]
    metric: Annotated[str, Field(description="The key in `losses` that decides `winner`.")]
    winner: Annotated[
        Literal["champion", "challenger"] | None,
        Field(description="Null unless the difference is significant."),
    ]
    losses: dict[str, LossComparison]
    demoted: Annotated[bool, Field(description="It is the former champion, after a promotion.")]
    lag_writes: Annotated[int, Field(description="The champion's writes that it has yet to read.")]
    skipped_writes: Annotated[int, Field(description="Writes that it was too far behind to get.")]
    skipped_rows: Annotated[int, Field(description="Rows that it refused.")]
    last_error: Annotated[str | None, Field(description="Why it last refused rows.")]
    undone_rows: Annotated[
        int, Field(description="Rows that it learned, and that the champion then rolled back.")
    ]
