"""Forest construction. The tree types differ only in their splitter."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np

from streamforest.models import progress
from streamforest.models.base import Samples
from streamforest.models.forest.predictor import VOTE, Forest, TreeArrays
from streamforest.models.forest.sampling import Bags
from streamforest.models.numerics.arrays import Float32Array, Int32Array, StructuredArray
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.numerics.rng import Generator, create_generators, derive_seed
from streamforest.models.task import (
    N_MOMENTS,
    TOTAL_WEIGHT,
    WEIGHTED_SUM,
    is_numeric,
    select_by_task,
)
from streamforest.models.tree import extra_splitter
from streamforest.models.tree.axis_splitters import BestSplitter, RandomSplitter, SplitBuffers
from streamforest.models.tree.builder import NODE, NodePartition, sort_by_label, split_leaves
from streamforest.models.tree.multivariate import MAX_TERMS, TERM, TermTable
from streamforest.models.tree.nodes import is_leaf
from streamforest.models.tree.oblique_splitter import ObliqueSplitter
from streamforest.models.tree.splitter import Splitter
from streamforest.models.tree.x_of_n_splitter import XOfNSplitter

# Not a `type` statement: Pydantic would emit a `$ref`, which breaks the OpenAPI document.
TreeType = Literal["best", "extra", "completely_random", "subspace", "x_of_n", "oblique"]

BYTES_PER_LEAF = 2 * (NODE.itemsize + 4)  # Two nodes, each with its element of `vote_ends`.
MAX_ROW_MAJOR_WIDTH = 192
BUILD_COST_PER_ROW = 4  # Approximate, in tree traversals.


class ForestConfig(NamedTuple):
    """Tree hyperparameters. Trees are truncated so that the forest fits in `budget` bytes."""

    tree_type: TreeType
    max_features: float
    budget: int
    seed: int
    min_samples_split: int = 2


@dataclass
class TrainingData:
    """Training samples, with cached copies in the layouts that the splitters need."""

    samples: Samples
    n_classes: int
    feature_indices: Int32Array  # The columns in use. The others are padding.

    @cached_property
    def indices_by_label(self) -> Int32Array:
        return sort_by_label(self.samples, np.arange(len(self.samples.labels), dtype=np.int32))

    @cached_property
    def sparse_rows(self) -> extra_splitter.SparseRows:
        return extra_splitter.build_sparse_rows(self.samples, self.indices_by_label)

    @cached_property
    def column_major(self) -> Float32Array:
        """A single row is duplicated, because NumPy would also flag it as row-major."""
        features = self.samples.features
        return np.asfortranarray(features if len(features) > 1 else features.repeat(2, axis=0))

    def with_features(self, features: Float32Array, n_added: int) -> TrainingData:
        """Return a copy with `features`, which has `n_added` new columns after the old padding."""
        added = self.samples.features.shape[1] + np.arange(n_added, dtype=np.int32)
        samples = self.samples._replace(features=features)
        return TrainingData(samples, self.n_classes, np.concatenate([self.feature_indices, added]))


class TreeBuilder:
    """Builds the trees of one forest. Thread-safe."""

    def __init__(self, data: TrainingData, config: ForestConfig, n_trees: int) -> None:
        self._data, self._config = data, config
        self._is_row_major = _prefers_row_major(data, config.tree_type)
        self._features = data.samples.features if self._is_row_major else data.column_major
        self._max_leaves = _compute_max_leaves(data, config, n_trees)
        self._root_only = TreeArrays.create_empty(), np.zeros(len(data.indices_by_label), np.int32)

    def build_tree(
        self,
        index: int,
        bag: Bags,
        rng: Generator,
        warm_start: tuple[TreeArrays, Int32Array] | None = None,
    ) -> tuple[TreeArrays, NodePartition]:
        """Build tree `index` on `bag`. `warm_start` is a tree to extend, and each row's leaf."""
        data, (initial_tree, leaves) = self._data, warm_start or self._root_only
        n_nodes, nodes = len(initial_tree.nodes), np.empty(2 * self._max_leaves - 1, NODE)
        nodes[:n_nodes] = initial_tree.nodes
        terms, min_samples = initial_tree.terms, self._config.min_samples_split
        splitter = self._create_splitter(index, terms)
        partition = _partition_by_leaf(leaves, data.indices_by_label, bag, n_nodes, len(nodes))
        samples = Samples(self._features, data.samples.labels, data.samples.weights * bag)
        partition = split_leaves(nodes, n_nodes, samples, partition, splitter, min_samples, rng)
        nodes = nodes[: len(partition.starts)].copy()
        if isinstance(splitter, XOfNSplitter | ObliqueSplitter):
            terms = splitter.table.copy_terms()
        vote_ends, votes = _compute_votes(nodes, partition, data.samples, bag)
        return TreeArrays(nodes, vote_ends, votes, terms), partition

    def _create_splitter(self, index: int, initial_terms: StructuredArray) -> Splitter:
        data, tree_type = self._data, self._config.tree_type
        (n_rows, width), features = data.samples.features.shape, data.feature_indices.copy()
        n_candidates = max(1, round(len(features) ** self._config.max_features))
        if tree_type == "extra" and self._is_row_major:
            return extra_splitter.create_extra_trees_splitter(n_candidates, width, data.sparse_rows)
        buffers = SplitBuffers.allocate(data.samples)
        match tree_type:
            case "best":
                return BestSplitter(n_candidates, features, buffers)
            case "extra":
                return RandomSplitter(n_candidates, features, buffers)
            case "completely_random":
                return RandomSplitter(1, features, buffers)
            case "subspace":
                shuffled = np.random.default_rng([self._config.seed, index]).permutation(features)
                return BestSplitter(n_candidates, shuffled[: -(-len(features) // 2)], buffers)
        table = TermTable.allocate(initial_terms, self._max_leaves - 1, n_rows)
        if tree_type == "oblique":
            return ObliqueSplitter.allocate(RandomSplitter(n_candidates, features, buffers), table)
        return XOfNSplitter.allocate(BestSplitter(n_candidates, features, buffers), table)


def build_forest(
    data: TrainingData, config: ForestConfig, bags: Bags, executor: ParallelExecutor
) -> Forest:
    """Build one tree on each bag."""
    builder = TreeBuilder(data, config, len(bags))
    generators = create_generators(derive_seed(config.seed, 0), len(bags))
    advance_progress = progress.start_stage("growing trees", len(bags))

    def build_tree(index: int) -> TreeArrays:
        tree, _ = builder.build_tree(index, bags[index], generators[index])
        advance_progress()
        return tree

    tasks = [partial(build_tree, index) for index in range(len(bags))]
    return Forest.from_trees(executor.run_tasks(tasks, bags.size * BUILD_COST_PER_ROW))


def is_memory_limited(forest: Forest, data: TrainingData, config: ForestConfig) -> bool:
    max_leaves = _compute_max_leaves(data, config, forest.n_trees)
    largest_tree_size = np.diff(forest.offsets[:, 0]).max()
    return max_leaves < len(data.samples.labels) and bool(largest_tree_size >= 2 * max_leaves - 1)


def get_min_tree_bytes(n_classes: int) -> int:
    """A tree of one leaf, with its row in `Forest.offsets`."""
    return (
        BYTES_PER_LEAF // 2
        + max(n_classes, N_MOMENTS) * VOTE.itemsize
        + 8 * len(TreeArrays._fields)
    )


def _compute_max_leaves(data: TrainingData, config: ForestConfig, n_trees: int) -> int:
    """One leaf per row, if the budget allows."""
    budget, n_rows, leaf_bytes = config.budget // n_trees, len(data.samples.labels), BYTES_PER_LEAF
    if config.tree_type in ("x_of_n", "oblique"):
        leaf_bytes += MAX_TERMS * TERM.itemsize
    if is_numeric(data.samples.labels):
        return min(n_rows, max(1, budget // (leaf_bytes + N_MOMENTS * VOTE.itemsize)))
    # A tree has at most one vote per row, and a leaf at most one per class.
    limit_by_rows = (budget - n_rows * VOTE.itemsize) // leaf_bytes
    limit_by_classes = budget // (leaf_bytes + data.n_classes * VOTE.itemsize)
    return min(n_rows, max(1, limit_by_rows, limit_by_classes))


def _prefers_row_major(data: TrainingData, tree_type: TreeType) -> bool:
    if tree_type == "extra":
        is_narrow = data.samples.features.shape[1] <= MAX_ROW_MAJOR_WIDTH
        return is_narrow or len(data.sparse_rows.starts) > 0
    return tree_type == "oblique"


@kernel
def _partition_by_leaf(
    leaves: Int32Array, indices_by_label: Int32Array, bag: Bags, n_nodes: int, max_nodes: int
) -> NodePartition:
    """Counting-sort the bag's rows by leaf. The sort is stable, so they stay sorted by label."""
    starts, stops = np.zeros(max_nodes, np.int32), np.zeros(max_nodes, np.int32)
    for row in range(len(bag)):
        stops[leaves[row]] += bag[row] > 0
    n_in_bag = 0
    for node in range(n_nodes):
        starts[node] = n_in_bag
        n_in_bag += stops[node]
        stops[node] = starts[node]
    indices = np.empty(n_in_bag, np.int32)
    for row in indices_by_label:
        if bag[row]:
            indices[stops[leaves[row]]] = row
            stops[leaves[row]] += 1
    return NodePartition(indices, starts, stops, np.zeros(max_nodes, np.float32))


@jit_inline
def _write_class_votes(
    samples: Samples, rows: Int32Array, bag: Bags, votes: StructuredArray
) -> int:
    """Sum the weight of each class among `rows` into `votes`. Return the number of votes."""
    n_votes = 0
    for row in rows:
        if n_votes == 0 or votes[n_votes - 1].label != samples.labels[row]:
            votes[n_votes].label, votes[n_votes].weight = samples.labels[row], 0
            n_votes += 1
        votes[n_votes - 1].weight += samples.weights[row] * bag[row]
    return n_votes


@jit_inline
def _write_moment_votes(
    samples: Samples, rows: Int32Array, bag: Bags, votes: StructuredArray
) -> int:
    for moment in range(N_MOMENTS):
        votes[moment].label, votes[moment].weight = moment, 0
    for row in rows:
        votes[WEIGHTED_SUM].weight += samples.weights[row] * bag[row] * samples.labels[row]
        votes[TOTAL_WEIGHT].weight += samples.weights[row] * bag[row]
    return N_MOMENTS


_write_votes = select_by_task(_write_class_votes, _write_moment_votes)


@kernel
def _compute_votes(
    nodes: StructuredArray, partition: NodePartition, samples: Samples, bag: Bags
) -> tuple[Int32Array, StructuredArray]:
    indices, starts, stops, _ = partition
    vote_ends, votes = np.empty(len(nodes), np.int32), np.empty(N_MOMENTS * len(indices), VOTE)
    n_votes = 0
    for node in range(len(nodes)):
        if is_leaf(nodes[node]):
            rows, first_vote, n_drawn = indices[starts[node] : stops[node]], n_votes, 0
            n_votes += _write_votes(samples, rows, bag, votes[n_votes:])
            for row in rows:
                n_drawn += bag[row]
            for index in range(first_vote, n_votes):
                votes[index].weight /= n_drawn
        vote_ends[node] = n_votes
    return vote_ends, votes[:n_votes].copy()
