"""PDSRF's prediction: find a sample's neighbors, then weight each tree by its error on them."""

from typing import NamedTuple

import numpy as np

from streamforest.models.base import Samples
from streamforest.models.numerics.arrays import Float32Array, Int32Array
from streamforest.models.numerics.jit import jit_inline, jit_noinline, kernel
from streamforest.models.numerics.linalg import add_scaled, fill_zeros
from streamforest.models.pdsrf.leaf_values import add_vote, is_mixed, normalize_errors, score_leaf
from streamforest.models.pdsrf.trees import PDSRFTrees
from streamforest.models.proximity.index import count_shared_leaves
from streamforest.models.proximity.neighbors import Neighbors, compute_l2_distance
from streamforest.models.task import add_label, get_total_weight, normalize_sums
from streamforest.models.tree.nodes import apply_trees
from streamforest.models.window import NO_ROW


class VotingConfig(NamedTuple):
    """The prediction parameters of `PDSRFParams`, in a type that kernels accept."""

    by_proximity: bool
    by_distance: bool
    n_neighbors: int
    leaf_reach: int
    epsilon: float
    neighbor_vote: float


@kernel
def predict_samples(
    trees: PDSRFTrees,
    window: Samples,
    window_range: tuple[int, int],
    recent_errors: Float32Array,
    config: VotingConfig,
    features: Float32Array,
    leaves: Int32Array,
    probabilities: Float32Array,
    start: int,
    stop: int,
) -> None:
    """Fill `leaves` and `probabilities` for samples `start:stop`.

    All steps are in one kernel, because a call from Python costs more than predicting one sample.
    """
    features, leaves = features[start:stop], leaves[start:stop]
    probabilities, (window_start, window_end) = probabilities[start:stop], window_range
    apply_trees(trees.nodes, features, leaves)
    shape = (len(features), config.n_neighbors)
    neighbors = Neighbors(np.full(shape, NO_ROW, np.int32), np.zeros(shape, np.float32))
    if config.by_proximity:
        _find_by_proximity(trees, window_start, leaves, config.leaf_reach, neighbors)
    elif config.by_distance:
        _find_by_distance(window.features[:window_end], window_start, features, neighbors)
    buffers = np.empty_like(recent_errors), np.empty(probabilities.shape[1], np.float32)
    _vote(trees, window, recent_errors, config, leaves, neighbors, buffers, probabilities)


@jit_noinline
def _vote(
    trees: PDSRFTrees,
    window: Samples,
    recent_errors: Float32Array,
    config: VotingConfig,
    leaves: Int32Array,
    neighbors: Neighbors,
    buffers: tuple[Float32Array, Float32Array],
    probabilities: Float32Array,
) -> None:
    errors, label_votes = buffers
    for sample in range(len(probabilities)):
        votes = probabilities[sample]
        rows, similarities = neighbors.rows[sample], neighbors.similarities[sample]
        for tree, error in enumerate(recent_errors):
            errors[tree] = error
        _add_local_errors(errors, trees, window, rows, similarities)
        for tree, error in enumerate(errors):
            weight = np.float32(1) / (error * error + np.float32(config.epsilon))
            add_vote(window.labels, votes, trees.leaf_values[tree], leaves[sample, tree], weight)
        normalize_sums(window.labels, votes)
        # A mixed leaf holds only identical rows, and counts more of them than the neighbors do.
        if not is_mixed(window.labels, trees.leaf_values[0], leaves[sample, 0]):
            _add_label_votes(votes, window, rows, similarities, config.neighbor_vote, label_votes)


@jit_noinline
def _find_by_proximity(
    trees: PDSRFTrees, window_start: int, leaves: Int32Array, leaf_reach: int, neighbors: Neighbors
) -> None:
    """Search the newest `leaf_reach` rows of each of a sample's leaves."""
    n_trees = len(trees.node_counts)
    proximity_per_tree = np.float32(1 / n_trees)
    for sample in range(len(leaves)):
        rows, proximities = neighbors.rows[sample], neighbors.similarities[sample]
        sample_leaves, min_shared = leaves[sample], 0
        for tree in range(n_trees):
            if min_shared >= n_trees - tree:
                break  # An unvisited row can share a leaf only in the remaining trees.
            row = trees.list_head[tree, sample_leaves[tree]]
            for _ in range(leaf_reach):
                if row < window_start:
                    break
                n_shared = count_shared_leaves(sample_leaves, trees.leaves[np.uint32(row)], n_trees)
                if n_shared > min_shared and not _contains_row(rows, row):
                    _insert_row(rows, proximities, row, np.float32(n_shared) * proximity_per_tree)
                    min_shared = round(proximities[-1] * n_trees)
                row = trees.list_next[tree, np.uint32(row)]


@jit_noinline
def _find_by_distance(
    window_features: Float32Array, window_start: int, features: Float32Array, neighbors: Neighbors
) -> None:
    for sample in range(len(features)):
        x, rows, similarities = (
            features[sample],
            neighbors.rows[sample],
            neighbors.similarities[sample],
        )
        for row in range(len(window_features) - 1, window_start - 1, -1):
            similarity = np.float32(1 / (1 + compute_l2_distance(x, window_features[row])))
            if similarity > similarities[-1]:
                _insert_row(rows, similarities, row, similarity)


@jit_inline
def _insert_row(rows: Int32Array, scores: Float32Array, row: int, score: np.float32) -> None:
    """Insert `row` in descending order of `scores`, evicting the last entry."""
    rank = len(rows) - 1
    while rank > 0 and scores[rank - 1] < score:
        rows[rank], scores[rank] = rows[rank - 1], scores[rank - 1]
        rank -= 1
    rows[rank], scores[rank] = row, score


@jit_inline
def _contains_row(rows: Int32Array, row: int) -> bool:
    is_present = False
    for other in rows:
        is_present |= other == row
    return is_present


@jit_inline
def _add_local_errors(
    errors: Float32Array,
    trees: PDSRFTrees,
    window: Samples,
    rows: Int32Array,
    similarities: Float32Array,
) -> None:
    """Add each tree's similarity-weighted mean error on the neighbors `rows`."""
    total_weight = np.float32(0)
    for rank, row in enumerate(rows):
        if row == NO_ROW:
            break
        weight = similarities[rank] * window.weights[row]
        label, leaves = window.labels[row], trees.leaves[row]
        total_weight += weight
        for tree in range(len(errors)):
            score = score_leaf(label, trees.leaf_values[tree], leaves[tree])
            errors[tree] += weight * (np.float32(1) - score)
    if total_weight > 0:
        for tree in range(len(errors)):
            errors[tree] /= total_weight
        normalize_errors(window.labels, errors)


@jit_inline
def _add_label_votes(
    probabilities: Float32Array,
    window: Samples,
    rows: Int32Array,
    similarities: Float32Array,
    neighbor_vote: float,
    votes: Float32Array,
) -> None:
    """Mix in the labels of the neighbors `rows`, which count before any tree is built on them."""
    fill_zeros(votes)
    sum_of_squares = np.float32(0)
    for rank, row in enumerate(rows):
        if row != NO_ROW:
            square = similarities[rank] * similarities[rank]
            add_label(window.labels[row], square * window.weights[row], votes)
            sum_of_squares += square
    total_votes = get_total_weight(window.labels, votes)
    if total_votes > 0:
        add_scaled(probabilities, votes, neighbor_vote * sum_of_squares / total_votes)
        normalize_sums(window.labels, probabilities)
