"""One served model and the batch queues that feed it."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, Protocol

from anyio import CapacityLimiter

from streamforest.data import Record
from streamforest.errors import NotFoundError, UnavailableError
from streamforest.schemas import ModelSummary
from streamforest.serving.batching import BatchQueue, bind_to_executor
from streamforest.storage.commands import LabelsCommand, LearnCommand, PredictCommand
from streamforest.storage.persistent_model import PersistentModel
from streamforest.storage.source_offsets import sources_to_state
from streamforest.streaming.comparison import DEFAULT_COMPARISON_ROWS
from streamforest.streaming.predictions import Prediction
from streamforest.streaming.stream import StreamingModel
from streamforest.streaming.training_batch import LearnResult
from streamforest.utils.retention import RetentionPolicy

log = logging.getLogger(__name__)

RETRY_SECONDS = 10
RECOVERY_RETRY_SECONDS = 2
MAX_THREADS = 4  # For each of a model's limiters.
MAX_INLINE_RECORDS = 32  # They are predicted on the event loop, which they must not block long.


class ServiceLimits(Protocol):
    def get_id_retention(self) -> RetentionPolicy: ...

    def get_key_retention(self) -> RetentionPolicy: ...


class ModelWorker:
    """Predictions have their own queues, so they do not wait behind learning."""

    def __init__(self, model: PersistentModel, limits: ServiceLimits, executor: Executor) -> None:
        # The queues do not refer to `self`: a cycle would delay freeing a deleted model.
        self.model = model
        self.learn_queue = BatchQueue(bind_to_executor(executor, partial(_learn, model, limits)))
        self.pending_queue = BatchQueue(
            bind_to_executor(executor, partial(_predict_with_ids, model, limits))
        )
        self.record_queue = create_record_queue(partial(_get_stream, model), executor)
        # Its own limits, so that the calls that wait for this model hold no shared threads.
        self.read_limiter = CapacityLimiter(MAX_THREADS)
        self.write_limiter = CapacityLimiter(MAX_THREADS)
        # An import holds memory that the calls in `write_limiter` may be waiting for.
        self.replacement_limiter = CapacityLimiter(MAX_THREADS)
        self.active_writes = 0
        self._recovery: Future[None] | None = None
        self._next_recovery_at = 0.0
        self._update: asyncio.Future[Any] | None = None
        self._next_update_at = 0.0
        self._run_follower = bind_to_executor(executor, model.follow_champion)
        self._stopping = threading.Event()

    @property
    def is_deleted(self) -> bool:
        return isinstance(self.model.load_error, NotFoundError)

    @property
    def is_discardable(self) -> bool:
        """A cancelled request's job stays queued, and can still store a new model."""
        is_writing = self.active_writes or self.learn_queue.depth or self.pending_queue.depth
        return self.is_deleted or not (is_writing or self.model.record.position)

    def submit_recovery(self, executor: Executor) -> Future[None]:
        self._recovery = executor.submit(self.model.recover)
        return self._recovery

    def submit_due_recovery(self, executor: Executor, now: float) -> None:
        """Load the model again after a transient failure."""
        if self._recovery and not self._recovery.done():
            return
        error = self.model.load_error
        if isinstance(error, UnavailableError) and now >= self._next_recovery_at:
            log.warning("Recovering model %r. %s", self.model.record.name, error.detail)
            self._next_recovery_at = now + RECOVERY_RETRY_SECONDS
            self.submit_recovery(executor)

    def submit_due_update(self, now: float) -> None:
        """Time enters a model only through its journal, here as an empty `LabelsCommand`.

        A challenger instead applies its champion's new writes, which include those updates.
        """
        if self._update and self._update.done():
            if error := self._update.exception():
                name = self.model.record.name
                log.error("A background update of model %r failed.", name, exc_info=error)
                self._next_update_at = now + RETRY_SECONDS
            self._update = None
        if (
            self._update
            or now < self._next_update_at
            or not (machine := self.model.healthy_machine)
        ):
            return
        if machine.shadow:
            self._update = asyncio.ensure_future(self._run_follower(self._stopping.is_set))
        elif machine.stream.is_update_due(now):
            self._update = self.learn_queue.submit(LabelsCommand([], []))

    def stop_following(self) -> None:
        """Any thread may call it, so that a long backlog does not delay a shutdown."""
        self._stopping.set()

    def summarize(self) -> ModelSummary:
        """Takes no lock."""
        if not (machine := self.model.healthy_machine):
            return summarize_unavailable(self.model.record.name)
        stream, comparison = machine.stream, None
        if link := machine.shadow:
            comparison = machine.build_comparison(
                link, DEFAULT_COMPARISON_ROWS, self.model.lag_writes
            )
        counts, recent = (
            stream.get_label_counts(time.time()),
            stream.metrics.summarize_recent_rows(),
        )
        return ModelSummary(
            name=self.model.record.name,
            id=self.model.record.id,
            status="ready",
            kind=stream.model.kind,
            task=stream.model.task,
            rows_seen=stream.metrics.rows_seen,
            revision=stream.revision,
            recent_accuracy=recent.get("accuracy"),
            recent_mae=recent.get("mae"),
            recent_rmse=recent.get("rmse"),
            recent_interval_coverage=recent.get("interval_coverage"),
            drift_count=stream.metrics.drift_count,
            memory_bytes=self.model.memory_bytes,
            budget_bytes=stream.model.params.budget,
            queue_depth=self.learn_queue.depth + self.pending_queue.depth + self.record_queue.depth,
            label_coverage=counts["label_coverage"],
            pending_ids=counts["pending_ids"],
            deferred_ids=counts["deferred_ids"],
            expired_ids=counts["expired_ids"],
            per_class=stream.summarize_classes(),
            sources=sources_to_state(machine.sources),
            comparison=comparison,
        )


def summarize_unavailable(name: str) -> ModelSummary:
    return ModelSummary(
        name=name,
        id=None,
        status="unavailable",
        kind=None,
        task=None,
        rows_seen=None,
        revision=None,
        recent_accuracy=None,
        recent_mae=None,
        recent_rmse=None,
        recent_interval_coverage=None,
        drift_count=None,
        memory_bytes=0,
        budget_bytes=None,
        queue_depth=None,
        label_coverage=None,
        pending_ids=None,
        deferred_ids=None,
        expired_ids=None,
        per_class=None,
        sources=None,
        comparison=None,
    )


def create_record_queue(
    get_stream: Callable[[bool], StreamingModel], executor: Executor
) -> BatchQueue[Record, Prediction]:
    """A queue of single-row predictions, served on the event loop unless that would block."""

    def predict(records: list[Record], blocking: bool = True) -> Sequence[Prediction | Exception]:
        return get_stream(blocking).predict_records(records[:MAX_INLINE_RECORDS], blocking)

    return BatchQueue(bind_to_executor(executor, predict), partial(predict, blocking=False))


def _learn(
    model: PersistentModel, limits: ServiceLimits, queue: list[LearnCommand | LabelsCommand]
) -> list[LearnResult | Exception]:
    return model.learn(queue, limits.get_key_retention())


def _predict_with_ids(
    model: PersistentModel, limits: ServiceLimits, queue: list[PredictCommand]
) -> list[Prediction | Exception]:
    return model.predict_with_ids(queue, limits.get_id_retention())


def _get_stream(model: PersistentModel, blocking: bool) -> StreamingModel:
    if model.record.spread_members and not blocking:  # Its members may be across a network.
        raise BlockingIOError
    return model.stream
