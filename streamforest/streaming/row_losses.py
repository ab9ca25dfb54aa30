"""The losses of single predictions, on which two models are compared."""

import numpy as np

from streamforest.models import EncodedBatch
from streamforest.models.numerics.arrays import Float64Array, Int32Array
from streamforest.schemas import Task
from streamforest.streaming.metrics.accumulators import MIN_PROBABILITY, NO_PREDICTION

LOSS_COUNT = 2  # For every task. The first loss decides a comparison.
LOSS_NAMES: dict[Task, tuple[str, ...]] = {
    "classification": ("log_loss", "error_rate"),
    "regression": ("squared_error", "absolute_error"),
}

type RowLosses = Float64Array  # [row, weight and then each loss]. NaN for a row without prediction.


def create_missing_losses(row_count: int) -> RowLosses:
    return np.full((row_count, 1 + LOSS_COUNT), np.nan)


def compute_regression_losses(batch: EncodedBatch, values: Float64Array) -> RowLosses:
    errors = np.abs(values - batch.labels)
    return np.column_stack([batch.weights, errors**2, errors])


def compute_classification_losses(
    batch: EncodedBatch, predicted: Int32Array, probabilities: Float64Array
) -> RowLosses:
    """An error refers to the most probable class, since two models' thresholds may differ."""
    losses = create_missing_losses(len(batch))
    if len(rows := np.flatnonzero(predicted != NO_PREDICTION)):
        labels, probabilities = batch.labels[rows], probabilities[rows]
        is_label = labels[:, np.newaxis] == np.arange(probabilities.shape[1])
        log_loss = -np.log(np.maximum((probabilities * is_label).sum(axis=1), MIN_PROBABILITY))
        is_error = probabilities.argmax(axis=1) != labels
        losses[rows] = np.column_stack([batch.weights[rows], log_loss, is_error])
    return losses
