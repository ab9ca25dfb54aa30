"""Gradient boosting (Friedman, 2001) of a Huber loss, on rows in arrival order.

Drift in the level of the target would dominate the residuals, and the trees would fit it with
whatever features happen to correlate. Each segment of consecutive rows therefore has a random
intercept, as in GPBoost (Sigrist, 2022), and the trees fit what the intercepts leave.
"""

import math
from typing import NamedTuple

import numpy as np

from streamforest.models.base import Samples
from streamforest.models.boosting.binning import BinnedRows
from streamforest.models.boosting.grower import allocate_buffers, compute_leaf_value, grow_tree
from streamforest.models.numerics.arrays import Float32Array, Int32Array, StructuredArray
from streamforest.models.numerics.jit import jit_inline, jit_noinline, kernel
from streamforest.models.numerics.rng import Generator, uniform
from streamforest.models.state import check_finite, check_range, check_shape, stored
from streamforest.models.task import TOTAL_WEIGHT, WEIGHTED_SUM
from streamforest.models.tree.builder import NODE
from streamforest.models.tree.nodes import (
    TRAVERSAL_BATCH_SIZE,
    check_tree_structure,
    find_leaves,
    find_sample_leaves,
)

SEGMENT_ROWS = 50
MIN_SEGMENTS = 3  # With fewer, the variance between segments cannot be estimated.
ROUNDS_PER_INTERCEPT_FIT = 4
HUBER_THRESHOLD = 4  # In standard deviations of the residuals.


@stored("nodes", "values", "node_counts")
class TreeSequence(NamedTuple):
    """Trees whose leaf values add up to a prediction."""

    nodes: StructuredArray  # [tree, node]
    values: Float32Array  # [tree, node]
    node_counts: Int32Array  # [tree]

    @classmethod
    def allocate(cls, n_trees: int, n_leaves: int) -> TreeSequence:
        shape = (n_trees, 2 * n_leaves - 1)
        return cls(np.zeros(shape, NODE), np.zeros(shape, np.float32), np.zeros(n_trees, np.int32))

    @staticmethod
    def get_tree_bytes(n_leaves: int) -> int:
        return (2 * n_leaves - 1) * (NODE.itemsize + 4) + 4

    def concatenate(self, other: TreeSequence) -> TreeSequence:
        return TreeSequence(*map(np.concatenate, zip(self, other, strict=True)))

    def validate_state(self, width: int, n_leaves: int) -> None:
        shape = (len(self.node_counts), 2 * n_leaves - 1)
        check_shape("nodes", self.nodes, shape)
        check_shape("values", self.values, shape)
        check_finite("values", self.values)
        check_range("node_counts", self.node_counts, 2 * n_leaves, start=1)
        for nodes, node_count in zip(self.nodes, self.node_counts, strict=True):
            check_tree_structure(nodes[:node_count], width)


class BoostingConfig(NamedTuple):
    learning_rate: float
    l2_penalty: float  # On leaf values, in units of the mean sample weight.
    half_age: float  # A row of this age is in half as many trees' samples as the newest row.
    sampling_rate: float  # That of the newest row.


@kernel
def boost_trees(
    trees: TreeSequence,
    samples: Samples,
    binned: BinnedRows,
    config: BoostingConfig,
    rng: Generator,
) -> float:
    """Fill `trees`, and return the intercept of the newest segment.

    `samples.labels` are the residuals, and are updated in place. The weights have a mean of 1.
    """
    features, residuals, weights = samples
    n_rows, l2_penalty, max_residual = len(residuals), np.float32(config.l2_penalty), 0.0
    buffers = allocate_buffers(n_rows, trees.nodes.shape[1], len(binned.bins))
    intercepts, leaves = np.empty(n_rows, np.float32), np.empty(n_rows, np.int32)
    for tree in range(len(trees.nodes)):
        if tree % ROUNDS_PER_INTERCEPT_FIT == 0:
            max_residual = HUBER_THRESHOLD * _fit_intercepts(residuals, weights, intercepts)
        n_drawn = np.uint64(0)
        for row in range(n_rows):
            residual = min(max(residuals[row] - intercepts[row], -max_residual), max_residual)
            buffers.moments[row, WEIGHTED_SUM] = weights[row] * residual
            buffers.moments[row, TOTAL_WEIGHT], buffers.indices[n_drawn] = weights[row], row
            draw = uniform(rng) * (config.half_age + n_rows - 1 - row)
            n_drawn += np.uint64(draw < config.sampling_rate * config.half_age)
        nodes, values = trees.nodes[tree], trees.values[tree]
        trees.node_counts[tree] = grow_tree(nodes, features, binned, n_drawn, l2_penalty, buffers)
        for node in range(trees.node_counts[tree]):
            values[node] = config.learning_rate * compute_leaf_value(
                buffers.states[node], l2_penalty
            )
        find_leaves(nodes, features, leaves)
        for row in range(n_rows):
            residuals[row] -= values[np.uint32(leaves[row])]
    _fit_intercepts(residuals, weights, intercepts)
    return float(intercepts[-1])


@jit_noinline
def _fit_intercepts(
    residuals: Float32Array, weights: Float32Array, intercepts: Float32Array
) -> float:
    """Fill `intercepts[row]` with its segment's mean, shrunk toward the overall mean.

    The shrinkage is James and Stein's, so it is nearly complete on a stationary stream. Returns
    the standard deviation within segments.
    """
    n_rows, n_segments = len(residuals), max(1, len(residuals) // SEGMENT_ROWS)
    mean, _ = _compute_mean(residuals, weights)
    between_squares = within_squares = 0.0
    for segment in range(n_segments):
        start, stop = segment * n_rows // n_segments, (segment + 1) * n_rows // n_segments
        segment_mean, weight = _compute_mean(residuals[start:stop], weights[start:stop])
        between_squares += weight * (segment_mean - mean) ** 2
        for row in range(np.uint32(start), np.uint32(stop)):
            intercepts[row] = segment_mean - mean
            within_squares += weights[row] * (residuals[row] - segment_mean) ** 2
    variance, factor = within_squares / max(1, n_rows - n_segments), 0.0
    if n_segments >= MIN_SEGMENTS and between_squares > variance * n_segments:
        factor = 1 - variance * n_segments / between_squares
    for row in range(n_rows):
        intercepts[row] = mean + factor * intercepts[row]
    return math.sqrt(variance)


@jit_inline
def _compute_mean(values: Float32Array, weights: Float32Array) -> tuple[float, float]:
    """Return the weighted mean and the total weight."""
    weighted_sum = total_weight = 0.0
    for row in range(len(values)):
        weighted_sum += np.float64(weights[row]) * values[row]
        total_weight += weights[row]
    return weighted_sum / total_weight, total_weight


@kernel
def sum_leaf_values(trees: TreeSequence, features: Float32Array) -> Float32Array:
    sums = np.zeros(len(features), np.float32)
    leaves = np.empty(max(len(features), len(trees.nodes)), np.int32)
    if len(features) < TRAVERSAL_BATCH_SIZE:
        for row in range(len(features)):
            find_sample_leaves(trees.nodes, features[row], leaves)
            for tree in range(len(trees.nodes)):
                sums[row] += trees.values[tree, np.uint32(leaves[tree])]
    else:
        for tree in range(len(trees.nodes)):
            find_leaves(trees.nodes[tree], features, leaves)
            for row in range(len(features)):
                sums[row] += trees.values[tree, np.uint32(leaves[row])]
    return sums
