"""Scores a peer's predictions on the rows, and with the label delay, that streamforest gets."""

import numpy as np
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

from benchmarks.peers.runs import BenchmarkRun, RunRecord
from streamforest.models.numerics.arrays import Float64Array, Int32Array
from streamforest.streaming.metrics import PrequentialMetrics
from streamforest.streaming.metrics.accumulators import NO_PREDICTION

INTERVAL_LEVEL = 0.9
CALIBRATION_ROWS = 1000


def score_votes(votes: Float64Array, labels: Int32Array, run: BenchmarkRun) -> RunRecord:
    """Score a peer with streamforest's metrics. Rows without votes get a uniform distribution."""
    votes = np.where(votes.any(axis=1, keepdims=True), votes, 1.0)
    votes /= votes.max(axis=1, keepdims=True)  # the sum of MOA's raw votes can overflow
    probabilities = votes / votes.sum(axis=1, keepdims=True)
    predicted = probabilities.argmax(axis=1).astype(np.int32)
    baselines = np.empty((len(labels), 2), np.int32)
    metrics = PrequentialMetrics()

    def release_labels(stop: int) -> None:
        rows = slice(metrics.rows_seen, max(stop, 0))
        weights = np.ones(len(labels[rows]))
        metrics.record_predictions(
            labels[rows], predicted[rows], probabilities[rows], weights, baselines[rows]
        )

    for start in range(0, len(labels), run.block):
        block = slice(start, start + run.block)
        baselines[block] = metrics.baselines
        if not metrics.rows_seen:
            predicted[block] = NO_PREDICTION
        release_labels(min(block.stop, len(labels)) - run.delay)
    release_labels(len(labels))
    return metrics.build_report(range(labels.max() + 1))


def score_values(predictions: Float64Array, targets: Float64Array, run: BenchmarkRun) -> RunRecord:
    """Score the rows that were predicted after the first target was learned."""
    first_row = (run.delay // run.block + 1) * run.block
    scored = targets[first_row:], predictions[first_row:, 0]
    metrics = {"mae": mean_absolute_error, "rmse": root_mean_squared_error, "r2": r2_score}
    return {
        "rows_seen": len(targets),
        **{
            name: compute(*scored) if len(scored[0]) > 1 else None
            for name, compute in metrics.items()
        },
        "interval_coverage": _compute_coverage(np.abs(np.subtract(*scored)), run),
    }


def _compute_coverage(errors: Float64Array, run: BenchmarkRun) -> float | None:
    """No peer predicts intervals, so each gets a quantile of its latest known absolute errors."""
    is_covered = []
    for start in range(0, len(errors), run.block):
        if (n_known := start - run.delay) > 0:
            known_errors = errors[max(0, n_known - CALIBRATION_ROWS) : n_known]
            radius = np.quantile(known_errors, INTERVAL_LEVEL, method="higher")
            is_covered.append(errors[start : start + run.block] <= radius)
    return float(np.concatenate(is_covered).mean()) if is_covered else None
