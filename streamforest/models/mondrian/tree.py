"""Array layout of Mondrian trees, and geometry of their bounding boxes.

`x` is one padded feature vector. All distances are L1, weighted by the process's `scales`.
"""

from typing import NamedTuple

import numpy as np

from streamforest.models.numerics import simd
from streamforest.models.numerics.arrays import (
    LANES,
    Float32Array,
    Int32Array,
    NodeIndex,
    StructuredArray,
    aligned_zeros,
    pad_to_lanes,
    resize_array,
)
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.numerics.rng import Generator, uniform
from streamforest.models.numerics.simd import Lanes, load, maximum, minimum, reduce_sum, store
from streamforest.models.state import check_finite, check_range, check_state, stored
from streamforest.models.task import TOTAL_WEIGHT, Task
from streamforest.models.tree.builder import NODE
from streamforest.models.tree.nodes import ROOT, check_tree_structure
from streamforest.models.window import NO_ROW

BOX_SCALE = 1024
"""Boxes dominate a tree's memory, so their bounds are int16, rounded outward to 1 / BOX_SCALE.

Thresholds are exact and leaves are split from their samples, so closer samples remain separable.
"""

LOWER, UPPER = 0, 1
NODE_COUNT, IS_FULL = 0, 1
MAX_SHARPNESS = 3


@stored("lifetime", "gamma", "n_candidates", "sharpness", "scales", "table_weight")
class MondrianProcess(NamedTuple):
    """Parameters of the Mondrian process and of the smoothing of its predictions."""

    scales: Float32Array  # [feature]: the side length of one unit
    lifetime: float
    gamma: float
    table_weight: float  # The largest sample weight; generalizes the paper's 1 in min(count, 1).
    n_candidates: int = 1  # Each split is the purest of this many draws.
    sharpness: int = 0  # A tree's vote is divided by this power of the distance to its leaf.


@stored("generator", "nodes", "boxes", "counts", "header", "split_times", "list_head", "list_next")
class MondrianTree(NamedTuple):
    """The arrays of one tree or, with a leading axis, of many.

    A paused leaf (one with a single label or, in regression, few rows) has a linked list of its
    window rows, newest first. In regression, `counts` holds each node's moments.
    """

    header: Int32Array  # [NODE_COUNT], [IS_FULL]; a whole cache line, to avoid false sharing
    generator: Generator
    nodes: StructuredArray
    split_times: Float32Array  # [node]
    boxes: StructuredArray  # [node, LOWER or UPPER, feature]
    counts: Float32Array  # [node, class]: sample weight; internal nodes may stop at `table_weight`
    list_head: Int32Array  # [node]: NO_ROW unless the node is a paused leaf
    list_next: Int32Array  # [row]


def create_empty_trees(generators: StructuredArray) -> MondrianTree:
    n_trees = len(generators)
    return MondrianTree(
        header=aligned_zeros((n_trees, 16), np.int32),
        generator=generators,
        nodes=aligned_zeros((n_trees, 0), NODE),
        split_times=aligned_zeros((n_trees, 0)),
        boxes=aligned_zeros((n_trees, 0, 2, 0), np.int16),
        counts=aligned_zeros((n_trees, 0, pad_to_lanes(0))),
        list_head=aligned_zeros((n_trees, 0), np.int32),
        list_next=aligned_zeros((n_trees, 0), np.int32),
    )


def get_node_bytes(width: int, n_classes: int) -> int:
    return NODE.itemsize + 8 + 4 * width + 4 * pad_to_lanes(n_classes)


def resize_trees(
    trees: MondrianTree, n_nodes: int, n_rows: int, width: int, n_classes: int
) -> MondrianTree:
    n_trees, n_lanes = len(trees.header), pad_to_lanes(n_classes)
    current_shapes = trees.boxes.shape, trees.counts.shape[2], trees.list_next.shape[1]
    if current_shapes == ((n_trees, n_nodes, 2, width), n_lanes, n_rows):
        return trees
    return trees._replace(
        nodes=resize_array(trees.nodes, n_trees, n_nodes),
        split_times=resize_array(trees.split_times, n_trees, n_nodes),
        boxes=resize_array(trees.boxes, n_trees, n_nodes, 2, width),
        counts=resize_array(trees.counts, n_trees, n_nodes, n_lanes),
        list_head=resize_array(trees.list_head, n_trees, n_nodes),
        list_next=resize_array(trees.list_next, n_trees, n_rows),
    )


def check_trees(trees: MondrianTree, window_end: int, task: Task) -> None:
    check_range("node counts", trees.header[:, NODE_COUNT], trees.nodes.shape[1] + 1)
    n_rows = trees.list_next.shape[1]
    check_state(window_end <= n_rows, "window_end <= n_rows", window_end=window_end, n_rows=n_rows)
    for tree in map(MondrianTree._make, zip(*trees, strict=True)):
        n_nodes = tree.header[NODE_COUNT]
        check_tree_structure(tree.nodes[:n_nodes], tree.boxes.shape[2])
        check_finite("counts", counts := tree.counts[:n_nodes])
        weights = counts[:, [TOTAL_WEIGHT]] if task == "regression" else counts
        check_range("counts", weights, np.inf)
        check_state(weights.any(axis=1).all(), "positive counts in every node")
        check_state((tree.split_times[:n_nodes] >= 0).all(), "split_times >= 0")
        check_range("list_head", tree.list_head[:n_nodes], window_end, NO_ROW)
        check_range("list_next", tree.list_next[:window_end], np.arange(window_end), NO_ROW)


@kernel
def get_tree(trees: MondrianTree, index: int) -> MondrianTree:
    return MondrianTree(
        trees.header[index],
        trees.generator[index],
        trees.nodes[index],
        trees.split_times[index],
        trees.boxes[index],
        trees.counts[index],
        trees.list_head[index],
        trees.list_next[index],
    )


@jit_inline
def get_parent_time(tree: MondrianTree, node: NodeIndex) -> np.float32:
    return np.float32(0) if node == ROOT else tree.split_times[tree.nodes[node].parent]


@jit_inline
def can_split(tree: MondrianTree) -> bool:
    """Whether two more nodes fit. If not, the tree stays valid and is flagged for a rebuild."""
    if tree.header[NODE_COUNT] + 2 > len(tree.nodes):
        tree.header[IS_FULL] = True
        return False
    return True


@jit_inline
def allocate_children(tree: MondrianTree) -> int:
    tree.header[NODE_COUNT] += 2
    return int(tree.header[NODE_COUNT] - 2)


@jit_inline
def set_box(box: StructuredArray, lower: Float32Array, upper: Float32Array) -> None:
    for offset in range(0, len(lower), LANES):
        store(box[LOWER], offset, simd.floor(load(lower, offset) * BOX_SCALE))
        store(box[UPPER], offset, simd.ceil(load(upper, offset) * BOX_SCALE))


@jit_inline
def extend_box(box: StructuredArray, x: Float32Array) -> None:
    for offset in range(0, len(x), LANES):
        values = load(x, offset) * BOX_SCALE
        store(box[LOWER], offset, minimum(load(box[LOWER], offset), simd.floor(values)))
        store(box[UPPER], offset, maximum(load(box[UPPER], offset), simd.ceil(values)))


@jit_inline
def get_excess(box: StructuredArray, x: Float32Array, scales: Float32Array, offset: int) -> Lanes:
    """The distance of `x` outside `box`, times `BOX_SCALE`, for `LANES` features from `offset`."""
    values = load(x, offset) * BOX_SCALE
    excess = maximum(load(box[LOWER], offset) - values, values - load(box[UPPER], offset))
    return maximum(excess, 0) * load(scales, offset)


@jit_inline
def compute_box_distance(box: StructuredArray, x: Float32Array, scales: Float32Array) -> np.float32:
    sums = simd.broadcast(0)
    for offset in range(0, len(x), LANES):
        sums += get_excess(box, x, scales, offset)
    return np.float32(reduce_sum(sums)) * np.float32(1 / BOX_SCALE)


@jit_inline
def compute_max_distance(box: StructuredArray, x: Float32Array, scales: Float32Array) -> np.float32:
    """The distance from `x` to the farthest corner of `box`."""
    sums = simd.broadcast(0)
    for offset in range(0, len(x), LANES):
        values = load(x, offset) * BOX_SCALE
        distances = maximum(values - load(box[LOWER], offset), load(box[UPPER], offset) - values)
        sums += distances * load(scales, offset)
    return np.float32(reduce_sum(sums)) * np.float32(1 / BOX_SCALE)


@jit_inline
def compute_l1_distance(x: Float32Array, other: Float32Array, scales: Float32Array) -> np.float32:
    sums = simd.broadcast(0)
    for offset in range(0, len(x), LANES):
        sums += simd.absolute(load(x, offset) - load(other, offset)) * load(scales, offset)
    return np.float32(reduce_sum(sums))


@jit_inline
def sample_feature(lengths: Float32Array, total_length: float, generator: Generator) -> int:
    """Draw a feature with probability proportional to its length. One length must be positive."""
    remaining = uniform(generator) * total_length
    group_start = 0
    for offset in range(0, len(lengths), LANES):
        group_length = reduce_sum(load(lengths, offset))
        if group_length > 0:
            group_start = offset
            if remaining < group_length:
                break
            remaining -= group_length
    selected = group_start
    for feature in range(group_start, group_start + LANES):
        if lengths[feature] > 0:
            selected = feature
            remaining -= lengths[feature]
            if remaining < 0:
                break
    return selected
