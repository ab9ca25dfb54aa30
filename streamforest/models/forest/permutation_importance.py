"""The decrease in out-of-bag accuracy when one column is permuted, or two are.

In regression, the negative squared error takes the place of accuracy.

A column is a group of features, given by `feature_columns[feature]`. In each tree, a row takes the
column's value from another out-of-bag row. Its prediction changes only if that flips a test on its
decision path, so only those paths are traversed again, starting at the flipped split.
"""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from streamforest.models.base import Samples
from streamforest.models.forest.predictor import Forest, TreeArrays, get_tree
from streamforest.models.forest.sampling import Bags
from streamforest.models.numerics.arrays import (
    Float32Array,
    Float64Array,
    Int32Array,
    StructuredArray,
)
from streamforest.models.numerics.jit import jit_inline, jit_noinline, kernel
from streamforest.models.numerics.parallel import ParallelExecutor, split_evenly
from streamforest.models.preprocessing.scaling import NO_INDEX
from streamforest.models.task import TOTAL_WEIGHT, WEIGHTED_SUM, Label, select_by_task
from streamforest.models.tree.multivariate import MAX_TERMS, MULTIVARIATE, OBLIQUE, evaluate_term
from streamforest.models.tree.nodes import ROOT, is_leaf

MAX_CHUNKS = 16
MAX_PARTIAL_SUMS = 2**24
MAX_PAIRWISE_ROWS = 2000  # Per tree; each takes other rows. A row's cost is cubic in its depth.

type ColumnIndex = int | np.int64
type PermutedColumns = tuple[ColumnIndex, ColumnIndex]


class PermutationContext(NamedTuple):
    """One tree's out-of-bag rows. Position i takes column c from position `i + shifts[c]`."""

    tree: TreeArrays
    samples: Samples
    feature_columns: Int32Array
    oob_indices: Int32Array
    shifts: Int32Array


class PathChanges(NamedTuple):
    """The columns that flip a test on a row's path, and the row's score with each permuted."""

    columns: Int32Array
    scores: Float32Array  # [column]: see `_score_leaf`; NaN for other columns


class PermutationImportance(NamedTuple):
    """`samples` are in random order, so a cyclic shift of a column is a random permutation."""

    forest: Forest
    samples: Samples
    bags: Bags
    seed: int
    executor: ParallelExecutor

    def compute_importances(self, feature_columns: Int32Array, n_columns: int) -> Float64Array:
        """Return the decrease in accuracy by tree and column, for trees with out-of-bag rows."""

        def evaluate_tree(tree: int) -> Float64Array:
            context = self.create_context(tree, feature_columns, n_columns, self.bags.shape[1])
            return _compute_decreases(context)

        tasks = [partial(evaluate_tree, tree) for tree in self._find_usable_trees()]
        return np.array(self.executor.run_tasks(tasks, self.bags.size)).reshape(
            len(tasks), n_columns
        )

    def compute_interactions(self, feature_columns: Int32Array, n_columns: int) -> Float64Array:
        """Return, for each pair, the two columns' mean decreases minus their joint decrease."""
        trees = self._find_usable_trees()

        def evaluate_chunk(chunk: slice) -> Float64Array:
            sums = np.zeros((n_columns, n_columns))
            for tree in trees[chunk]:
                context = self.create_context(tree, feature_columns, n_columns, MAX_PAIRWISE_ROWS)
                _add_interactions(context, sums)
            return sums

        # The chunks, and therefore the summation order, do not depend on the thread count.
        n_chunks = max(1, min(MAX_CHUNKS, MAX_PARTIAL_SUMS // n_columns**2))
        tasks = [partial(evaluate_chunk, chunk) for chunk in split_evenly(len(trees), n_chunks)]
        sums = reduce(np.add, self.executor.run_tasks(tasks, self.bags.size))
        return (sums + sums.T) / max(1, len(trees))

    def create_context(
        self, tree: int, feature_columns: Int32Array, n_columns: int, max_rows: int
    ) -> PermutationContext:
        rng, arrays = np.random.default_rng([self.seed, tree]), get_tree(self.forest, tree)
        oob_indices = np.flatnonzero(self.bags[tree] == 0).astype(np.int32)
        oob_indices = np.roll(oob_indices, rng.integers(len(oob_indices)))[:max_rows]
        shifts = rng.integers(1, len(oob_indices), n_columns, np.int32)
        return PermutationContext(arrays, self.samples, feature_columns, oob_indices, shifts)

    def _find_usable_trees(self) -> list[int]:
        return np.flatnonzero((self.bags == 0).sum(axis=1) > 1).tolist()


@kernel
def _allocate_changes(n_columns: int) -> PathChanges:
    return PathChanges(np.empty(n_columns, np.int32), np.full(n_columns, np.nan, np.float32))


@kernel
def _compute_decreases(context: PermutationContext) -> Float64Array:
    decreases, weights = np.zeros(len(context.shifts)), context.samples.weights
    changes, total_weight = _allocate_changes(len(decreases)), _sum_oob_weights(context)
    for position, row in enumerate(context.oob_indices):
        score, n_changes = _find_changes(context, position, np.int64(NO_INDEX), changes)
        for column in changes.columns[:n_changes]:
            decreases[column] += (score - changes.scores[column]) * weights[row] / total_weight
        _clear_changes(changes, n_changes)
    return decreases


@kernel
def _add_interactions(context: PermutationContext, sums: Float64Array) -> None:
    """A pair contributes only if one column changes the path, and the other does too or after."""
    single, joint = _allocate_changes(len(sums)), _allocate_changes(len(sums))
    total_weight = _sum_oob_weights(context)
    for position, row in enumerate(context.oob_indices):
        weight = context.samples.weights[row] / total_weight
        score, n_single = _find_changes(context, position, np.int64(NO_INDEX), single)
        for index, first in enumerate(single.columns[:n_single]):
            first_score, n_joint = _find_changes(context, position, np.int64(first), joint)
            for second in joint.columns[:n_joint]:
                if np.isnan(single.scores[second]):
                    sums[first, second] += weight * (joint.scores[second] - first_score)
            for second in single.columns[index + 1 : n_single]:
                both = first_score if np.isnan(joint.scores[second]) else joint.scores[second]
                sums[first, second] += weight * (score - first_score - single.scores[second] + both)
            _clear_changes(joint, n_joint)
        _clear_changes(single, n_single)


@jit_inline
def _sum_oob_weights(context: PermutationContext) -> float:
    total = 0.0
    for row in context.oob_indices:
        total += context.samples.weights[row]
    return total


@jit_inline
def _clear_changes(changes: PathChanges, n_changes: int) -> None:
    for column in changes.columns[:n_changes]:
        changes.scores[column] = np.nan


@jit_noinline
def _find_changes(
    context: PermutationContext, position: int, permuted: ColumnIndex, changes: PathChanges
) -> tuple[float, int]:
    """Traverse with column `permuted` (or `NO_INDEX`) permuted, and try each other column en route.

    Return the row's score at its leaf, and the number of columns recorded in `changes`.
    """
    nodes, node, n_changes = context.tree.nodes, np.uint32(ROOT), 0
    while not is_leaf(nodes[node]):
        for test in range(1 if nodes[node].feature < MULTIVARIATE else MAX_TERMS):
            column = _find_flipping_column(context, node, test, position, permuted)
            if column != NO_INDEX and np.isnan(changes.scores[column]):
                leaf = node
                while not is_leaf(nodes[leaf]):
                    leaf = _select_child(context, leaf, position, (permuted, column))
                changes.columns[n_changes] = column
                changes.scores[column] = _score_leaf(context, leaf, position)
                n_changes += 1
        node = _select_child(context, node, position, (permuted, permuted))
    return float(_score_leaf(context, node, position)), n_changes


@jit_inline
def _find_flipping_column(
    context: PermutationContext, node: np.uint32, test: int, position: int, permuted: ColumnIndex
) -> np.int64:
    """Return the column of `test` if also permuting it changes that test, else `NO_INDEX`.

    Terms are compared individually: two changed terms can alter a path that neither alters alone.
    """
    split, terms = context.tree.nodes[node], context.tree.terms
    is_univariate = split.feature < MULTIVARIATE
    feature = split.feature if is_univariate else terms[split.feature % MULTIVARIATE, test].feature
    column = np.int64(context.feature_columns[feature])
    before = _get_value(context, feature, position, (permuted, permuted))
    after = _get_value(context, feature, position, (permuted, column))
    if is_univariate:
        flips = (before > split.threshold) != (after > split.threshold)
    else:
        term, is_oblique = terms[split.feature % MULTIVARIATE, test], split.feature >= OBLIQUE
        flips = evaluate_term(term, before, is_oblique) != evaluate_term(term, after, is_oblique)
    return column if flips else np.int64(NO_INDEX)


@jit_inline
def _select_child(
    context: PermutationContext, node: np.uint32, position: int, permuted: PermutedColumns
) -> np.uint32:
    split = context.tree.nodes[node]
    if split.feature < MULTIVARIATE:
        value = _get_value(context, split.feature, position, permuted)
    else:
        value = np.float32(0)
        for term in context.tree.terms[split.feature % MULTIVARIATE]:
            feature_value = _get_value(context, term.feature, position, permuted)
            value += evaluate_term(term, feature_value, split.feature >= OBLIQUE)
    return np.uint32(split.left + (value > split.threshold))


@jit_inline
def _get_value(
    context: PermutationContext, feature: int, position: int, permuted: PermutedColumns
) -> np.float32:
    column, indices = context.feature_columns[feature], context.oob_indices
    if (column != NO_INDEX) & ((column == permuted[0]) | (column == permuted[1])):
        position += context.shifts[np.uint32(column)]
        position -= len(indices) * (position >= len(indices))
    return np.float32(context.samples.features[np.uint32(indices[np.uint32(position)]), feature])


@jit_inline
def _get_class_probability(label: Label, votes: StructuredArray) -> np.float32:
    correct = total = np.float32(0)
    for vote in votes:
        correct += vote.weight * np.float32(vote.label == label)
        total += vote.weight
    return correct / total


@jit_inline
def _get_negative_squared_error(target: Label, votes: StructuredArray) -> np.float32:
    error = np.float32(votes[WEIGHTED_SUM].weight / votes[TOTAL_WEIGHT].weight - target)
    return -error * error


_score_votes = select_by_task(_get_class_probability, _get_negative_squared_error)


@jit_inline
def _score_leaf(context: PermutationContext, leaf: np.uint32, position: int) -> np.float32:
    tree, label = context.tree, context.samples.labels[context.oob_indices[position]]
    votes = tree.votes[tree.vote_ends[leaf - 1] if leaf else 0 : tree.vote_ends[leaf]]
    return _score_votes(label, votes)
