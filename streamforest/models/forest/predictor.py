"""A fitted forest as flat arrays, and prediction with it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from streamforest.models.forest.sampling import Bags
from streamforest.models.numerics.arrays import (
    Float32Array,
    Int32Array,
    StructuredArray,
    aligned_zeros,
    pad_to_lanes,
)
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.numerics.parallel import ParallelExecutor, split_evenly
from streamforest.models.state import check_equal, check_finite, check_range, check_state, stored
from streamforest.models.task import N_MOMENTS, TOTAL_WEIGHT, Task, create_labels, normalize_votes
from streamforest.models.tree.builder import NODE
from streamforest.models.tree.multivariate import MAX_TERMS, MULTIVARIATE, TERM, evaluate_split
from streamforest.models.tree.nodes import ROOT, check_tree_structure, find_leaves, is_leaf

VOTE = np.dtype([("label", np.uint32), ("weight", np.float32)])
"""A leaf's class weight or moment, divided by its row count: heavier samples vote more."""
stored("label", "weight")(VOTE)

MAX_CHUNK_ROWS = 1024


@stored("nodes", "vote_ends", "votes", "terms")
class TreeArrays(NamedTuple):
    """Votes are sparse, one for each class present in a leaf, because most leaves are pure."""

    nodes: StructuredArray
    vote_ends: Int32Array  # Node i has `votes[vote_ends[i - 1] : vote_ends[i]]`.
    votes: StructuredArray
    terms: StructuredArray  # [split, term]; empty except in X-of-N and oblique trees

    @classmethod
    def create_empty(cls) -> TreeArrays:
        root = np.array([(0, np.inf, ROOT, ROOT)], NODE)
        terms = aligned_zeros((0, MAX_TERMS), TERM)
        return cls(root, aligned_zeros((1,), np.int32), aligned_zeros((0,), VOTE), terms)


@stored("trees", "offsets")
class Forest(NamedTuple):
    """Concatenated trees. `offsets[i, j]` is the start of tree i in the j-th array of `trees`."""

    trees: TreeArrays
    offsets: StructuredArray

    @classmethod
    def from_trees(cls, trees: Sequence[TreeArrays]) -> Forest:
        sizes = np.array([[0] * len(TreeArrays._fields)] + [[*map(len, tree)] for tree in trees])
        return cls(TreeArrays(*map(np.concatenate, zip(*trees, strict=True))), sizes.cumsum(axis=0))

    @classmethod
    def create_empty(cls) -> Forest:
        return cls.from_trees([TreeArrays.create_empty()])

    @property
    def n_trees(self) -> int:
        return len(self.offsets) - 1

    @property
    def n_nodes(self) -> int:
        return len(self.trees.nodes)

    def apply(self, features: Float32Array, executor: ParallelExecutor) -> Int32Array:
        """Return the leaf index by row and tree."""
        leaves = np.empty((len(features), self.n_trees), np.int32)

        def apply_chunk(chunk: slice) -> None:
            leaves[chunk] = _apply_forest(self, features[chunk]).T

        self._run_chunks(apply_chunk, len(features), executor)
        return leaves

    def predict_proba(
        self,
        features: Float32Array,
        n_classes: int,
        executor: ParallelExecutor,
        bags: Bags | None = None,
        task: Task = "classification",
    ) -> Float32Array:
        """Return predictions by row and padded class. A row in all `bags` gets zeros."""
        probabilities = self.sum_votes(features, n_classes, executor, bags)
        normalize_votes(create_labels(task, 0), probabilities)
        return probabilities

    def sum_votes(
        self,
        features: Float32Array,
        n_classes: int,
        executor: ParallelExecutor,
        bags: Bags | None = None,
    ) -> Float32Array:
        """With `bags`, each tree votes only on its out-of-bag rows."""
        sums = np.zeros((len(features), pad_to_lanes(n_classes)), np.float32)
        in_bag = np.empty((self.n_trees, 0), np.uint8) if bags is None else bags

        def sum_chunk(chunk: slice) -> None:
            _sum_votes(self, features[chunk], in_bag, chunk.start, sums[chunk])

        self._run_chunks(sum_chunk, len(features), executor)
        return sums

    def validate_state(self, width: int, n_classes: int, task: Task = "classification") -> None:
        """Check that every traversal terminates, at a leaf that votes for known classes."""
        trees, offsets = self
        check_state(self.n_trees > 0, "at least one tree", n_trees=self.n_trees)
        check_equal("columns of offsets", offsets.shape[1], len(trees))
        check_equal("first offsets", offsets[0].tolist(), [0] * len(trees))
        check_equal("last offsets", offsets[-1].tolist(), [*map(len, trees)])
        sizes = np.diff(offsets, axis=0)
        check_range("array sizes of a tree", sizes, np.inf)
        check_state((sizes[:, 0] == sizes[:, 1]).all(), "one element of vote_ends per node")
        labels, weights = trees.votes["label"], trees.votes["weight"]
        if task == "regression":
            check_state((labels == np.arange(len(labels)) % N_MOMENTS).all(), "votes in pairs")
            check_finite("vote weights", weights)
            n_classes, weights = N_MOMENTS, weights[TOTAL_WEIGHT::N_MOMENTS]
        check_range("vote labels", labels, n_classes)
        check_range("vote weights", weights, 1e30, start=1e-30)
        check_equal("terms per split", trees.terms.shape[1], MAX_TERMS)
        check_range("term features", trees.terms["feature"], width)
        for index in range(self.n_trees):
            _check_tree(get_tree(self, index), width)

    def _run_chunks(
        self, task: Callable[[slice], None], n_rows: int, executor: ParallelExecutor
    ) -> None:
        cost = n_rows * self.n_trees
        n_chunks = max(min(n_rows, executor.get_thread_count(cost)), -(-n_rows // MAX_CHUNK_ROWS))
        executor.run_tasks([partial(task, chunk) for chunk in split_evenly(n_rows, n_chunks)], cost)


def _check_tree(tree: TreeArrays, width: int) -> None:
    """Check the terms and votes, which only these trees have, and delegate the structure."""
    nodes = tree.nodes.copy()
    is_multivariate = nodes["feature"] >= MULTIVARIATE
    check_range("term rows", nodes["feature"][is_multivariate] % MULTIVARIATE, len(tree.terms))
    nodes["feature"][is_multivariate] = 0
    check_tree_structure(nodes, width)
    min_votes = (nodes["threshold"] == np.inf).astype(int)  # A leaf needs one.
    check_range("votes per node", np.diff(tree.vote_ends, prepend=0), np.inf, start=min_votes)
    check_equal("last of vote_ends", tree.vote_ends[-1], len(tree.votes))


@kernel
def get_tree(forest: Forest, index: int) -> TreeArrays:
    trees, start, stop = forest.trees, forest.offsets[index], forest.offsets[index + 1]
    return TreeArrays(
        trees.nodes[start[0] : stop[0]],
        trees.vote_ends[start[1] : stop[1]],
        trees.votes[start[2] : stop[2]],
        trees.terms[start[3] : stop[3]],
    )


@jit_inline
def add_votes(vote_ends: Int32Array, votes: StructuredArray, leaf: int, sums: Float32Array) -> None:
    start = vote_ends[np.uint32(leaf - 1)] if leaf else 0
    for index in range(np.uint32(start), np.uint32(vote_ends[np.uint32(leaf)])):
        sums[votes[index].label] += votes[index].weight


@jit_inline
def find_tree_leaf(tree: TreeArrays, sample: Float32Array) -> np.uint32:
    """Unlike `nodes.find_leaf`, this supports multivariate splits, at a branch per node."""
    node = np.uint32(ROOT)
    while not is_leaf(tree.nodes[node]):
        split = tree.nodes[node]
        goes_right = evaluate_split(split.feature, tree.terms, sample) > split.threshold
        node = np.uint32(split.left + goes_right)
    return node


@jit_inline
def _apply_tree(tree: TreeArrays, features: Float32Array, leaves: Int32Array) -> None:
    if len(tree.terms):
        for row in range(len(features)):
            leaves[row] = find_tree_leaf(tree, features[row])
    else:
        find_leaves(tree.nodes, features, leaves)


@kernel
def _apply_forest(forest: Forest, features: Float32Array) -> Int32Array:
    """`nodes.apply_trees` does not fit: it needs axis-aligned trees in one rectangular array."""
    leaves = np.empty((len(forest.offsets) - 1, len(features)), np.int32)
    for index in range(len(leaves)):
        _apply_tree(get_tree(forest, index), features, leaves[index])
    return leaves


@kernel
def _sum_votes(
    forest: Forest, features: Float32Array, bags: Bags, first_row: int, sums: Float32Array
) -> None:
    leaves = np.empty(len(features), np.int32)
    for index in range(len(bags)):
        tree, bag = get_tree(forest, index), bags[index, first_row:]
        _apply_tree(tree, features, leaves)
        for row in range(len(features)):
            if not (len(bag) and bag[row]):
                add_votes(tree.vote_ends, tree.votes, leaves[row], sums[row])
