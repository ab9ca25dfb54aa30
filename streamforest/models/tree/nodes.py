"""The node layout and the traversal that all tree types share.

The root is node 0, and a node's children are `left` and `left + 1`. A leaf routes every sample
back to itself, so traversal needs no branch to distinguish a leaf from a split.
"""

import numpy as np

from streamforest.models.numerics.arrays import (
    LANES,
    Float32Array,
    Int32Array,
    NodeIndex,
    StructuredArray,
    StructuredScalar,
)
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.numerics.simd import load, maximum, minimum, store
from streamforest.models.state import check_equal, check_range, check_state

ROOT = 0
TRAVERSAL_BATCH_SIZE = 16


@jit_inline
def is_leaf(node: StructuredScalar) -> bool:
    return bool(node.threshold == np.inf)


@jit_inline
def make_leaf(nodes: StructuredArray, node: NodeIndex) -> None:
    nodes[node].feature = 0
    nodes[node].threshold = np.inf
    nodes[node].left = node


@jit_inline
def make_split(
    nodes: StructuredArray, node: NodeIndex, feature: NodeIndex, threshold: np.float32, left: int
) -> None:
    nodes[node].feature = feature
    nodes[node].threshold = threshold
    nodes[node].left = left
    nodes[left].parent = nodes[left + 1].parent = node


@jit_inline
def select_child(node: StructuredScalar, sample: Float32Array) -> np.uint32:
    return np.uint32(node.left + (sample[node.feature] > node.threshold))


@jit_inline
def find_leaf(nodes: StructuredArray, node: np.uint32, sample: Float32Array) -> np.uint32:
    while not is_leaf(nodes[node]):
        node = select_child(nodes[node], sample)
    return node


@jit_inline
def find_leaves(nodes: StructuredArray, features: Float32Array, leaves: Int32Array) -> None:
    """Traverse one tree with batches of samples in lockstep, so that their cache misses overlap."""
    for start in range(0, len(features), TRAVERSAL_BATCH_SIZE):
        batch = features[start : start + TRAVERSAL_BATCH_SIZE]
        current_nodes = leaves[start : start + TRAVERSAL_BATCH_SIZE]
        for row in range(len(batch)):
            current_nodes[row] = ROOT
        has_moved = True
        while has_moved:
            has_moved = False
            for row in range(len(batch)):
                node = np.uint32(current_nodes[row])
                child = select_child(nodes[node], batch[row])
                current_nodes[row] = child
                has_moved |= child != node


@jit_inline
def find_sample_leaves(nodes: StructuredArray, sample: Float32Array, leaves: Int32Array) -> None:
    """Traverse all trees in lockstep with one sample, for inputs too small to fill a batch."""
    for tree in range(len(nodes)):
        leaves[tree] = ROOT
    has_moved = True
    while has_moved:
        has_moved = False
        for tree in range(len(nodes)):
            node = np.uint32(leaves[tree])
            child = select_child(nodes[tree, node], sample)
            leaves[tree] = child
            has_moved |= child != node


@kernel
def apply_trees(nodes: StructuredArray, features: Float32Array, leaves: Int32Array) -> None:
    """Fill `leaves[row, tree]` from `nodes[tree, node]`."""
    if len(features) < TRAVERSAL_BATCH_SIZE:
        for row in range(len(features)):
            find_sample_leaves(nodes, features[row], leaves[row])
        return
    tree_leaves = np.empty(len(features), np.int32)
    for tree in range(len(nodes)):
        find_leaves(nodes[tree], features, tree_leaves)
        for row in range(len(features)):
            leaves[row, tree] = tree_leaves[row]


def compute_leaves(nodes: StructuredArray, features: Float32Array) -> Int32Array:
    leaves = np.empty((len(features), len(nodes)), np.int32)
    apply_trees(nodes, features, leaves)
    return leaves


@jit_inline
def find_bounds(
    features: Float32Array, indices: Int32Array, lower: Float32Array, upper: Float32Array
) -> None:
    for offset in range(0, features.shape[1], LANES):
        low = high = load(features[indices[0]], offset)
        for row in indices:
            values = load(features[np.uint32(row)], offset)
            low, high = minimum(low, values), maximum(high, values)
        store(lower, offset, low)
        store(upper, offset, high)


@jit_inline
def partition_indices(
    values: Float32Array, threshold: np.float32, indices: Int32Array, buffer: Int32Array
) -> int:
    """Stably partition `indices` in place, left child first. Return the left child's size."""
    n_left = n_right = np.uint64(0)
    for row in indices:
        goes_right = values[np.uint32(row)] > threshold
        indices[n_left] = buffer[n_right] = row  # Writing both is cheaper than a branch.
        n_right += np.uint64(goes_right)
        n_left += np.uint64(not goes_right)
    for position in range(n_right):
        indices[n_left + position] = buffer[position]
    return np.int64(n_left)  # type: ignore[return-value]


def check_tree_structure(nodes: StructuredArray, width: int) -> None:
    """Check that `nodes` form one tree, so that traversal, down or up, terminates in bounds."""
    check_range("split features", nodes["feature"], width)
    node_ids, is_split = np.arange(len(nodes)), nodes["threshold"] != np.inf
    check_state((nodes["left"] == node_ids)[~is_split].all(), "each leaf to be its own child")
    splits, left = node_ids[is_split], nodes["left"][is_split]
    check_equal("node count", len(nodes), 2 * len(splits) + 1)
    check_range("left children", left, len(nodes) - 1, start=1)
    ancestors = np.where(node_ids == ROOT, ROOT, nodes["parent"])
    parents = ancestors[np.stack([left, left + 1])]
    check_state((parents == splits).all(), "parent links to match child links")
    for _ in range(len(nodes).bit_length()):  # Pointer jumping: each step doubles the distance.
        ancestors = ancestors[ancestors]
    check_state((ancestors == ROOT).all(), "each node to descend from the root")
