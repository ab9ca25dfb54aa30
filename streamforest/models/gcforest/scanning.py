"""Multi-grained scanning: forests that classify the patches of a sequence or an image.

The first features of a sample form a row-major grid. A sequence is a one-dimensional grid.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streamforest.models import progress
from streamforest.models.base import Samples
from streamforest.models.forest.builder import ForestConfig, TrainingData, TreeType, build_forest
from streamforest.models.forest.predictor import Forest
from streamforest.models.forest.sampling import Bags, create_full_bags, draw_fold_bags
from streamforest.models.numerics.arrays import LANES, Float32Array, Int32Array, pad_to_lanes
from streamforest.models.numerics.jit import kernel
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.numerics.rng import derive_seed
from streamforest.models.state import Serializable, stored

TREE_TYPES: tuple[TreeType, ...] = ("extra", "completely_random")
N_TREES = 15
MAX_POSITIONS = 200  # The stride increases if a window would have more positions.
MAX_OUTPUTS = 1000  # Adjacent positions are sum-pooled if a row would have more outputs.
MAX_PATCHES = 100_000
MIN_SAMPLES_DIVISOR = 300  # `min_samples_split` is the mean patch count per class divided by this.
MAX_CHUNK_BYTES = 2**24


@dataclass(frozen=True)
class SlidingWindow:
    """A window that covers `fraction` of a grid, with the grid's aspect ratio."""

    grid_shape: tuple[int, ...]
    fraction: float

    @cached_property
    def shape(self) -> list[int]:
        scale = self._get_axis_factor(self.fraction)
        return [max(1, round(side * scale)) for side in self.grid_shape]

    @cached_property
    def offsets(self) -> Int32Array:
        """The indices of the covered features, relative to the window's origin."""
        return _ravel_grid([np.arange(side) for side in self.shape], self.grid_shape)

    @cached_property
    def origins(self) -> Int32Array:
        """For each position, the index of the first covered feature."""
        return _ravel_grid(self._axis_positions, self.grid_shape)

    def assign_pools(self, max_pools: int) -> Int32Array:
        """Return each position's index among at most `max_pools` even groups of neighbors."""
        lengths = [len(positions) for positions in self._axis_positions]
        shape = tuple(min(length, int(self._get_axis_factor(max_pools))) for length in lengths)
        pools = [
            np.arange(size) * count // size for size, count in zip(lengths, shape, strict=True)
        ]
        return _ravel_grid(pools, shape)

    @cached_property
    def _axis_positions(self) -> list[Int32Array]:
        max_count = int(self._get_axis_factor(MAX_POSITIONS))
        ends = [side - size for side, size in zip(self.grid_shape, self.shape, strict=True)]
        return [np.linspace(0, end, min(end + 1, max_count), dtype=np.int32) for end in ends]

    def _get_axis_factor(self, product: float) -> float:
        """Return the equal factor for each non-singleton axis that gives `product` overall."""
        return float(product ** (1 / max(1, sum(side > 1 for side in self.grid_shape))))


def _ravel_grid(axes: list[Any], shape: tuple[int, ...]) -> Int32Array:
    return np.ravel_multi_index(np.ix_(*axes), shape).ravel().astype(np.int32)


@stored("forests")
class GrainScanner(Serializable):
    """A sliding window of one size, and the forests that classify its patches."""

    def __init__(self, window: SlidingWindow, executor: ParallelExecutor, budget: int) -> None:
        self.window, self.executor = window, executor
        self.chunk_bytes = min(MAX_CHUNK_BYTES, budget // 4)
        self.forests = [Forest.create_empty() for _ in TREE_TYPES]

    def fit_transform(self, data: TrainingData, budget: int, seed: int) -> Float32Array:
        """Fit to a sample of patches, and return each row's out-of-fold `transform`."""
        (features, labels, weights), n_classes = data.samples, data.n_classes
        origins, offsets = self.window.origins, self.window.offsets
        n_patches = len(features) * len(origins)
        max_patches = max(2, min(MAX_PATCHES, budget // (8 * pad_to_lanes(len(offsets)))))
        drawn = np.random.default_rng(seed).choice(n_patches, min(n_patches, max_patches), False)
        rows, positions = np.array(np.divmod(np.sort(drawn), len(origins)), np.int32)
        patches = _extract_patches(features, rows, origins[positions], offsets)
        samples = Samples(patches, labels[rows], weights[rows])
        patch_data = TrainingData(samples, n_classes, np.arange(len(offsets), dtype=np.int32))
        bags = draw_fold_bags(N_TREES, len(features), seed)
        if not bags[:, rows].any(axis=1).all():  # So few patches that some tree would get none.
            bags = create_full_bags(N_TREES, len(features))
        min_samples = max(2, len(rows) // (MIN_SAMPLES_DIVISOR * n_classes))
        forest_budget, patch_bags = budget // len(TREE_TYPES), bags.take(rows, axis=1)
        for index, tree_type in enumerate(TREE_TYPES):
            forest_seed = derive_seed(seed, index)
            config = ForestConfig(tree_type, 0.5, forest_budget, forest_seed, min_samples)
            self.forests[index] = build_forest(patch_data, config, patch_bags, self.executor)
        return self.transform(features, n_classes, bags)

    def transform(
        self, features: Float32Array, n_classes: int, bags: Bags | None = None
    ) -> Float32Array:
        """Return new features: the sum of each forest's class vectors in each pool of positions."""
        origins, offsets = self.window.origins, self.window.offsets
        first_slots = self._assign_pools(n_classes) * len(self.forests)
        outputs = np.zeros((len(features), pad_to_lanes(self.count_outputs(n_classes))), np.float32)
        row_bytes = 4 * len(origins) * (pad_to_lanes(len(offsets)) + pad_to_lanes(n_classes))
        chunk_size = max(1, self.chunk_bytes // row_bytes)
        advance_progress = progress.start_stage("scanning patches", -(-len(features) // chunk_size))
        for start in range(0, len(features), chunk_size):
            stop = min(start + chunk_size, len(features))
            rows = np.arange(start, stop, dtype=np.int32).repeat(len(origins))
            patches = _extract_patches(features, rows, np.tile(origins, stop - start), offsets)
            patch_bags = None if bags is None else bags.take(rows, axis=1)
            for index, forest in enumerate(self.forests):
                vectors = forest.predict_proba(patches, n_classes, self.executor, patch_bags)
                _pool_vectors(vectors, first_slots + index, n_classes, outputs[start:stop])
            advance_progress()
        return outputs

    def count_outputs(self, n_classes: int) -> int:
        return (int(self._assign_pools(n_classes).max()) + 1) * len(self.forests) * n_classes

    def describe(self, n_classes: int) -> dict[str, Any]:
        return {
            "window": list(self.window.shape),
            "places": len(self.window.origins),
            "outputs": self.count_outputs(n_classes),
        }

    def validate_fit(self, n_classes: int) -> None:
        for forest in self.forests:
            forest.validate_state(pad_to_lanes(len(self.window.offsets)), n_classes)

    def _assign_pools(self, n_classes: int) -> Int32Array:
        outputs_per_pool = len(self.forests) * max(1, n_classes)
        return self.window.assign_pools(max(1, MAX_OUTPUTS // outputs_per_pool))


@kernel
def _extract_patches(
    features: Float32Array, rows: Int32Array, origins: Int32Array, offsets: Int32Array
) -> Float32Array:
    patches = np.zeros((len(rows), -(-len(offsets) // LANES) * LANES), np.float32)
    for index in range(len(rows)):
        grid, patch = features[rows[index], origins[index] :], patches[index]
        for feature, offset in enumerate(offsets):
            patch[feature] = grid[np.uint32(offset)]
    return patches


@kernel
def _pool_vectors(
    vectors: Float32Array, slots: Int32Array, n_classes: int, outputs: Float32Array
) -> None:
    """Add the class vector of each row and position to the row's output `slots[position]`."""
    for row in range(len(outputs)):
        for position, slot in enumerate(slots):
            patch = row * len(slots) + position
            for label in range(n_classes):
                outputs[row, slot * n_classes + label] += vectors[patch, label]
