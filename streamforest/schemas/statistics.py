"""A model's metrics, curves, feature ranking and traffic."""

from typing import Annotated, NotRequired, TypedDict

from pydantic import Field

from streamforest.schemas.common import InputWarning, JsonObject, Label, RegressionScores, Task


class ClassificationStats(TypedDict, total=False):
    accuracy: float | None
    kappa: float | None
    log_loss: float | None
    calibration_error: float | None
    per_class: list[JsonObject]


class RegressionStats(RegressionScores, total=False):
    r2: float | None
    interval_width: Annotated[float | None, Field(description="The mean, of the 90% intervals.")]


class StatsResponse(ClassificationStats, RegressionStats):
    """It has the metrics of the model's task."""

    task: Task
    rows_seen: int
    baselines: Annotated[
        JsonObject, Field(description="Each one's accuracy, or its `mae`, `rmse` and `r2`.")
    ]
    drift_count: int
    drift_events: list[JsonObject]
    recent: JsonObject
    history: list[JsonObject]
    memory_bytes: int
    revision: int
    pending_ids: int
    expired_ids: int
    deferred_ids: Annotated[int, Field(description="Labeled, and waiting for earlier rows.")]
    label_coverage: Annotated[
        float | None, Field(description="The share of predictions with ids that got a label.")
    ]
    discarded_labels: Annotated[int, Field(description="Labels that were not learned.")]
    default_labels: Annotated[int, Field(description="Labels that the label policy gave.")]
    warnings: list[InputWarning]


class Curves(TypedDict):
    """Each list has one entry for each threshold, in descending order.

    `recall` against `false_positive_rate` is the ROC curve, which starts at (0, 0).
    """

    average_precision: float
    roc_auc: float
    rows: Annotated[int, Field(description="The number of rows that the curves cover.")]
    positives: Annotated[int, Field(description="The number of those rows that have the class.")]
    threshold: list[float]
    precision: list[float]
    recall: list[float]
    false_positive_rate: list[float]
    true_positives: list[int]


class ClassCurves(Curves):
    """Each list has one entry for each threshold, in descending order."""

    label: Label


class CurvesResponse(TypedDict):
    curves: list[ClassCurves]


class RankedToken(TypedDict):
    token: str
    label: Annotated[Label, Field(description="The class in which it is most overrepresented.")]
    score: Annotated[float, Field(description="Its mutual information with the class, in bits.")]


class RankedColumn(TypedDict):
    column: str
    type: str
    score: float
    earlier_score: float | None
    shift: Annotated[float | None, Field(description="Drift of its distribution, from 0 to 1.")]
    rule_shift: Annotated[float | None, Field(description="Drift of its relation to the label.")]
    tokens: NotRequired[
        Annotated[list[RankedToken], Field(description="Of a text or tags column.")]
    ]


class RankingResponse(TypedDict):
    revision: int
    method: str
    rows: int
    earlier_rows: int
    drift_row: Annotated[int | None, Field(description="The drift event after the earlier rows.")]
    columns_ranked: int
    features: list[RankedColumn]


class LatencyStats(TypedDict):
    per_second: float
    p50_seconds: float
    p99_seconds: float


class TrafficResponse(TypedDict):
    rows_per_second: float
    learn: LatencyStats | None
    predict: LatencyStats | None


class ClassRates(TypedDict):
    precision: float | None
    recall: float | None
    predicted_share: float | None


class ClassSummary(ClassRates):
    """Over recent rows."""

    label: Label
