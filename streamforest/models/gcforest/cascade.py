"""Fitting gcForest's layers, each on the out-of-fold class vectors of the previous ones.

A logistic regression combines the class vectors (Klemen, 2018). It is the meta-learner of the
streaming ensembles, whose classes share weights, so many classes with few rows do not overfit it.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from streamforest.models import cascade, progress
from streamforest.models.base import Samples, clip_weights
from streamforest.models.ensemble.meta_learner import N_CONTEXT_FEATURES, OnlineMetaLearner
from streamforest.models.forest import builder, sampling
from streamforest.models.forest.builder import ForestConfig, TrainingData, TreeType
from streamforest.models.forest.predictor import Forest
from streamforest.models.gcforest.out_of_fold import build_cross_fitted_forest
from streamforest.models.numerics.arrays import Float32Array, StructuredArray
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.numerics.rng import derive_seed
from streamforest.models.state import count_bytes

LAYER_BUDGET_FRACTION = 0.4  # Of the remaining budget. The first layers have the largest trees.
BOOSTING_EXPONENT = 4
"""A row's weight is scaled by exp(-this * its true class's mean probability in earlier layers)."""

FULL_DEPTH_MIN_SAMPLES, REGULARIZED_MIN_SAMPLES = 2, 20
MAX_TUNING_TREES = 36

N_NEWTON_STEPS = 10
MAX_STACKING_ROWS = 20_000  # Enough to estimate a dozen weights.
STACKING_ROW_WEIGHT, MIN_ROWS_FOR_FULL_WEIGHT = 4, 200
"""The meta-learner's prior is strong, to suit drifting streams, so rows are upweighted here.
Small datasets get less weight, because a fold may then lack an entire class."""


class CascadeConfig(NamedTuple):
    tree_types: tuple[TreeType, ...]
    n_trees: int
    max_layers: int
    is_boosted: bool
    forest: ForestConfig  # Its budget and seed cover all layers.


@dataclass
class CascadeBuilder:
    """Successive layers cycle through `inputs`."""

    config: CascadeConfig
    inputs: list[TrainingData]
    auxiliary_oof: list[Float32Array]  # A new layer must also improve on these predictions.
    executor: ParallelExecutor
    layers: list[list[Forest]] = field(default_factory=list)
    layer_oof: list[Float32Array] = field(default_factory=list)  # Out-of-fold class vectors.
    accuracies: list[float] = field(default_factory=list)
    is_memory_limited: bool = False

    def fit_layers(self) -> None:
        """Add layers until the out-of-fold score stops improving."""
        max_layers, is_boosted = self._get_max_layers(), self.config.is_boosted
        samples, min_gain = self.inputs[0].samples, cascade.MIN_LAYER_GAIN
        n_layers_no_change = len(self.inputs) + 1 if is_boosted else len(self.inputs)
        score = _compute_root_brier_complement if is_boosted else cascade.compute_brier_complement
        selected = cascade.choose_depth(
            self._add_and_evaluate_layer, samples, max_layers, min_gain, n_layers_no_change, score
        )
        if not is_boosted:  # Boosted layers with little gain still tend to help on new rows.
            depth = len(selected)
            del self.layers[depth:], self.layer_oof[depth:], self.accuracies[depth:]

    def _get_max_layers(self) -> int:
        """Each layer's budget shrinks geometrically, and must hold one leaf for each tree."""
        config, n_classes = self.config, self.inputs[0].n_classes
        min_bytes = len(config.tree_types) * config.n_trees * builder.get_min_tree_bytes(n_classes)
        remaining = config.forest.budget * (1 - LAYER_BUDGET_FRACTION) ** np.arange(
            config.max_layers
        )
        return max(1, int(np.count_nonzero(remaining >= min_bytes)))

    def _add_and_evaluate_layer(self, depth: int, _: Float32Array | None) -> Float32Array:
        """Return the out-of-fold class vectors of the extended cascade."""
        progress.set_progress_label(f"Layer {depth + 1}")
        data = self.inputs[depth % len(self.inputs)]
        self._add_layer(self._prepare_forest_inputs(data))
        vectors = self.layer_oof[-1]
        if self.config.is_boosted:
            votes = build_meta_features(self.layer_oof, self.auxiliary_oof)
            vectors = cross_val_predict(votes, data.samples, data.n_classes, self.executor)[:, None]
        self.accuracies.append(cascade.compute_accuracy(vectors, data.samples))
        return vectors

    def _prepare_forest_inputs(self, data: TrainingData) -> list[TrainingData]:
        """Return the training data of each forest in the next layer."""
        n_forests, n_unaugmented = len(self.config.tree_types), 0
        if not self.layer_oof:
            return [data] * n_forests
        if self.config.is_boosted:
            # Forests that see the class vectors all rely on them, which correlates their errors.
            data, n_unaugmented = _boost_weights(data, self.layer_oof), n_forests // 2
        vectors = self.layer_oof[-1]
        features = cascade.augment_features(data.samples.features, vectors, data.n_classes)
        augmented = data.with_features(features, n_forests * data.n_classes)
        return [augmented] * (n_forests - n_unaugmented) + [data] * n_unaugmented

    def _add_layer(self, forest_inputs: list[TrainingData]) -> None:
        base_config, n_trees = self.config.forest, self.config.n_trees
        budget = int((base_config.budget - count_bytes(self.layers)) * LAYER_BUDGET_FRACTION)
        seed = derive_seed(base_config.seed, 1 + len(self.layers))
        layer, vectors = list[Forest](), []
        for index, data in enumerate(forest_inputs):
            config = base_config._replace(
                tree_type=self.config.tree_types[index],
                budget=(budget - count_bytes(layer)) // (len(forest_inputs) - index),
                seed=derive_seed(seed, index),
            )
            forest, probabilities = build_cross_fitted_forest(data, config, n_trees, self.executor)
            layer.append(forest)
            vectors.append(probabilities)
            self.is_memory_limited |= builder.is_memory_limited(forest, data, config)
        self.layers.append(layer)
        self.layer_oof.append(np.stack(vectors, axis=1))


def _compute_root_brier_complement(vectors: Float32Array, samples: Samples) -> float:
    """Return 1 - sqrt(Brier score), so that a larger error requires a larger improvement."""
    return 1 - math.sqrt(1 - cascade.compute_brier_complement(vectors, samples))


def _boost_weights(data: TrainingData, layer_oof: list[Float32Array]) -> TrainingData:
    features, labels, weights = data.samples
    confidence = np.hstack([oof[np.arange(len(labels)), :, labels] for oof in layer_oof]).mean(1)
    weights = clip_weights(weights * np.exp(-BOOSTING_EXPONENT * confidence))
    return replace(data, samples=Samples(features, labels, weights))


def choose_min_samples_split(
    data: TrainingData, config: ForestConfig, n_trees: int, executor: ParallelExecutor
) -> int:
    """Select by a trial forest's out-of-fold score. With noisy labels, pure leaves overfit."""
    samples = data.samples
    if len(samples.labels) < cascade.MIN_ROWS_FOR_DEPTH_SEARCH:
        return FULL_DEPTH_MIN_SAMPLES
    bags = sampling.draw_fold_bags(min(n_trees, MAX_TUNING_TREES), len(samples.labels), config.seed)

    def compute_score(min_samples_split: int) -> float:
        trial_config = config._replace(min_samples_split=min_samples_split)
        forest = builder.build_forest(data, trial_config, bags, executor)
        probabilities = forest.predict_proba(samples.features, data.n_classes, executor, bags)
        return cascade.compute_brier_complement(probabilities[:, None], samples)

    # Duplicate rows with conflicting labels produce a tie, which also indicates label noise.
    gain = compute_score(FULL_DEPTH_MIN_SAMPLES) - compute_score(REGULARIZED_MIN_SAMPLES)
    return FULL_DEPTH_MIN_SAMPLES if gain > cascade.MIN_LAYER_GAIN else REGULARIZED_MIN_SAMPLES


def build_meta_features(layers: list[Float32Array], auxiliary: list[Float32Array]) -> Float32Array:
    """Concatenate the layers' mean class vectors, the auxiliary ones and zero context features.

    Layers are averaged because a separate weight for each generalizes worse.
    """
    n_rows, _, n_padded_classes = layers[0].shape
    context = np.zeros((n_rows, N_CONTEXT_FEATURES, n_padded_classes), np.float32)
    return np.hstack([sum(layers[1:], layers[0]) / np.float32(len(layers)), *auxiliary, context])


def fit_meta_learner(votes: Float32Array, samples: Samples, n_classes: int) -> OnlineMetaLearner:
    """`votes` must be out-of-fold meta-features."""
    subset = _shuffle_indices(len(votes))[:MAX_STACKING_ROWS]
    votes, samples = votes[subset], samples.take(subset)
    meta_learner = OnlineMetaLearner(votes.shape[1] - N_CONTEXT_FEATURES)
    row_weight = STACKING_ROW_WEIGHT * min(1, len(votes) / MIN_ROWS_FOR_FULL_WEIGHT)
    for _ in range(N_NEWTON_STEPS):
        meta_learner.learn(votes, samples, float(samples.weights.mean()) / row_weight, n_classes)
    return meta_learner


def cross_val_predict(
    votes: Float32Array, samples: Samples, n_classes: int, executor: ParallelExecutor
) -> Float32Array:
    """Return the meta-learner's probabilities under two-fold cross-validation."""
    probabilities, order = np.empty_like(votes[:, 0]), _shuffle_indices(len(votes))

    def predict_fold(fold: int) -> None:
        test, train = order[fold::2], order[(1 - fold) % len(votes) :: 2]
        meta_learner = fit_meta_learner(votes[train], samples.take(train), n_classes)
        probabilities[test] = meta_learner.predict_proba(votes[test], n_classes)

    executor.run_tasks(
        [partial(predict_fold, fold) for fold in range(min(2, len(votes)))], votes.size
    )
    return probabilities


def _shuffle_indices(n_rows: int) -> StructuredArray:
    """A stream's labels may be periodic, so any fixed stride could alias with them."""
    return np.random.default_rng(0).permutation(n_rows)
