"""The actor that serves predictions from a read replica, which follows the journal."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from streamforest.data import Record, Table
from streamforest.errors import NotFoundError, StorageError, UnavailableError
from streamforest.serving.cluster.actors import ServiceActor
from streamforest.serving.cluster.storage_config import StorageConfig
from streamforest.serving.model_worker import create_record_queue
from streamforest.settings import Settings
from streamforest.storage.journal import ModelRecord
from streamforest.storage.recovery import Follower
from streamforest.streaming.predictions import Prediction
from streamforest.streaming.stream import StreamingModel

POLL_SECONDS = 0.1


class ReplicaActor(ServiceActor):
    def __init__(
        self, storage_config: StorageConfig, settings: Settings, record: ModelRecord, index: int
    ) -> None:
        super().__init__(storage_config, settings, pool_size=1)
        self._name = record.name
        self._budget_bytes = record.budget_bytes
        self._model_id = record.id
        self._index = index
        self._follower: Follower
        self._record_queue = create_record_queue(self._get_stream, ThreadPoolExecutor(1, "predict"))

    async def _load(self) -> None:
        await asyncio.to_thread(self._load_model)

    def _load_model(self) -> None:
        record = self._storage.journal.find_model(self._name)
        if record and self._is_required_by(record):
            self._follower = Follower(self._storage, record)
            self._follower.apply_new_entries()
        else:
            self._is_draining = True

    async def _dispatch(self, method: str, name: str, arguments: tuple[Any, ...]) -> Any:
        if method == "get_progress":
            return self._follower.replayer.position, self._follower.lag_seconds
        if method == "copy_predicted_rows":
            return self._get_stream().copy_predicted_rows()
        return await self._predict_rows(name, *arguments)

    async def _predict_rows(self, name: str, rows: Table | Record) -> Prediction:
        if (lag := self._follower.lag_seconds) > self._settings.max_replica_lag_seconds:
            raise UnavailableError(f"This replica of {name!r} is {lag:.1f} seconds behind.")
        if isinstance(rows, Table):
            return await asyncio.to_thread(self._get_stream().predict, rows)
        return await self._record_queue.submit(rows)

    async def _run_maintenance(self) -> None:
        if self._is_draining or not self._is_required_by(self._follower.record):
            await self._shut_down()
        await asyncio.sleep(POLL_SECONDS)
        try:
            with suppress(StorageError, UnavailableError):  # It shows as lag.
                await asyncio.to_thread(self._follower.apply_new_entries)
        except NotFoundError:
            self._is_draining = True

    def _get_stream(self, blocking: bool = True) -> StreamingModel:
        return self._follower.replayer.machine.stream

    def _is_required_by(self, record: ModelRecord) -> bool:
        is_same_model = (record.id, record.budget_bytes) == (self._model_id, self._budget_bytes)
        return is_same_model and self._index < record.replicas
