"""Keeps a model within `memory_mb` for any number of features and classes.

Each component gets a fixed fraction of the budget, and evicts rows or nodes to stay within it.
Some memory cannot be evicted, such as the weights of an MLP. When that minimum is large, the
learner's budget is reduced by it. When it exceeds the budget, the shape is refused.
"""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streamforest.errors import LimitExceededError
from streamforest.models.base import MemoryLimits
from streamforest.models.batches import BLOCK_ROWS
from streamforest.models.linear.model import SparseLinearModel
from streamforest.models.numerics.arrays import LANES, pad_to_lanes
from streamforest.models.params import Params
from streamforest.models.preprocessing.hashing import HASHED_BYTES_PER_INPUT
from streamforest.models.preprocessing.importance import FeatureImportanceTracker
from streamforest.models.preprocessing.transformer import FeatureTransformer
from streamforest.models.regression.head import RegressionHead

# Fractions of `memory_mb`:
LEARNER_FRACTION = 3 / 4
MAX_MINIMUM_FRACTION = 0.79  # What the other components leave when they are full.
HEADROOM_FRACTION = 0.21  # A smaller minimum fits in what the components leave unused.
MAX_ENCODING_FRACTION = 0.7  # Optional outputs leave the rest for new columns and classes.
SUMMARY_FRACTION = 1 / 16  # Reserved from the first row with tokens.
BLOCK_STORAGE_FRACTION = 1 / 4  # For the copies of one block in all windows.
CHUNK_FRACTION = 1 / 2  # For the temporary arrays of the rows that are processed together.

MIN_BLOCKS_PER_BUDGET = 400  # Every window stores a whole block, so a block must be small.
MAX_CHUNK_ROWS = 2000
MAX_CACHE_ENTRIES = 8


class ModelShape(NamedTuple):
    n_inputs: int
    n_categorical: int
    n_outputs: int  # Of the transformer.
    n_classes: int
    has_tokens: bool = False
    n_hashed_only_inputs: int = 0


@dataclass
class MemoryPlanner:
    """Its results depend only on the parameters and the shape, so none of them is stored."""

    params: Params
    _cache: dict[Any, Any] = field(default_factory=dict, compare=False)

    def check_shape(self, shape: ModelShape) -> None:
        required_bytes = self._compute_min_bytes(shape) / MAX_MINIMUM_FRACTION
        if required_bytes > self.params.budget:
            raise LimitExceededError(
                f"{shape.n_inputs:,} features and {shape.n_classes:,} classes need a model with "
                f"memory_mb={math.ceil(required_bytes / 1e6)} or more, but this one has "
                f"memory_mb={self.params.memory_mb:g}."
            )

    def get_limits(self, shape: ModelShape) -> MemoryLimits:
        return self._get_cached(MemoryPlanner._compute_limits, shape)

    def get_max_outputs(self, shape: ModelShape) -> int:
        """The output count from which no indicator or categorical encoding is added."""
        return self._get_cached(MemoryPlanner._compute_max_outputs, shape._replace(n_outputs=0))

    def _get_cached[T](
        self, compute: Callable[[MemoryPlanner, ModelShape], T], shape: ModelShape
    ) -> T:
        result: T | None = self._cache.get((compute, shape))
        if result is None:
            if len(self._cache) >= MAX_CACHE_ENTRIES:
                self._cache.clear()
            result = self._cache[compute, shape] = compute(self, shape)
        return result

    def _compute_min_bytes(self, shape: ModelShape, block_size: int = 1) -> int:
        width = pad_to_lanes(shape.n_outputs)
        summary_bytes = max(
            int(self.params.budget * SUMMARY_FRACTION),
            SparseLinearModel.get_min_bytes(shape.n_classes),
        )
        return (
            summary_bytes * shape.has_tokens
            + RegressionHead.get_min_bytes(width) * (self.params.task == "regression")
            + FeatureTransformer.get_min_bytes(shape.n_inputs, shape.n_categorical)
            + FeatureImportanceTracker.get_min_bytes(width, shape.n_classes, block_size)
            + self.params.get_min_bytes(width, shape.n_classes, block_size)
        )

    def _compute_max_outputs(self, shape: ModelShape) -> int:
        budget = self.params.budget
        return LANES * bisect_right(
            range(LANES, budget, LANES),
            budget * MAX_ENCODING_FRACTION,
            key=lambda n_outputs: self._compute_min_bytes(shape._replace(n_outputs=n_outputs)),
        )

    def _compute_limits(self, shape: ModelShape) -> MemoryLimits:
        budget, width = self.params.budget, pad_to_lanes(max(shape.n_inputs, shape.n_outputs))
        row_bytes = 16 * width + 4 * pad_to_lanes(shape.n_classes) * self.params.n_class_vectors
        if self.params.uses_hashed_features:
            row_bytes += HASHED_BYTES_PER_INPUT * (shape.n_inputs - shape.n_hashed_only_inputs)
        chunk_size = max(1, min(MAX_CHUNK_ROWS, int(budget * CHUNK_FRACTION / row_bytes)))
        stored_width = pad_to_lanes(
            max(shape.n_inputs - shape.n_hashed_only_inputs, shape.n_outputs)
        )
        max_block_size = min(
            BLOCK_ROWS, chunk_size, budget // (MIN_BLOCKS_PER_BUDGET * 4 * stored_width)
        )
        free_bytes = budget * MAX_MINIMUM_FRACTION - (min_bytes := self._compute_min_bytes(shape))
        block_size = 1 + bisect_right(
            range(2, max_block_size + 1),
            min_bytes + min(budget * BLOCK_STORAGE_FRACTION, free_bytes / 2),
            key=lambda size: self._compute_min_bytes(shape, size),
        )
        min_fraction = self._compute_min_bytes(shape, block_size) / budget
        factor = max(0, MAX_MINIMUM_FRACTION - min_fraction) / LEARNER_FRACTION
        return MemoryLimits(
            factor if min_fraction > HEADROOM_FRACTION else 1, block_size, chunk_size
        )
