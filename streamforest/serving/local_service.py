"""The service whose models are in its own process."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial

from anyio import to_thread

from streamforest.data import Record, Table
from streamforest.errors import ConflictError
from streamforest.models import KINDS
from streamforest.schemas import ModelSummary, Placement, Source
from streamforest.serving.model_worker import ModelWorker
from streamforest.serving.service import (
    ModelService,
    build_not_found_error,
    check_name,
    run_in_daemon_thread,
)
from streamforest.settings import Settings
from streamforest.storage.commands import (
    AdvanceSourcesCommand,
    LabelsCommand,
    LearnCommand,
    PredictCommand,
)
from streamforest.storage.memory_budget import MemoryUsage
from streamforest.storage.persistent_model import PersistentModel
from streamforest.storage.state_machine import ModelStateMachine
from streamforest.storage.storage import LocalStorage, Storage
from streamforest.streaming.predictions import Prediction
from streamforest.streaming.stream import StreamingModel, warm_up
from streamforest.streaming.training_batch import LearnResult

log = logging.getLogger(__name__)

QUEUES_PER_MODEL = 3  # A challenger follows its champion in place of learning from a queue.
TIMER_SECONDS = 0.5
MAX_CONCURRENT_LOADS = 2  # Loading or saving a model makes temporary copies of it.
STARTUP_RECOVERY_SECONDS = 30  # Then the recovered models are served without the others.
DEFAULT_KIND = "auto"
WARM_UP_STOP_SECONDS = 5  # Enough to finish loading cached kernels, which an exit could crash.
READ_OPERATIONS = (
    PersistentModel.describe,
    PersistentModel.list_checkpoints,
    PersistentModel.list_sources,
    PersistentModel.compare_with_champion,
)


class LocalModelService(ModelService):
    def __init__(self, settings: Settings, storage: Storage | None = None) -> None:
        super().__init__(settings)
        self._storage = storage or LocalStorage(
            settings.data_dir, settings.snapshot_seconds, settings.n_jobs
        )
        self._storage.memory = self._memory
        # No queue ever waits for a thread. A thread is started only when none is idle.
        self._executor = ThreadPoolExecutor(QUEUES_PER_MODEL * settings.max_models, "models")
        self._recovery_executor = ThreadPoolExecutor(MAX_CONCURRENT_LOADS, "recovery")
        self._purge: Future[None] | None = None
        self._workers: dict[str, ModelWorker] = {}
        self._timer: asyncio.Task[None] | None = None
        self._background_warm_up: asyncio.Task[None] | None = None

    async def _load(self) -> None:
        await run_in_daemon_thread(self._recover_models)
        warm_up_all = partial(warm_up, in_background=True)
        self._background_warm_up = asyncio.create_task(run_in_daemon_thread(warm_up_all))
        self.is_ready = True
        self._timer = asyncio.create_task(self._run_timer())

    async def _run_timer(self) -> None:
        while True:
            await asyncio.sleep(TIMER_SECONDS)
            for run_step in (self.submit_due_updates, self._retry_failed_work):
                try:
                    run_step()
                except Exception:  # Expiry, label policies and recovery all depend on this task.
                    log.exception("The timer failed in %s.", run_step.__name__)

    def _retry_failed_work(self) -> None:
        for worker in list(self._workers.values()):
            self._discard_unused_worker(worker)
            if worker.model.record.position:
                worker.submit_due_recovery(self._recovery_executor, time.monotonic())
        if self._storage.needs_purge and (self._purge is None or self._purge.done()):
            self._purge = self._executor.submit(self._storage.purge_deleted_models)

    def submit_due_updates(self) -> None:
        """Expire rows, apply label policies and advance challengers, without any request."""
        for worker in self._workers.values():
            worker.submit_due_update(time.time())

    def _recover_models(self) -> None:
        records = self._storage.journal.list_models().values()
        warm_up(KINDS if records else [DEFAULT_KIND])  # A checkpoint may be of any kind.
        workers = [self._add_worker(PersistentModel(self._storage, record)) for record in records]
        recoveries = [worker.submit_recovery(self._recovery_executor) for worker in workers]
        wait(recoveries, STARTUP_RECOVERY_SECONDS)

    async def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        await asyncio.to_thread(self.close)
        if self._background_warm_up:
            await asyncio.wait([self._background_warm_up], timeout=WARM_UP_STOP_SECONDS)
            self._background_warm_up.cancel()

    def close(self) -> None:
        """Snapshot every model, so that the next start has nothing to replay."""
        self._recovery_executor.shutdown(cancel_futures=True)
        for worker in list(self._workers.values()):
            worker.stop_following()
        self._executor.shutdown()
        with ThreadPoolExecutor(MAX_CONCURRENT_LOADS) as executor:
            for worker in list(self._workers.values()):
                executor.submit(worker.model.save_snapshot)
        self._storage.close()

    def __contains__(self, name: str) -> bool:
        worker = self._workers.get(name)
        return worker is not None and worker.model.record.position > 0 and not worker.is_deleted

    async def list_models(self) -> list[ModelSummary]:
        self.check_ready()
        workers = [self._workers[name] for name in sorted(self._workers) if name in self]
        return await to_thread.run_sync(list, map(ModelWorker.summarize, workers))

    async def learn(self, name: str, command: LearnCommand | LabelsCommand) -> LearnResult:
        may_create = isinstance(command, LearnCommand) and self.settings.auto_create
        with self._use_worker(name, may_create) as worker:
            return await worker.learn_queue.submit(command)

    async def predict_rows(self, name: str, rows: Table | Record) -> Prediction:
        if not isinstance(rows, Table) and (worker := self._find_worker(name)):
            return await worker.record_queue.submit(rows)
        return await self.run_query(name, StreamingModel.predict, rows)

    async def predict_with_ids(
        self, name: str, command: PredictCommand, may_create: bool
    ) -> Prediction:
        if error := self._memory.get_error():
            raise error
        with self._use_worker(name, may_create and self.settings.auto_create) as worker:
            return await worker.pending_queue.submit(command)

    async def advance_sources(self, name: str, command: AdvanceSourcesCommand) -> list[Source]:
        with self._use_worker(name, self.settings.auto_create) as worker:
            return await to_thread.run_sync(
                worker.model.advance_sources, command, time.time(), limiter=worker.write_limiter
            )

    async def delete_model(self, name: str) -> None:
        worker = self.get_worker(name)
        await to_thread.run_sync(worker.model.delete, limiter=worker.replacement_limiter)
        self._discard_unused_worker(worker)

    async def get_placement(self, name: str) -> Placement:
        self.get_worker(name)
        return Placement(
            replicas=0, spread_members=False, node=None, running_replicas=[], member_nodes=[]
        )

    async def set_placement(self, name: str, replicas: int, spread_members: bool) -> None:
        self.get_worker(name)
        if replicas or spread_members:
            raise ConflictError("Replicas and spread members need a service started with --ray.")

    async def run_query[*Args, T](
        self, name: str, method: Callable[[StreamingModel, *Args], T], *arguments: *Args
    ) -> T:
        worker = self._find_worker(name)
        stream = worker.model.stream if worker else self._create_empty_model(name)
        limiter = worker.read_limiter if worker else None
        return await to_thread.run_sync(method, stream, *arguments, limiter=limiter)

    async def run_operation[*Args, T](
        self, name: str, method: Callable[[PersistentModel, *Args], T], *arguments: *Args
    ) -> T:
        worker = self.get_worker(name)
        limiter = worker.read_limiter if method in READ_OPERATIONS else worker.write_limiter
        return await to_thread.run_sync(method, worker.model, *arguments, limiter=limiter)

    async def run_replacement[*Args](
        self,
        name: str,
        method: Callable[[PersistentModel, ModelStateMachine, *Args], None],
        new: ModelStateMachine,
        *arguments: *Args,
    ) -> bool:
        if self._background_warm_up and new.stream.model.kind != DEFAULT_KIND:
            await asyncio.shield(self._background_warm_up)
        added = [] if new.stream.is_empty else [new.memory_usage]  # As for an auto-created model.
        if error := self._memory.get_error(*added):
            raise error
        with self._use_worker(name, may_create=True) as worker:
            is_new = not worker.model.record.position
            await to_thread.run_sync(
                method, worker.model, new, *arguments, limiter=worker.replacement_limiter
            )
        return is_new

    def _list_memory_usage(self) -> list[MemoryUsage]:
        workers = list(self._workers.values())  # Atomically, as the event loop may be adding one.
        return [worker.model.memory_usage for worker in workers]

    def get_worker(self, name: str) -> ModelWorker:
        if worker := self._find_worker(name):
            return worker
        raise build_not_found_error(name)

    def _find_worker(self, name: str) -> ModelWorker | None:
        self.check_ready()
        return self._workers[name] if name in self else None

    @contextmanager
    def _use_worker(self, name: str, may_create: bool) -> Iterator[ModelWorker]:
        """A model that was created for this write is discarded if nothing gets committed."""
        self.check_ready()
        if previous := self._workers.get(name):  # Its deletion may still be removing its data.
            self._discard_unused_worker(previous)
        if may_create:
            worker = self._workers.get(name) or self._create_worker(name)
        else:
            worker = self.get_worker(name)
        worker.active_writes += 1
        try:
            yield worker
        finally:
            worker.active_writes -= 1
            self._discard_unused_worker(worker)

    def _discard_unused_worker(self, worker: ModelWorker) -> None:
        name = worker.model.record.name
        if worker.is_discardable and self._workers.get(name) is worker:
            del self._workers[name]

    def _create_worker(self, name: str) -> ModelWorker:
        check_name(name)
        self._check_model_count(len(self._workers))
        stream = StreamingModel(seed=secrets.randbits(32), n_jobs=self.settings.n_jobs)
        return self._add_worker(PersistentModel.create_unsaved(self._storage, name, stream))

    def _add_worker(self, model: PersistentModel) -> ModelWorker:
        worker = self._workers[model.record.name] = ModelWorker(model, self, self._executor)
        return worker
