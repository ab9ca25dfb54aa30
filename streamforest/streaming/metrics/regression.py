"""Prequential metrics of regression, beside the running mean and the last value."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from streamforest.errors import DamagedStateError
from streamforest.models.numerics.arrays import Float64Array
from streamforest.models.state import check_absent, check_equal, check_finite, check_shape
from streamforest.streaming.metrics.accumulators import (
    HISTORY_POINTS,
    RECENT_ROWS,
    compute_history_span,
)
from streamforest.streaming.metrics.base import ROW_COUNT, Metrics
from streamforest.streaming.metrics.drift import RegressionDriftDetector, RegressionDriftState
from streamforest.streaming.regression_errors import TargetMoments, compute_errors

MAX_REPORTED_POINTS = 250
BASELINES = ("mean", "last_value")

# The columns of a row's estimates, which are NaN without a prediction. A scored row has two more.
VALUE, MEAN, LAST_VALUE, LOWER, UPPER = range(N_ESTIMATES := 5)
TARGET, WEIGHT = range(N_ESTIMATES, N_COLUMNS := N_ESTIMATES + 2)
N_PREDICTORS = 1 + len(BASELINES)

# The columns of weighted sums. Each kind of error has one for each predictor.
ABSOLUTE_ERRORS, SQUARED_ERRORS, COVERED = range(0, 3 * N_PREDICTORS, N_PREDICTORS)
WIDTH, TOTAL_WEIGHT = range(COVERED + 1, N_SUMS := COVERED + 3)


class RegressionMetrics(Metrics):
    _drift: RegressionDriftDetector

    def __init__(self, rows_seen: int = 0) -> None:
        self.rows_seen = rows_seen
        self._baselines = np.full(len(BASELINES), np.nan)
        self._all_targets, self._scored_targets = TargetMoments(), TargetMoments()
        self._recent = np.full((RECENT_ROWS, N_COLUMNS), np.nan)  # A ring buffer.
        self._history = np.zeros((HISTORY_POINTS, N_SUMS))
        self._drift = RegressionDriftDetector(RegressionDriftState())

    @property
    def baselines(self) -> Float64Array:
        return self._baselines

    def record_labels(self, labels: Float64Array, weights: Float64Array) -> None:
        self.record_predictions(labels, np.full((len(labels), N_ESTIMATES), np.nan), weights)

    def record_predictions(
        self, targets: Float64Array, estimates: Float64Array, weights: Float64Array
    ) -> bool:
        """Score rows of positive weight, and return whether that detected a drift."""
        if not len(targets):
            return False
        rows = np.column_stack([estimates, targets, weights])
        numbers = np.arange(self.rows_seen, self.rows_seen + len(rows))
        self._recent[numbers[-RECENT_ROWS:] % RECENT_ROWS] = rows[-RECENT_ROWS:]
        span = self._advance_rows(len(rows))
        self._all_targets.add_targets(targets, weights)
        self._baselines = np.array([self._all_targets.mean, targets[-1]])
        if (is_unscored := np.isnan(estimates).any(axis=1)).any():
            rows, numbers = rows[~is_unscored], numbers[~is_unscored]
        np.add.at(self._history, numbers // span, _compute_terms(rows))
        self._scored_targets.add_targets(rows[:, TARGET], rows[:, WEIGHT])
        return self._drift.add_errors(np.abs(rows[:, VALUE] - rows[:, TARGET]), self.rows_seen)

    def _advance_rows(self, row_count: int) -> int:
        """Return the new number of rows per history point, and merge points to match it."""
        old_span = compute_history_span(self.rows_seen)
        self.rows_seen += row_count
        if (span := compute_history_span(self.rows_seen)) > old_span:
            merged = np.zeros_like(self._history)
            np.add.at(merged, np.arange(HISTORY_POINTS) * old_span // span, self._history)
            self._history = merged
        return span

    def get_recent_rows(self) -> Float64Array:
        """Return a copy of the recent rows that had a prediction, oldest first."""
        rows = np.roll(self._recent, -self.rows_seen, axis=0)
        return np.compress(~np.isnan(rows).any(axis=1), rows, axis=0)

    def get_score(self) -> tuple[str, float | None]:
        return "rmse", _compute_metrics(self._history.sum(axis=0))["rmse"]

    def summarize_recent_rows(self) -> dict[str, float | None]:
        return summarize_rows(self.get_recent_rows())

    def build_report(self, classes: Sequence[object] = ()) -> dict[str, Any]:
        rows, recent_targets = self.get_recent_rows(), TargetMoments()
        recent_targets.add_targets(rows[:, TARGET], rows[:, WEIGHT])
        points = rows[-MAX_REPORTED_POINTS:, [TARGET, VALUE, LOWER, UPPER]].T.tolist()
        span = compute_history_span(self.rows_seen)
        return {
            "rows_seen": self.rows_seen,
            **_compute_metrics(self._history.sum(axis=0), self._scored_targets.variance),
            "recent": {
                "rows": len(rows),
                **_compute_metrics(_compute_terms(rows).sum(axis=0), recent_targets.variance),
                "points": dict(zip(("actual", "predicted", "lower", "upper"), points, strict=True)),
            },
            "history": [
                {"row": min(point * span, self.rows_seen)} | _compute_metrics(sums)
                for point, sums in enumerate(self._history, 1)
                if sums[TOTAL_WEIGHT] > 0
            ],
            **self._build_drift_report(),
        }

    def reset(self) -> RegressionMetrics:
        metrics = RegressionMetrics(self.rows_seen)
        metrics._baselines, metrics._drift = self._baselines, self._drift.reset_count()
        return metrics

    def to_state(self) -> dict[str, Any]:
        moments = self._all_targets, self._scored_targets
        return {
            "rows_seen": self.rows_seen,
            "baselines": self._baselines.copy(),
            "moments": np.array([[m.weight, m.mean, m.squared_deviation] for m in moments]),
            "recent": self._recent.copy(),
            "history": self._history.copy(),
            "drift": self._drift.state.model_dump(),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        try:
            metrics = cls(ROW_COUNT.validate_python(state["rows_seen"]))
            arrays, template = {}, metrics.to_state()
            for key in ("baselines", "moments", "recent", "history"):
                arrays[key] = state[key].astype(np.float64)
                check_shape(key, arrays[key], template[key].shape)
                check_absent(f"infinite values in {key}", np.isinf(arrays[key]))
            drift = RegressionDriftState.model_validate(state["drift"])
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise DamagedStateError(f"Invalid stored metrics: {error!r}") from error
        check_finite("moments", arrays["moments"])
        check_equal("number of group_maes", len(drift.group_maes), len(drift.error_counts))
        metrics._baselines, metrics._drift = arrays["baselines"], RegressionDriftDetector(drift)
        metrics._recent, metrics._history = arrays["recent"], arrays["history"]
        metrics._all_targets, metrics._scored_targets = (
            TargetMoments(*values) for values in arrays["moments"].tolist()
        )
        return metrics


def summarize_rows(rows: Float64Array) -> dict[str, float | None]:
    """The model's main metrics on scored rows."""
    metrics = _compute_metrics(_compute_terms(rows).sum(axis=0))
    return {name: metrics[name] for name in ("mae", "rmse", "interval_coverage")}


def _compute_terms(rows: Float64Array) -> Float64Array:
    """Each row's contribution to the weighted sums."""
    terms, targets = np.ones((len(rows), N_SUMS)), rows[:, TARGET]
    errors = np.abs(rows[:, :N_PREDICTORS] - targets[:, np.newaxis])
    terms[:, :SQUARED_ERRORS], terms[:, SQUARED_ERRORS:COVERED] = errors, errors**2
    terms[:, COVERED] = (rows[:, LOWER] <= targets) & (targets <= rows[:, UPPER])
    terms[:, WIDTH] = rows[:, UPPER] - rows[:, LOWER]
    return terms * rows[:, WEIGHT, np.newaxis]


def _compute_metrics(sums: Float64Array, variance: float | None = None) -> dict[str, Any]:
    values = sums.tolist()
    weight = values[TOTAL_WEIGHT]
    model, *baselines = (
        compute_errors(values[ABSOLUTE_ERRORS + i], values[SQUARED_ERRORS + i], weight, variance)
        for i in range(N_PREDICTORS)
    )
    return {
        **model,
        "interval_coverage": values[COVERED] / weight if weight else None,
        "interval_width": values[WIDTH] / weight if weight else None,
        "baselines": dict(zip(BASELINES, baselines, strict=True)),
    }
