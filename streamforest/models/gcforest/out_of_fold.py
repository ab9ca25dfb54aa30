"""A forest fitted to all rows, together with out-of-fold predictions for them.

Each tree is first built without one fold, and predicts that fold. It is then extended with the
fold's rows, which is much cheaper than rebuilding it.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from streamforest.models import progress
from streamforest.models.forest import builder, predictor
from streamforest.models.forest.builder import ForestConfig, TrainingData
from streamforest.models.forest.predictor import Forest, TreeArrays
from streamforest.models.forest.sampling import Bags, draw_fold_bags
from streamforest.models.numerics.arrays import (
    Float32Array,
    Int32Array,
    StructuredArray,
    pad_to_lanes,
)
from streamforest.models.numerics.jit import kernel
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.numerics.rng import create_generators, derive_seed
from streamforest.models.task import normalize_votes
from streamforest.models.tree.builder import NodePartition
from streamforest.models.tree.nodes import is_leaf


class OutOfFoldLeaves(NamedTuple):
    """The votes of a tree before it is extended, and the leaf of every row in it."""

    vote_ends: Int32Array
    votes: StructuredArray
    leaves: Int32Array


def build_cross_fitted_forest(
    data: TrainingData, config: ForestConfig, n_trees: int, executor: ParallelExecutor
) -> tuple[Forest, Float32Array]:
    """Return the forest, and out-of-fold probabilities by row and padded class."""
    features, tree_builder = data.samples.features, builder.TreeBuilder(data, config, n_trees)
    bags = draw_fold_bags(n_trees, len(features), config.seed)
    full_bag = np.ones(len(features), np.uint8)
    fold_rngs, full_rngs = (create_generators(derive_seed(config.seed, i), n_trees) for i in (0, 1))
    advance_progress = progress.start_stage("growing trees", n_trees)

    def build_tree(index: int) -> tuple[TreeArrays, OutOfFoldLeaves]:
        fold_tree, partition = tree_builder.build_tree(index, bags[index], fold_rngs[index])
        leaves = _assign_leaves(fold_tree, partition, features, bags[index])
        tree, _ = tree_builder.build_tree(index, full_bag, full_rngs[index], (fold_tree, leaves))
        advance_progress()
        return tree, OutOfFoldLeaves(fold_tree.vote_ends, fold_tree.votes, leaves)

    tasks = [partial(build_tree, index) for index in range(n_trees)]
    results = executor.run_tasks(tasks, bags.size * builder.BUILD_COST_PER_ROW)
    probabilities = np.zeros((len(features), pad_to_lanes(data.n_classes)), np.float32)
    for (_, out_of_fold), bag in zip(results, bags, strict=True):
        _add_out_of_fold_votes(out_of_fold, bag, probabilities)
    normalize_votes(data.samples.labels, probabilities)
    return Forest.from_trees([tree for tree, _ in results]), probabilities


@kernel
def _assign_leaves(
    tree: TreeArrays, partition: NodePartition, features: Float32Array, bag: Bags
) -> Int32Array:
    """In-bag rows take their leaf from `partition`, so only the others need a traversal."""
    leaves, (indices, starts, stops, _) = np.empty(len(features), np.int32), partition
    for node in range(len(tree.nodes)):
        if is_leaf(tree.nodes[node]):
            for position in range(starts[node], stops[node]):
                leaves[indices[position]] = node
    for row in range(len(features)):
        if not bag[row]:
            leaves[row] = predictor.find_tree_leaf(tree, features[row])
    return leaves


@kernel
def _add_out_of_fold_votes(tree: OutOfFoldLeaves, bag: Bags, sums: Float32Array) -> None:
    for row in range(len(bag)):
        if not bag[row]:
            predictor.add_votes(tree.vote_ends, tree.votes, tree.leaves[row], sums[row])
