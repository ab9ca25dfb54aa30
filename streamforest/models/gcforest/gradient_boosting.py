"""Gradient-boosted trees (Friedman, 2001), built by the same builder as all other trees.

Each round has one tree for all classes. It splits by Gini gain, with each sample weighted by the
residual of its true class, and then each leaf takes a Newton step on the log loss.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from streamforest.models import progress
from streamforest.models.base import Samples
from streamforest.models.cascade import N_FOLDS
from streamforest.models.forest.builder import BYTES_PER_LEAF, TrainingData
from streamforest.models.forest.predictor import VOTE, Forest, TreeArrays
from streamforest.models.forest.sampling import Bags, draw_fold_bags
from streamforest.models.gcforest.auxiliary import AuxiliaryEstimator
from streamforest.models.numerics.arrays import (
    LANES,
    Float32Array,
    Int32Array,
    StructuredArray,
    pad_to_lanes,
)
from streamforest.models.numerics.jit import jit_inline, kernel
from streamforest.models.numerics.linalg import add_scaled, normalize, softmax_rows
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.numerics.rng import Generator, create_generators
from streamforest.models.numerics.simd import load, maximum, store
from streamforest.models.state import stored
from streamforest.models.tree.axis_splitters import BestSplitter, SplitBuffers
from streamforest.models.tree.builder import NODE, build_tree
from streamforest.models.tree.nodes import find_leaves, is_leaf

MAX_LEAVES = 32
MIN_SAMPLES_SPLIT = 60
MAX_ROUNDS = 200
N_ITER_NO_CHANGE = 20
"""Early stopping on the held-out fold. The last trees are kept, to avoid selection bias there."""

TOTAL_LEARNING_RATE, MAX_LEARNING_RATE = 20, 0.3  # The total is divided among the rounds.
MAX_STEP = 1
LEAF_OFFSET = 2 * MAX_STEP  # Makes each step a positive vote. The softmax is invariant to it.
MIN_RESIDUAL, MIN_PROBABILITY = 1e-4, 1e-20
PROBABILITY_OFFSET = 0.01  # Bounds the log loss, so that a few wrong labels do not stop boosting.


class BoostingConfig(NamedTuple):
    n_rounds: int
    n_leaves: int
    learning_rate: float


class BoostingState(NamedTuple):
    """The predictions of the trees so far, for all training rows."""

    probabilities: Float32Array  # [row, class]
    residual_weights: Float32Array  # [row]: sample weight * (1 - probability of the true class)


@stored("n_rounds", "forest")
class BoostedTrees(AuxiliaryEstimator):
    """One boosted ensemble per held-out fold. Prediction averages their raw scores."""

    NAME = "boosted trees"

    def __init__(self, n_rounds: int, executor: ParallelExecutor) -> None:
        super().__init__(executor)
        self.n_rounds = min(n_rounds, MAX_ROUNDS)
        self.forest = Forest.create_empty()

    def fit(self, data: TrainingData, budget: int, seed: int) -> Float32Array:
        config = self._create_config(budget // N_FOLDS, data.n_classes)
        n_rows = len(data.indices_by_label)
        bags, generators = draw_fold_bags(N_FOLDS, n_rows, seed), create_generators(seed, N_FOLDS)
        out_of_fold = np.zeros((n_rows, pad_to_lanes(data.n_classes)), np.float32)
        advance_progress = progress.start_stage("boosting trees", N_FOLDS)

        def fit_fold(bag: Bags, rng: Generator) -> list[TreeArrays]:
            trees, probabilities = _boost_trees(data, bag, config, rng)
            out_of_fold[bag == 0] = probabilities[bag == 0]
            advance_progress()
            return trees

        tasks = [partial(fit_fold, bag, rng) for bag, rng in zip(bags, generators, strict=True)]
        ensembles = self.executor.run_tasks(tasks, N_FOLDS * config.n_rounds * n_rows)
        self.forest = Forest.from_trees([tree for trees in ensembles for tree in trees])
        self.is_memory_limited = max(map(len, ensembles)) == config.n_rounds < self.n_rounds
        return out_of_fold

    def predict_proba(self, features: Float32Array, n_classes: int) -> Float32Array:
        scores = self.forest.sum_votes(features, n_classes, self.executor) / np.float32(N_FOLDS)
        softmax_rows(scores, n_classes)
        return scores

    def validate_fit(self, width: int, n_classes: int) -> None:
        self.forest.validate_state(width, n_classes)

    def _create_config(self, budget: int, n_classes: int) -> BoostingConfig:
        max_total_leaves = max(1, budget // (BYTES_PER_LEAF + n_classes * VOTE.itemsize))
        n_leaves = min(MAX_LEAVES, max_total_leaves)
        n_rounds = min(self.n_rounds, max_total_leaves // n_leaves)
        learning_rate = min(MAX_LEARNING_RATE, TOTAL_LEARNING_RATE / n_rounds)
        return BoostingConfig(n_rounds, n_leaves, learning_rate)


def _boost_trees(
    data: TrainingData, bag: Bags, config: BoostingConfig, rng: Generator
) -> tuple[list[TreeArrays], Float32Array]:
    """Return the trees fitted to `bag`, and their probabilities for all rows."""
    samples, n_classes, features = data.samples, data.n_classes, data.feature_indices.copy()
    probabilities = np.zeros((len(bag), pad_to_lanes(n_classes)), np.float32)
    probabilities[:, :n_classes] = 1 / n_classes
    state = BoostingState(probabilities, samples.weights.copy())
    reweighted = Samples(data.column_major, samples.labels, state.residual_weights)
    indices = data.indices_by_label[bag[data.indices_by_label] > 0]
    min_samples_split = min(MIN_SAMPLES_SPLIT, len(indices) // 3)
    n_candidates = max(1, round(len(features) ** 0.5))
    splitter = BestSplitter(n_candidates, features, SplitBuffers.allocate(samples))
    no_terms = TreeArrays.create_empty().terms
    trees, best_loss, best_round = list[TreeArrays](), math.inf, 0
    while len(trees) < min(config.n_rounds, best_round + N_ITER_NO_CHANGE):
        nodes = np.empty(2 * config.n_leaves - 1, NODE)
        partition = build_tree(nodes, reweighted, indices, splitter, min_samples_split, rng)
        nodes = nodes[: len(partition.starts)]
        steps, leaves = _compute_steps(nodes, samples, bag, probabilities, config.learning_rate)
        trees.append(TreeArrays(nodes, *_convert_to_votes(nodes, steps, n_classes), no_terms))
        if (loss := _apply_steps(steps, leaves, samples, bag, state)) < best_loss:
            best_loss, best_round = loss, len(trees)
    return trees, probabilities


@kernel
def _compute_steps(
    nodes: StructuredArray, samples: Samples, bag: Bags, probabilities: Float32Array, rate: float
) -> tuple[Float32Array, Int32Array]:
    """Return the Newton step on `bag` by node and class, and the leaf of every row."""
    leaves = np.empty(len(bag), np.int32)
    find_leaves(nodes, samples.features, leaves)
    steps = np.zeros((len(nodes), probabilities.shape[1]), np.float32)
    hessians = np.ones(steps.shape, np.float32)  # Starting at 1 regularizes small leaves.
    for row, leaf in enumerate(leaves):
        weight, residual, hessian = samples.weights[row] * bag[row], steps[leaf], hessians[leaf]
        add_scaled(residual, probabilities[row], -weight)
        residual[samples.labels[row]] += weight
        for offset in range(0, len(residual), LANES):
            probability = load(probabilities[row], offset)
            store(hessian, offset, load(hessian, offset) + probability * (1 - probability) * weight)
    for node in range(len(nodes)):
        for label in range(steps.shape[1]):
            step = rate * steps[node, label] / hessians[node, label]
            steps[node, label] = min(max(step, -MAX_STEP), MAX_STEP)
    return steps, leaves


@kernel
def _apply_steps(
    steps: Float32Array, leaves: Int32Array, samples: Samples, bag: Bags, state: BoostingState
) -> float:
    """Update `state`, and return the log loss of the rows outside `bag`."""
    factors, loss = np.empty_like(steps), 0.0
    for node in range(len(steps)):
        for label in range(steps.shape[1]):
            factors[node, label] = math.exp(steps[node, label])
    for row, leaf in enumerate(leaves):
        _update_probabilities(state.probabilities[row], factors[leaf])
        weight, probability = samples.weights[row], state.probabilities[row, samples.labels[row]]
        state.residual_weights[row] = weight * (1 + MIN_RESIDUAL - probability)
        if not bag[row]:
            loss -= weight * math.log(probability + PROBABILITY_OFFSET)
    return loss


@jit_inline
def _update_probabilities(probabilities: Float32Array, factors: Float32Array) -> None:
    """Equivalent to a softmax of the summed steps, without exponentials for each row."""
    for offset in range(0, len(probabilities), LANES):
        values = load(probabilities, offset)
        clipped = maximum(values, (values > 0) * MIN_PROBABILITY)
        store(probabilities, offset, clipped * load(factors, offset))
    normalize(probabilities)


@kernel
def _convert_to_votes(
    nodes: StructuredArray, steps: Float32Array, n_classes: int
) -> tuple[Int32Array, StructuredArray]:
    vote_ends, votes = np.empty(len(nodes), np.int32), np.empty(len(nodes) * n_classes, VOTE)
    n_votes = 0
    for node in range(len(nodes)):
        for label in range(n_classes if is_leaf(nodes[node]) else 0):
            votes[n_votes].label, votes[n_votes].weight = label, LEAF_OFFSET + steps[node, label]
            n_votes += 1
        vote_ends[node] = n_votes
    return vote_ends, votes[:n_votes].copy()
