"""Chooses each model's host. Ray then chooses that actor's node, and restarts it."""

import asyncio
import itertools
from collections import Counter
from contextlib import suppress

from streamforest.errors import StreamForestError, UnavailableError
from streamforest.serving.cluster import placement
from streamforest.serving.cluster.actor_registry import ActorRegistry
from streamforest.serving.cluster.placement import ModelLoad, format_dedicated_host, is_shared
from streamforest.settings import MB, Settings
from streamforest.storage.journal import Journal, ModelRecord

POLL_TIMEOUT = 1


class Scheduler:
    """Every front end runs one. A model's row and its host serialize their decisions."""

    def __init__(self, registry: ActorRegistry, journal: Journal, settings: Settings) -> None:
        self._registry = registry
        self._journal = journal
        self._max_models = settings.max_models_per_actor
        # Models must leave well before `max_memory_mb`, which also counts growth and copies.
        self._capacity_bytes = min(placement.SHARED_BYTES, settings.max_memory_mb * MB / 4)
        self._used_bytes: Counter[str] = Counter()  # By shared host.
        self._moves: dict[str, asyncio.Task[None]] = {}

    def choose_host(self, name: str, budget_bytes: int) -> str:
        """The running shared host with the fewest models, if the model may share one."""
        counts = Counter(self._registry.routes.values())
        candidates = [host for host in self.list_pool() if self._has_room(host, counts)]
        if budget_bytes > placement.MAX_SHARED_BUDGET_BYTES or not candidates:
            return format_dedicated_host(name, budget_bytes)
        return min(candidates, key=lambda host: (not self._registry.get_node(host), counts[host]))

    def list_pool(self) -> list[str]:
        """The shared hosts that should run: one for each node, and at least one with room."""
        counts = Counter(self._registry.routes.values())
        pool = set(filter(is_shared, counts))
        node_count = len(self._registry.shareable_nodes) if self._max_models > 1 else 0
        min_size = min(node_count, counts.total() + 1)
        new_hosts = map(placement.format_shared_host, itertools.count())
        while len(pool) < min_size or (
            min_size and not any(self._has_room(h, counts) for h in pool)
        ):
            pool.add(next(new_hosts))
        return sorted(pool)

    async def register_model(self, record: ModelRecord) -> None:
        """A model that a single process or an earlier release has stored first gets a host."""
        if not record.host:
            host = self.choose_host(record.name, record.budget_bytes)
            await asyncio.to_thread(self._journal.update_placement, record, host=host)
            await self.refresh_route(record.name)  # Another front end may have been first.
        else:
            self._registry.register_model(record)

    async def refresh_route(self, name: str) -> None:
        if record := await asyncio.to_thread(self._journal.find_model, name):
            await self.register_model(record)
        else:
            self._registry.forget_model(name)

    async def refresh_routes(self) -> dict[str, ModelRecord]:
        """Apply the creations, deletions and placements that other front ends have made."""
        routes = self._registry.routes
        before = dict(routes)
        records = await asyncio.to_thread(self._journal.list_models)
        for name in sorted(before.keys() | records.keys()):
            if routes.get(name) != before.get(name):
                continue  # A request has found a change that is newer than `records`.
            if record := records.get(name):
                await self.register_model(record)
            else:
                self._registry.forget_model(name)
        return records

    async def reconcile_hosts(self) -> None:
        """Keep every host running, even if it gets no requests, and start the due moves."""
        await self._registry.refresh_nodes()
        records, pool = await self.refresh_routes(), self.list_pool()
        self._registry.close_unused_hosts(pool)
        loads = dict(zip(pool, await asyncio.gather(*map(self._poll_host, pool)), strict=True))
        self._used_bytes = Counter(
            {host: sum(load.memory_bytes for load in loads[host].values()) for host in pool}
        )
        evictions = {h: placement.select_evictions(loads[h], self._capacity_bytes) for h in pool}
        self._moves = {name: task for name, task in self._moves.items() if not task.done()}
        for name, record in records.items():
            if not record.host or name in self._moves:
                continue
            target = format_dedicated_host(name, record.budget_bytes)
            if is_shared(record.host) and record.budget_bytes <= placement.MAX_SHARED_BUDGET_BYTES:
                if (needs_dedicated := evictions.get(record.host, {}).get(name)) is None:
                    continue
                if not needs_dedicated:
                    target = self.choose_host(name, record.budget_bytes)
                    self._used_bytes[target] += loads[record.host][name].memory_bytes
            if target != record.host:
                self._moves[name] = asyncio.create_task(self._move_model(record, target))

    def close(self) -> None:
        for task in self._moves.values():
            task.cancel()

    def _has_room(self, host: str, counts: Counter[str]) -> bool:
        max_bytes = placement.ADMISSION_FRACTION * self._capacity_bytes
        return counts[host] < self._max_models and self._used_bytes[host] < max_bytes

    async def _poll_host(self, host: str) -> dict[str, ModelLoad]:
        with suppress(UnavailableError, TimeoutError):
            if (client := self._registry.get_host(host)).node:
                return dict(await asyncio.wait_for(client.call("list_loads"), POLL_TIMEOUT))
        return {}

    async def _move_model(self, record: ModelRecord, target: str) -> None:
        """The model is served where it is until `target` runs. The next reconciliation retries."""
        get_host = self._registry.get_host
        with suppress(StreamForestError):
            await get_host(target).call("wait_until_warm")
            await get_host(record.host).call("move_model", record.name, target)
            await get_host(target).call("load_model", record.name)
