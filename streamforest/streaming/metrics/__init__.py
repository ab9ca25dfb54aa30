"""Prequential metrics, baselines, threshold curves and drift detection."""

from streamforest.schemas import Task
from streamforest.streaming.metrics.base import Metrics
from streamforest.streaming.metrics.curves import compute_class_curves
from streamforest.streaming.metrics.prequential import PrequentialMetrics
from streamforest.streaming.metrics.regression import RegressionMetrics
from streamforest.streaming.metrics.score_archive import MAX_WINDOW_ROWS

__all__ = [
    "MAX_WINDOW_ROWS",
    "METRICS_BY_TASK",
    "Metrics",
    "PrequentialMetrics",
    "RegressionMetrics",
    "compute_class_curves",
]

METRICS_BY_TASK: dict[Task, type[PrequentialMetrics | RegressionMetrics]] = {
    "classification": PrequentialMetrics,
    "regression": RegressionMetrics,
}
