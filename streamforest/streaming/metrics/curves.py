"""One-vs-rest precision-recall and ROC curves."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamforest.data import to_canonical_string
from streamforest.errors import InvalidInputError
from streamforest.models.numerics.arrays import BoolArray, Float32Array, Float64Array, Int32Array
from streamforest.schemas import Curves
from streamforest.streaming.metrics.accumulators import RECENT_ROWS
from streamforest.streaming.metrics.score_archive import MAX_WINDOW_ROWS, ScoreWindow

MAX_POINTS = 100
MIN_CLASS_ROWS = 400  # The standard error of a recall is then at most 0.025.


def compute_curves(
    labels: Int32Array,
    probabilities: Float64Array,
    class_index: int,
    weights: Float64Array | None = None,
) -> Curves | None:
    """Return the curves of one class, or None unless there are positive and negative rows.

    `labels` index the columns of `probabilities`, and `weights` must be positive. Both areas are
    exact; the lists are a subset of at most `MAX_POINTS` exact points. Rates are weighted, and
    counts are not.
    """
    weights = np.ones(len(labels)) if weights is None else weights
    return _compute_binary_curves(labels == class_index, probabilities[:, class_index], weights)


def compute_class_curves(
    window: ScoreWindow,
    classes: Sequence[object],
    labels: Sequence[object] | None = None,
    rows: int | None = None,
) -> list[dict[str, Any]]:
    """Return the curves of each class in `labels` (by default, all) that has any.

    They cover the last `rows` rows of `window` or, by default, as many as each class needs.
    """
    if rows is not None and not 1 <= rows <= MAX_WINDOW_ROWS:
        raise InvalidInputError(f"rows must be from 1 to {MAX_WINDOW_ROWS:,}, got {rows}.")
    requested = set(map(to_canonical_string, classes if labels is None else labels))
    row_labels, weights = window.concat_labels(), window.concat_weights()
    class_curves = []
    for index in np.unique(row_labels).tolist():
        if to_canonical_string(classes[index]) not in requested:
            continue
        is_positive = row_labels == index
        n_rows = min(rows or _select_window_size(is_positive), len(is_positive))
        scores = window.get_scores(index, n_rows)
        if curves := _compute_binary_curves(is_positive[-n_rows:], scores, weights[-n_rows:]):
            class_curves.append({"label": classes[index], **curves})
    return class_curves


def _select_window_size(is_positive: BoolArray) -> int:
    """Return the fewest trailing rows with `MIN_CLASS_ROWS` positives and as many negatives.

    If there are fewer positives, the window starts at the oldest. Earlier rows may predate the
    class, and their probability of zero would inflate its AUC.
    """
    oldest_rows = [
        indices[-MIN_CLASS_ROWS:][0]
        for indices in (np.flatnonzero(is_positive), np.flatnonzero(~is_positive))
        if len(indices)
    ]
    return max(RECENT_ROWS, len(is_positive) - int(min(oldest_rows)))


def _compute_binary_curves(
    is_positive: BoolArray, scores: Float32Array | Float64Array, weights: Float64Array
) -> Curves | None:
    if is_positive.all() or not is_positive.any():
        return None
    negated_thresholds, ranks = np.unique(np.negative(scores), return_inverse=True)
    positive_counts = np.bincount(ranks[is_positive], minlength=len(negated_thresholds)).cumsum()
    true_positives = np.bincount(ranks, weights * is_positive).cumsum()
    false_positives = np.bincount(ranks, weights * ~is_positive).cumsum()
    precision = true_positives / (true_positives + false_positives)
    recall = true_positives / true_positives[-1]
    false_positive_rate = false_positives / false_positives[-1]
    indices = _downsample_curve(np.array([precision, recall, false_positive_rate]))
    return Curves(
        rows=len(scores),
        positives=int(positive_counts[-1]),
        average_precision=float(precision @ np.diff(recall, prepend=0)),
        roc_auc=float(np.trapezoid(np.append(0, recall), np.append(0, false_positive_rate))),
        threshold=(-negated_thresholds[indices]).tolist(),
        precision=precision[indices].tolist(),
        recall=recall[indices].tolist(),
        false_positive_rate=false_positive_rate[indices].tolist(),
        true_positives=positive_counts[indices].tolist(),
    )


def _downsample_curve(points: Float64Array) -> NDArray[np.intp]:
    """Return indices that are equally spaced by arc length, with both ends of any long segment."""
    arc_length = np.append(0, np.abs(np.diff(points)).sum(axis=0).cumsum())
    if len(arc_length) <= MAX_POINTS:
        return np.arange(len(arc_length))
    ends = np.searchsorted(arc_length, np.linspace(0, arc_length[-1], MAX_POINTS // 2))
    return np.union1d(ends, np.maximum(ends - 1, 0))
