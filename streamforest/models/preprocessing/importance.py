"""Running estimates of each feature's impurity importance, standard deviation and range."""

import numpy as np

from streamforest.models.base import FeatureStatistics, FeatureTransform, Samples
from streamforest.models.batches import BLOCK_ROWS
from streamforest.models.numerics.arrays import LANES, Float32Array, Int32Array, resize_array
from streamforest.models.numerics.jit import kernel
from streamforest.models.numerics.rng import create_generators
from streamforest.models.numerics.simd import broadcast, load, maximum, sqrt, store
from streamforest.models.state import Serializable, check_shape, stored
from streamforest.models.task import TargetRescaling, Task
from streamforest.models.tree.builder import NODE, build_tree, sort_by_label
from streamforest.models.tree.extra_splitter import build_sparse_rows, create_extra_trees_splitter
from streamforest.models.tree.nodes import find_bounds
from streamforest.models.window import (
    Window,
    get_max_capacity,
    get_max_window_size,
    get_min_window_bytes,
    get_row_bytes,
)

STREAM_WINDOW_SIZE = 1500
MAX_FIT_WINDOW_SIZE = 8000
MAX_UPDATE_INTERVAL = 4000  # In rows.
EMA_RATE = 0.25  # The weight of a new estimate, once the window is full.


@kernel
def _compute_std_and_range(
    features: Float32Array, sample_indices: Int32Array
) -> tuple[Float32Array, Float32Array]:
    buffer = np.empty((3, features.shape[1]), np.float32)
    std, lower, upper = buffer[0], buffer[1], buffer[2]
    find_bounds(features, sample_indices, lower, upper)
    for offset in range(0, len(std), LANES):
        sums = squares = broadcast(0)
        for row in sample_indices:
            shifted = load(features[row], offset) - load(lower, offset)
            sums, squares = sums + shifted, squares + shifted * shifted
        mean = sums / len(sample_indices)
        store(std, offset, sqrt(maximum(squares / len(sample_indices) - mean * mean, 0)))
    return std, upper - lower


@stored("budget", "window", "generators", "rows_seen", "next_update_row", "statistics")
class FeatureImportanceTracker(Serializable):
    """Updates `statistics` periodically, from the split gains of extremely randomized trees."""

    def __init__(self, budget: int, seed: int, task: Task = "classification") -> None:
        self.budget = budget
        self.window = Window(task)
        self.generators = create_generators(seed, 1)
        self.statistics = FeatureStatistics(*np.zeros((3, 0), np.float32))
        self.rows_seen = self.next_update_row = 0

    @staticmethod
    def get_min_bytes(width: int, n_classes: int, block_size: int) -> int:
        window_bytes = get_min_window_bytes(get_row_bytes(width), n_classes, block_size)
        return window_bytes + 4 * width * len(FeatureStatistics._fields)

    def observe_batch(
        self,
        samples: Samples,
        n_classes: int,
        n_features: int,
        n_initial_trees: int,
        block_size: int = BLOCK_ROWS,
    ) -> FeatureStatistics:
        """Until the window is full, an update starts over with `n_initial_trees` trees."""
        n_rows, width = samples.features.shape
        requested_size = max(STREAM_WINDOW_SIZE, min(n_rows, MAX_FIT_WINDOW_SIZE))
        max_size = get_max_window_size(self.budget, width)
        window_size = min(requested_size, max_size)
        n_trees, rate = (n_initial_trees, 1) if self.rows_seen < window_size else (1, EMA_RATE)
        self.rows_seen += n_rows
        if n_rows > window_size:
            samples = samples.take(slice(-window_size, None))
        is_in_next_update = self.rows_seen + window_size > self.next_update_row
        if is_in_next_update or self.window.shape != (width, n_classes):
            self.window.append(
                samples, n_classes, window_size, get_max_capacity(max_size, block_size)
            )
            self.window.compact(self.window.start)
        if width != len(self.statistics.relevance):
            self.statistics = FeatureStatistics(*(resize_array(s, width) for s in self.statistics))
        if self.rows_seen >= self.next_update_row:
            self.next_update_row = self.rows_seen + min(self.rows_seen // 2, MAX_UPDATE_INTERVAL)
            self._update_statistics(n_features, n_trees, rate)
        return self.statistics

    def apply_rescaling(self, rescale: FeatureTransform) -> None:
        self.window.apply_rescaling(rescale)
        self.next_update_row = self.rows_seen

    def apply_target_rescaling(self, rescale: TargetRescaling) -> None:
        self.window.apply_target_rescaling(rescale)
        self.next_update_row = self.rows_seen

    def react_to_drift(self) -> None:
        self.next_update_row = min(self.next_update_row, self.rows_seen + STREAM_WINDOW_SIZE // 2)

    def validate_state(self) -> None:
        check_shape("generators", self.generators, create_generators(0, 1).shape)
        for name, values in self.statistics._asdict().items():
            check_shape(name, values, (self.window.width,))

    def _update_statistics(self, n_features: int, n_trees: int, rate: float) -> None:
        samples, width = self.window.samples, self.window.width
        indices = sort_by_label(samples, self.window.get_indices())
        n_candidates = max(1, round(n_features**0.75))
        sparse_rows = build_sparse_rows(samples, indices)
        splitter = create_extra_trees_splitter(n_candidates, width, sparse_rows)
        nodes, gains = np.empty(2 * len(indices), NODE), np.zeros(width)
        min_samples_split, generator = max(2, len(indices) // 100), self.generators[0]
        for _ in range(n_trees):
            tree = build_tree(nodes, samples, indices, splitter, min_samples_split, generator)
            gains += np.bincount(nodes["feature"][: len(tree.gains)], tree.gains.clip(0), width)
        relevance = gains / gains.sum() if gains.any() else self.statistics.relevance
        estimates = (
            relevance,
            *_compute_std_and_range(samples.features, self.window.get_indices()),
        )
        pairs = zip(self.statistics, estimates, strict=True)
        averages = (((1 - rate) * old + rate * new).astype(np.float32) for old, new in pairs)
        self.statistics = FeatureStatistics(*averages)
