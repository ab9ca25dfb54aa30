"""Array layout of PDSRF's trees, with the index between their leaves and the window rows."""

from typing import NamedTuple

import numpy as np

from streamforest.models.base import Samples
from streamforest.models.numerics.arrays import (
    Float32Array,
    Int32Array,
    StructuredArray,
    aligned_zeros,
    pad_to_lanes,
    resize_array,
)
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.pdsrf import leaf_values
from streamforest.models.pdsrf.leaf_values import LEAF_VALUE, normalize_errors, score_leaf
from streamforest.models.state import check_range, check_shape, check_state, stored
from streamforest.models.task import Label, Task
from streamforest.models.tree.builder import NODE, build_tree
from streamforest.models.tree.extra_splitter import build_sparse_rows, create_extra_trees_splitter
from streamforest.models.tree.nodes import apply_trees, check_tree_structure, is_leaf
from streamforest.models.window import NO_ROW


@stored(
    "generators",
    "nodes",
    "leaves",
    "node_counts",
    "slot_counts",
    "list_head",
    "list_next",
    "leaf_values",
)
class PDSRFTrees(NamedTuple):
    """Each leaf has a linked list of its window rows, newest first."""

    node_counts: Int32Array  # [tree]
    slot_counts: Int32Array  # [tree]: the leaf value slots in use, at least the node count
    generators: StructuredArray  # [tree]
    nodes: StructuredArray  # [tree, node]
    leaf_values: StructuredArray  # [tree, slot] of LEAF_VALUE
    list_head: Int32Array  # [tree, node]
    list_next: Int32Array  # [tree, row]
    leaves: Int32Array  # [row, tree]

    @classmethod
    def create_empty(cls, generators: StructuredArray) -> PDSRFTrees:
        n_trees = len(generators)
        return cls(
            aligned_zeros((n_trees,), np.int32),
            aligned_zeros((n_trees,), np.int32),
            generators,
            aligned_zeros((n_trees, 0), NODE),
            aligned_zeros((n_trees, 0), LEAF_VALUE),
            aligned_zeros((n_trees, 0), np.int32),
            aligned_zeros((n_trees, 0), np.int32),
            aligned_zeros((0, pad_to_lanes(n_trees)), np.int32),
        )

    @staticmethod
    def get_row_bytes(n_trees: int) -> int:
        """The maximum memory per window row: two nodes per tree, plus its index entries."""
        return 2 * n_trees * (NODE.itemsize + LEAF_VALUE.itemsize + 4) + 16 * pad_to_lanes(n_trees)

    @staticmethod
    def get_index_bytes(n_trees: int) -> int:
        """The memory per allocated row, in `list_next` and `leaves`."""
        return 4 * (n_trees + pad_to_lanes(n_trees))

    def resize(self, n_nodes: int, n_rows: int) -> PDSRFTrees:
        n_trees = len(self.node_counts)
        if self.nodes.shape[1] == n_nodes and len(self.leaves) == n_rows:
            return self
        return self._replace(
            nodes=resize_array(self.nodes, n_trees, n_nodes),
            leaf_values=resize_array(self.leaf_values, n_trees, n_nodes),
            list_head=resize_array(self.list_head, n_trees, n_nodes),
            list_next=resize_array(self.list_next, n_trees, n_rows),
            leaves=resize_array(self.leaves, n_rows, pad_to_lanes(n_trees)),
        )

    def validate_state(self, width: int, n_classes: int, start: int, end: int, task: Task) -> None:
        (n_trees, n_nodes), n_rows = self.nodes.shape, len(self.leaves)
        check_shape("leaf values", self.leaf_values, (len(self.node_counts), n_nodes))
        check_shape("list_head", self.list_head, self.leaf_values.shape)
        check_shape("list_next", self.list_next, (n_trees, n_rows))
        check_shape("leaves", self.leaves, (n_rows, pad_to_lanes(n_trees)))
        check_shape("slot_counts", self.slot_counts, (n_trees,))
        check_range("slot_counts", self.slot_counts, n_nodes + 1, self.node_counts)
        check_range("node_counts", self.node_counts, n_nodes + 1)
        check_state(end <= n_rows, "window end <= n_rows", end=end, n_rows=n_rows)
        check_range("leaves", self.leaves[start:end, :n_trees], self.node_counts)
        is_used = np.arange(n_nodes) < self.node_counts[:, None]
        check_range("list_head", self.list_head[is_used], end, -np.inf)
        check_range("list_next", self.list_next[:, start:end], np.arange(start, end), -np.inf)
        for tree, node_count in enumerate(self.node_counts if end else []):
            nodes = self.nodes[tree, :node_count]
            check_tree_structure(nodes, width)
            values = self.leaf_values[tree, : self.slot_counts[tree]]
            leaves = np.flatnonzero(nodes["threshold"] == np.inf)
            leaf_values.check_leaf_values(values, leaves, n_classes, task)


@jit_inline
def _link_row(trees: PDSRFTrees, tree: int, row: int) -> None:
    leaf = trees.leaves[row, tree]
    trees.list_next[tree, row], trees.list_head[tree, leaf] = trees.list_head[tree, leaf], row


@kernel
def rebuild_tree(
    trees: PDSRFTrees,
    tree: int,
    window: Samples,
    rows: Int32Array,
    n_candidates: int,
    min_samples_split: int,
) -> int:
    """Replace `tree` with one built on `rows`: all window rows, sorted by label.

    Returns the new tree's slot count. If that exceeds the capacity, the old tree is kept.
    """
    nodes, sparse_rows = np.empty(2 * len(rows), NODE), build_sparse_rows(window, rows)
    splitter = create_extra_trees_splitter(n_candidates, window.features.shape[1], sparse_rows)
    partition = build_tree(nodes, window, rows, splitter, min_samples_split, trees.generators[tree])
    n_nodes = n_slots = len(partition.starts)
    values = np.zeros(len(nodes), LEAF_VALUE)
    for node in range(n_nodes):
        if is_leaf(nodes[node]):
            leaf_rows = partition.sample_indices[partition.starts[node] : partition.stops[node]]
            n_slots = leaf_values.fill_leaf(window, leaf_rows, values, node, n_slots)
    if n_slots > trees.nodes.shape[1]:
        return n_slots
    trees.node_counts[tree], trees.slot_counts[tree] = n_nodes, n_slots
    for slot in range(n_slots):
        trees.leaf_values[tree, slot] = values[slot]
    for node in range(n_nodes):
        trees.nodes[tree, node] = nodes[node]
        trees.list_head[tree, node] = NO_ROW
        if is_leaf(nodes[node]):
            for row in partition.sample_indices[partition.starts[node] : partition.stops[node]]:
                trees.leaves[row, tree] = node
    first_row = rows.min()
    for row in range(first_row, first_row + len(rows)):
        _link_row(trees, tree, row)
    return n_slots


@kernel
def link_rows(trees: PDSRFTrees, start: int, end: int) -> None:
    """Add window rows `start:end`, whose `leaves` are set, to the leaf lists."""
    for tree in range(len(trees.node_counts)):
        for row in range(start, end):
            _link_row(trees, tree, row)


@kernel
def link_provisional_row(
    trees: PDSRFTrees,
    window: Samples,
    row: int,
    features: Float32Array,
    label: Label,
    weight: float,
) -> None:
    """Index a row past the window's end. Proximity search needs its leaves, not its features."""
    window.labels[row], window.weights[row] = label, weight
    apply_trees(trees.nodes, features, trees.leaves[row : row + 1])
    link_rows(trees, row, row + 1)


@kernel
def unlink_rows(trees: PDSRFTrees, start: int, end: int) -> None:
    """Remove rows `start:end`, which must be the newest, from the leaf lists."""
    for tree in range(len(trees.node_counts)):
        for row in range(end - 1, start - 1, -1):
            trees.list_head[tree, trees.leaves[row, tree]] = trees.list_next[tree, row]


@kernel
def compute_tree_errors(trees: PDSRFTrees, window: Samples, start: int, end: int) -> Float32Array:
    """Each tree's mean error on rows `start:end`: 1 minus its `score_leaf`."""
    scores = np.zeros(len(trees.node_counts), np.float32)
    for row in range(start, end):
        label, weight, leaves = window.labels[row], window.weights[row], trees.leaves[row]
        for tree in range(len(scores)):
            scores[tree] += weight * score_leaf(label, trees.leaf_values[tree], leaves[tree])
    total_weight = window.weights[start:end].sum()
    for tree in range(len(scores)):
        scores[tree] = 1 - scores[tree] / total_weight
    normalize_errors(window.labels, scores)
    return scores
