"""A front end: the service whose models are in Ray actors. It stores nothing of its own."""

import asyncio
import logging
import random
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, cast

from streamforest.data import Record, Table
from streamforest.errors import NotFoundError, StreamForestError, UnavailableError
from streamforest.models.params_parser import parse_params
from streamforest.schemas import InputsResponse, ModelSummary, Placement, ReplicaStatus, Source
from streamforest.serving.cluster.actor_client import LOOKUP_TIMEOUT, STARTUP_TIMEOUT, ActorClient
from streamforest.serving.cluster.actor_registry import ActorRegistry
from streamforest.serving.cluster.hosted_model import ModelMovedError
from streamforest.serving.cluster.prediction_cache import PredictionCache
from streamforest.serving.cluster.runtime import Node, connect_to_ray
from streamforest.serving.cluster.scheduler import Scheduler
from streamforest.serving.cluster.storage_config import StorageConfig
from streamforest.serving.model_worker import summarize_unavailable
from streamforest.serving.service import (
    ModelService,
    build_not_found_error,
    check_name,
    run_in_daemon_thread,
)
from streamforest.settings import LOCAL_RAY, Settings
from streamforest.storage.commands import (
    AdvanceSourcesCommand,
    LabelsCommand,
    LearnCommand,
    PredictCommand,
)
from streamforest.storage.persistent_model import PersistentModel
from streamforest.storage.state_machine import ModelStateMachine
from streamforest.streaming.monitoring.prediction_log import LoggedRows
from streamforest.streaming.predictions import Prediction
from streamforest.streaming.stream import StreamingModel, warm_up
from streamforest.streaming.training_batch import LearnResult

log = logging.getLogger(__name__)

RECONCILE_SECONDS = 1
DEFAULT_BUDGET_BYTES = parse_params("auto", None).budget


class RayModelService(ModelService):
    """Forwards each call to the `LocalModelService` in the model's host."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        storage_config, self._storage = StorageConfig.initialize(settings)
        self._resources = ExitStack()
        self._resources.callback(self._storage.close)
        self._resources.enter_context(connect_to_ray(str(settings.ray)))
        self._registry = ActorRegistry(storage_config, settings)
        self._scheduler = Scheduler(self._registry, self._storage.journal, settings)
        self._cache = PredictionCache(self._storage, settings, self._call)
        self._supervisor: asyncio.Task[None] | None = None

    async def _load(self) -> None:
        await run_in_daemon_thread(warm_up)  # First, so that this node's actors hit the cache.
        reconciled = asyncio.Event()
        self._supervisor = asyncio.create_task(self._supervise(reconciled))
        await reconciled.wait()
        get_host, routes = self._registry.get_host, self._registry.routes
        calls = [get_host(host).call("wait_until_warm") for host in self._scheduler.list_pool()]
        calls += [get_host(host).call("load_model", name) for name, host in routes.items()]
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), STARTUP_TIMEOUT)
        self.is_ready = True

    async def stop(self) -> None:
        if self._supervisor:
            self._supervisor.cancel()
        self._scheduler.close()
        self._cache.close()
        if self.is_ready and self.settings.ray == LOCAL_RAY:  # The actors end with this process.
            names = self._registry.routes
            calls = [self.run_operation(name, PersistentModel.save_snapshot) for name in names]
            await asyncio.gather(*calls, return_exceptions=True)
        self._resources.close()

    def __contains__(self, name: str) -> bool:
        return name in self._registry.routes

    async def list_models(self) -> list[ModelSummary]:
        async def summarize_host(host: str) -> list[ModelSummary]:
            with suppress(UnavailableError, TimeoutError):
                async with asyncio.timeout(LOOKUP_TIMEOUT):
                    return list(await self._registry.get_host(host).call("list_models"))
            return []

        self.check_ready()
        with suppress(UnavailableError):
            await self._scheduler.refresh_routes()
        routes = dict(self._registry.routes)
        by_host = await asyncio.gather(*map(summarize_host, set(routes.values())))
        summaries = {summary["name"]: summary for part in by_host for summary in part}
        names = sorted(name for name in routes if name in self)
        return [summaries.get(name) or summarize_unavailable(name) for name in names]

    async def learn(self, name: str, command: LearnCommand | LabelsCommand) -> LearnResult:
        may_create = isinstance(command, LearnCommand) and self.settings.auto_create
        return cast(LearnResult, await self._call(name, "learn", command, may_create=may_create))

    async def predict_rows(self, name: str, rows: Table | Record) -> Prediction:
        if name not in self and not await self._find_host(name):
            return self._create_empty_model(name).predict(rows)
        if not isinstance(rows, Table) and (queue := self._cache.find_record_queue(name)):
            return await queue.submit(rows)
        calls = [
            partial(replica.call, "predict_rows", name, rows)
            for replica in self._registry.get_replicas(name)
            if replica.node
        ]
        call_host = partial(self._call, name, "predict_rows", rows)
        if calls and self._registry.get_node(self._registry.routes[name]):
            calls.append(call_host)
        for call in random.sample(calls, len(calls)):
            # A replica's error may be caused by its lag, so only the host's is final.
            with suppress(UnavailableError if call is call_host else StreamForestError):
                return cast(Prediction, await call())
        return cast(Prediction, await call_host())

    async def predict_with_ids(
        self, name: str, command: PredictCommand, may_create: bool
    ) -> Prediction:
        may_create &= self.settings.auto_create
        call = self._call(name, "predict_with_ids", command, may_create, may_create=may_create)
        return cast(Prediction, await call)

    async def get_inputs(self, name: str) -> InputsResponse:
        parts = await asyncio.gather(*map(_copy_predicted_rows, self._registry.get_replicas(name)))
        return await self.run_query(name, StreamingModel.compare_inputs, [p for p in parts if p])

    async def advance_sources(self, name: str, command: AdvanceSourcesCommand) -> list[Source]:
        may_create = self.settings.auto_create
        return list(await self._call(name, "advance_sources", command, may_create=may_create))

    async def delete_model(self, name: str) -> None:
        await self._call(name, "delete_model")
        self._registry.forget_model(name)

    async def set_placement(self, name: str, replicas: int, spread_members: bool) -> None:
        method = PersistentModel.set_placement
        record = await self.run_operation(name, method, replicas, spread_members)
        self._registry.register_model(record)

    async def get_placement(self, name: str) -> Placement:
        self.check_ready()
        member_nodes: list[Node] = []
        with suppress(UnavailableError):
            member_nodes = await self._call(name, "get_member_nodes")
        progress = await asyncio.gather(*map(_get_progress, self._registry.get_replicas(name)))
        if not (record := await asyncio.to_thread(self._storage.journal.find_model, name)):
            raise build_not_found_error(name)
        end, host_node = record.committed_position, self._registry.get_node(record.host)
        return Placement(
            replicas=record.replicas,
            spread_members=record.spread_members,
            node=str(host_node) if host_node else None,
            running_replicas=[
                ReplicaStatus(node=str(node), lag_writes=end - position, lag_seconds=lag_seconds)
                for node, position, lag_seconds in filter(None, progress)
            ],
            member_nodes=list(map(str, member_nodes)),
        )

    async def run_query[*Args, T](
        self, name: str, method: Callable[[StreamingModel, *Args], T], *arguments: *Args
    ) -> T:
        if not await self._find_host(name):
            return method(self._create_empty_model(name), *arguments)
        return cast(T, await self._call(name, "run_query", method, *arguments))

    async def run_operation[*Args, T](
        self, name: str, method: Callable[[PersistentModel, *Args], T], *arguments: *Args
    ) -> T:
        return cast(T, await self._call(name, "run_operation", method, *arguments))

    async def run_replacement[*Args](
        self,
        name: str,
        method: Callable[[PersistentModel, ModelStateMachine, *Args], None],
        new: ModelStateMachine,
        *arguments: *Args,
    ) -> bool:
        call = partial(self._call, may_create=True, budget_bytes=new.stream.model.params.budget)
        return bool(await call(name, "run_replacement", method, new, *arguments))

    async def _call(
        self,
        name: str,
        method: str,
        *arguments: Any,
        may_create: bool = False,
        budget_bytes: int = DEFAULT_BUDGET_BYTES,
    ) -> Any:
        """Call the model's host, or the one chosen for a new model of `budget_bytes`."""
        while True:
            if not (host := await self._find_host(name)):
                if not may_create:
                    raise build_not_found_error(name)
                self._check_model_count(await asyncio.to_thread(self._storage.journal.count_models))
                host = self._scheduler.choose_host(name, budget_bytes)
            try:
                result = await self._registry.get_host(host).call(method, name, *arguments)
            except ModelMovedError:
                await self._scheduler.refresh_route(name)
                continue
            except NotFoundError:
                await self._try_refreshing_route(name)
                raise
            if name not in self:
                await self._try_refreshing_route(name)
            return result

    async def _find_host(self, name: str) -> str:
        """Empty if the model does not exist."""
        self.check_ready()
        if name not in self:
            check_name(name)
            await self._scheduler.refresh_route(name)
        return self._registry.routes.get(name, "")

    async def _try_refreshing_route(self, name: str) -> None:
        with suppress(StreamForestError):  # It must not replace the outcome of a call.
            await self._scheduler.refresh_route(name)

    async def _supervise(self, reconciled: asyncio.Event) -> None:
        while True:
            self._cache.drop_idle_copies()
            try:
                await self._scheduler.reconcile_hosts()
                reconciled.set()
                await asyncio.to_thread(self._storage.purge_deleted_models)
            except StreamForestError:
                pass  # The database or the blob store has logged the cause.
            except Exception:
                log.exception("Reconciling the actors failed.")
            await asyncio.sleep(RECONCILE_SECONDS)


async def _copy_predicted_rows(replica: ActorClient) -> LoggedRows | None:
    try:
        rows: LoggedRows = await replica.call("copy_predicted_rows")
    except UnavailableError:
        return None
    return rows


async def _get_progress(replica: ActorClient) -> tuple[Node, int, float] | None:
    """A running replica's node, journal position and lag in seconds."""
    try:
        position, lag_seconds = await replica.call("get_progress")
    except UnavailableError:
        return None
    return (replica.node, position, lag_seconds) if replica.node else None
