"""Classification metrics, computed from accumulated sums. An undefined metric is None."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamforest.models.numerics.arrays import Float64Array, Int32Array
from streamforest.schemas import ClassRates, ClassSummary, Label
from streamforest.streaming.metrics import accumulators as columns
from streamforest.streaming.metrics.accumulators import MetricAccumulator, ScoredRows


def compute_metrics(totals: MetricAccumulator, classes: Sequence[object]) -> dict[str, Any]:
    weight = totals.sums[columns.WEIGHT]
    return {
        **compute_accuracies(totals.sums),
        "kappa": _compute_kappa(totals),
        "log_loss": safe_divide(totals.sums[columns.LOSS], weight),
        "calibration_error": safe_divide(np.abs(totals.calibration_gaps).sum(), weight),
        "per_class": _score_classes(totals, classes),
    }


def summarize_classes(
    labels: Int32Array, predicted: Int32Array, weights: Float64Array, classes: Sequence[Label]
) -> list[ClassSummary]:
    """Return the rates that need no probabilities. Indices beyond `classes` get no item."""
    support, predicted_weights, true_positives = (
        np.bincount(indices, values, len(classes)).tolist()
        for indices, values in [
            (labels, weights),
            (predicted, weights),
            (labels, weights * (labels == predicted)),
        ]
    )
    total_weight = sum(predicted_weights)
    return [
        {
            "label": label,
            **_compute_rates(
                support[index], predicted_weights[index], true_positives[index], total_weight
            ),
        }
        for index, label in enumerate(classes)
    ]


def compute_confusion(rows: ScoredRows, classes: Sequence[object]) -> list[dict[str, Any]]:
    """Return only the nonzero cells, so the size is bounded for any number of classes."""
    cells, inverse = np.unique(rows.labels * len(classes) + rows.predicted, return_inverse=True)
    pairs = (divmod(cell, len(classes)) for cell in cells.tolist())
    weights = np.bincount(inverse, rows.weights).tolist()
    return [
        {"label": classes[label], "predicted": classes[predicted], "weight": weight}
        for (label, predicted), weight in zip(pairs, weights, strict=True)
    ]


def compute_accuracies(sums: Float64Array) -> dict[str, Any]:
    weight = sums[columns.WEIGHT]
    return {
        "accuracy": safe_divide(sums[columns.CORRECT], weight),
        "baselines": {
            "majority": safe_divide(sums[columns.MAJORITY_CORRECT], weight),
            "last_label": safe_divide(sums[columns.LAST_LABEL_CORRECT], weight),
        },
    }


def safe_divide(numerator: float, denominator: float) -> float | None:
    return float(numerator) / float(denominator) if 0 < denominator < math.inf else None


def _compute_kappa(totals: MetricAccumulator) -> float | None:
    weight = totals.sums[columns.WEIGHT]
    if not 0 < weight < math.inf:
        return None
    fractions = totals.class_counts / weight
    chance = fractions[:, columns.SUPPORT] @ fractions[:, columns.PREDICTED]
    return safe_divide(fractions[:, columns.TRUE_POSITIVES].sum() - chance, 1 - chance)


def _score_classes(totals: MetricAccumulator, classes: Sequence[object]) -> list[dict[str, Any]]:
    counts = totals.class_counts[:, [columns.SUPPORT, columns.PREDICTED, columns.TRUE_POSITIVES]]
    return [
        {
            "label": label,
            "support": support,
            **_compute_rates(support, predicted, true_positives, totals.sums[columns.WEIGHT]),
            "f1": safe_divide(2 * true_positives, support + predicted),
            "average_precision": average_precision,
        }
        for label, (support, predicted, true_positives), average_precision in zip(
            classes, counts.tolist(), _compute_average_precisions(totals.histograms), strict=False
        )
    ]


def _compute_rates(
    support: float, predicted: float, true_positives: float, total_weight: float
) -> ClassRates:
    return {
        "precision": safe_divide(true_positives, predicted),
        "recall": safe_divide(true_positives, support),
        "predicted_share": safe_divide(predicted, total_weight),
    }


def _compute_average_precisions(histograms: Float64Array) -> list[float | None]:
    """Return one value per class. The rows in one bin count as tied."""
    negatives, positives = histograms[:, ::-1].T
    true_positives, predicted = positives.cumsum(axis=0), (positives + negatives).cumsum(axis=0)
    precision = np.divide(
        true_positives, predicted, out=np.zeros_like(true_positives), where=positives > 0
    )
    sums = zip((precision * positives).sum(axis=0), positives.sum(axis=0), strict=True)
    return [safe_divide(precision_sum, weight) for precision_sum, weight in sums]
