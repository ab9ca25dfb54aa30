"""Online extension of Mondrian trees, which preserves the distribution of batch sampling."""

from typing import Any

import numpy as np

from streamforest.models.base import Samples
from streamforest.models.mondrian.builder import MondrianBuffers, allocate_buffers, sample_subtree
from streamforest.models.mondrian.tree import (
    BOX_SCALE,
    LOWER,
    UPPER,
    MondrianProcess,
    MondrianTree,
    allocate_children,
    can_split,
    compute_box_distance,
    extend_box,
    get_excess,
    get_parent_time,
    get_tree,
    sample_feature,
    set_box,
)
from streamforest.models.numerics.arrays import LANES, Float32Array, NodeIndex
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.numerics.linalg import fill_zeros, sum_vector
from streamforest.models.numerics.rng import exponential, sample_threshold
from streamforest.models.numerics.simd import load, store
from streamforest.models.task import Label, add_label, select_by_task
from streamforest.models.tree.nodes import (
    ROOT,
    find_leaf,
    find_leaves,
    is_leaf,
    make_leaf,
    make_split,
    select_child,
)
from streamforest.models.window import NO_ROW


@kernel
def extend_trees(
    trees: MondrianTree,
    indices: Any,
    window: Samples,
    start: int,
    end: int,
    process: MondrianProcess,
) -> None:
    """Add window rows `start:end` to the trees at `indices`."""
    buffers = allocate_buffers(max(end, trees.nodes.shape[1]) + 1, window.features.shape[1])
    leaves = np.empty(end - start, np.int32)
    for index in indices:
        tree = get_tree(trees, index)
        find_leaves(tree.nodes, window.features[start:end], leaves)
        for row in range(start, end):
            _add_row(tree, np.uint32(leaves[row - start]), window, row, process, buffers)


@jit_inline
def _add_row(
    tree: MondrianTree,
    leaf_hint: np.uint32,
    window: Samples,
    row: int,
    process: MondrianProcess,
    buffers: MondrianBuffers,
) -> None:
    """`leaf_hint` is the row's leaf from before the earlier rows of its batch were added."""
    x, label, weight = window.features[row], window.labels[row], window.weights[row]
    n_outside = _trace_path(tree, leaf_hint, x, process.scales, buffers)
    path, distances = buffers.temp_indices, buffers.distances
    leaf = np.uint32(path[0])
    if n_outside == 0 or path[n_outside - 1] != ROOT:
        _propagate_label(label, weight, tree, np.uint32(path[n_outside]), process.table_weight)

    # The exponential distribution is memoryless, so one draw covers the whole descent.
    needs_draw = n_outside > 1 or tree.list_head[leaf] == NO_ROW
    remaining_hazard = exponential(tree.generator) if needs_draw else 0.0
    for height in range(n_outside - 1, -1, -1):
        node, rate = np.uint32(path[height]), distances[height]
        parent_time, node_time = get_parent_time(tree, node), tree.split_times[node]
        hazard = rate * (node_time - parent_time)
        if remaining_hazard < hazard and tree.list_head[node] == NO_ROW and can_split(tree):
            _insert_parent(tree, node, window, row, process, buffers.side_lengths)
            split_time = np.float32(parent_time + remaining_hazard / rate)
            tree.split_times[node] = min(split_time, node_time)
            return
        remaining_hazard = max(remaining_hazard - hazard, 0)
        extend_box(tree.boxes[node], x)
        add_label(label, weight, tree.counts[node])

    previous_row = tree.list_head[leaf]
    if previous_row != NO_ROW:
        tree.list_next[row], tree.list_head[leaf] = previous_row, row
        if window.labels[previous_row] != label:  # A second label may unpause the leaf.
            n_rows = _collect_leaf_rows(tree, leaf, buffers)
            sample_subtree(tree, np.int64(leaf), n_rows, window, process, buffers)


@jit_inline
def _trace_path(
    tree: MondrianTree,
    node: np.uint32,
    x: Float32Array,
    scales: Float32Array,
    buffers: MondrianBuffers,
) -> int:
    """Record the path from the leaf of `x`, below `node`, up to the first box that contains `x`.

    Boxes are nested, so all higher ones contain it too. Returns the number of boxes that do not.
    """
    path, distances = buffers.temp_indices, buffers.distances
    node, n_outside = find_leaf(tree.nodes, node, x), 0
    while True:
        path[n_outside] = node
        distances[n_outside] = compute_box_distance(tree.boxes[node], x, scales)
        if distances[n_outside] == 0:
            return n_outside
        n_outside += 1
        if node == ROOT:
            return n_outside
        parent = tree.nodes[node].parent
        if select_child(tree.nodes[parent], x) == node:
            node = parent
        else:  # A newly inserted split routes `x` to the other child.
            node, n_outside = find_leaf(tree.nodes, parent, x), 0


@jit_inline
def _propagate_count(
    label: Label, weight: float, tree: MondrianTree, node: np.uint32, table_weight: float
) -> None:
    add_label(label, weight, tree.counts[node])
    while node != ROOT and tree.counts[tree.nodes[node].parent, np.uint32(label)] < table_weight:
        node = tree.nodes[node].parent
        add_label(label, weight, tree.counts[node])


@jit_inline
def _propagate_target(
    label: Label, weight: float, tree: MondrianTree, node: np.uint32, table_weight: float
) -> None:
    add_label(label, weight, tree.counts[node])
    while node != ROOT:
        node = tree.nodes[node].parent
        add_label(label, weight, tree.counts[node])


_propagate_label = select_by_task(_propagate_count, _propagate_target)


@jit_inline
def _collect_leaf_rows(tree: MondrianTree, leaf: NodeIndex, buffers: MondrianBuffers) -> int:
    """Copy a paused leaf's rows to `buffers.rows`, oldest first, and return their count."""
    n_rows, row = 0, tree.list_head[leaf]
    while row != NO_ROW:
        buffers.temp_indices[n_rows] = row
        n_rows, row = n_rows + 1, tree.list_next[row]
    for index in range(n_rows):
        buffers.rows[index] = buffers.temp_indices[n_rows - 1 - index]
    return n_rows


@jit_inline
def _insert_parent(
    tree: MondrianTree,
    node: NodeIndex,
    window: Samples,
    row: int,
    process: MondrianProcess,
    excess: Float32Array,
) -> None:
    """Replace `node` with a split between its subtree and a new leaf for `row`."""
    x, box = window.features[row], tree.boxes[node]
    for offset in range(0, len(x), LANES):
        store(excess, offset, get_excess(box, x, process.scales, offset))
    feature = sample_feature(excess, sum_vector(excess), tree.generator)
    lower = np.float32(box[LOWER, feature] / BOX_SCALE)
    upper = np.float32(box[UPPER, feature] / BOX_SCALE)
    left = allocate_children(tree)
    if x[feature] > upper:
        threshold = sample_threshold(tree.generator, upper, x[feature])
        subtree, leaf = left, left + 1
    else:
        threshold = sample_threshold(tree.generator, x[feature], lower)
        subtree, leaf = left + 1, left
    _move_node(tree, node, subtree)

    make_leaf(tree.nodes, leaf)
    set_box(tree.boxes[leaf], x, x)
    fill_zeros(tree.counts[leaf])
    add_label(window.labels[row], window.weights[row], tree.counts[leaf])
    tree.split_times[leaf], tree.list_head[leaf] = process.lifetime, row

    make_split(tree.nodes, node, feature, threshold, left)
    extend_box(box, x)
    add_label(window.labels[row], window.weights[row], tree.counts[node])


@jit_inline
def _move_node(tree: MondrianTree, source: NodeIndex, target: NodeIndex) -> None:
    node = tree.nodes[source]
    if is_leaf(node):
        make_leaf(tree.nodes, target)
    else:
        make_split(tree.nodes, target, node.feature, node.threshold, node.left)
    tree.split_times[target] = tree.split_times[source]
    tree.list_head[target] = tree.list_head[source]
    for offset in range(0, tree.boxes.shape[2], LANES):
        store(tree.boxes[target, LOWER], offset, load(tree.boxes[source, LOWER], offset))
        store(tree.boxes[target, UPPER], offset, load(tree.boxes[source, UPPER], offset))
    for offset in range(0, tree.counts.shape[1], LANES):
        store(tree.counts[target], offset, load(tree.counts[source], offset))
