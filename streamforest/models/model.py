"""A model of any kind and task, from raw numeric rows to predictions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from streamforest.errors import InvalidInputError, InvalidStateError
from streamforest.models import state
from streamforest.models.base import (
    MAX_WEIGHT,
    MIN_WEIGHT,
    Features,
    FeatureTransform,
    MemoryLimits,
    MiniBatch,
    Samples,
)
from streamforest.models.batches import EncodedBatch, EncodedRows, ForwardCache, ModelOutput
from streamforest.models.head import ClassificationHead, Head
from streamforest.models.memory import LEARNER_FRACTION
from streamforest.models.numerics.arrays import (
    BoolArray,
    Float32Array,
    Float64Array,
    IndexArray,
    Int32Array,
    pad_to_lanes,
)
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.numerics.rng import derive_seed
from streamforest.models.params import Params
from streamforest.models.params_parser import check_task, parse_params
from streamforest.models.pipeline import FeaturePipeline
from streamforest.models.preprocessing.importance import FeatureImportanceTracker
from streamforest.models.provisional import ProvisionalLearner, ProvisionalSample
from streamforest.models.proximity.index import LeafIndex
from streamforest.models.proximity.search import ProximitySearch
from streamforest.models.registry import KINDS
from streamforest.models.regression.conformal import DEFAULT_INTERVAL_LEVEL
from streamforest.models.regression.head import RegressionHead
from streamforest.models.regression.target_scaler import TargetScaler
from streamforest.models.sample_buffer import ReferenceWindow, SampleBuffer
from streamforest.models.state import check_equal, check_state, state_path, stored
from streamforest.models.task import Label, LabelArray, TargetRescaling, Task
from streamforest.models.weights import MAX_WEIGHT_RATIO, observe_weights
from streamforest.models.window_size import WindowSizeController

MAX_PROXIMITY_TREES = 64
MAX_BUFFERED_ROWS = 50_000
LEAF_INDEX_ROW_BYTES = LeafIndex.get_row_bytes(MAX_PROXIMITY_TREES)


@stored(
    "kind",
    "task",
    "seed",
    "learner",
    "n_classes",
    "head",
    "revision",
    "rows_seen",
    "importance_tracker",
    "window_controller",
    "pipeline",
    "sample_buffer",
    "reference_window",
    "mean_weight",
)
class Model(state.Serializable):
    """A learner and its preprocessing. Threads may predict concurrently, except while it learns."""

    def __init__(
        self,
        kind: str = "auto",
        params: Mapping[str, Any] | Params | None = None,
        seed: int = 0,
        n_jobs: int | None = None,
        task: Task = "classification",
    ) -> None:
        self.kind, self.task, params = kind, task, parse_params(kind, params)
        check_task(kind, task)
        self.params = params.with_task(task)
        self.seed = seed = int(seed)
        if not 0 <= seed < 2**63:  # A larger seed could be saved, but not loaded.
            raise InvalidInputError(f"seed must be an integer from 0 to 2**63 - 1, got {seed}.")
        budget, self.pipeline = (
            self.params.budget,
            FeaturePipeline(self.params, derive_seed(seed, 2)),
        )
        self.summarizer, self.transformer = self.pipeline.summarizer, self.pipeline.transformer
        self.importance_tracker = FeatureImportanceTracker(budget // 16, derive_seed(seed, 0), task)
        self.window_controller = WindowSizeController(budget // 32, task)
        self.sample_buffer = SampleBuffer(task)
        self.reference_window = ReferenceWindow(budget // 64, task)
        self.executor = ParallelExecutor(n_jobs)
        self.learner = self.params.build_learner(
            int(budget * LEARNER_FRACTION), derive_seed(seed, 1), self.executor
        )
        self.n_classes = self.revision = self.rows_seen = 0
        self.head: Head = (
            RegressionHead(budget // 64) if task == "regression" else ClassificationHead()
        )
        self.mean_weight = 0.0

    @property
    def is_trained(self) -> bool:
        return self.n_classes > 0  # Regression has one class.

    @property
    def n_votes(self) -> int:
        return self.learner.n_votes + self.head.n_votes

    @property
    def empty_classes(self) -> Int32Array:
        head = self.head
        return head.empty_classes if isinstance(head, ClassificationHead) else np.zeros(0, np.int32)

    @property
    def target_scaler(self) -> TargetScaler:
        return self._regression_head.scaler

    def predict(self, rows: EncodedRows, with_votes: bool = False) -> ModelOutput:
        if not ((n_rows := len(rows)) and self.n_classes):
            n_votes = self.n_votes if with_votes else 0
            return self.head.create_default_output(n_rows, self.n_classes, n_votes)
        if n_rows > 1 and n_rows > (size := self._get_limits().chunk_size):
            chunks = (rows[start : start + size] for start in range(0, n_rows, size))
            return ModelOutput.concatenate(self.predict(chunk, with_votes) for chunk in chunks)
        rows = self.summarizer.summarize_rows(rows)
        features, is_complete = self.pipeline.transform_rows(rows)
        output = self.learner.predict(features)
        cache = ForwardCache(self.revision, rows, features, output) if is_complete else None
        return self.head.decode_output(output, features, self.n_classes, with_votes, cache)

    def compute_intervals(
        self, output: ModelOutput, level: float = DEFAULT_INTERVAL_LEVEL
    ) -> Float64Array:
        """Return the lower and upper bound for each row of a regression `output`."""
        return self._regression_head.compute_intervals(output, level)

    def learn(self, batch: EncodedBatch, output: ModelOutput | None = None) -> None:
        """Learn the rows in order. `output`, the prediction for these rows, saves recomputation."""
        self.learn_without_refit(batch, output)
        self.learner.apply_deferred_refit()

    def learn_without_refit(self, batch: EncodedBatch, output: ModelOutput | None = None) -> None:
        """Like `learn`, but the caller must call `Learner.run_deferred_refit`."""
        self.head.check_labels(batch.labels)
        if self.learner.needs_refit_before_learning:
            self.learner.apply_deferred_refit()
            output = None
        cache = self._get_valid_cache(output, len(batch))
        if not batch.weights.all():
            batch, cache = batch[batch.weights > 0], None
        if len(batch) > 1 and len(batch) > (block_size := self._get_block_size(batch)):
            for block in batch.iter_blocks(block_size):
                self.learn_without_refit(block)
        elif len(batch):
            self._learn_block(batch, cache)

    def fit(self, batch: EncodedBatch, target_encode: bool = True) -> None:
        """Train a new model on all rows at once, giving no priority to recent rows.

        Without `target_encode`, a category's target encoding reflects only its frequency, and
        tokens have no summary.
        """
        if self.n_classes:
            raise InvalidInputError(f"fit needs an untrained model; rows_seen={self.rows_seen}.")
        self.transformer.check_features(batch.categorical)
        self.head.check_labels(batch.labels)
        nonzero = np.flatnonzero(batch.weights)
        batch = batch[nonzero[self.get_fit_order(len(nonzero))]]
        if len(batch):
            labels = self.head.conform_labels(batch.labels)
            self.head.observe_labels(labels, 0)
            batch = replace(batch, labels=self.head.encode_labels(labels))
            n_classes = self.head.count_classes(labels)
            rows, features = self.pipeline.fit_transform(batch, n_classes, target_encode)
            self.window_controller.grow_window(len(batch))
            mini_batch = self._prepare_mini_batch(batch, Features(features), batch.labels)
            self.pipeline.select_crosses(mini_batch.feature_statistics.relevance)
            mini_batch = mini_batch._replace(hashed=self.pipeline.hash_rows(rows))
            self.head.fit_learner(self.learner, mini_batch, labels)
            self._buffer_rows(rows, labels)

    def get_fit_order(self, n_rows: int) -> IndexArray:
        """Shuffle, since target encoding and eviction would leak the labels of sorted rows."""
        return np.random.default_rng(self.seed).permutation(n_rows)

    @property
    def provisional_capacity(self) -> int:
        learner = self.learner
        return (learner.provisional_capacity or 0) if isinstance(learner, ProvisionalLearner) else 0

    def add_provisional_sample(
        self, position: int, row: EncodedRows, output: ModelOutput, label: Label, weight: float
    ) -> bool:
        """Apply one sample provisionally. `position` must be below `provisional_capacity`.

        Returns False and changes nothing if the sample has a new feature, category or class, or
        if its target or `weight` would be clipped.
        """
        cache = self._get_valid_cache(output, 1)
        features, is_complete = (
            (cache.features, True)
            if cache
            else self.pipeline.transform_rows(self.summarizer.summarize_rows(row))
        )
        if not (
            isinstance(self.learner, ProvisionalLearner)
            and is_complete
            and self.head.is_known_label(label, self.n_classes)
            and not self.transformer.categorical_encoder.has_unseen_category(row.dense[0])
            and MIN_WEIGHT <= weight <= min(MAX_WEIGHT, MAX_WEIGHT_RATIO * self.mean_weight)
        ):
            return False
        sample = ProvisionalSample(position, features.dense, label, weight, output.votes)
        self.learner.add_provisional_sample(self.head.encode_sample(sample))
        return True

    def rollback_provisional(self, n_samples: int) -> None:
        if isinstance(self.learner, ProvisionalLearner):
            self.learner.rollback_provisional(n_samples)

    def check_capacity(self, categorical: BoolArray, n_classes: int) -> None:
        """Refuse, before anything is journaled, features or classes that the model cannot hold."""
        self.pipeline.check_capacity(categorical, n_classes, self.n_classes)

    def react_to_drift(self) -> None:
        """Signal a rise in the error rate. It takes effect with the next batch."""
        if self.n_classes:
            for component in (self.importance_tracker, self.window_controller, self.learner):
                component.react_to_drift()
            self.summarizer.model.react_to_drift()
            self.reference_window.capture_rows(self.sample_buffer, self.rows_seen)

    def build_proximity_search(self, rows: Float64Array, labels: LabelArray) -> ProximitySearch:
        """Index `rows`, taken from `sample_buffer`, by their leaves in the current trees."""
        return ProximitySearch(rows, labels, self.transformer, self._find_leaves, self.executor)

    def describe(self) -> dict[str, Any]:
        relevance = self.transformer.sum_by_input(self.importance_tracker.statistics.relevance)
        return {
            "relevance": relevance.round(6).tolist(),
            **self.head.describe_learner(self.learner),
        }

    def to_state(self) -> dict[str, Any]:
        params = self.params.model_dump(mode="json", context={"stored": True})
        return {"params": params, "model": state.dump(self)}

    @classmethod
    def from_state(cls, model_state: Mapping[str, Any], n_jobs: int | None = None) -> Self:
        with state_path("model"), state_path("kind"):
            kind = model_state["model"]["kind"]
            check_state(kind in KINDS, f"one of {', '.join(KINDS)}", kind=kind)
        with state_path("model"), state_path("task"):
            task = model_state["model"]["task"]
            check_state(task in KINDS[kind].TASKS, " or ".join(KINDS[kind].TASKS), task=task)
        with state_path("params"):
            try:
                params = parse_params(kind, model_state["params"], {"stored": True})
                template = cls(kind, params, n_jobs=n_jobs, task=task)
            except InvalidInputError as error:
                raise InvalidStateError(error.detail.removesuffix(".")) from error
        with state_path("model"):
            model: Self = state.load(template, model_state["model"])
        return model

    def validate_state(self) -> None:
        n_inputs, n_classes = len(self.transformer.inputs), self.n_classes
        width = pad_to_lanes(self.transformer.n_features_out) if n_classes else 0
        for name, actual, expected in (
            ("learner", self.learner.shape, (width, n_classes)),
            ("importance_tracker.window", self.importance_tracker.window.shape, (width, n_classes)),
            ("sample_buffer", self.sample_buffer.shape, (n_inputs, n_classes)),
        ):
            check_equal(f"(features, classes) of {name}", actual, expected)
        self.head.validate_classes(n_classes)
        with state_path("reference_window"):
            self.reference_window.validate_bounds(n_inputs, n_classes)

    @property
    def _regression_head(self) -> RegressionHead:
        if not isinstance(self.head, RegressionHead):
            raise InvalidInputError(f"Only task=regression has intervals, got task={self.task}.")
        return self.head

    def _get_limits(self) -> MemoryLimits:
        return self.pipeline.planner.get_limits(self.pipeline.get_shape(self.n_classes))

    def _count_classes(self, labels: LabelArray) -> int:
        return max(self.n_classes, self.head.count_classes(labels))

    def _get_valid_cache(self, output: ModelOutput | None, n_rows: int) -> ForwardCache | None:
        cache = output.forward_cache if output else None
        is_valid = cache and cache.revision == self.revision and len(cache.features) == n_rows
        return cache if is_valid else None

    def _get_block_size(self, batch: EncodedBatch) -> int:
        shape = self.pipeline.extend_shape(batch.categorical, self._count_classes(batch.labels))
        return self.pipeline.planner.get_limits(shape).block_size

    def _learn_block(self, batch: EncodedBatch, cache: ForwardCache | None) -> None:
        transformer, next_update_row = self.transformer, self.importance_tracker.next_update_row
        if batch.rows.tokens is not None:
            rows = cache.rows if cache else self.summarizer.summarize_rows(batch.rows)
            batch = replace(batch, rows=rows)
        features, is_complete = (
            (cache.features, True) if cache else self.pipeline.transform_rows(batch.rows)
        )
        votes, output = batch.votes, cache.learner_output if cache else None
        if votes is None and self.head.n_votes and self.n_classes:  # Calibration needs them.
            output = output or self.learner.predict(features)
            votes = self.head.decode_output(output, features, self.n_classes, True).votes
        labels = self.head.conform_labels(batch.labels)
        rescale_targets = self.head.observe_labels(labels, self.n_classes)
        if votes is not None:
            self.head.calibrate_intervals(votes, labels, features)
        if not is_complete:
            self.pipeline.add_outputs(batch, self._count_classes(labels))
        rescale_features = transformer.update_scaling(batch)
        if self.n_classes:
            self._apply_rescaling(rescale_features, rescale_targets)
        if rescale_features or rescale_targets or not is_complete:
            features, output = self.pipeline.transform_rows(batch.rows)[0], None
        encoded_labels = self.head.encode_labels(labels)
        transformer.learn_labels(batch.rows.dense, encoded_labels)
        mini_batch = self._prepare_mini_batch(batch, features, encoded_labels)
        self.learner.learn_without_refit(mini_batch, output)
        if batch.rows.tokens is not None:
            weights = mini_batch.samples.weights / self.mean_weight
            self.summarizer.learn_labels(batch.rows, encoded_labels, weights)
        if self.importance_tracker.next_update_row != next_update_row:
            self.pipeline.select_crosses(mini_batch.feature_statistics.relevance)
        self._buffer_rows(batch.rows, labels)

    def _apply_rescaling(
        self, rescale_features: FeatureTransform | None, rescale_targets: TargetRescaling | None
    ) -> None:
        components = self.importance_tracker, self.window_controller, self.learner
        if rescale_features:
            for component in components:
                component.apply_rescaling(rescale_features)
        if rescale_targets:
            for holder in (*components, self.pipeline):
                holder.apply_target_rescaling(rescale_targets)

    def _prepare_mini_batch(
        self, batch: EncodedBatch, features: Features, encoded_labels: LabelArray
    ) -> MiniBatch:
        """Update the counters and running statistics, and attach them to the samples."""
        self.revision += 1
        self.n_classes = n_classes = self._count_classes(encoded_labels)
        self.rows_seen += len(batch)
        weights, self.mean_weight = observe_weights(batch.weights, self.mean_weight, self.rows_seen)
        samples, limits = Samples(features.dense, encoded_labels, weights), self._get_limits()
        n_features, n_trees = self.transformer.n_features_out, self.params.RELEVANCE_TREES
        statistics = self.importance_tracker.observe_batch(
            samples, n_classes, n_features, n_trees, limits.block_size
        )
        window_size = self.window_controller.observe_batch(samples, statistics.relevance)
        votes = None if batch.votes is None else self.head.encode_votes(batch.votes, n_classes)
        return MiniBatch(
            samples,
            n_classes,
            n_features,
            statistics,
            window_size,
            self.mean_weight,
            votes,
            memory=limits,
            hashed=features.hashed,
        )

    def _buffer_rows(self, encoded: EncodedRows, labels: LabelArray) -> None:
        """The buffer's budget also covers the `ProximitySearch` that is built from it."""
        rows = self.transformer.conform_rows(encoded.dense)
        row_bytes = 16 * rows.shape[1] + 4 * self.transformer.n_features_out + LEAF_INDEX_ROW_BYTES
        max_rows = min(self.params.budget // 16 // row_bytes, MAX_BUFFERED_ROWS)
        self.sample_buffer.append(rows, labels, self.n_classes, self.learner.window_size, max_rows)

    def _find_leaves(self, features: Float32Array) -> Int32Array:
        """Return the leaf indices in at most `MAX_PROXIMITY_TREES` evenly spaced trees."""
        leaves = self.learner.find_leaves(features)
        n_selected = min(leaves.shape[1], MAX_PROXIMITY_TREES)
        return leaves[:, np.arange(n_selected) * leaves.shape[1] // n_selected]
