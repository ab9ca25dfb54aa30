"""Fixed-size running sums over scored rows, and the kernels that update them."""

from typing import NamedTuple, Self

import numpy as np

from streamforest.models.numerics.arrays import BoolArray, Float64Array, Int32Array
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.state import stored

NO_PREDICTION = -1
RECENT_ROWS = 1000
HISTORY_POINTS = 256
MIN_HISTORY_SPAN = 100
CONFIDENCE_BINS = 15
SCORE_BINS = 256
MIN_PROBABILITY = 1e-15  # keeps the log loss finite when a new class appears

MAJORITY, LAST_LABEL = range(2)  # columns of `baselines`
WEIGHT, CORRECT, MAJORITY_CORRECT, LAST_LABEL_CORRECT, LOSS = range(N_SUMS := 5)  # of `sums`
SUPPORT, PREDICTED, TRUE_POSITIVES = range(3)  # columns of `class_counts`


@stored("labels", "predicted", "baselines", "probabilities", "weights")
class ScoredRows(NamedTuple):
    """True labels with the predictions that were made before those labels were known."""

    labels: Int32Array
    predicted: Int32Array
    baselines: Int32Array
    probabilities: Float64Array
    weights: Float64Array

    @classmethod
    def create_empty(cls, n_rows: int, n_classes: int) -> Self:
        return cls(
            labels=np.zeros(n_rows, np.int32),
            predicted=np.full(n_rows, NO_PREDICTION, np.int32),
            baselines=np.full((n_rows, 2), NO_PREDICTION, np.int32),
            probabilities=np.zeros((n_rows, n_classes)),
            weights=np.zeros(n_rows),
        )

    def pad_classes(self, n_classes: int) -> Self:
        n_added = n_classes - self.probabilities.shape[1]
        return self._replace(probabilities=np.pad(self.probabilities, [(0, 0), (0, n_added)]))


@stored("sums", "class_counts", "calibration_gaps", "histograms")
class MetricAccumulator(NamedTuple):
    """Sums that do not depend on the row order. Each term is multiplied by its row's weight."""

    sums: Float64Array
    class_counts: Float64Array
    calibration_gaps: Float64Array  # confidence minus correctness, by confidence bin
    histograms: Float64Array  # [class, bin of its probability, whether it is the true class]

    @classmethod
    def create_empty(cls, n_classes: int) -> Self:
        return cls(
            sums=np.zeros(N_SUMS),
            class_counts=np.zeros((n_classes, 3)),
            calibration_gaps=np.zeros(CONFIDENCE_BINS),
            histograms=np.zeros((n_classes, SCORE_BINS, 2)),
        )

    def pad_classes(self, n_classes: int) -> Self:
        n_known = len(self.class_counts)
        class_counts = np.pad(self.class_counts, [(0, n_classes - n_known), (0, 0)])
        histograms = np.pad(self.histograms, [(0, n_classes - n_known), (0, 0), (0, 0)])
        # For a new class, every earlier row is a negative with probability zero.
        histograms[n_known:, 0, 0] = self.sums[WEIGHT]
        return self._replace(class_counts=class_counts, histograms=histograms)


@stored("baselines", "sums", "class_weights")
class AccuracyHistory(NamedTuple):
    """The statistics that depend on the row order."""

    sums: Float64Array  # one row for each interval of `compute_history_span` rows
    class_weights: Float64Array  # includes the rows that had no prediction
    baselines: Int32Array  # one row: the baselines' current predictions

    @classmethod
    def create_empty(cls, n_classes: int) -> Self:
        baselines = np.full((1, 2), NO_PREDICTION, np.int32)
        return cls(np.zeros((HISTORY_POINTS, N_SUMS)), np.zeros(n_classes), baselines)

    def pad_classes(self, n_classes: int) -> Self:
        n_added = n_classes - len(self.class_weights)
        return self._replace(class_weights=np.pad(self.class_weights, (0, n_added)))


@jit_inline
def _find_bin(fraction: float, n_bins: int) -> int:
    return max(0, min(int(fraction * n_bins), n_bins - 1))


@jit_inline
def _find_score_bin(probability: float) -> int:
    """Bins are narrower near 0 and 1, where most probabilities lie."""
    edge_distance = np.sqrt(0.5 * abs(min(probability, 1.0 - probability)))
    return _find_bin(edge_distance if probability < 0.5 else 1.0 - edge_distance, SCORE_BINS)


@jit_inline
def _add_to_sums(sums: Float64Array, rows: ScoredRows, row: int) -> None:
    label, weight = rows.labels[row], rows.weights[row]
    sums[WEIGHT] += weight
    sums[CORRECT] += weight * (rows.predicted[row] == label)
    sums[MAJORITY_CORRECT] += weight * (rows.baselines[row, MAJORITY] == label)
    sums[LAST_LABEL_CORRECT] += weight * (rows.baselines[row, LAST_LABEL] == label)


@kernel
def accumulate_rows(accumulator: MetricAccumulator, rows: ScoredRows) -> None:
    """Add the rows that have a prediction. `accumulator` must cover all their classes."""
    sums, class_counts, calibration_gaps, histograms = accumulator
    labels, predicted, _, probabilities, weights = rows
    for row in range(len(labels)):
        label, prediction, weight = labels[row], predicted[row], weights[row]
        if prediction == NO_PREDICTION:
            continue
        top_class, confidence, label_probability = 0, 0.0, 0.0
        for index in range(len(histograms)):
            probability = probabilities[row, index] if index < probabilities.shape[1] else 0.0
            histograms[index, _find_score_bin(probability), int(index == label)] += weight
            if probability > confidence:
                top_class, confidence = index, probability
            if index == label:
                label_probability = probability
        gap = confidence - (top_class == label)
        calibration_gaps[_find_bin(confidence, CONFIDENCE_BINS)] += weight * gap
        class_counts[label, SUPPORT] += weight
        class_counts[prediction, PREDICTED] += weight
        class_counts[label, TRUE_POSITIVES] += weight * (prediction == label)
        sums[LOSS] -= weight * np.log(max(label_probability, MIN_PROBABILITY))
        _add_to_sums(sums, rows, row)


@kernel
def compute_history_span(rows_seen: int) -> int:
    """Return the number of rows per history point, which doubles whenever the history is full."""
    span = MIN_HISTORY_SPAN
    while span * HISTORY_POINTS < rows_seen:
        span *= 2
    return span


@jit_inline
def _merge_adjacent_points(sums: Float64Array) -> None:
    for point in range(HISTORY_POINTS):
        for column in range(N_SUMS):
            value, sums[point, column] = sums[point, column], 0.0
            sums[point // 2, column] += value


@jit_inline
def _extend_history(history: AccuracyHistory, rows: ScoredRows, rows_seen: int) -> None:
    sums, class_weights, baselines = history
    span = compute_history_span(rows_seen)
    for row, label in enumerate(rows.labels):
        if rows_seen + row == span * HISTORY_POINTS:
            _merge_adjacent_points(sums)
            span *= 2
        if rows.predicted[row] != NO_PREDICTION:
            _add_to_sums(sums[(rows_seen + row) // span], rows, row)
        class_weights[label] += rows.weights[row]
        majority = baselines[0, MAJORITY]
        if majority == NO_PREDICTION or class_weights[label] > class_weights[majority]:
            baselines[0, MAJORITY] = label
        baselines[0, LAST_LABEL] = label


@jit_inline
def _write_ring_buffer(recent: ScoredRows, rows: ScoredRows, rows_seen: int) -> None:
    n_rows, n_predicted_classes = rows.probabilities.shape
    for row in range(max(0, n_rows - RECENT_ROWS), n_rows):
        slot = (rows_seen + row) % RECENT_ROWS
        recent.labels[slot] = rows.labels[row]
        recent.predicted[slot] = rows.predicted[row]
        recent.weights[slot] = rows.weights[row]
        for baseline in (MAJORITY, LAST_LABEL):
            recent.baselines[slot, baseline] = rows.baselines[row, baseline]
        for index in range(recent.probabilities.shape[1]):
            is_known = index < n_predicted_classes
            recent.probabilities[slot, index] = rows.probabilities[row, index] if is_known else 0.0


@kernel
def record_rows(
    rows: ScoredRows,
    overall: MetricAccumulator,
    recent: ScoredRows,
    history: AccuracyHistory,
    rows_seen: int,
) -> BoolArray:
    """Return the error flags of the rows that have a prediction."""
    accumulate_rows(overall, rows)
    _write_ring_buffer(recent, rows, rows_seen)
    _extend_history(history, rows, rows_seen)
    errors = np.empty(len(rows.labels), np.bool_)
    n_predicted = 0
    for row, prediction in enumerate(rows.predicted):
        if prediction != NO_PREDICTION:
            errors[n_predicted] = prediction != rows.labels[row]
            n_predicted += 1
    return errors[:n_predicted]
