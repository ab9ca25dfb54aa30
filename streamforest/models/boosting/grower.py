"""Best-first growth of one regression tree from histograms, as in LightGBM (Ke et al., 2017)."""

from typing import NamedTuple

import numpy as np

from streamforest.models.boosting.binning import BinnedRows
from streamforest.models.numerics.arrays import (
    LANES,
    Float32Array,
    Int32Array,
    NodeIndex,
    StructuredArray,
    StructuredScalar,
)
from streamforest.models.numerics.jit import jit_inline, jit_noinline, kernel
from streamforest.models.numerics.linalg import fill_zeros
from streamforest.models.numerics.simd import broadcast, load, maximum, minimum, reduce_max, store
from streamforest.models.task import N_MOMENTS, TOTAL_WEIGHT, WEIGHTED_SUM
from streamforest.models.tree.nodes import ROOT, make_leaf, make_split, partition_indices

MIN_LEAF_WEIGHT = 2.5  # The mean sample weight is 1.

# A node's range of `GrowerBuffers.indices`, its moments, and its best split.
NODE_STATE = np.dtype(
    [
        ("start", np.int32),
        ("stop", np.int32),
        ("weighted_sum", np.float32),
        ("weight", np.float32),
        ("gain", np.float32),
        ("bin", np.int32),
    ]
)


class GrowerBuffers(NamedTuple):
    moments: Float32Array  # [row, moment]: the weighted residual and the weight
    indices: Int32Array  # The rows to grow the tree on, which it partitions by leaf.
    temp_indices: Int32Array
    states: StructuredArray  # [node]
    histogram: Float32Array  # [bin and moment], interleaved so that a row updates one cache line
    side_moments: Float32Array  # [node, moment, bin]: of the split's side without the default bin
    gains: Float32Array  # [bin]


@kernel
def allocate_buffers(n_rows: int, n_nodes: int, n_bins: int) -> GrowerBuffers:
    size = (n_bins // LANES + 1) * LANES
    return GrowerBuffers(
        np.empty((n_rows, N_MOMENTS), np.float32),
        np.empty(n_rows, np.int32),
        np.empty(n_rows, np.int32),
        np.empty(n_nodes, NODE_STATE),
        np.empty(N_MOMENTS * size, np.float32),
        np.zeros((n_nodes, N_MOMENTS, size), np.float32),
        np.empty(size, np.float32),
    )


@jit_noinline
def grow_tree(
    nodes: StructuredArray,
    features: Float32Array,
    binned: BinnedRows,
    n_rows: np.uint64,
    l2_penalty: np.float32,
    buffers: GrowerBuffers,
) -> int:
    """Fill `nodes` and `buffers.states` from `buffers.indices[:n_rows]`. Return the node count."""
    states, n_nodes = buffers.states, 1
    nodes[ROOT].parent, states[ROOT].start, states[ROOT].stop = ROOT, 0, n_rows
    make_leaf(nodes, ROOT)
    _sum_moments(binned, n_nodes - 1, buffers)
    _find_split(n_nodes - 1, l2_penalty, buffers)
    while n_nodes + 2 <= len(nodes):
        node = 0
        for other in range(n_nodes):
            node = other if states[other].gain > states[node].gain else node
        parent, left, right = states[node], n_nodes, n_nodes + 1
        if parent.gain <= 0:
            break
        split, indices = binned.bins[parent.bin], buffers.indices[parent.start : parent.stop]
        values, parent.gain = features[:, split.feature], 0
        n_left = partition_indices(values, split.threshold, indices, buffers.temp_indices)
        make_split(nodes, node, split.feature, split.threshold, left)
        states[left].start, states[left].stop = parent.start, parent.start + n_left
        states[right].start, states[right].stop = parent.start + n_left, parent.stop
        smaller, larger = (left, right) if 2 * n_left < len(indices) else (right, left)
        _sum_moments(binned, smaller, buffers)
        _subtract_moments(node, smaller, larger, buffers)
        for child in range(left, right + 1):
            make_leaf(nodes, child)
            _find_split(child, l2_penalty, buffers)
        n_nodes += 2
    return n_nodes


@jit_inline
def compute_leaf_value(state: StructuredScalar, l2_penalty: np.float32) -> np.float32:
    return np.float32(state.weighted_sum / (state.weight + l2_penalty))


@jit_noinline
def _sum_moments(binned: BinnedRows, node: NodeIndex, buffers: GrowerBuffers) -> None:
    """Compute the node's moments and `side_moments` from its rows."""
    state, histogram = buffers.states[node], buffers.histogram
    fill_zeros(histogram)
    total_sum = total_weight = np.float32(0)
    for index in buffers.indices[state.start : state.stop]:
        row = np.uint64(index)
        value, weight = buffers.moments[row, WEIGHTED_SUM], buffers.moments[row, TOTAL_WEIGHT]
        total_sum, total_weight = total_sum + value, total_weight + weight
        for position in range(binned.offsets[row], binned.offsets[row + np.uint64(1)]):
            slot = np.uint64(N_MOMENTS) * binned.entries[np.uint32(position)]
            histogram[slot] += value
            histogram[slot + np.uint64(TOTAL_WEIGHT)] += weight
    state.weighted_sum, state.weight = total_sum, total_weight
    side_sum = side_weight = np.float32(0)
    sums, weights = (
        buffers.side_moments[node, WEIGHTED_SUM],
        buffers.side_moments[node, TOTAL_WEIGHT],
    )
    for index in range(len(binned.bins)):
        carry = binned.bins[index].extends_previous
        side_sum = sums[index] = carry * side_sum + histogram[N_MOMENTS * index]
        side_weight = weights[index] = carry * side_weight + histogram[N_MOMENTS * index + 1]


@jit_inline
def _subtract_moments(parent: int, child: int, sibling: int, buffers: GrowerBuffers) -> None:
    """Derive the moments of `sibling`, so that only the smaller child's rows are read."""
    states, sides = buffers.states, buffers.side_moments
    states[sibling].weighted_sum = states[parent].weighted_sum - states[child].weighted_sum
    states[sibling].weight = max(states[parent].weight - states[child].weight, 0)
    for moment in range(N_MOMENTS):
        for offset in range(0, sides.shape[2], LANES):
            rest = load(sides[parent, moment], offset) - load(sides[child, moment], offset)
            store(sides[sibling, moment], offset, rest)


@jit_noinline
def _find_split(node: NodeIndex, l2_penalty: np.float32, buffers: GrowerBuffers) -> None:
    """Set the node's `gain` and `bin`. The gain is not positive if no split is allowed."""
    state, sides, best_scores = buffers.states[node], buffers.side_moments[node], broadcast(0)
    for offset in range(0, len(buffers.gains), LANES):
        sums, weights = load(sides[WEIGHTED_SUM], offset), load(sides[TOTAL_WEIGHT], offset)
        other_sums, other_weights = state.weighted_sum - sums, state.weight - weights
        scores = sums * sums / (maximum(weights, 0) + l2_penalty)
        scores += other_sums * other_sums / (maximum(other_weights, 0) + l2_penalty)
        scores *= minimum(weights, other_weights) > MIN_LEAF_WEIGHT
        store(buffers.gains, offset, scores)
        best_scores = maximum(best_scores, scores)
    best_score, best_bin = reduce_max(best_scores), 0
    while buffers.gains[best_bin] < best_score:
        best_bin += 1
    state.gain = best_score - state.weighted_sum * compute_leaf_value(state, l2_penalty)
    state.bin = best_bin
