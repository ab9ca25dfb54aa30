"""An inverted index from leaves to rows, which finds the rows that share a leaf with a query."""

from typing import NamedTuple

import numpy as np

from streamforest.models.numerics.arrays import (
    LANES,
    Float32Array,
    Int32Array,
    pad_to_lanes,
    resize_array,
)
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.numerics.simd import count_equal

NO_LIMIT = np.inf
SAMPLE_SIZE = 512
MAX_ENTRIES_PER_PASS = 10**9
"""A pass over all rows is exact up to about this many index entries, and samples beyond that."""


class LeafIndex(NamedTuple):
    """The rows in a leaf are `rows[tree, starts[tree, leaf] : starts[tree, leaf + 1]]`."""

    leaves: Int32Array  # [row, tree], padded with zeros
    rows: Int32Array
    starts: Int32Array

    @classmethod
    def from_leaves(cls, leaves: Int32Array) -> LeafIndex:
        n_rows, n_trees = leaves.shape
        rows = np.empty((n_trees, n_rows), np.int32)
        starts = np.zeros((n_trees, leaves.max(initial=0) + 2), np.int32)
        _sort_by_leaf(np.array(leaves.T, np.int32, order="C"), rows, starts)
        return cls(pad_leaves(leaves), rows, starts)

    @staticmethod
    def get_row_bytes(n_trees: int) -> int:
        """The memory per row, for trees with up to two nodes per row."""
        return 4 * pad_to_lanes(n_trees) + 12 * n_trees

    @property
    def n_trees(self) -> int:
        return len(self.rows)

    @property
    def max_entries_per_query(self) -> float:
        """The limit that keeps a pass over all rows linear in the row count."""
        return max(128.0 * self.n_trees, MAX_ENTRIES_PER_PASS / max(1, len(self.leaves)))

    def compute_proximities(self, leaves: Int32Array) -> Float32Array:
        """The dense proximity matrix, by query row and indexed row."""
        matrix = np.zeros((len(leaves), len(self.leaves)), np.float32)
        _fill_matrix(self, pad_leaves(leaves), matrix)
        return matrix


class LeafMatches(NamedTuple):
    """The rows that share a leaf with one query, or a sample of them."""

    rows: Int32Array
    n_shared: Int32Array  # The number of shared leaves.
    sampling_weights: Float32Array  # The number of rows that each represents; 1 without sampling.
    hits: Int32Array  # [indexed row]: a counter that is zero between queries


def pad_leaves(leaves: Int32Array) -> Int32Array:
    n_rows, n_trees = leaves.shape
    return resize_array(np.ascontiguousarray(leaves, np.int32), n_rows, pad_to_lanes(n_trees))


@kernel
def allocate_matches(n_rows: int) -> LeafMatches:
    buffer = np.zeros((3, n_rows + 1), np.int32)
    return LeafMatches(buffer[0], buffer[1], np.ones(n_rows, np.float32), buffer[2])


@jit_inline
def count_shared_leaves(leaves: Int32Array, other_leaves: Int32Array, n_trees: int) -> int:
    n_shared = n_trees - len(leaves)  # The zero padding always matches.
    for offset in range(0, len(leaves), LANES):
        n_shared += count_equal(leaves, other_leaves, offset)
    return n_shared


@kernel
def find_matches(index: LeafIndex, leaves: Int32Array, limit: float, matches: LeafMatches) -> int:
    """Fill `matches` for the query with these `leaves`, and return the match count.

    A pure region is one large leaf, so reading whole leaves for every row would take quadratic
    time. If the leaves hold more than `limit` entries in total, they are sampled.
    """
    n_trees, n_rows = index.rows.shape
    n_entries = 0
    for tree in range(n_trees):
        start, stop = _get_leaf_range(index, tree, leaves[tree])
        n_entries += stop - start
    full_scan_cost = n_rows * (2 + len(leaves) // 8)
    if min(n_entries, full_scan_cost) > limit:
        return _sample_leaves(index, leaves, max(1.0, n_entries / SAMPLE_SIZE), matches)
    if n_entries > full_scan_cost:
        return _scan_all_rows(index, leaves, matches)
    return _scan_leaves(index, leaves, matches)


@jit_inline
def _get_leaf_range(index: LeafIndex, tree: int, leaf: int) -> tuple[int, int]:
    starts = index.starts[tree]
    last = len(starts) - 1  # Later leaves contain no indexed row.
    return starts[min(leaf, last)], starts[min(leaf + 1, last)]


@jit_inline
def _record_hit(matches: LeafMatches, n_matches: int, row: int) -> int:
    matches.rows[np.uint64(n_matches)] = row  # An unconditional write is cheaper than a branch.
    matches.hits[np.uint32(row)] += 1
    return n_matches + int(matches.hits[np.uint32(row)] == 1)


@jit_inline
def _scan_leaves(index: LeafIndex, leaves: Int32Array, matches: LeafMatches) -> int:
    n_matches = 0
    for tree in range(len(index.rows)):
        start, stop = _get_leaf_range(index, tree, leaves[tree])
        for row in index.rows[tree][start:stop]:
            n_matches = _record_hit(matches, n_matches, row)
    for match, row in enumerate(matches.rows[:n_matches]):
        matches.n_shared[match], matches.sampling_weights[match] = matches.hits[row], 1
        matches.hits[row] = 0
    return n_matches


@jit_inline
def _scan_all_rows(index: LeafIndex, leaves: Int32Array, matches: LeafMatches) -> int:
    n_matches = 0
    for row in range(len(index.leaves)):
        n_shared = count_shared_leaves(leaves, index.leaves[row], len(index.rows))
        matches.rows[n_matches], matches.n_shared[n_matches] = row, n_shared
        matches.sampling_weights[n_matches] = 1
        n_matches += n_shared > 0
    return n_matches


@jit_inline
def _sample_leaves(index: LeafIndex, leaves: Int32Array, step: float, matches: LeafMatches) -> int:
    """Systematic sampling of one entry in `step`. A row has one entry per shared leaf."""
    n_matches, position = 0, step / 2
    for tree in range(len(index.rows)):
        start, stop = _get_leaf_range(index, tree, leaves[tree])
        while position < stop - start:
            n_matches = _record_hit(matches, n_matches, index.rows[tree, start + int(position)])
            position += step
        position -= stop - start
    for match, row in enumerate(matches.rows[:n_matches]):
        matches.n_shared[match] = count_shared_leaves(leaves, index.leaves[row], len(index.rows))
        matches.sampling_weights[match] = matches.hits[row] * step / matches.n_shared[match]
        matches.hits[row] = 0
    return n_matches


@kernel
def _sort_by_leaf(leaves_by_tree: Int32Array, rows: Int32Array, starts: Int32Array) -> None:
    """A counting sort for each tree."""
    for tree in range(len(rows)):
        leaves, bounds = leaves_by_tree[tree], starts[tree]
        for leaf in leaves:
            bounds[leaf] += 1
        for leaf in range(1, len(bounds)):
            bounds[leaf] += bounds[leaf - 1]
        for row in range(len(leaves) - 1, -1, -1):  # Decrements each leaf's end to its start.
            bounds[leaves[row]] -= 1
            rows[tree, bounds[leaves[row]]] = row


@kernel
def _fill_matrix(index: LeafIndex, leaves: Int32Array, matrix: Float32Array) -> None:
    matches = allocate_matches(len(index.leaves))
    for query in range(len(leaves)):
        for match in range(find_matches(index, leaves[query], NO_LIMIT, matches)):
            matrix[query, matches.rows[match]] = matches.n_shared[match] / len(index.rows)
