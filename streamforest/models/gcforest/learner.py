"""gcForest (Zhou and Feng, 2017), with Klemen's extensions (2018)."""

import copy
import math
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from streamforest.models import progress
from streamforest.models.base import Features, Learner, LearnerOutput, clip_weights
from streamforest.models.cascade import (
    N_FOLDS,
    augment_features,
    average_vectors,
    compute_brier_scores,
)
from streamforest.models.ensemble.meta_learner import OnlineMetaLearner
from streamforest.models.forest.builder import ForestConfig, TrainingData, TreeType
from streamforest.models.forest.predictor import Forest
from streamforest.models.forest.windowed import (
    MAX_BATCH_TREES,
    MIN_BATCH_TREE_BYTES,
    WindowedBatchLearner,
    WindowedBatchParams,
)
from streamforest.models.gcforest import cascade
from streamforest.models.gcforest.auxiliary import AuxiliaryEstimator
from streamforest.models.gcforest.cascade import CascadeBuilder, CascadeConfig
from streamforest.models.gcforest.discriminant_analysis import DiscriminantAnalysis
from streamforest.models.gcforest.gradient_boosting import BoostedTrees
from streamforest.models.gcforest.scanning import (
    MAX_OUTPUTS,
    N_TREES,
    TREE_TYPES,
    GrainScanner,
    SlidingWindow,
)
from streamforest.models.numerics.arrays import Float32Array, Int32Array, pad_to_lanes, resize_array
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.numerics.rng import derive_seed
from streamforest.models.params import MaxFeatures
from streamforest.models.state import check_equal, check_state, count_bytes, state_path, stored
from streamforest.models.weights import clip_largest_weights

SCANNING_BUDGET_FRACTION = 0.4  # For all scanners together.
AUXILIARY_BUDGET_FRACTION = 0.05  # For each auxiliary estimator.
REFIT_BUDGET_RATIO = 2.5  # Of a refit's class vectors and scans to the learner's budget.
LEAKAGE_TEST_GAIN = 0.005  # A larger accuracy gain from later layers is tested for label leakage.
LEAKAGE_TEST_TREES, LEAKAGE_TEST_LAYERS = 12, 3

SideLength = Annotated[int, Field(ge=1, le=10_000)]
GrainFraction = Annotated[float, Field(gt=0, le=1)]


class GcForestParams(WindowedBatchParams):
    forests: tuple[TreeType, ...] = Field(
        default=("best", "extra", "extra", "oblique"),
        min_length=1,
        max_length=32,
        description="The `tree_type` of each forest in a layer, as in `random_forest`.",
    )
    n_estimators: int = Field(default=12, ge=3, le=5000, description="The trees per forest.")
    max_features: MaxFeatures = Field(
        default=0.5,
        description="Each split in a layer considers D to this power of the D features. The "
        "gradient-boosted trees and the scanning forests ignore it, and use the square root.",
    )
    max_layers: int = Field(default=10, ge=1, le=64, description="The maximum number of layers.")
    answer: Literal["mean", "stack_last", "stack_all"] = Field(
        default="stack_all",
        description="The final prediction: the `mean` class vector of the last layer, or a "
        "logistic regression on the class vectors of the last layer (`stack_last`) or all layers "
        "(`stack_all`). `stack_all` also upweights rows on which earlier layers had low "
        "confidence, and stacks gradient-boosted trees and a discriminant analysis.",
    )
    shape: tuple[SideLength] | tuple[SideLength, SideLength] | None = Field(
        default=None,
        description="Scan the features as a sequence, `[length]`, or as an image, `[height, "
        "width]`. Features are in natural sort order of their names: x2 precedes x10.",
    )
    grains: tuple[GrainFraction, ...] = Field(
        default=(1 / 16, 1 / 8, 1 / 4),
        min_length=1,
        max_length=8,
        description="The size of each scanning window, as a fraction of the features.",
    )

    @model_validator(mode="after")
    def _validate_layer_size(self) -> Self:
        n_trees = self.n_estimators * len(self.forests)
        layer = f"n_estimators={self.n_estimators} gives each layer {n_trees:,} trees"
        if n_trees > MAX_BATCH_TREES:
            raise ValueError(f"{layer}; the limit is {MAX_BATCH_TREES:,}")
        if n_trees * MIN_BATCH_TREE_BYTES / cascade.LAYER_BUDGET_FRACTION > self.budget:
            raise ValueError(f"memory_mb={self.memory_mb:g} is too small: {layer}")
        return self

    @property
    def grid_size(self) -> int:
        return math.prod(self.shape) if self.shape else 0

    @property
    def trees_per_forest(self) -> int:
        return self.n_estimators

    @property
    def n_trees(self) -> int:
        return self.n_estimators * len(self.forests) * self.max_layers

    @property
    def min_tree_count(self) -> int:
        """One layer, the scanners, and the auxiliary estimators, each the size of a few trees."""
        n_scanning_trees = len(self.grains) * len(TREE_TYPES) * N_TREES if self.shape else 0
        return self.n_estimators * len(self.forests) + n_scanning_trees + 2 * N_FOLDS

    @property
    def n_class_vectors(self) -> int:
        return len(self.forests) * (self.max_layers + 4)

    def get_min_bytes(self, width: int, n_classes: int, block_size: int) -> int:
        stacking_bytes = OnlineMetaLearner.get_bytes(len(self.forests) + 2, n_classes)
        return super().get_min_bytes(width, n_classes, block_size) + stacking_bytes

    def get_refit_row_bytes(self, n_classes: int) -> int:
        n_values = self.n_class_vectors * pad_to_lanes(n_classes)
        if self.shape:
            n_values += 2 * len(self.grains) * max(MAX_OUTPUTS, len(TREE_TYPES) * n_classes)
        return max(self.n_estimators, int(4 * n_values / REFIT_BUDGET_RATIO))

    def build_learner(self, budget: int, seed: int, executor: ParallelExecutor) -> Learner:
        return GcForest(self, budget, seed, executor)


@stored(
    "layers",
    "accuracies",
    "scanners",
    "auxiliaries",
    "meta_learner",
    "fitted_width",
    "n_fitted_classes",
)
class GcForest(WindowedBatchLearner):
    """Each layer gets the features, one scanner's output and the previous layer's class vectors."""

    params: GcForestParams

    def __init__(
        self, params: GcForestParams, budget: int, seed: int, executor: ParallelExecutor
    ) -> None:
        super().__init__(params, budget, seed, executor)
        self.scanners, self.auxiliaries = self._create_scanners(), self._create_auxiliaries()
        self.layers: list[list[Forest]] = []
        self.accuracies = np.zeros(0)
        self.meta_learner = OnlineMetaLearner(1)
        self.fitted_width = self.n_fitted_classes = 0  # `shape` may have grown since the last fit.

    def fit_estimators(self, data: TrainingData, budget: int) -> bool:
        params, n_trees = self.params, self.params.n_estimators
        self.fitted_width, self.n_fitted_classes = self.shape
        weights = clip_largest_weights(data.samples.weights)
        data = replace(data, samples=data.samples._replace(weights=weights))
        inputs = self._fit_scanners(data, int(budget * SCANNING_BUDGET_FRACTION)) or [data]
        auxiliary_oof = self._fit_auxiliaries(data, int(budget * AUXILIARY_BUDGET_FRACTION))
        budget -= count_bytes(self.scanners) + count_bytes(self.auxiliaries)
        forest = ForestConfig("extra", params.max_features, budget, self.fit_seed)
        min_samples = cascade.choose_min_samples_split(inputs[0], forest, n_trees, self.executor)
        forest = forest._replace(min_samples_split=min_samples)
        # Regularized trees indicate label noise, which boosting would amplify.
        is_boosted = params.answer == "stack_all" and min_samples == cascade.FULL_DEPTH_MIN_SAMPLES
        config = CascadeConfig(params.forests, n_trees, params.max_layers, is_boosted, forest)
        is_limited = self._fit_cascade(config, inputs, auxiliary_oof)
        has_large_gain = self.accuracies[-1] > self.accuracies[0] + LEAKAGE_TEST_GAIN
        if has_large_gain and self._detect_label_leakage(config, inputs):
            is_limited = self._fit_cascade(config._replace(max_layers=1), inputs, auxiliary_oof)
        return is_limited or any(estimator.is_memory_limited for estimator in self.auxiliaries)

    def predict(self, features: Features) -> LearnerOutput:
        n_rows, n_inputs = len(features), min(len(self.layers), len(self.scanners) or 1)
        dense = resize_array(features.dense, n_rows, self.fitted_width)
        auxiliary = [
            estimator.predict_proba(dense, self.n_fitted_classes)[:, None]
            for estimator in self.auxiliaries
        ]
        inputs = [self._append_scan(dense, index) for index in range(n_inputs)]
        probabilities = self._predict_cascade(inputs, auxiliary)
        return LearnerOutput(resize_array(probabilities, n_rows, pad_to_lanes(self.shape[1])))

    def find_leaves(self, features: Float32Array) -> Int32Array:
        """Use the first layer only, because its trees do not see class vectors."""
        features = self._append_scan(resize_array(features, len(features), self.fitted_width), 0)
        return np.hstack([forest.apply(features, self.executor) for forest in self.layers[0]])

    def describe(self) -> dict[str, Any]:
        layers = [
            {"active": True, "accuracy": float(accuracy), "nodes": sum(f.n_nodes for f in layer)}
            for layer, accuracy in zip(self.layers, self.accuracies, strict=True)
        ]
        grains = [scanner.describe(self.n_fitted_classes) for scanner in self.scanners]
        votes = self._describe_stacking_weights()
        return super().describe() | {"layers": layers, "grains": grains, "votes": votes}

    def allocate_for_state(self, state: dict[str, Any]) -> None:
        n_layers, max_layers = len(state["layers"]), self.params.max_layers
        check_state(n_layers <= max_layers, f"at most {max_layers} layers", n_layers=n_layers)
        self.layers = [
            [Forest.create_empty() for _ in self.params.forests] for _ in range(n_layers)
        ]

    def validate_state(self) -> None:
        check_equal("length of accuracies", len(self.accuracies), len(self.layers))
        n_layers, n_rows = len(self.layers), len(self.window)
        check_state(
            bool(n_layers) == bool(n_rows),
            "layers if and only if the window has rows",
            n_layers=n_layers,
            n_rows=n_rows,
        )
        super().validate_state()

    def validate_estimators(self) -> None:
        width, n_classes = self.fitted_width, self.n_fitted_classes
        min_width, (max_width, max_classes) = self.params.grid_size, self.shape
        check_equal("lane-aligned fitted_width", width, pad_to_lanes(width))
        check_state(min_width <= width <= max_width, f"{min_width} to {max_width}", width=width)
        check_state(0 < n_classes <= max_classes, f"1 to {max_classes}", n_classes=n_classes)
        for scanner in self.scanners:
            scanner.validate_fit(n_classes)
        for estimator in self.auxiliaries:
            estimator.validate_fit(width, n_classes)
        n_forests = len(self.params.forests)
        scan_widths = [pad_to_lanes(scanner.count_outputs(n_classes)) for scanner in self.scanners]
        for depth, layer in enumerate(self.layers):
            scan_width = scan_widths[depth % len(scan_widths)] if scan_widths else 0
            vector_width = pad_to_lanes(n_forests * n_classes) if depth else 0
            for index, forest in enumerate(layer):
                with state_path(f"layers.{depth}.{index}"):
                    forest.validate_state(width + scan_width + vector_width, n_classes)
        if self.params.answer != "mean":
            self.meta_learner.validate_shapes(n_forests + len(self.auxiliaries), n_classes)

    def _describe_stacking_weights(self) -> list[dict[str, Any]]:
        """List the weight of each forest, over all layers, and of each auxiliary estimator."""
        if not self.layers or self.params.answer == "mean":
            return []
        names = [*self.params.forests, *(estimator.NAME for estimator in self.auxiliaries)]
        weights = zip(names, self.meta_learner.compute_vote_importances(len(names)), strict=True)
        return [{"name": name, "weight": float(weight)} for name, weight in weights]

    def _create_scanners(self) -> list[GrainScanner]:
        shape, fractions = self.params.shape, self.params.grains
        windows = [SlidingWindow(shape, fraction) for fraction in fractions] if shape else []
        return [GrainScanner(window, self.executor, self.max_budget) for window in windows]

    def _create_auxiliaries(self) -> list[AuxiliaryEstimator]:
        if self.params.answer != "stack_all":
            return []
        n_rounds = 2 * self.params.n_estimators
        return [BoostedTrees(n_rounds, self.executor), DiscriminantAnalysis(self.executor)]

    def _fit_auxiliaries(self, data: TrainingData, budget: int) -> list[Float32Array]:
        """Replace the auxiliary estimators, and return their out-of-fold class vectors."""
        self.auxiliaries = self._create_auxiliaries()
        # Their priors are measured in rows, so the mean weight must be 1.
        weights = clip_weights(data.samples.weights / data.samples.weights.mean())
        data, seed = replace(data, samples=data.samples._replace(weights=weights)), self.fit_seed
        return [estimator.fit(data, budget, seed)[:, None] for estimator in self.auxiliaries]

    def _fit_scanners(self, data: TrainingData, budget: int) -> list[TrainingData]:
        """Replace the scanners, and return `data` extended with the output of each."""
        self.scanners, inputs = self._create_scanners(), []
        for index, scanner in enumerate(self.scanners):
            progress.set_progress_label(f"Scanning {index + 1} of {len(self.scanners)}")
            seed = derive_seed(derive_seed(self.fit_seed, 0), index)
            outputs = scanner.fit_transform(data, budget // len(self.scanners), seed)
            features = np.hstack([data.samples.features, outputs])
            inputs.append(data.with_features(features, scanner.count_outputs(data.n_classes)))
        return inputs

    def _append_scan(self, features: Float32Array, scanner_index: int) -> Float32Array:
        if not self.scanners:
            return features
        outputs = self.scanners[scanner_index].transform(features, self.n_fitted_classes)
        return np.hstack([features, outputs])

    def _fit_cascade(
        self, config: CascadeConfig, inputs: list[TrainingData], auxiliary_oof: list[Float32Array]
    ) -> bool:
        """Replace the layers and the meta-learner. Return whether the budget truncated a tree."""
        builder = CascadeBuilder(config, inputs, auxiliary_oof, self.executor)
        builder.fit_layers()
        self.layers, self.accuracies = builder.layers, np.array(builder.accuracies)
        if self.params.answer != "mean":
            votes = self._stack_vectors(builder.layer_oof, auxiliary_oof)
            samples, n_classes = inputs[0].samples, self.n_fitted_classes
            self.meta_learner = cascade.fit_meta_learner(votes, samples, n_classes)
        return builder.is_memory_limited

    def _detect_label_leakage(self, config: CascadeConfig, inputs: list[TrainingData]) -> bool:
        """Test on a holdout set whether a small cascade is significantly worse than one layer.

        Among near-duplicates with conflicting labels, an out-of-fold class vector leaks the row's
        label by underrepresenting it. Later layers exploit that, which does not generalize.
        """
        rng = np.random.default_rng(self.fit_seed)
        is_test = rng.permutation(len(inputs[0].samples.labels)) % 4 == 0
        train = [replace(data, samples=data.samples.take(~is_test)) for data in inputs]
        test, model, errors = [data.samples.take(is_test) for data in inputs], copy.copy(self), []
        for depth in (1, LEAKAGE_TEST_LAYERS):
            small_config = config._replace(n_trees=LEAKAGE_TEST_TREES, max_layers=depth)
            model._fit_cascade(small_config, train, [])
            probabilities = model._predict_cascade([samples.features for samples in test], [])
            errors.append(test[0].weights * compute_brier_scores(probabilities, test[0].labels))
        increase = (errors[1] - errors[0]).astype(np.float64)
        return bool(increase.mean() > 2 * increase.std() / math.sqrt(len(increase)))

    def _predict_cascade(
        self, inputs: list[Float32Array], auxiliary: list[Float32Array]
    ) -> Float32Array:
        n_classes, vectors = self.n_fitted_classes, list[Float32Array]()
        for depth, layer in enumerate(self.layers):
            features = inputs[depth % len(inputs)]
            features = augment_features(features, vectors[-1], n_classes) if vectors else features
            outputs = [forest.predict_proba(features, n_classes, self.executor) for forest in layer]
            vectors.append(np.stack(outputs, axis=1))
        if self.params.answer == "mean":
            return average_vectors(vectors[-1])
        return self.meta_learner.predict_proba(self._stack_vectors(vectors, auxiliary), n_classes)

    def _stack_vectors(
        self, layers: list[Float32Array], auxiliary: list[Float32Array]
    ) -> Float32Array:
        stacked_layers = layers if self.params.answer == "stack_all" else layers[-1:]
        return cascade.build_meta_features(stacked_layers, auxiliary)
