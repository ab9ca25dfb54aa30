"""The base class of the actors that front ends call, and their RPC messages.

Arguments and results are pickled by hand, because Ray's own serialization returns read-only
arrays, which the kernels do not accept.
"""

import asyncio
import gc
import logging
import os
import pickle
import time
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Any, NamedTuple

import ray

from streamforest.errors import StreamForestError, UnavailableError
from streamforest.serving.cluster.runtime import Node
from streamforest.serving.cluster.storage_config import StorageConfig
from streamforest.serving.logging_config import configure_logging
from streamforest.settings import MB, Settings

log = logging.getLogger(__name__)

TICK_SECONDS = 0.5
MAX_INLINE_REQUEST_BYTES = 1 * MB  # A larger one is unpickled on a thread, as it may hold a model.

_load_settings = lru_cache(maxsize=8)(pickle.loads)


class RpcResponse(NamedTuple):
    result: Any
    error: Exception | None
    node: Node


class ActorDrainingError(UnavailableError):
    """The actor is shutting down and did nothing, so the call can be sent to its successor."""


class ServiceActor(ABC):
    """Loads its models, serves calls to them, and runs their maintenance."""

    def __init__(self, storage_config: StorageConfig, settings: Settings, pool_size: int) -> None:
        configure_logging(settings.log_format)
        self._storage_config = storage_config
        self._settings = settings
        self._storage = storage_config.open_storage(settings, pool_size)
        self._node = Node.get_current()
        self._loaded = asyncio.Event()
        self._is_draining = False
        self._unavailable_reason = "It is loading."
        self._active_calls = 0
        self._last_call_at = time.monotonic()
        self._main_task = asyncio.get_running_loop().create_task(self._run_loop())

    async def get_status(self) -> Node | str:
        """Wait briefly for loading. If the actor cannot serve calls, return the reason."""
        await asyncio.wait([asyncio.create_task(self._loaded.wait())], timeout=2)
        self._last_call_at = time.monotonic()
        if self._is_draining or not self._loaded.is_set():
            return self._unavailable_reason
        return self._node

    async def call(self, settings: bytes, request: bytes) -> bytes:
        """Every call carries the settings, since an actor can outlive its first front end."""
        self._active_calls += 1
        result, name = None, ""
        error: Exception | None = None
        try:
            method, name, arguments = (
                pickle.loads(request)
                if len(request) < MAX_INLINE_REQUEST_BYTES
                else await asyncio.to_thread(pickle.loads, request)
            )
            if self._is_draining:
                raise ActorDrainingError(f"Model {name!r} is moving.")
            if not self._loaded.is_set():
                raise UnavailableError(f"Model {name!r} is being recovered.")
            self._settings = _load_settings(settings)
            if method == "predict_records":
                calls = (self._dispatch("predict_rows", name, (row,)) for row in arguments)
                result = await asyncio.gather(*calls, return_exceptions=True)
            else:
                result = await self._dispatch(method, name, arguments)
        except (StreamForestError, MemoryError) as expected_error:
            error = expected_error
        except Exception:
            log.exception("A request to model %r failed.", name)
            error = RuntimeError()  # The original message may quote a row, which Ray would log.
        finally:
            self._active_calls -= 1
            self._last_call_at = time.monotonic()
        return pickle.dumps(RpcResponse(result, error, self._node))

    @abstractmethod
    async def _load(self) -> None:
        """It is retried while it raises a `StreamForestError`."""

    @abstractmethod
    async def _dispatch(self, method: str, name: str, arguments: tuple[Any, ...]) -> Any:
        """`name` is the model's, or empty if the call concerns the whole actor."""

    @abstractmethod
    async def _run_maintenance(self) -> None:
        """Called in a loop after `_load`."""

    async def _run_loop(self) -> None:
        try:
            while not self._loaded.is_set():
                await self._try_loading()
            gc.freeze()
            while True:
                await self._run_maintenance()
        except Exception:
            log.exception("An actor failed, and is restarting.")
            await asyncio.sleep(TICK_SECONDS)  # Lets the last responses go out.
            os._exit(1)

    async def _try_loading(self) -> None:
        try:
            await asyncio.to_thread(self._storage_config.check_blob_store)
            await self._load()
        except StreamForestError as error:
            self._unavailable_reason = error.detail
            await asyncio.sleep(2)
        else:
            self._loaded.set()

    async def _shut_down(self) -> None:
        """Drain the active calls, then end permanently, which frees the actor's name."""
        self._is_draining, self._unavailable_reason = True, "It is moving."
        while self._active_calls:
            await asyncio.sleep(TICK_SECONDS)
        await asyncio.to_thread(self._close_resources)
        await asyncio.sleep(TICK_SECONDS)
        await asyncio.to_thread(ray.kill, ray.get_runtime_context().current_actor)
        await asyncio.Event().wait()

    def _close_resources(self) -> None:
        self._storage.close()
