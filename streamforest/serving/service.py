"""`ModelService`: every operation on named models, wherever those models run."""

import asyncio
import re
import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from datetime import datetime
from typing import Any

from streamforest.data import Record, Table
from streamforest.errors import (
    InvalidInputError,
    LimitExceededError,
    NotFoundError,
    Remedy,
    StreamForestError,
    UnavailableError,
)
from streamforest.schemas import (
    Checkpoint,
    Comparison,
    InputsResponse,
    ModelSummary,
    PendingExplanation,
    Placement,
    Source,
    Task,
)
from streamforest.settings import MB, Settings
from streamforest.storage.commands import (
    AdvanceSourcesCommand,
    CreateCommand,
    ImportCommand,
    LabelsCommand,
    LearnCommand,
    PredictCommand,
    UpdateCommand,
)
from streamforest.storage.idempotency import RequestFingerprint
from streamforest.storage.memory_budget import MemoryBudget, MemoryUsage
from streamforest.storage.model_file import decode_state, read_decoded_size
from streamforest.storage.persistent_model import PersistentModel
from streamforest.storage.state_machine import ModelStateMachine
from streamforest.streaming.inspection.methods import RankingMethod, RankingOrder
from streamforest.streaming.predictions import Prediction
from streamforest.streaming.stream import StreamingModel
from streamforest.streaming.training_batch import LearnResult
from streamforest.utils.retention import RetentionPolicy

DEFAULT_MODEL = "default"
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"


class ModelService(ABC):
    """Used only from the event loop's thread.

    Most operations are a method of `StreamingModel` or `PersistentModel` with plain arguments. A
    subclass runs that method on a thread in the process that holds the model.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.is_ready = False
        self._memory = MemoryBudget(lambda: self.settings.max_memory_mb, self._list_memory_usage)
        self._loading: asyncio.Task[None] | None = None

    # Lifecycle

    async def start(self) -> None:
        """Begin compiling kernels and recovering models in the background."""
        self._loading = self._loading or asyncio.create_task(self._load())

    async def wait_until_ready(self) -> None:
        await self.start()
        assert self._loading is not None
        await asyncio.shield(self._loading)

    def check_ready(self) -> None:
        if not self.is_ready:
            raise UnavailableError("The service is compiling its kernels and loading its models.")

    @abstractmethod
    async def stop(self) -> None:
        """Snapshot the models that end with this process, and close the storage."""

    @abstractmethod
    async def _load(self) -> None:
        """Set `is_ready` when done."""

    # Learning and prediction

    @abstractmethod
    async def learn(self, name: str, command: LearnCommand | LabelsCommand) -> LearnResult:
        """Only a `LearnCommand` can create the model, or be refused for lack of memory."""

    async def predict(
        self, name: str, command: PredictCommand, may_create: bool = False
    ) -> Prediction:
        """`may_create` lets a prediction with ids create the model."""
        if command.ids is not None:
            return await self.predict_with_ids(name, command, may_create)
        if command.explain or command.level:
            arguments = command.rows, None, command.explain, command.level
            return await self.run_query(name, StreamingModel.predict, *arguments)
        return await self.predict_rows(name, command.rows)

    @abstractmethod
    async def predict_rows(self, name: str, rows: Table | Record) -> Prediction: ...

    @abstractmethod
    async def predict_with_ids(
        self, name: str, command: PredictCommand, may_create: bool
    ) -> Prediction: ...

    async def explain_pending(self, name: str, row_id: str, count: int) -> PendingExplanation:
        return await self.run_query(name, StreamingModel.explain_pending, row_id, count)

    # Sources

    async def list_sources(self, name: str) -> list[Source]:
        try:
            return await self.run_operation(name, PersistentModel.list_sources)
        except NotFoundError:
            self._create_empty_model(name)  # Raises the error again, unless it is the default.
            return []

    @abstractmethod
    async def advance_sources(self, name: str, command: AdvanceSourcesCommand) -> list[Source]:
        """Like a `LearnCommand`, it can create the model."""

    async def delete_source(self, name: str, source: str) -> None:
        await self.run_operation(name, PersistentModel.delete_source, source)

    # Reports

    @abstractmethod
    def __contains__(self, name: str) -> bool:
        """Does no I/O, and so may lag other front ends by a second."""

    @abstractmethod
    async def list_models(self) -> list[ModelSummary]:
        """In order of name. It waits for no model, however busy."""

    async def get_stats(self, name: str) -> dict[str, Any]:
        return await self.run_query(name, StreamingModel.stats, time.time())

    async def get_inputs(self, name: str) -> InputsResponse:
        return await self.run_query(name, StreamingModel.compare_inputs)

    async def get_curves(
        self, name: str, labels: Sequence[object] | None, rows: int | None = None
    ) -> list[dict[str, Any]]:
        return await self.run_query(name, StreamingModel.curves, labels, rows)

    async def rank_features(
        self, name: str, method: RankingMethod, rows: int, order: RankingOrder, limit: int | None
    ) -> dict[str, Any]:
        return await self.run_query(name, StreamingModel.features, method, rows, order, limit)

    async def get_signature(
        self, name: str, require_trained: bool = False
    ) -> tuple[dict[str, str], list[Any]]:
        """The model's column types and classes."""
        return await self.run_query(name, StreamingModel.get_signature, require_trained)

    async def get_task(self, name: str) -> Task:
        return await self.run_query(name, StreamingModel.get_task)

    async def describe_model(self, name: str) -> dict[str, Any]:
        return await self.run_operation(name, PersistentModel.describe)

    # Management

    async def create_model(self, name: str, command: CreateCommand) -> bool:
        """Returns whether the name is new."""
        kind, params, columns, seed, classes, label_policy, champion, task = command
        link = None
        if champion is not None:
            if champion == name:
                raise InvalidInputError(f"shadow_of={champion!r} must name another model.")
            link, declared_types, task = await self.run_operation(
                champion, PersistentModel.create_link, task
            )
            columns = {**declared_types, **(columns or {})}
        is_seed_explicit, seed = seed is not None, secrets.randbits(32) if seed is None else seed
        stream = StreamingModel(kind, params, columns, seed, self.settings.n_jobs, task)
        stream.set_initial_config(classes, label_policy)
        self._check_budget(new := ModelStateMachine(stream))
        new.shadow = link
        is_new = await self.run_replacement(name, PersistentModel.create, new, is_seed_explicit)
        if champion is not None:
            await self.run_operation(champion, PersistentModel.refresh_challengers)
        return is_new

    async def import_model(self, name: str, command: ImportCommand) -> bool:
        """Returns whether the name is new."""
        size = read_decoded_size(command.content, int(self.settings.max_model_mb * MB))
        with self._memory.reserve_copies(size, is_new_model=True):
            new = await asyncio.to_thread(_load_machine, command.content, self.settings.n_jobs)
            self._check_budget(new)
            arguments = command.replace, command.fingerprint, self.get_key_retention()
            return await self.run_replacement(name, PersistentModel.import_state, new, *arguments)

    async def export_model(self, name: str) -> bytes:
        return await self.run_operation(name, PersistentModel.export)

    async def update_model(self, name: str, command: UpdateCommand) -> None:
        await self.run_operation(name, PersistentModel.update, command)

    @abstractmethod
    async def delete_model(self, name: str) -> None: ...

    async def list_checkpoints(self, name: str) -> list[Checkpoint]:
        blobs = await self.run_operation(name, PersistentModel.list_checkpoints)
        return [
            Checkpoint(tag=tag, bytes=b.size, saved=_format_time(b.modified_at))
            for tag, b in blobs.items()
        ]

    async def save_checkpoint(self, name: str, tag: str) -> Checkpoint:
        check_name(tag)
        blob = await self.run_operation(name, PersistentModel.save_checkpoint, tag)
        return Checkpoint(tag=tag, bytes=blob.size, saved=_format_time(blob.modified_at))

    async def restore_checkpoint(
        self, name: str, tag: str, fingerprint: RequestFingerprint | None
    ) -> None:
        arguments = tag, fingerprint, self.get_key_retention()
        await self.run_operation(name, PersistentModel.restore_checkpoint, *arguments)

    async def delete_checkpoint(self, name: str, tag: str) -> None:
        await self.run_operation(name, PersistentModel.delete_checkpoint, tag)

    @abstractmethod
    async def get_placement(self, name: str) -> Placement: ...

    @abstractmethod
    async def set_placement(self, name: str, replicas: int, spread_members: bool) -> None: ...

    # Challengers

    async def get_comparison(self, name: str, rows: int) -> Comparison:
        return await self.run_operation(name, PersistentModel.compare_with_champion, rows)

    async def promote_challenger(
        self, name: str, is_undo: bool, fingerprint: RequestFingerprint | None
    ) -> None:
        copy = await self.run_operation(name, PersistentModel.copy_for_promotion)
        arguments = copy, is_undo, fingerprint, self.get_key_retention()
        await self.run_operation(copy.champion_name, PersistentModel.adopt_challenger, *arguments)
        with suppress(StreamForestError):  # It is committed, and the challenger's timer retries.
            await self.run_operation(name, PersistentModel.follow_champion)

    # Dispatch

    @abstractmethod
    async def run_query[*Args, T](
        self, name: str, method: Callable[[StreamingModel, *Args], T], *arguments: *Args
    ) -> T:
        """Call a read-only method. It may run while the model learns."""

    @abstractmethod
    async def run_operation[*Args, T](
        self, name: str, method: Callable[[PersistentModel, *Args], T], *arguments: *Args
    ) -> T:
        """Call a method of a model that exists."""

    @abstractmethod
    async def run_replacement[*Args](
        self,
        name: str,
        method: Callable[[PersistentModel, ModelStateMachine, *Args], None],
        new: ModelStateMachine,
        *arguments: *Args,
    ) -> bool:
        """Call a method that may install `new`, and return whether that created the model."""

    def get_id_retention(self) -> RetentionPolicy:
        s = self.settings
        max_bytes = int(s.max_pending_mb * MB)
        return RetentionPolicy(time.time(), s.max_pending_seconds, s.max_pending_ids, max_bytes)

    def get_key_retention(self) -> RetentionPolicy:
        return RetentionPolicy(time.time(), self.settings.max_idempotency_seconds)

    def _list_memory_usage(self) -> list[MemoryUsage]:
        """Of the models in this process. It is called from any thread."""
        return []

    def _check_budget(self, new: ModelStateMachine) -> None:
        if (memory_mb := new.stream.model.params.memory_mb) > (limit := self.settings.max_model_mb):
            raise LimitExceededError(
                f"memory_mb={memory_mb:g} exceeds STREAMFOREST_MAX_MODEL_MB={limit:g}."
            )

    def _check_model_count(self, model_count: int) -> None:
        if model_count >= (limit := self.settings.max_models):
            raise LimitExceededError(
                f"The service holds its limit of {limit:,} models. "
                "Delete one, or raise STREAMFOREST_MAX_MODELS."
            )

    def _create_empty_model(self, name: str) -> StreamingModel:
        """To a reader, a default model that does not exist yet has simply learned nothing."""
        if name == DEFAULT_MODEL and self.settings.auto_create:
            return StreamingModel()
        raise build_not_found_error(name)


def _load_machine(content: bytes, n_jobs: int | None) -> ModelStateMachine:
    return ModelStateMachine.from_state(decode_state(content), n_jobs)


def _format_time(timestamp: datetime) -> str:
    return timestamp.isoformat().replace("+00:00", "Z")


def check_name(name: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        raise InvalidInputError(
            "The name of a model or checkpoint has up to 64 letters (A to Z), digits, dots, "
            "hyphens and underscores, and starts with a letter or a digit."
        )


def build_not_found_error(name: str) -> NotFoundError:
    check_name(name)
    return NotFoundError(f"There is no model {name!r}.", remedy=Remedy("create_model", name))


async def run_in_daemon_thread(function: Callable[[], None]) -> None:
    """Compilation cannot be interrupted, and an executor's thread would block exiting."""
    future: Future[None] = Future()

    def run() -> None:
        future.set_running_or_notify_cancel()
        try:
            function()
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(None)

    threading.Thread(target=run, daemon=True).start()
    await asyncio.wrap_future(future)
