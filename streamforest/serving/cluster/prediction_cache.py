"""A front end's copies of the models that get many single-row predictions."""

import asyncio
import logging
import time
import uuid
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np

from streamforest.data import Record
from streamforest.errors import StreamForestError
from streamforest.serving.batching import BatchQueue
from streamforest.serving.cluster.leases import (
    MAX_LEASE_SECONDS,
    RENEWALS_PER_LEASE,
    CopyVersion,
    LeaseRequest,
)
from streamforest.serving.model_worker import create_record_queue
from streamforest.serving.service import run_in_daemon_thread
from streamforest.settings import MB, Settings
from streamforest.storage.recovery import Follower
from streamforest.storage.storage import Storage
from streamforest.streaming.monitoring.prediction_log import LoggedRows
from streamforest.streaming.predictions import Prediction

log = logging.getLogger(__name__)

HOT_REQUESTS_PER_SECOND = 20  # Below this rate, the lease's renewals cost more than they save.
IDLE_SECONDS = 60  # Before an unused copy is dropped.
MEMORY_FRACTION = 0.25  # Of `max_memory_mb`, since loading a copy makes temporary ones.
# Replay repeats the host's learning, so a token bucket limits it to the CPU time that the copy
# saves. A miss earns a little too, or a copy that is behind could never catch up.
HIT_SECONDS = 0.0005
MISS_SECONDS = HIT_SECONDS / 10
MAX_CREDIT_SECONDS = 0.5
REVOCATION_SECONDS = 0.002  # The cost of the RPCs that come with each replay.


class PredictionCache:
    def __init__(
        self, storage: Storage, settings: Settings, call_host: Callable[..., Awaitable[Any]]
    ) -> None:
        self.storage = storage
        self.call_host = call_host
        self.lease_seconds = min(MAX_LEASE_SECONDS, settings.max_replica_lag_seconds)
        self.executor = ThreadPoolExecutor(thread_name_prefix="predict")
        self._max_bytes = MEMORY_FRACTION * settings.max_memory_mb * MB
        self._copies: dict[str, ModelCopy] = {}

    def find_record_queue(self, name: str) -> BatchQueue[Record, Prediction] | None:
        """Count a request. If a copy of the model holds a lease, return that copy's queue."""
        if not (copy := self._copies.get(name)):
            copy = self._copies[name] = ModelCopy(self, name)
        return copy.record_queue if copy.record_request() else None

    def has_room(self, added_bytes: int) -> bool:
        used_bytes = sum(copy.memory_bytes for copy in self._copies.values())
        return used_bytes + added_bytes <= self._max_bytes

    def drop_idle_copies(self) -> None:
        self._copies = {name: copy for name, copy in self._copies.items() if not copy.is_idle}

    def close(self) -> None:
        for copy in self._copies.values():
            copy.close()
        self.executor.shutdown()


class ModelCopy:
    """While the model gets many predictions, a task replays its journal and renews a lease."""

    def __init__(self, cache: PredictionCache, name: str) -> None:
        self.memory_bytes = 0
        self.record_queue: BatchQueue[Record, Prediction] | None = None
        self._cache = cache
        self._name = name
        self._holder = uuid.uuid4().hex
        self._follower: Follower | None = None
        self._lease_expires_at = 0.0
        self._credit_seconds = MAX_CREDIT_SECONDS
        self._last_sent_time = 0.0
        self._request_times: deque[float] = deque(maxlen=HOT_REQUESTS_PER_SECOND)
        self._task: asyncio.Task[None] | None = None

    @property
    def is_idle(self) -> bool:
        return not self._task and time.monotonic() - self._request_times[-1] > IDLE_SECONDS

    @property
    def _version(self) -> CopyVersion | None:
        follower = self._follower
        return CopyVersion(follower.record.id, follower.replayer.position) if follower else None

    @property
    def _is_hot(self) -> bool:
        times = self._request_times
        return len(times) == times.maxlen and time.monotonic() - times[0] < 1

    def record_request(self) -> bool:
        """Returns whether the lease is valid."""
        self._request_times.append(now := time.monotonic())
        if now < self._lease_expires_at:
            self._credit_seconds += HIT_SECONDS
            return True
        self._credit_seconds += MISS_SECONDS
        if not self._task and self._is_hot:
            self._task = asyncio.create_task(self._follow_model())
        return False

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    async def _follow_model(self) -> None:
        try:
            while self._is_hot:
                try:
                    has_progressed = await self._run_step()
                except Exception as error:
                    self._lease_expires_at, has_progressed = 0, False
                    if not isinstance(error, StreamForestError):
                        log.exception("Copying model %r failed.", self._name)
                if not has_progressed:
                    await asyncio.sleep(self._cache.lease_seconds / RENEWALS_PER_LEASE)
            self._lease_expires_at = 0
            with suppress(StreamForestError):
                await self._request_lease(None)
        finally:
            self._task = None

    async def _run_step(self) -> bool:
        """Renew the lease, or else replay the journal. Returns False if neither is possible now."""
        was_held, requested_at = bool(self._lease_expires_at), time.monotonic()
        is_granted, memory_bytes = await self._request_lease(self._version)
        self._lease_expires_at = requested_at + self._cache.lease_seconds if is_granted else 0
        if is_granted or was_held:  # The next request releases a revoked lease.
            return True
        self._credit_seconds = min(self._credit_seconds, MAX_CREDIT_SECONDS)
        if not self._cache.has_room(memory_bytes - self.memory_bytes):
            self._drop_follower()
            return False
        self.memory_bytes = memory_bytes
        return self._credit_seconds > 0 and await self._replay_journal()

    async def _request_lease(self, version: CopyVersion | None) -> tuple[bool, int]:
        seconds, is_held = self._cache.lease_seconds, bool(self._lease_expires_at)
        request = LeaseRequest(
            self._holder, seconds, is_held, version, self._collect_predicted_rows()
        )
        response: tuple[bool, int] = await self._cache.call_host(self._name, "renew_lease", request)
        return response

    def _collect_predicted_rows(self) -> LoggedRows | None:
        """Those that the host has not been sent yet."""
        if not self._follower:
            return None
        rows = self._follower.replayer.machine.stream.copy_predicted_rows()
        if not len(indices := np.flatnonzero(rows.times > self._last_sent_time)):
            return None
        self._last_sent_time = rows.times.max()
        return rows.take(indices)

    async def _replay_journal(self) -> bool:
        """Returns whether the copy has changed."""
        version, started_at = self._version, time.monotonic()
        try:
            await run_in_daemon_thread(self._apply_new_entries)
        except Exception:  # The model was deleted, or an entry may be half applied.
            self._drop_follower()
            raise
        finally:
            self._credit_seconds -= time.monotonic() - started_at + REVOCATION_SECONDS
        return self._version != version

    def _drop_follower(self) -> None:
        self._follower, self.record_queue, self.memory_bytes = None, None, 0

    def _apply_new_entries(self) -> None:
        storage = self._cache.storage
        if not self._follower and (record := storage.journal.find_model(self._name)):
            follower = self._follower = Follower(storage, record)
            self.record_queue = create_record_queue(
                lambda _: follower.replayer.machine.stream, self._cache.executor
            )
        if self._follower:
            self._follower.apply_new_entries()
