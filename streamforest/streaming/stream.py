"""`StreamingModel`: the one path that a row takes, whether it came by HTTP, a file or Python."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Literal, Self

import orjson

from streamforest.data import Encoder, Rows, Table
from streamforest.data.limits import MAX_CLASSES
from streamforest.data.vocabulary import CategoryVocabulary
from streamforest.errors import (
    InvalidInputError,
)
from streamforest.models import BLOCK_ROWS, KINDS, TASKS, Model, ModelOutput
from streamforest.models.numerics.compile_pool import Step, run_steps
from streamforest.models.preprocessing.tokenizer import split_words
from streamforest.models.state import check_equal, check_state, state_path
from streamforest.models.warmup import FULL_WORKLOAD, Workload, list_warm_up_steps
from streamforest.schemas import (
    InputWarning,
    Label,
    LabelPolicy,
    Task,
)
from streamforest.streaming import row_losses, training_batch
from streamforest.streaming.batch_preparation import BatchPreparer
from streamforest.streaming.config import ModelConfig
from streamforest.streaming.delayed_labels import update as label_update
from streamforest.streaming.delayed_labels.store import PendingLabelStore
from streamforest.streaming.delayed_labels.transfer import merge_stores
from streamforest.streaming.delayed_labels.update import LabelUpdateBuilder
from streamforest.streaming.inspection.explainer import ExplainerCache
from streamforest.streaming.metrics import (
    METRICS_BY_TASK,
)
from streamforest.streaming.metrics.drift import ROWS_PER_GROUP
from streamforest.streaming.model_reader import ModelReader
from streamforest.streaming.monitoring.prediction_log import PredictionLog
from streamforest.streaming.row_losses import RowLosses
from streamforest.streaming.task_change import convert_classifier
from streamforest.streaming.training_batch import LearnResult, TrainingBatch
from streamforest.streaming.warnings import merge_warnings
from streamforest.utils.rwlock import ReadWriteLock
from streamforest.utils.serialization import State, report_as_damage


class StreamingModel(ModelReader):
    """A model with its encoder, its prequential metrics and the predictions that await labels.

    Every write has two steps. `prepare_*` validates a request and changes nothing. Its result can
    be journaled, and `apply_*` then cannot refuse it. One thread writes at a time, while any number
    predict: they see the model between two blocks, never inside one.
    """

    _recorded_losses: list[RowLosses] | None = None

    def __init__(
        self,
        kind: str = "auto",
        params: Mapping[str, Any] | None = None,
        columns: Mapping[str, str] | None = None,
        seed: int = 0,
        n_jobs: int | None = None,
        task: Task | None = None,
    ) -> None:
        """Without `task`, the labels choose it."""
        self.model = Model(kind, params, seed, n_jobs, task or "classification")
        self.encoder = Encoder(columns, task)
        self.vocabulary = CategoryVocabulary()
        self.metrics = METRICS_BY_TASK[self.model.task]()
        self.pending = PendingLabelStore()
        self.config = ModelConfig()
        self.label_values: State | None = None  # Stored for the estimators, which interpret it.
        self.revision = 0  # Increases with every change that can alter a prediction.
        self._lock = ReadWriteLock()
        self._explainer_cache = ExplainerCache()
        self._prediction_log = PredictionLog(self.model.params.budget)

    @property
    def preparer(self) -> BatchPreparer:
        return BatchPreparer(self.model, self.encoder, self.config, self.metrics)

    # Learning

    def fit(
        self, table: Rows, labels: Any, weights: Any = None, target_encode: bool = True
    ) -> list[InputWarning]:
        """Train a new model on all rows at once, without scoring them."""
        batch = self.prepare_batch(table, labels, weights, keep_order=True)
        if not len(encoded := batch.encoded):
            raise InvalidInputError("Sample weights must not all be zero.")
        self._change_task(batch.encoder or self.encoder)
        self._apply_encoder_update(batch)
        self.model.fit(encoded, target_encode)
        self._prune_vocabulary()
        self._prediction_log.limit_memory(self._learned_bytes)
        self.metrics.record_labels(encoded.labels, encoded.weights)
        return merge_warnings(batch.result_fields.get("warnings", ()))

    def learn(
        self, table: Rows, labels: Any, weights: Any = None, keep_order: bool = False
    ) -> LearnResult:
        """Predict and score the rows, then learn them. Rows sorted by class are shuffled first."""
        return self.apply_batches([self.prepare_batch(table, labels, weights, keep_order)])[0]

    def label(self, ids: Sequence[Any], labels: Sequence[Any], now: float = 0.0) -> LearnResult:
        """Store the labels, then score and learn the labeled rows that are due."""
        builder = LabelUpdateBuilder(self.pending, self.preparer, now)
        builder.add_request(ids, labels)
        update, result_batches = builder.build(retain_learned=False)
        self.pending.apply_changes(update.changes)
        result = self.apply_batches([*update.batches, *result_batches])[-1]
        while self.is_update_due(now):
            rest = self.label([], [], now)
            result = result._replace(
                learned=result.learned + rest.learned, rows_seen=rest.rows_seen
            )
        return result

    def is_update_due(self, now: float) -> bool:
        """Whether rows have expired, timed out or are due, so that `label([], [])` has work."""
        return label_update.is_update_due(self.pending, self.config, now)

    def prepare_batch(
        self, table: Rows, labels: Any, weights: Any = None, keep_order: bool = False
    ) -> TrainingBatch:
        return self.preparer.prepare_batch(table, labels, weights, (), keep_order)

    def apply_batches(self, batches: Sequence[TrainingBatch]) -> list[LearnResult]:
        """Score and learn each batch. Adjacent batches with prompt labels are processed as one."""
        results = []
        for group in training_batch.group_batches(batches):
            if blocks := group[0].blocks:
                block_results = [self.score_and_learn([block])[0] for block in blocks]
                results.append(training_batch.merge_results(group[0], block_results))
            else:
                results += self.score_and_learn(group)
        return results

    def score_and_learn(
        self, batches: list[TrainingBatch], output: ModelOutput | None = None
    ) -> list[LearnResult]:
        """`output` is the model's prediction for these rows, if the caller already has it."""
        encoded = training_batch.concat_batches([batch.encoded for batch in batches])
        if (encoder := batches[0].encoder) and encoder.task != self.model.task:
            with self._create_revision():
                self._change_task(encoder)
        if recorded := batches[0].recorded:
            encoded = replace(encoded, votes=recorded.votes if recorded.votes.size else None)
        else:
            output = output or self.model.predict(encoded.rows)
            recorded = self._predictor.record_output(output)
        if self._recorded_losses is not None:
            self._recorded_losses.append(recorded.compute_losses(encoded))
        rows_seen, size_key = self.metrics.rows_seen, self._get_size_key()
        with self._lock.lock_for_writing():
            for batch in batches:
                self._apply_encoder_update(batch)
            if recorded.update_metrics(self.metrics, encoded):
                self.model.react_to_drift()
        for block in encoded.iter_blocks():
            with self._create_revision():
                self.model.learn_without_refit(
                    block, output if len(encoded) <= BLOCK_ROWS else None
                )
        if commit_refit := self.model.learner.run_deferred_refit():
            with self._create_revision():
                commit_refit()
        if self.vocabulary.needs_pruning:
            with self._lock.lock_for_writing():
                self._prune_vocabulary()
                self._explainer_cache.invalidate()
        if size_key != self._get_size_key():
            self._prediction_log.limit_memory(self._learned_bytes)
        return training_batch.build_results(batches, recorded.predicted, rows_seen)

    def _get_size_key(self) -> tuple[object, int]:
        """Changes when the model is due to be measured, which costs as much as learning a row."""
        return self.model.sample_buffer.shape, self.model.rows_seen // BLOCK_ROWS

    @contextmanager
    def record_losses(self) -> Iterator[list[RowLosses]]:
        """Collect the losses of the rows that are learned meanwhile, in order."""
        self._recorded_losses = losses = [row_losses.create_missing_losses(0)]
        try:
            yield losses
        finally:
            self._recorded_losses = None

    def _change_task(self, encoder: Encoder) -> None:
        """Adopt `encoder`, and convert the model if the encoder has changed to regression."""
        if encoder.task != self.model.task:
            self.model, self.metrics = convert_classifier(self.model, self.encoder)
            self._prediction_log = PredictionLog(self.model.params.budget)
        self.encoder = encoder

    def _apply_encoder_update(self, batch: TrainingBatch) -> None:
        self.encoder = batch.encoder or self.encoder
        if self.config.removed_classes:
            self.config = self.config.restore_classes(batch.encoded.labels)
        self.vocabulary.add(batch.strings)
        self._explainer_cache.invalidate()

    def _prune_vocabulary(self) -> None:
        rows, _ = self.model.sample_buffer.get_window_rows()
        self.vocabulary.prune(rows[:, self.model.transformer.categorical], self.model.params.budget)

    @contextmanager
    def _create_revision(self) -> Iterator[None]:
        """Hold the write lock around a change that can alter predictions."""
        with self._lock.lock_for_writing():
            yield
            self._explainer_cache.invalidate()
            self.revision += 1

    # Configuration

    def prepare_config(
        self,
        columns: Mapping[str, str] | None = None,
        thresholds: Mapping[str, float] | None = None,
        costs: Mapping[str, float] | None = None,
        paused: bool | None = None,
        classes: Sequence[Label] | None = None,
        label_policy: LabelPolicy | Literal[False] | None = None,
        reset_stats: bool = False,
        task: Task | None = None,
    ) -> State:
        """The complete configuration, with the arguments that are not None replaced."""
        encoder = self.encoder.with_columns(columns) if columns else self.encoder
        config, encoder = self.config.update(
            encoder, thresholds, costs, paused, classes, label_policy, task
        )
        if classes or encoder.task != self.model.task:
            self.preparer.check_capacity(encoder)
        return config.to_state() | {"encoder": encoder.to_state(), "reset_stats": reset_stats}

    def set_initial_config(
        self, classes: Sequence[Label] | None, label_policy: LabelPolicy | None
    ) -> None:
        """Configure a new model, without a new revision."""
        self.config, encoder = self.config.update(
            self.encoder, classes=classes, label_policy=label_policy
        )
        self._change_task(encoder)

    def apply_config(self, state: State) -> None:
        with self._create_revision():
            self._change_task(Encoder.from_state(state["encoder"]))
            self.config = ModelConfig.from_state(state, self.encoder)
            if self.config.closed_classes and self.config.removed_classes:
                self.pending.clear_labels(list(self.config.removed_classes))
            if state["reset_stats"]:
                self.metrics = self.metrics.reset()
                self.pending.reset_counters()

    def take_over_from(self, current: StreamingModel, is_rollback: bool, now: float) -> None:
        """Before this model replaces `current`, adopt its pending rows and operational settings."""
        # The task survives a rollback to before it was chosen.
        if (task := current.encoder.declared_task) and (is_rollback or task == self.model.task):
            with suppress(InvalidInputError):
                self._change_task(self.encoder.with_task(task))
        own, other = self.model, current.model
        is_ancestor = is_rollback and (own.params, own.seed) == (other.params, other.seed)
        labels, replaced = current.encoder.classes, current.config
        if own.task != other.task:
            replaced = ModelConfig(paused=replaced.paused)
        elif labels and not is_rollback and current.pending.get_counts(-math.inf)["deferred_ids"]:
            self.encoder = self.encoder.with_classes(labels)[1]
        self.config, encoder = self.config.inherit(
            self.encoder, replaced, labels, is_rollback=is_rollback, is_ancestor=is_ancestor
        )
        self._change_task(encoder)
        policy = self.config.label_policy
        self.pending = merge_stores(
            current.pending,
            labels,
            self.pending,
            self.encoder.classes,
            keep_votes=own.params == other.params,
            is_rollback=is_rollback,
            timeout_cutoff=now - policy["timeout_seconds"] if policy else -math.inf,
            is_regression=encoder.task == "regression",
        )

    def load_pending(self, state: State) -> PendingLabelStore:
        """In regression, a deferred row may still have a class from before the task changed."""
        n_classes = MAX_CLASSES if self.model.task == "regression" else len(self.encoder.classes)
        return PendingLabelStore.from_state(state, n_classes)

    # Serialization

    def to_state(self) -> State:
        return {
            "model": self.model.to_state(),
            "config": self.prepare_config(),
            "vocabulary": self.vocabulary.to_state(),
            "metrics": self.metrics.to_state(),
            "pending": self.pending.to_state(),
            "label_values": self.label_values,
            "revision": self.revision,
        }

    @classmethod
    def from_state(cls, state: State, n_jobs: int | None = None) -> Self:
        stream = cls.__new__(cls)
        stream._lock, stream._explainer_cache = ReadWriteLock(), ExplainerCache()
        stream.revision, stream.pending = 0, PendingLabelStore()
        with report_as_damage():
            stream.model = Model.from_state(state["model"], n_jobs)
            stream._prediction_log = PredictionLog(stream.model.params.budget)
            with state_path("config"):
                task = state["config"]["encoder"]["task"] or "classification"
                check_equal("task of the encoder", task, stream.model.task)
                stream.apply_config(state["config"] | {"reset_stats": False})
            with state_path("vocabulary"):
                stream.vocabulary = CategoryVocabulary.from_state(state["vocabulary"])
            stream.metrics = METRICS_BY_TASK[stream.model.task].from_state(state["metrics"])
            with state_path("pending"):
                stream.pending = stream.load_pending(state["pending"])
            stream.label_values = state.get("label_values")
            stream.revision = int(state["revision"])
            orjson.dumps([stream.stats(), stream.describe()])  # Fails if the parts disagree.
        shape = stream.model.sample_buffer.shape
        n_classes = 1 if stream.model.task == "regression" else len(stream.encoder.classes)
        encoder_shape = len(stream.encoder.feature_names), n_classes
        check_state(
            shape[0] <= encoder_shape[0] and shape[1] <= encoder_shape[1],
            "no more (features, classes) in the model than in the encoder",
            model=shape,
            encoder=encoder_shape,
        )
        stream._prediction_log.limit_memory(stream._learned_bytes)
        return stream


def warm_up(
    kinds: Collection[str] = KINDS,
    tasks: Collection[Task] = TASKS,
    workload: Workload = FULL_WORKLOAD,
    in_background: bool = False,
) -> None:
    """Compile, or load from the cache, every kernel that a model of one of `kinds` runs."""
    stream_steps = [Step(_run_stream, (task, workload)) for task in tasks]
    run_steps(list_warm_up_steps(kinds, tasks, workload) + stream_steps, in_background)


def _run_stream(task: Task, workload: Workload) -> None:
    if workload.tokens:
        split_words("a")
    stream = StreamingModel("linear", n_jobs=1, task=task)
    table = Table({"x": range(ROWS_PER_GROUP)})
    for _ in range(2):
        stream.learn(table, table["x"] % 2)
    stream.stats()
    if workload.queries:
        stream.features("permutation")  # It fits a random forest.
