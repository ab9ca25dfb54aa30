"""The Mondrian deep forest: a cascade of active layers, followed by reserve layers."""

from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from streamforest.models import cascade
from streamforest.models.base import Features, FeatureTransform, Learner, LearnerOutput, MiniBatch
from streamforest.models.mondrian.layers import (
    MIN_SIGNIFICANT_GAIN,
    LayerFactory,
    MondrianLayer,
    MondrianLayerParams,
    augment_batch,
)
from streamforest.models.mondrian.tree_ensemble import MemoryBudget
from streamforest.models.numerics.arrays import Float32Array, Int32Array, pad_to_lanes
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.params import MIN_TREE_BYTES
from streamforest.models.state import check_equal, check_range, stored
from streamforest.models.tree.nodes import compute_leaves

WEAK_LAYER_GAP, WEAK_LAYER_BUDGET = 0.1, 0.15
"""A reserve layer that trails the best accuracy by the gap gets this fraction of a layer budget."""

MIN_LAYER_BUDGET_RATIO = 2  # Of a layer's budget to its minimum size. Else there are fewer layers.
VECTORS_BUDGET_FRACTION = 0.25  # For the temporary class vectors of a new layer's training rows.


class MondrianDeepForestParams(MondrianLayerParams):
    PAPER: ClassVar[dict[str, Any]] = MondrianLayerParams.PAPER | {
        "n_forests": 6,
        "n_estimators": 20,
        "max_layers": 20,
        "tune": False,
    }

    tune: bool = Field(
        default=True,
        description="Whether `fit` deviates from the paper: each split is the purest of several "
        "draws and, if cross-validation supports it, votes are weighted by distance to the leaf.",
    )
    reserve_layers: int = Field(
        default=3, ge=0, le=16, description="The number of layers that train but do not predict."
    )
    max_layers: int = Field(
        default=8, ge=1, le=64, description="The maximum number of active and reserve layers."
    )

    @model_validator(mode="after")
    def _check_budget(self) -> Self:
        if self.n_trees * MIN_TREE_BYTES > self.budget:
            raise ValueError(
                f"memory_mb is too small for {self.n_trees:,} trees: {self.memory_mb:g}"
            )
        return self

    @property
    def n_trees(self) -> int:
        return self.trees_per_layer * self.max_layers

    @property
    def n_class_vectors(self) -> int:
        return self.n_forests * (self.max_layers + 4)

    @property
    def initial_depth(self) -> int:
        return min(1 + self.reserve_layers, self.max_layers)

    def get_min_bytes(self, width: int, n_classes: int, block_size: int) -> int:
        """Only the first layer is required. Others exist if the budget covers all but a block."""
        first = MemoryBudget(0, self.trees_per_layer, width, n_classes)
        later = self.get_layer_budget(width, n_classes, self.trees_per_layer)
        block_bytes = later.get_min_bytes(block_size) - later.get_min_bytes(0)
        return first.get_min_bytes(block_size) + (self.initial_depth - 1) * block_bytes

    def build_learner(self, budget: int, seed: int, threads: ParallelExecutor) -> Learner:
        return MondrianDeepForest(self, budget, seed, threads)


@stored("budget", "layers", "n_active", "rows_seen", "factory", "next_resize_row", "n_features")
class MondrianDeepForest(Learner):
    """Each layer's input is the features plus the class vectors of the previous layer.

    Layers train on out-of-sample vectors: those predicted before a row was learned or, for the
    initial rows of a new layer, those from cross-validation.
    """

    def __init__(
        self, params: MondrianDeepForestParams, budget: int, seed: int, threads: ParallelExecutor
    ) -> None:
        self.params, self.budget = params, budget
        self.factory = LayerFactory(params, seed, threads)
        self.layers: list[MondrianLayer] = []
        self.n_active = self.n_features = self.rows_seen = self.next_resize_row = 0

    @property
    def shape(self) -> tuple[int, int]:
        return self.layers[0].ensemble.window.shape if self.layers else (0, 0)

    @property
    def window_size(self) -> int:
        return len(self.layers[0].ensemble.window) if self.layers else 0

    def find_leaves(self, features: Float32Array) -> Int32Array:
        """The leaves of the first layer, whose input has no class vectors."""
        return compute_leaves(self.layers[0].ensemble.trees.nodes, features)

    def predict(self, features: Features) -> LearnerOutput:
        vectors = self._predict_layers(features.dense, [], self.n_active)
        return LearnerOutput(cascade.average_vectors(vectors[-1]), vectors)

    def learn(self, batch: MiniBatch, output: LearnerOutput | None) -> None:
        if self.layers:
            self._fit_layers_to_budget(batch)
            if (depth := len(self.layers)) > self.params.initial_depth:
                block_size = batch.memory.block_size * self.params.initial_depth // depth
                batch = batch._replace(memory=batch.memory._replace(block_size=block_size))
            features, cached = self.get_known_features(batch).dense, output.cache if output else []
            vectors = self._predict_layers(features, cached[:depth], depth)
            self._insert_new_features(batch)
            self._update_accuracies(batch, vectors)
            for depth, layer in enumerate(self.layers):
                inputs = augment_batch(batch, vectors[depth - 1] if depth else None)
                self.factory.fit_layer(layer.ensemble, depth, inputs)
            self._select_active_depth()
        else:
            self._build_initial_layers(batch)
        if self.rows_seen >= self.next_resize_row:
            self._resize_reserve(batch)

    def fit(self, batch: MiniBatch) -> None:
        """Cross-validate the split options and depth. The next batch adds the reserve layers."""
        batch = self._take_newest_rows(batch)
        if self.params.tune and len(batch.samples.labels) >= cascade.MIN_ROWS_FOR_DEPTH_SEARCH:
            self.factory.tune_split_config(batch, batch.memory.scale_budget(self.budget))
        self._build_initial_layers(batch)

    def apply_rescaling(self, transform: FeatureTransform) -> None:
        width = self.shape[0]

        def transform_inputs(inputs: Float32Array) -> Float32Array:
            return np.hstack([transform(inputs[:, :width].copy()), inputs[:, width:]])

        for layer in self.layers:
            layer.ensemble.apply_rescaling(transform_inputs)

    def describe(self) -> dict[str, Any]:
        layers = [
            {
                "active": depth < self.n_active,
                "accuracy": layer.accuracy,
                "alpha": self._get_alpha(depth) if depth else None,
                "trees": layer.ensemble.n_trees,
                **layer.ensemble.describe(),
            }
            for depth, layer in enumerate(self.layers)
        ]
        return {
            "alpha": self._get_alpha(1) if layers else None,
            "style": self.factory.split_config._asdict(),
            "active_layers": self.n_active,
            "reserve_layers": len(layers) - self.n_active,
            "layers": layers,
        }

    def allocate_for_state(self, state: dict[str, Any]) -> None:
        check_range("layer count", np.array(len(state["layers"])), self.params.max_layers + 1)
        tree_counts = [len(layer["ensemble"]["first_rows"]) for layer in state["layers"].values()]
        self.layers = [MondrianLayer(self.factory.create_ensemble(n, 0)) for n in tree_counts]

    def validate_state(self) -> None:
        n_layers, (width, n_classes) = len(self.layers), self.shape
        check_range("n_active", np.array(self.n_active), n_layers + 1, start=min(1, n_layers))
        for depth, ensemble in enumerate(layer.ensemble for layer in self.layers):
            input_width = width + (pad_to_lanes(self.params.n_forests * n_classes) if depth else 0)
            check_equal(f"shape of layer {depth}", ensemble.window.shape, (input_width, n_classes))
            ensemble.check_tree_count(max(ensemble.n_trees, self.params.trees_per_layer))

    def _build_initial_layers(self, batch: MiniBatch) -> None:
        """Build the layers that improve cross-validated accuracy on the first batch."""
        self.n_features, self.rows_seen = batch.n_features, len(batch.samples.labels)
        factory, total_budget = self.factory, batch.memory.scale_budget(self.budget)

        def validate_layer(depth: int, vectors: Float32Array | None) -> Float32Array:
            inputs, budget = augment_batch(batch, vectors), total_budget // (depth + 1)
            n_trees = factory.choose_tree_count(depth, inputs, budget)
            return factory.predict_out_of_fold(depth, inputs, n_trees, budget)

        # A guided layer takes memory, and therefore trees, from the earlier layers.
        is_guided = factory.split_config.is_guided
        min_gain = MIN_SIGNIFICANT_GAIN if is_guided else cascade.MIN_LAYER_GAIN
        results = cascade.choose_depth(
            validate_layer, batch.samples, self._get_max_depth(batch), min_gain
        )
        self.n_active, budget = len(results), total_budget // len(results)
        for depth, result in enumerate(results):
            inputs = augment_batch(batch, results[depth - 1].vectors if depth else None)
            n_trees = factory.choose_tree_count(depth, inputs, budget)
            self._append_layer(inputs, n_trees, budget, result.accuracy)

    def _take_newest_rows(self, batch: MiniBatch) -> MiniBatch:
        """Limit a new layer's training rows, as each of them needs temporary class vectors."""
        row_bytes = 4 * self.params.n_forests * pad_to_lanes(batch.n_classes)
        max_rows = max(cascade.N_FOLDS, int(self.budget * VECTORS_BUDGET_FRACTION / row_bytes))
        return batch.take(slice(-max_rows, None))

    def _get_min_layer_budget(self, batch: MiniBatch) -> int:
        n_trees = max([self.params.trees_per_layer] + [x.ensemble.n_trees for x in self.layers])
        width = batch.samples.features.shape[1]
        layer_budget = self.params.get_layer_budget(width, batch.n_classes, n_trees)
        return MIN_LAYER_BUDGET_RATIO * layer_budget.get_min_bytes(0)

    def _get_max_depth(self, batch: MiniBatch) -> int:
        max_depth = batch.memory.scale_budget(self.budget) // self._get_min_layer_budget(batch)
        return max(1, min(max_depth, self.params.max_layers))

    def _fit_layers_to_budget(self, batch: MiniBatch) -> None:
        """Before the layers grow for new features or classes, drop what would no longer fit."""
        budgets = [layer.ensemble.budget for layer in self.layers]
        total_budget = batch.memory.scale_budget(self.budget)
        has_same_shape = self.shape == (batch.samples.features.shape[1], batch.n_classes)
        if sum(budgets) <= total_budget and (
            has_same_shape or min(budgets) >= self._get_min_layer_budget(batch)
        ):
            return
        if self._get_max_depth(batch) <= self.n_active:  # Drop the trees that `fit` added.
            for layer in self.layers:
                layer.ensemble.drop_trees(self.params.trees_per_layer)
        del self.layers[self._get_max_depth(batch) :]
        self.n_active = min(self.n_active, len(self.layers))
        for layer in self.layers:
            layer.ensemble.budget = total_budget // len(self.layers)

    def _append_layer(self, inputs: MiniBatch, n_trees: int, budget: int, accuracy: float) -> None:
        ensemble = self.factory.create_ensemble(n_trees, budget)
        self.layers.append(MondrianLayer(ensemble, accuracy))
        self.factory.fit_layer(ensemble, len(self.layers) - 1, inputs)

    def _predict_layers(
        self, features: Float32Array, cached: list[Float32Array], depth: int
    ) -> list[Float32Array]:
        """The class vectors of the first `depth` layers. `cached` is a prefix of the result."""
        vectors, inputs = list(cached), features
        for layer in self.layers[len(vectors) : depth]:
            if vectors:
                inputs = cascade.augment_features(features, vectors[-1], self.shape[1])
            vectors.append(layer.ensemble.predict(inputs, self.params.n_forests))
        return vectors

    def _get_alpha(self, depth: int) -> float:
        return self.factory.get_alpha(depth, self.n_features, self.shape[1])

    def _insert_new_features(self, batch: MiniBatch) -> None:
        """Class vectors follow the features in a layer's input, so new features shift them."""
        self.n_features, width = batch.n_features, self.shape[0]
        if n_new_features := batch.samples.features.shape[1] - width:
            for layer in self.layers[1:]:
                layer.ensemble.insert_features(width, n_new_features, batch.memory.block_size)

    def _update_accuracies(self, batch: MiniBatch, vectors: list[Float32Array]) -> None:
        n_rows = len(batch.samples.labels)
        self.rows_seen += n_rows
        ema_span = min(self.rows_seen / 3, max(batch.suggested_window_size, 5000))
        ema_rate = n_rows / (n_rows + ema_span)
        for layer, layer_vectors in zip(self.layers, vectors, strict=True):
            accuracy = cascade.compute_accuracy(layer_vectors, batch.samples)
            layer.accuracy += ema_rate * (accuracy - layer.accuracy)

    def _select_active_depth(self) -> None:
        accuracies = [layer.accuracy for layer in self.layers]
        # Hysteresis: favor the current depth, so that noise does not change it.
        accuracies[self.n_active - 1] += cascade.MIN_LAYER_GAIN / 2 + 1 / self.rows_seen
        self.n_active = cascade.find_best_depth(accuracies)

    def _resize_reserve(self, batch: MiniBatch) -> None:
        """Add or drop reserve layers, and redistribute the memory budget."""
        depth = min(self.n_active + self.params.reserve_layers, self._get_max_depth(batch))
        depth, total_budget = max(depth, self.n_active), batch.memory.scale_budget(self.budget)
        if self.factory.split_config.is_guided:  # Do not shrink layers from `fit` for a reserve.
            required = max(layer.ensemble.required_budget for layer in self.layers[: self.n_active])
            depth = min(depth, max(self.n_active, total_budget // required))
        # Building a layer processes a whole window, so resize at most once per window.
        self.next_resize_row = self.rows_seen + self.window_size
        del self.layers[depth:]
        accuracies = np.pad([layer.accuracy for layer in self.layers], (0, depth), "edge")[:depth]
        weights = np.where(accuracies < accuracies.max() - WEAK_LAYER_GAP, WEAK_LAYER_BUDGET, 1)
        weights[: self.n_active] = 1
        if total_budget * weights.min() / weights.sum() < self._get_min_layer_budget(batch):
            weights[:] = 1
        budgets = (total_budget * weights / weights.sum()).astype(int).tolist()
        for layer, budget in zip(self.layers, budgets, strict=False):
            layer.ensemble.set_budget(budget)
        for budget in budgets[len(self.layers) :]:
            self._add_reserve_layer(batch, budget)
            for layer in self.layers:
                layer.ensemble.shrink_window(batch.memory.block_size)

    def _add_reserve_layer(self, batch: MiniBatch, budget: int) -> None:
        """Train a new layer on the last layer's window and its out-of-fold class vectors."""
        depth, last_layer = len(self.layers), self.layers[-1]
        rows, n_trees = last_layer.ensemble.window.get_samples(), last_layer.ensemble.n_trees
        inputs = self._take_newest_rows(batch._replace(samples=rows, votes=None))
        rows, fold_budget = inputs.samples, batch.memory.scale_budget(self.budget) // (depth + 1)
        vectors = self.factory.predict_out_of_fold(depth - 1, inputs, n_trees, fold_budget)
        inputs = batch._replace(samples=rows._replace(features=rows.features[:, : self.shape[0]]))
        self._append_layer(augment_batch(inputs, vectors), n_trees, budget, last_layer.accuracy)
