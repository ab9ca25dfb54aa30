"""Read leases (Gray and Cheriton, 1989), under which front ends predict from their own copies.

A write starts only once every lease on its model is released or has expired. So a copy under a
lease has every acknowledged write, whichever front end received it.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from streamforest.streaming.monitoring.prediction_log import LoggedRows

MAX_LEASE_SECONDS = 1  # The longest that a lost front end delays a write.
RENEWALS_PER_LEASE = 3


class CopyVersion(NamedTuple):
    model_id: str
    position: int


class LeaseRequest(NamedTuple):
    holder: str
    seconds: float  # The holder counts them from before its request, and the host from later.
    is_held: bool  # False releases the holder's lease.
    version: CopyVersion | None
    predicted_rows: LoggedRows | None  # Since the previous request, for `compare_inputs`.


class LeaseTable:
    """The leases on one model, kept by its host."""

    def __init__(self) -> None:
        self._expiry_times: dict[str, float] = {}
        self._write_count = 0
        self._changed = asyncio.Event()

    def inherit_leases(self, host_started_at: float) -> None:
        """Assume that the host's previous process granted a lease just before it died."""
        self._expiry_times[""] = host_started_at + MAX_LEASE_SECONDS

    async def renew(self, request: LeaseRequest, is_current: Callable[[], bool]) -> bool:
        """A long poll: a holder waits for a write to arrive, and any other for the writes to end.

        A holder that is refused stops using its copy, and then releases its lease.
        """
        if not request.is_held:
            self._expiry_times.pop(request.holder, None)
            self._notify_waiters()
        deadline = time.monotonic() + request.seconds / RENEWALS_PER_LEASE
        while bool(self._write_count) != request.is_held and time.monotonic() < deadline:
            await self._wait_for_change(deadline)
        if self._write_count or not is_current():
            return False
        self._expiry_times[request.holder] = time.monotonic() + request.seconds
        return True

    @asynccontextmanager
    async def revoke_all(self) -> AsyncIterator[None]:
        """No lease is valid or granted inside this context."""
        self._write_count += 1
        try:
            self._notify_waiters()
            while (deadline := max(self._expiry_times.values(), default=0)) > time.monotonic():
                await self._wait_for_change(deadline)
            self._expiry_times.clear()
            yield
        finally:
            self._write_count -= 1
            self._notify_waiters()

    def _notify_waiters(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def _wait_for_change(self, deadline: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(deadline - time.monotonic()):
                await self._changed.wait()
