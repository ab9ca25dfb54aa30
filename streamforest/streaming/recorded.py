"""What a model predicted for some rows before their labels were known, in either task."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamforest.models import EncodedBatch
from streamforest.models.numerics.arrays import Float32Array, Float64Array, Int32Array
from streamforest.streaming import row_losses
from streamforest.streaming.metrics import Metrics, PrequentialMetrics, RegressionMetrics
from streamforest.streaming.metrics.accumulators import NO_PREDICTION
from streamforest.streaming.metrics.regression import VALUE, summarize_rows
from streamforest.streaming.row_losses import RowLosses
from streamforest.utils.serialization import State

type RecordedPredictions = RecordedClasses | RecordedValues
type Scores = Mapping[str, float | None]


class RecordedClasses(NamedTuple):
    predicted: Int32Array  # NO_PREDICTION where the model had learned nothing.
    probabilities: Float64Array
    baselines: Int32Array
    votes: Float32Array

    def update_metrics(self, metrics: Metrics, batch: EncodedBatch) -> bool:
        """Return whether that detected a drift."""
        assert isinstance(metrics, PrequentialMetrics)
        return metrics.record_predictions(
            batch.labels, self.predicted, self.probabilities, batch.weights, self.baselines
        )

    def compute_losses(self, batch: EncodedBatch) -> RowLosses:
        return row_losses.compute_classification_losses(batch, self.predicted, self.probabilities)

    def to_state(self) -> State:
        return {
            "predicted": self.predicted,
            "probabilities": self.probabilities,
            "baselines": self.baselines,
            "votes": self.votes,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["predicted"], state["probabilities"], state["baselines"], state["votes"])


class RecordedValues(NamedTuple):
    predicted: Float64Array  # The estimates that `RegressionMetrics` scores.
    votes: Float64Array

    def update_metrics(self, metrics: Metrics, batch: EncodedBatch) -> bool:
        assert isinstance(metrics, RegressionMetrics)
        return metrics.record_predictions(batch.labels, self.predicted, batch.weights)

    def compute_losses(self, batch: EncodedBatch) -> RowLosses:
        return row_losses.compute_regression_losses(batch, self.predicted[:, VALUE])

    def to_state(self) -> State:
        return {"estimates": self.predicted, "votes": self.votes}


def load_recorded(state: State) -> RecordedPredictions:
    if "estimates" in state:
        return RecordedValues(state["estimates"], state["votes"])
    return RecordedClasses.from_state(state)


def score_rows(predicted: NDArray[Any], labels: NDArray[Any], weights: Float64Array) -> State:
    """Return the fields of a `LearnResult`, from the `predicted` of either task."""
    if predicted.ndim == 1:
        scored = float(weights[predicted != NO_PREDICTION].sum())
        return {"accuracy": float(weights[predicted == labels].sum()) / scored if scored else None}
    rows = np.column_stack([predicted, labels, weights])
    return {"accuracy": None, "errors": summarize_rows(rows[~np.isnan(predicted).any(axis=1)])}


def average_scores(scores: Sequence[Scores], weights: Sequence[float]) -> dict[str, float | None]:
    """Combine the scores of several blocks, whose rows have these total `weights`."""
    averages = {}
    for name in dict.fromkeys(name for each in scores for name in each):
        exponent, total, total_weight = 2 if name == "rmse" else 1, 0.0, 0.0
        for each, weight in zip(scores, weights, strict=True):
            if (value := each.get(name)) is not None:
                total, total_weight = total + weight * value**exponent, total_weight + weight
        averages[name] = math.pow(total / total_weight, 1 / exponent) if total_weight else None
    return averages
