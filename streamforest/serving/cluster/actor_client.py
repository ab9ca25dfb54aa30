"""A front end's reconnecting handle to one actor."""

import asyncio
import pickle
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from ray.exceptions import RayError

from streamforest.data import Record, Table
from streamforest.errors import UnavailableError
from streamforest.serving.batching import BatchQueue
from streamforest.serving.cluster.actors import ActorDrainingError, RpcResponse
from streamforest.serving.cluster.runtime import Node
from streamforest.streaming.predictions import Prediction

LOOKUP_TIMEOUT = 5  # Seconds that a call waits for an actor that should already be running.
STARTUP_TIMEOUT = 120  # Seconds that it waits for one that is being started.


class ActorClient:
    """Gets or starts the actor, and does so again whenever the actor is lost.

    Calls wait for an actor that is new, and fail at once after a crash.
    `startup_timeout`: seconds that a call waits for the actor to start; 0 for replicas.
    `call_timeout`: seconds after which a call fails and the actor is marked unreachable; None for
    a host.
    """

    def __init__(
        self,
        get_actor: Callable[[], Any],
        settings: bytes,
        startup_timeout: float = 0,
        call_timeout: float | None = None,
    ) -> None:
        self.node: Node | None = None  # None until the actor can be called.
        self.active_calls = 0
        self._get_actor = get_actor
        self._settings = settings
        self._actor: Any = None
        self._successor_timeout = STARTUP_TIMEOUT if startup_timeout else 0
        self._call_timeout = call_timeout
        # One for each model that has waiting requests, so that no model waits for another.
        self._record_queues = WeakValueDictionary[str, BatchQueue[Record, Prediction]]()
        self._reconnect(startup_timeout)

    async def call(self, method: str, name: str = "", *arguments: Any) -> Any:
        """`name` is the model's, or empty if the call concerns the whole actor."""
        if method == "predict_rows" and not isinstance(arguments[0], Table):
            return await self._get_record_queue(name).submit(arguments[0])
        request = pickle.dumps((method, name, arguments))
        self.active_calls += 1
        try:
            while True:
                with suppress(ActorDrainingError):
                    return await self._send_request(name, request)
        finally:
            self.active_calls -= 1

    def close(self) -> None:
        self._connecting.cancel()

    def _get_record_queue(self, name: str) -> BatchQueue[Record, Prediction]:
        """Single rows are batched, since an RPC costs several times as much as their prediction."""
        if not (queue := self._record_queues.get(name)):
            queue = BatchQueue(lambda records: self.call("predict_records", name, *records))
            self._record_queues[name] = queue
        return queue

    async def _send_request(self, name: str, request: bytes) -> Any:
        if not self.node and (seconds := self._deadline - time.monotonic()) > 0:
            await asyncio.wait([self._connecting], timeout=seconds)
        if not self.node:
            raise UnavailableError(f"Model {name!r} is not ready. {self._unavailable_reason}")
        connecting = self._connecting
        try:
            async with asyncio.timeout(self._call_timeout):
                content = await self._actor.call.remote(self._settings, request)
        except RayError, TimeoutError:
            if connecting is self._connecting:
                self._reconnect(timeout=0)
            raise UnavailableError(
                f"Model {name!r} has lost its process, and is being recovered. Retry, with the "
                "same Idempotency-Key if there is one."
            ) from None
        response: RpcResponse = pickle.loads(content)
        if connecting is self._connecting:
            self.node = response.node
            if isinstance(response.error, ActorDrainingError):
                self._reconnect(self._successor_timeout)
        if response.error:
            raise response.error
        return response.result

    def _reconnect(self, timeout: float) -> None:
        self.node = None
        self._unavailable_reason = "It is starting, or no node has the memory for it."
        self._deadline = time.monotonic() + timeout
        self._connecting = asyncio.create_task(self._connect())

    async def _connect(self) -> None:
        while not self.node:
            # ValueError: the actor's name was freed between Ray's lookup and its creation.
            with suppress(RayError, ValueError):
                self._actor = await asyncio.to_thread(self._get_actor)
                if isinstance(status := await self._actor.get_status.remote(), Node):
                    self.node = status
                    return
                self._unavailable_reason = status
            await asyncio.sleep(0.2)
