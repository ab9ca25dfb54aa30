"""The actor that holds models, and is the only writer of their journals."""

import asyncio
import logging
import time
from typing import Any

from streamforest.serving.cluster.actors import TICK_SECONDS, ServiceActor
from streamforest.serving.cluster.host_service import HostService
from streamforest.serving.cluster.hosted_model import HostedModel
from streamforest.serving.cluster.placement import format_dedicated_host, is_shared
from streamforest.serving.cluster.storage_config import StorageConfig
from streamforest.serving.service import run_in_daemon_thread
from streamforest.settings import Settings
from streamforest.storage.journal import ModelRecord
from streamforest.streaming.stream import warm_up

log = logging.getLogger(__name__)

SHARED_CONNECTIONS = 8  # To PostgreSQL, so that a large write delays no other model's.
CONNECTION_IDLE_SECONDS = 2  # Before it releases its database connections.
ACTOR_IDLE_SECONDS = 10  # Before it shuts down, if it holds no model.


class HostActor(ServiceActor):
    def __init__(self, storage_config: StorageConfig, settings: Settings, host: str) -> None:
        super().__init__(storage_config, settings, SHARED_CONNECTIONS if is_shared(host) else 1)
        self._host = host
        self._started_at = self._last_model_call_at = time.monotonic()
        self._service = HostService(settings, self._storage, host)
        self._models: dict[str, HostedModel] = {}
        # A dedicated host loads only the kernels that its model runs.
        self._warm_up = is_shared(host) and asyncio.create_task(run_in_daemon_thread(warm_up))

    async def _load(self) -> None:
        for record in await asyncio.to_thread(self._list_loadable_models):
            self._get_model(record.name).start_loading(record)

    def _list_loadable_models(self) -> list[ModelRecord]:
        """A model that was loading when this host died gets a dedicated one, to crash alone."""
        journal, records = self._storage.journal, []
        for record in journal.list_models(host=self._host).values():
            if record.is_loading and is_shared(self._host):
                host = format_dedicated_host(record.name, record.budget_bytes)
                journal.update_placement(record, host=host)
                log.warning("Model %r may crash its actor, and moves to %r.", record.name, host)
            else:
                records.append(record)
        return records

    async def _dispatch(self, method: str, name: str, arguments: tuple[Any, ...]) -> Any:
        self._service.settings = self._settings
        match method:
            case "wait_until_warm":
                return await asyncio.shield(self._warm_up) if self._warm_up else None
            case "list_loads":
                return {name: model.load for name, model in self._models.items()}
            case "list_models":
                return await self._service.list_models()
        self._last_model_call_at = time.monotonic()
        return await self._get_model(name).call(method, arguments)

    def _get_model(self, name: str) -> HostedModel:
        if name not in self._models or self._models[name].is_closed:
            self._models[name] = HostedModel(self._service, name, self._started_at)
        return self._models[name]

    async def _run_maintenance(self) -> None:
        await asyncio.sleep(TICK_SECONDS)
        self._models = {name: model for name, model in self._models.items() if not model.is_closed}
        for model in self._models.values():
            model.run_tick()
        now = time.monotonic()
        if (
            not (self._models or self._active_calls)
            and now - self._last_call_at > ACTOR_IDLE_SECONDS
        ):
            await self._shut_down()
        elif 1 < (now - self._last_model_call_at) / CONNECTION_IDLE_SECONDS < 10:
            await asyncio.to_thread(self._storage.journal.database.release_connections)

    def _close_resources(self) -> None:
        self._service.close()
