"""Limits the influence of an outlying sample weight."""

import numpy as np

from streamforest.models.base import clip_weights
from streamforest.models.numerics.arrays import Float32Array, Float64Array

MAX_WEIGHT_RATIO = 10_000  # The maximum ratio of a weight to the typical weight.
MEAN_WEIGHT_ROWS = 1000  # The span of the moving average of the weights.
DEFAULT_WEIGHT = 1.0
TYPICAL_QUANTILE = 0.99  # High, so that a batch can change the scale of all weights at once.
MAX_OUTLIERS, MAX_OUTLIER_RATIO = 4, 10  # See `clip_largest_weights`.


def observe_weights(
    raw_weights: Float64Array, mean_weight: float, rows_seen: int
) -> tuple[Float32Array, float]:
    """Return the clipped weights, and the new `mean_weight`. `rows_seen` includes these rows."""
    weights, n_rows = clip_weights(raw_weights), len(raw_weights)
    if (total_weight := float(weights.sum())) > MAX_WEIGHT_RATIO * mean_weight:
        weights = clip_outlying_weights(weights, mean_weight)
        total_weight = float(weights.sum())
    ema_rate = n_rows / min(rows_seen, n_rows + MEAN_WEIGHT_ROWS)
    return weights, mean_weight + ema_rate * (total_weight / n_rows - mean_weight)


def clip_outlying_weights(weights: Float32Array, mean_weight: float) -> Float32Array:
    """`mean_weight` is that of the recent rows, or 0 before the first one.

    An outlier would otherwise outweigh all rows in every running average and window that it enters.
    """
    typical_weight = mean_weight or DEFAULT_WEIGHT
    if len(weights) > 1:
        quantile = float(np.quantile(weights, TYPICAL_QUANTILE, method="lower"))
        typical_weight = max(mean_weight, quantile)
    return np.minimum(weights, np.float32(MAX_WEIGHT_RATIO * typical_weight))


def clip_largest_weights(weights: Float32Array) -> Float32Array:
    """A tighter limit for a few rows, for estimators whose parameters are shared by all rows."""
    if len(weights) <= MAX_OUTLIERS:
        return weights
    largest_inlier = np.partition(weights, -MAX_OUTLIERS - 1)[-MAX_OUTLIERS - 1]
    return np.minimum(weights, np.float32(MAX_OUTLIER_RATIO * largest_inlier))
