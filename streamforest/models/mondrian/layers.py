"""Layers of the Mondrian deep forest: their inputs, construction and cross-validation."""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from streamforest.models import cascade
from streamforest.models.base import MiniBatch
from streamforest.models.cascade import N_FOLDS
from streamforest.models.mondrian.forest import MondrianProcessParams
from streamforest.models.mondrian.tree import MAX_SHARPNESS
from streamforest.models.mondrian.tree_ensemble import MemoryBudget, MondrianTreeEnsemble
from streamforest.models.numerics.arrays import Float32Array, pad_to_lanes
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.numerics.rng import derive_seed
from streamforest.models.state import Serializable, check_state, stored

DEFAULT_TREES, MAX_TREES = 12, 60
PROBE_TREES = 3
MIN_SIGNIFICANT_GAIN = 0.003  # Smaller gains in cross-validated accuracy are mostly noise.

Alpha = Annotated[float, Field(ge=1e-6, le=1e6)]


@stored("is_guided", "relevance_power", "sharpness")
class SplitConfig(NamedTuple):
    """Deviations from the Mondrian process that improve accuracy in batch training."""

    is_guided: bool  # Whether each split is the purest of several draws.
    relevance_power: float  # Side lengths are proportional to this power of feature relevance.
    sharpness: int  # See `MondrianProcess`.


STANDARD_SPLITS = SplitConfig(is_guided=False, relevance_power=1.0, sharpness=0)
"""Label-independent splits and equal votes. The alternatives do not help on streams."""

GUIDED_SPLITS = SplitConfig(is_guided=True, relevance_power=0.25, sharpness=MAX_SHARPNESS)
"""Halves the tree size. The trees select features themselves, so relevance has less weight."""


class MondrianLayerParams(MondrianProcessParams):
    n_forests: int = Field(default=2, ge=1, le=64, description="The number of forests per layer.")
    n_estimators: int | None = Field(
        default=None,
        ge=1,
        le=1000,
        description=f"The number of trees per forest. Defaults to {DEFAULT_TREES}; a tuned `fit` "
        f"uses as many more as the memory budget allows, up to {MAX_TREES}.",
    )
    alpha: Alpha | Annotated[tuple[Alpha, ...], Field(min_length=1, max_length=64)] | None = Field(
        default=None,
        description="The weight of a class-vector entry relative to a feature: one number, or one "
        "per layer from the second on, with the last repeating. Defaults to D / D', the number of "
        "features divided by the number of entries, which gives both groups equal weight.",
    )

    @property
    def trees_per_layer(self) -> int:
        """The default count, which a tuned `fit` may exceed."""
        return self.n_forests * (self.n_estimators or DEFAULT_TREES)

    def get_layer_budget(self, width: int, n_classes: int, n_trees: int) -> MemoryBudget:
        """An empty budget for a layer whose input is `width` features and the class vectors."""
        return MemoryBudget(0, n_trees, width + pad_to_lanes(self.n_forests * n_classes), n_classes)


@stored("accuracy", "ensemble")
class MondrianLayer(Serializable):
    """The forests of one layer, with their out-of-sample accuracy on recent rows."""

    def __init__(self, ensemble: MondrianTreeEnsemble, accuracy: float = 0.0) -> None:
        self.ensemble, self.accuracy = ensemble, accuracy


def augment_batch(batch: MiniBatch, vectors: Float32Array | None) -> MiniBatch:
    """Append the previous layer's class `vectors`, if any, to the features."""
    if vectors is None:
        return batch
    features = cascade.augment_features(batch.samples.features, vectors, batch.n_classes)
    return batch._replace(samples=batch.samples._replace(features=features))


@stored("seed", "split_config", "n_ensembles_created")
class LayerFactory(Serializable):
    """Creates, trains and tunes the layers of one cascade. Batches must already be augmented."""

    def __init__(self, params: MondrianLayerParams, seed: int, threads: ParallelExecutor) -> None:
        self.params, self.seed, self.threads = params, seed, threads
        self.split_config = STANDARD_SPLITS
        self.n_ensembles_created = 0

    def create_ensemble(self, n_trees: int, budget: int) -> MondrianTreeEnsemble:
        self.n_ensembles_created += 1
        seed = derive_seed(self.seed, self.n_ensembles_created)
        return MondrianTreeEnsemble(n_trees, budget, seed, self.threads)

    def fit_layer(self, ensemble: MondrianTreeEnsemble, depth: int, batch: MiniBatch) -> None:
        config = self.split_config
        process = self.params.build_process(batch, config.relevance_power)
        n_candidates = round(1.5 * max(1, batch.n_features) ** 0.5) if config.is_guided else 1
        process = process._replace(n_candidates=n_candidates, sharpness=config.sharpness)
        if depth:
            alpha = self.get_alpha(depth, batch.n_features, batch.n_classes)
            alphas = np.full(
                batch.samples.features.shape[1] - len(process.scales), alpha, np.float32
            )
            process = process._replace(scales=np.concatenate([process.scales, alphas]))
        ensemble.learn(batch, process, batch.get_window_size(self.params.window))

    def get_alpha(self, depth: int, n_features: int, n_classes: int) -> float:
        alpha = self.params.alpha
        if isinstance(alpha, tuple):
            return alpha[min(depth, len(alpha)) - 1]
        return alpha or max(1, n_features) / (self.params.n_forests * n_classes)

    def predict_out_of_fold(
        self, depth: int, batch: MiniBatch, n_trees: int, budget: int
    ) -> Float32Array:
        """Cross-validated class vectors of a layer at `depth`."""
        n_rows, n_forests = len(batch.samples.labels), self.params.n_forests
        vectors = np.zeros((n_rows, n_forests, pad_to_lanes(batch.n_classes)), np.float32)
        if n_rows >= N_FOLDS:
            folds = np.random.default_rng([self.seed, depth]).permutation(n_rows) % N_FOLDS
            for is_test in (folds == fold for fold in range(N_FOLDS)):
                ensemble = self.create_ensemble(n_trees, budget)
                self.fit_layer(
                    ensemble, depth, batch._replace(samples=batch.samples.take(~is_test))
                )
                vectors[is_test] = ensemble.predict(batch.samples.features[is_test], n_forests)
        return vectors

    def tune_split_config(self, batch: MiniBatch, budget: int) -> None:
        """Start from `GUIDED_SPLITS`, and revert each option that reduces first-layer accuracy."""

        def score_config(config: SplitConfig) -> float:
            self.split_config, self.n_ensembles_created = config, 0  # Equal seeds reduce variance.
            vectors = self.predict_out_of_fold(0, batch, self.params.trees_per_layer, budget)
            return cascade.compute_accuracy(vectors, batch.samples)

        best_config, best_accuracy = GUIDED_SPLITS, score_config(GUIDED_SPLITS)
        # Distance weighting hurts where classes overlap, and a low power where features are noise.
        for field in ("sharpness", "relevance_power"):
            config = best_config._replace(**{field: getattr(STANDARD_SPLITS, field)})
            if (accuracy := score_config(config)) > best_accuracy + MIN_SIGNIFICANT_GAIN:
                best_config, best_accuracy = config, accuracy
        self.split_config = best_config

    def choose_tree_count(self, depth: int, batch: MiniBatch, budget: int) -> int:
        """After tuning, a layer gets as many trees as fit `budget`, estimated from a few trees."""
        params = self.params
        if not self.split_config.is_guided or params.n_estimators:
            return params.trees_per_layer
        probe = self.create_ensemble(PROBE_TREES, budget)
        self.fit_layer(probe, depth, batch)
        max_by_budget = budget * PROBE_TREES // probe.required_budget // params.n_forests
        return params.n_forests * min(max(max_by_budget, DEFAULT_TREES), MAX_TREES)

    def validate_state(self) -> None:
        for field, value in self.split_config._asdict().items():
            allowed = getattr(STANDARD_SPLITS, field), getattr(GUIDED_SPLITS, field)
            check_state(value in allowed, f"{field} in {allowed}", value=value)
