"""Adaptive choice of the window size under concept drift."""

import numpy as np

from streamforest.models.base import FeatureTransform, Samples
from streamforest.models.numerics.arrays import (
    LANES,
    Float32Array,
    IndexArray,
    aligned_zeros,
    resize_array,
)
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.numerics.simd import broadcast, load, minimum, store
from streamforest.models.state import Serializable, check_range, check_shape, stored
from streamforest.models.task import (
    Label,
    LabelArray,
    TargetRescaling,
    Task,
    create_labels,
    select_by_task,
)

INTERVAL_ROWS = 1000
SUBSET_ROWS = 160
MIN_WINDOW_SIZE, MAX_WINDOW_SIZE = 1000, 100_000
MAX_ERROR_RATIO = 1.15  # The window shrinks if the old rows' error exceeds this times the recent.
OLD, RECENT, CURRENT = range(3)  # The three subsets.

# Golden-ratio steps cover an interval evenly, without aliasing any period of the stream.
_ROW_BY_SLOT = (np.arange(SUBSET_ROWS) * (5**0.5 - 1) / 2 % 1 * INTERVAL_ROWS).astype(np.intp)
SAMPLED_SLOTS, SAMPLED_ROWS = np.argsort(_ROW_BY_SLOT), np.sort(_ROW_BY_SLOT)


@jit_inline
def _compute_zero_one_loss(label: Label, predicted: np.float32) -> float:
    return 0.0 if predicted == label else 1.0


@jit_inline
def _compute_absolute_error(label: Label, predicted: np.float32) -> float:
    return float(abs(predicted - label))


_compute_error = select_by_task(_compute_zero_one_loss, _compute_absolute_error)


@kernel
def _compute_nearest_neighbor_error(
    features: Float32Array, labels: LabelArray, subset: int, feature_weights: Float32Array
) -> float:
    """Return the error rate or mean absolute error on `CURRENT` of 1-NN trained on `subset`."""
    active = np.flatnonzero(feature_weights > 0)
    queries, predicted = np.empty((len(active), LANES), np.float32), np.empty(LANES, np.float32)
    total_error = 0.0
    for start in range(0, SUBSET_ROWS, LANES):
        for index, feature in enumerate(active):
            for lane in range(LANES):
                queries[index, lane] = features[CURRENT, start + lane, feature]
        _predict_lanes(
            queries, features[subset], labels[subset], active, feature_weights, predicted
        )
        for lane in range(LANES):
            total_error += _compute_error(labels[CURRENT, start + lane], predicted[lane])
    return total_error / SUBSET_ROWS


@jit_inline
def _predict_lanes(
    queries: Float32Array,
    features: Float32Array,
    labels: LabelArray,
    active: IndexArray,
    feature_weights: Float32Array,
    predicted: Float32Array,
) -> None:
    """Predict `LANES` rows at once. `queries[i]` holds their values of feature `active[i]`."""
    min_distances, nearest_labels = broadcast(np.inf), broadcast(0)
    for row, label in enumerate(labels):
        distances = broadcast(0)
        for index, feature in enumerate(active):
            differences = load(queries[index], 0) - features[row, np.uint32(feature)]
            distances += differences * differences * feature_weights[np.uint32(feature)]
        nearest_labels += (label - nearest_labels) * (min_distances > distances)
        min_distances = minimum(min_distances, distances)
    store(predicted, 0, nearest_labels)


@stored(
    "labels",
    "old_error",
    "recent_error",
    "next_old_slot",
    "max_width",
    "window_size",
    "n_intervals",
    "interval_row_count",
    "features",
)
class WindowSizeController(Serializable):
    """Estimates how many recent rows follow the current distribution.

    After each interval, two 1-NN models predict a subset of its rows: one trained on a subset
    of the previous interval, one on an equally large subset of older intervals. While the old rows
    predict about as well, the window grows by one row per new row. Otherwise it is halved.
    """

    def __init__(self, budget: int, task: Task = "classification") -> None:
        self.max_width = budget // (3 * SUBSET_ROWS * 4)
        self.window_size = MIN_WINDOW_SIZE
        self.features = aligned_zeros((3, SUBSET_ROWS, 0))
        self.labels = create_labels(task, 3, SUBSET_ROWS)
        self.old_error = self.recent_error = 0.0
        self.n_intervals = self.interval_row_count = self.next_old_slot = 0

    def observe_batch(self, samples: Samples, relevance: Float32Array) -> int:
        """Add `samples` to the current interval, and return the suggested window size."""
        relevance = relevance[: self.max_width]
        self.features = resize_array(self.features, 3, SUBSET_ROWS, len(relevance))
        offset = self.interval_row_count
        self.interval_row_count += len(samples.labels)
        start, stop = SAMPLED_ROWS.searchsorted((offset, self.interval_row_count))
        if start < stop:
            slots, rows = SAMPLED_SLOTS[start:stop], SAMPLED_ROWS[start:stop] - offset
            self.features[CURRENT, slots] = samples.features[rows, : self.max_width]
            self.labels[CURRENT, slots] = samples.labels[rows]
        if self.interval_row_count >= INTERVAL_ROWS:
            self._end_interval(relevance * (relevance > relevance.max() / 100))
        return self.window_size

    def grow_window(self, min_size: int) -> None:
        self.window_size = max(self.window_size, min_size)

    def apply_rescaling(self, rescale: FeatureTransform) -> None:
        rescaled = rescale(self.features.reshape(3 * SUBSET_ROWS, -1))
        self.features[:] = rescaled.reshape(self.features.shape)

    def apply_target_rescaling(self, rescale: TargetRescaling) -> None:
        self.labels = rescale.convert_targets(self.labels)
        errors = np.array([self.old_error, self.recent_error], np.float32)
        self.old_error, self.recent_error = rescale.convert_differences(errors).tolist()

    def react_to_drift(self) -> None:
        self.window_size = MIN_WINDOW_SIZE

    def validate_state(self) -> None:
        check_shape("features", self.features, (3, SUBSET_ROWS, self.features.shape[2]))
        check_shape("labels", self.labels, (3, SUBSET_ROWS))
        check_range("window_size", self.window_size, np.inf, MIN_WINDOW_SIZE)
        check_range("max_width", self.max_width, np.inf, 1)

    def _end_interval(self, feature_weights: Float32Array) -> None:
        self.n_intervals += 1
        self.interval_row_count = 0
        if self.n_intervals > 2:
            old_error, recent_error = (
                _compute_nearest_neighbor_error(self.features, self.labels, subset, feature_weights)
                for subset in (OLD, RECENT)
            )
            self.old_error += (old_error - self.old_error) / 4
            self.recent_error += (recent_error - self.recent_error) / 4
        if self.old_error > MAX_ERROR_RATIO * self.recent_error + 0.01:
            self.window_size = max(MIN_WINDOW_SIZE, self.window_size // 2)
        elif self.window_size < MAX_WINDOW_SIZE:
            self.window_size += INTERVAL_ROWS

        n_old_intervals = max(1, min(self.n_intervals - 1, self.window_size // INTERVAL_ROWS - 1))
        n_replaced = max(1, SUBSET_ROWS // n_old_intervals)
        slots = (self.next_old_slot + np.arange(n_replaced)) % SUBSET_ROWS
        self.next_old_slot = (self.next_old_slot + n_replaced) % SUBSET_ROWS
        for subsets in (self.features, self.labels):
            subsets[OLD, slots] = subsets[RECENT, slots]
            subsets[RECENT] = subsets[CURRENT]
