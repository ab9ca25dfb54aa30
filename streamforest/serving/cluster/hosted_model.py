"""What a host adds to one model's worker: loading on demand, leases, moves and spread members."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from streamforest.errors import StreamForestError, UnavailableError
from streamforest.serving.cluster.host_service import HostService
from streamforest.serving.cluster.leases import CopyVersion, LeaseRequest, LeaseTable
from streamforest.serving.cluster.member_distributor import MemberDistributor
from streamforest.serving.cluster.placement import ModelLoad
from streamforest.serving.cluster.runtime import Node
from streamforest.serving.local_service import READ_OPERATIONS
from streamforest.storage.journal import FencedWriterError, ModelRecord
from streamforest.storage.persistent_model import PersistentModel
from streamforest.streaming.stream import StreamingModel

log = logging.getLogger(__name__)

READ_METHODS = {"predict_rows", "run_query", "renew_lease", "get_member_nodes", "load_model"}
UTILIZATION_ALPHA = 0.02  # For each tick, so a model counts as busy after 17 seconds of learning.
DRAIN_POLL_SECONDS = 0.01


class ModelMovedError(UnavailableError):
    """Another host has the model. The call did nothing, so it can be sent there."""


class HostedModel:
    """It exists while the host holds a model of this name, or has a call for one."""

    def __init__(self, service: HostService, name: str, host_started_at: float) -> None:
        self.is_closed = False
        self._service = service
        self._name = name
        self._host_started_at = host_started_at
        self._leases = LeaseTable()
        self._distributor = MemberDistributor()
        self._lock = asyncio.Lock()  # Held while the model is loaded on demand, or unloaded.
        self._is_unloading = False
        self._active_calls = 0
        self._active_writes = 0
        self._utilization = 0.0
        self._recovery: Future[None] | None = None
        self._maintenance: asyncio.Task[None] | None = None
        # Predictions with ids advance the journal, but a copy needs only this position for this
        # revision. None after a write.
        self._required: tuple[int, int] | None = None

    @property
    def load(self) -> ModelLoad:
        return ModelLoad(model.memory_bytes if (model := self._model) else 0, self._utilization)

    @property
    def _model(self) -> PersistentModel | None:
        return worker.model if (worker := self._service.find_worker(self._name)) else None

    def start_loading(self, record: ModelRecord) -> Future[None]:
        self._leases.inherit_leases(self._host_started_at)
        self._recovery, self._required = self._service.load_model(record), None
        return self._recovery

    async def call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        is_read = method in READ_METHODS or (
            method == "run_operation" and arguments[0] in READ_OPERATIONS
        )
        self._active_calls += 1
        try:
            if method == "run_query" and arguments[0] is StreamingModel.compare_inputs:
                async with self._leases.revoke_all():
                    pass  # Each release brings the rows that its front end has predicted.
            if not (is_read and self._is_unloading and self._model):
                await self._ensure_loaded()
            match method:
                case "load_model":
                    return await asyncio.wrap_future(self._recovery) if self._recovery else None
                case "move_model":
                    return await self._move_to(*arguments)
                case "renew_lease":
                    return await self._renew_lease(*arguments)
                case "get_member_nodes":
                    return self._distributor.nodes
            run = partial(getattr(self._service, method), self._name, *arguments)
            return await (run() if is_read else self._write(run, method == "predict_with_ids"))
        finally:
            self._active_calls -= 1

    def run_tick(self) -> None:
        worker = self._service.find_worker(self._name)
        is_learning = bool(worker and worker.learn_queue.depth)
        self._utilization += UTILIZATION_ALPHA * (is_learning - self._utilization)
        if not self._maintenance and (step := self._find_due_step()):
            self._maintenance = asyncio.create_task(self._run_step(step))

    async def _ensure_loaded(self) -> None:
        """Does nothing if the model does not exist, so that the call can create it."""
        async with self._lock:
            if self._model:
                return
            record = await asyncio.to_thread(self._service.journal.find_model, self._name)
            if record and not self._model:  # An earlier call may have created it meanwhile.
                if record.host != self._service.host:
                    raise self._build_moved_error()
                await asyncio.wrap_future(self.start_loading(record))

    async def _write(self, run: Callable[[], Awaitable[Any]], keeps_predictions: bool) -> Any:
        self._active_writes += 1
        try:
            if keeps_predictions:
                return await run()
            async with self._leases.revoke_all():
                self._required = None
                return await run()
        except FencedWriterError:
            if self._name not in self._service:  # Another host has created it first.
                raise self._build_moved_error() from None
            raise
        finally:
            self._active_writes -= 1

    async def _renew_lease(self, request: LeaseRequest) -> tuple[bool, int]:
        """Returns whether the lease is granted, and the memory that a copy needs."""
        if request.predicted_rows and (model := self._model):
            model.stream.add_predicted_rows(request.predicted_rows)
        is_current = partial(self._is_copy_current, request.version)
        is_granted = await self._leases.renew(request, is_current)
        return is_granted, self.load.memory_bytes

    def _is_copy_current(self, version: CopyVersion | None) -> bool:
        if not (version and (model := self._model) and (stream := model.healthy_stream)):
            return False
        # In this order, since a background update is journaled before it changes the revision.
        revision, record = stream.revision, model.record
        if record.unconfirmed_position or record.id != version.model_id:
            return False
        if not self._required or self._required[0] != revision:
            self._required = revision, record.position
        return version.position >= self._required[1]

    async def _move_to(self, host: str) -> None:
        if (model := self._model) and model.healthy_stream:
            await asyncio.to_thread(model.save_snapshot)  # The new host then replays little.
            async with self._unload():
                if model is self._model:  # Or another front end has moved it.
                    await asyncio.to_thread(model.set_host, host)
                    log.info("Moved model %r to actor %r.", self._name, host)

    @asynccontextmanager
    async def _unload(self) -> AsyncIterator[None]:
        """Writes wait, and reads continue. If the model stays on this host, it is loaded again."""
        async with self._lock:
            self._is_unloading = True
            async with self._leases.revoke_all():
                try:
                    while self._active_writes:
                        await asyncio.sleep(DRAIN_POLL_SECONDS)
                    yield
                finally:
                    self._is_unloading = False
                    self._service.unload_model(self._name)

    def _find_due_step(self) -> Callable[[], Awaitable[None]] | None:
        model = self._model
        if model and isinstance(model.load_error, FencedWriterError):
            return self._drop_fenced_model
        if model and self._distributor.has_lost_member(model):
            return partial(asyncio.to_thread, model.recover)
        if not self._distributor.is_reconciled(model):
            return partial(asyncio.to_thread, self._distributor.reconcile, model)
        return None if model or self._active_calls else self._reload_or_close

    async def _run_step(self, step: Callable[[], Awaitable[None]]) -> None:
        try:
            with suppress(StreamForestError):  # The next tick retries.
                await step()
        except Exception:
            log.exception("The maintenance of model %r failed.", self._name)
        finally:
            self._maintenance = None

    async def _drop_fenced_model(self) -> None:
        if not await asyncio.to_thread(Node.get_current().is_alive):
            os._exit(1)  # Ray has replaced this host, which must not take the model back.
        async with self._unload():
            pass

    async def _reload_or_close(self) -> None:
        with suppress(ModelMovedError):
            await self._ensure_loaded()
        self.is_closed = not (self._model or self._active_calls)

    def _build_moved_error(self) -> ModelMovedError:
        return ModelMovedError(f"Model {self._name!r} is moving.")
