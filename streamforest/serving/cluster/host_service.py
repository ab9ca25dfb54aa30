"""The `LocalModelService` in a host actor, which holds only the models that are placed on it."""

import asyncio
from concurrent.futures import Future
from contextlib import suppress

from streamforest.errors import StorageError, UnavailableError
from streamforest.serving.local_service import LocalModelService
from streamforest.serving.model_worker import ModelWorker
from streamforest.settings import Settings
from streamforest.storage.journal import ModelRecord
from streamforest.storage.persistent_model import PersistentModel
from streamforest.storage.storage import Storage


class MarkedModel(PersistentModel):
    """Its row is marked while it loads, which identifies a model that crashes its host."""

    def recover(self) -> None:
        self._set_loading(True)
        super().recover()
        self._set_loading(False)

    def _set_loading(self, is_loading: bool) -> None:
        with suppress(StorageError, UnavailableError):
            self._storage.journal.update_placement(self.record, is_loading=is_loading)


class HostService(LocalModelService):
    def __init__(self, settings: Settings, storage: Storage, host: str) -> None:
        super().__init__(settings, storage)
        self.host = storage.host = host
        self.journal = storage.journal
        self.is_ready = True
        self._timer = asyncio.create_task(self._run_timer())

    def find_worker(self, name: str) -> ModelWorker | None:
        """Also of a model whose creation is not committed yet."""
        return self._workers.get(name)

    def load_model(self, record: ModelRecord) -> Future[None]:
        worker = self._add_worker(MarkedModel(self._storage, record))
        return worker.submit_recovery(self._recovery_executor)

    def unload_model(self, name: str) -> None:
        """Its background work may still write, until its next writer fences it."""
        if worker := self._workers.pop(name, None):
            worker.stop_following()
