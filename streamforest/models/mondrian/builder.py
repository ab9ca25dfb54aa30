"""Batch sampling of a Mondrian tree or subtree. `rows` are indices into the window's samples."""

from typing import NamedTuple

import numpy as np

from streamforest.models.base import Samples
from streamforest.models.mondrian.tree import (
    IS_FULL,
    NODE_COUNT,
    MondrianProcess,
    MondrianTree,
    allocate_children,
    can_split,
    get_parent_time,
    get_tree,
    sample_feature,
    set_box,
)
from streamforest.models.numerics.arrays import LANES, Float32Array, Int32Array, NodeIndex
from streamforest.models.numerics.jit import jit_inline, jit_noinline, kernel
from streamforest.models.numerics.linalg import add_scaled, dot, fill_zeros, sum_vector
from streamforest.models.numerics.rng import exponential, sample_threshold
from streamforest.models.numerics.simd import load, store
from streamforest.models.task import (
    MIN_REGRESSION_SPLIT,
    LabelArray,
    add_label,
    get_total_weight,
    select_by_task,
)
from streamforest.models.tree.nodes import (
    ROOT,
    find_bounds,
    is_leaf,
    make_leaf,
    make_split,
    partition_indices,
)
from streamforest.models.window import NO_ROW

MAX_PURITY_ROWS = 128
"""Larger nodes score candidate splits on an evenly spaced subsample of about this size."""

EPSILON = 1e-30

type Split = tuple[int, np.float32]  # Feature and threshold.


class MondrianBuffers(NamedTuple):
    """Scratch arrays for building and extending one tree."""

    rows: Int32Array
    temp_indices: Int32Array
    stack: Int32Array  # (node, start, stop) of each pending subtree
    distances: Float32Array
    lower: Float32Array
    upper: Float32Array
    side_lengths: Float32Array


@kernel
def allocate_buffers(n_rows: int, width: int) -> MondrianBuffers:
    indices, box = np.empty((2, n_rows), np.int32), np.empty((3, width), np.float32)
    stack, distances = np.empty((n_rows, 3), np.int32), np.empty(n_rows, np.float32)
    return MondrianBuffers(indices[0], indices[1], stack, distances, box[0], box[1], box[2])


@kernel
def rebuild_tree(
    trees: MondrianTree, index: int, window: Samples, rows: Int32Array, process: MondrianProcess
) -> None:
    """Replace a tree with a new one sampled from `rows`, which are in arrival order."""
    tree = get_tree(trees, index)
    buffers = allocate_buffers(len(rows), window.features.shape[1])
    for position, row in enumerate(rows):
        buffers.rows[position] = row
    tree.header[NODE_COUNT], tree.header[IS_FULL] = 1, False
    sample_subtree(tree, ROOT, len(rows), window, process, buffers)


@jit_noinline
def sample_subtree(
    tree: MondrianTree,
    root: NodeIndex,
    n_rows: int,
    window: Samples,
    process: MondrianProcess,
    buffers: MondrianBuffers,
) -> None:
    """Sample the subtree at `root` from `buffers.rows[:n_rows]`."""
    first_new_node, stack = tree.header[NODE_COUNT], buffers.stack
    depth = _push(stack, 0, root, 0, n_rows)
    while depth:
        depth -= 1
        node, start, stop = stack[depth, 0], stack[depth, 1], stack[depth, 2]
        rows = buffers.rows[start:stop]
        if _sample_node(tree, node, rows, window, process, buffers):
            split = tree.nodes[node]
            values = window.features[:, split.feature]
            middle = start + partition_indices(values, split.threshold, rows, buffers.temp_indices)
            depth = _push(stack, depth, split.left + 1, middle, stop)
            depth = _push(stack, depth, split.left, start, middle)
    for node in range(tree.header[NODE_COUNT] - 1, first_new_node - 1, -1):
        _sum_child_counts(tree, node)
    _sum_child_counts(tree, root)


@jit_inline
def _sample_node(
    tree: MondrianTree,
    node: NodeIndex,
    rows: Int32Array,
    window: Samples,
    process: MondrianProcess,
    buffers: MondrianBuffers,
) -> bool:
    """Set the node's box, then make it a split (returns `True`) or a leaf."""
    lower, upper, side_lengths = buffers.lower, buffers.upper, buffers.side_lengths
    find_bounds(window.features, rows, lower, upper)
    set_box(tree.boxes[node], lower, upper)
    tree.list_head[node] = NO_ROW
    if _is_paused(window.labels, rows):
        for row in rows:
            tree.list_next[row], tree.list_head[node] = tree.list_head[node], row
    else:
        for offset in range(0, len(side_lengths), LANES):
            extents = load(upper, offset) - load(lower, offset)
            store(side_lengths, offset, extents * load(process.scales, offset))
        rate = sum_vector(side_lengths)
        split_time = np.float32(get_parent_time(tree, node) + exponential(tree.generator) / rate)
        if split_time < process.lifetime and can_split(tree):
            feature, threshold = _choose_split(tree, rows, window, process, buffers, rate)
            make_split(tree.nodes, node, feature, threshold, allocate_children(tree))
            tree.split_times[node] = split_time
            return True
    make_leaf(tree.nodes, node)
    tree.split_times[node] = process.lifetime
    fill_zeros(tree.counts[node])
    for row in rows:
        add_label(window.labels[row], window.weights[row], tree.counts[node])
    return False


@jit_inline
def _choose_split(
    tree: MondrianTree,
    rows: Int32Array,
    window: Samples,
    process: MondrianProcess,
    buffers: MondrianBuffers,
    rate: float,
) -> Split:
    """Draw `process.n_candidates` splits and return the one with the purest children."""
    best_split = _sample_split(tree, buffers, rate)
    if process.n_candidates == 1 or len(rows) == 2:
        return best_split
    # The counts of the children, which are not allocated yet, serve as a buffer.
    counts = tree.counts[tree.header[NODE_COUNT] : tree.header[NODE_COUNT] + 2]
    best_purity = _compute_purity(best_split, rows, window, counts)
    for _ in range(process.n_candidates - 1):
        split = _sample_split(tree, buffers, rate)
        purity = _compute_purity(split, rows, window, counts)
        if purity > best_purity:
            best_split, best_purity = split, purity
    return best_split


@jit_inline
def _sample_split(tree: MondrianTree, buffers: MondrianBuffers, rate: float) -> Split:
    feature = sample_feature(buffers.side_lengths, rate, tree.generator)
    return feature, sample_threshold(tree.generator, buffers.lower[feature], buffers.upper[feature])


@jit_inline
def _compute_purity(split: Split, rows: Int32Array, window: Samples, counts: Float32Array) -> float:
    """Gini purity times sample weight, summed over both children. It also ranks variances."""
    feature, threshold = np.uint32(split[0]), split[1]
    left, right = counts[0], counts[1]
    fill_zeros(left)
    fill_zeros(right)
    for index in range(0, len(rows), 1 + len(rows) // MAX_PURITY_ROWS):
        row = np.uint32(rows[np.uint32(index)])
        side = np.uint32(window.features[row, feature] > threshold)
        add_label(window.labels[row], window.weights[row], counts[side])
    left_purity = dot(left, left) / max(get_total_weight(window.labels, left), EPSILON)
    return left_purity + dot(right, right) / max(get_total_weight(window.labels, right), EPSILON)


@jit_inline
def _is_pure(labels: LabelArray, rows: Int32Array) -> bool:
    index = len(rows) - 1
    while index and labels[rows[index]] == labels[rows[0]]:
        index -= 1
    return index == 0


@jit_inline
def _is_small_or_pure(labels: LabelArray, rows: Int32Array) -> bool:
    """A regression leaf pauses until it has enough rows (Lakshminarayanan et al., 2016)."""
    return len(rows) < MIN_REGRESSION_SPLIT or _is_pure(labels, rows)


_is_paused = select_by_task(_is_pure, _is_small_or_pure)


@jit_inline
def _sum_child_counts(tree: MondrianTree, node: NodeIndex) -> None:
    if not is_leaf(tree.nodes[node]):
        left = tree.nodes[node].left
        fill_zeros(tree.counts[node])
        add_scaled(tree.counts[node], tree.counts[left], 1)
        add_scaled(tree.counts[node], tree.counts[left + 1], 1)


@jit_inline
def _push(stack: Int32Array, depth: int, node: NodeIndex, start: int, stop: int) -> int:
    stack[depth, 0], stack[depth, 1], stack[depth, 2] = node, start, stop
    return depth + 1
