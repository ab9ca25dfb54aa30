"""A front end's clients of hosts and replicas, and its cache of each model's host."""

import asyncio
import pickle
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Any

import ray
from pydantic import SecretStr
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from streamforest.serving.cluster.actor_client import LOOKUP_TIMEOUT, STARTUP_TIMEOUT, ActorClient
from streamforest.serving.cluster.host import HostActor
from streamforest.serving.cluster.placement import SHARED_BYTES, get_reserved_bytes, is_shared
from streamforest.serving.cluster.replica import ReplicaActor
from streamforest.serving.cluster.runtime import PROCESS_BYTES, Node, get_actor_options
from streamforest.serving.cluster.storage_config import StorageConfig
from streamforest.settings import Settings
from streamforest.storage.journal import ModelRecord

MAX_CONCURRENT_CALLS = 10_000  # For each actor. Admission control is the effective limit.

_HOST, _REPLICA = ray.remote(HostActor), ray.remote(ReplicaActor)
_REDACTED = {"api_key": SecretStr(""), "predict_key": SecretStr(""), "database": None}


class ActorRegistry:
    def __init__(self, storage_config: StorageConfig, settings: Settings) -> None:
        self.routes: dict[str, str] = {}  # By model. A host refuses a call that a stale one sends.
        self.shareable_nodes: list[str] = []  # The ids of those large enough for a shared host.
        self._free_bytes = 0.0
        self._hosts: dict[str, ActorClient] = {}
        self._preferred_nodes: dict[str, str] = {}  # By shared host.
        self._replicas: dict[str, dict[str, ActorClient]] = {}  # By model, then by actor name.
        self._storage_config = storage_config
        self._settings = settings.model_copy(update=_REDACTED)
        self._pickled_settings = pickle.dumps(self._settings)

    def get_replicas(self, name: str) -> list[ActorClient]:
        return list(self._replicas.get(name, {}).values())

    def get_node(self, host: str) -> Node | None:
        """None unless the host is known to be running."""
        return client.node if (client := self._hosts.get(host)) else None

    def get_host(self, host: str) -> ActorClient:
        """Starts the actor, unless it exists."""
        if host not in self._hosts:
            size = get_reserved_bytes(host)
            options = self._choose_node(host) if is_shared(host) and self.shareable_nodes else {}
            get_actor = partial(self._get_actor, _HOST, host, size, (host,), **options)
            # An actor that does not fit still waits in Ray's queue, where an autoscaler sees it.
            timeout = (
                STARTUP_TIMEOUT if self._free_bytes >= size + PROCESS_BYTES else LOOKUP_TIMEOUT
            )
            self._hosts[host] = ActorClient(get_actor, self._pickled_settings, timeout)
        return self._hosts[host]

    def register_model(self, record: ModelRecord) -> None:
        """Connect to the actors that `record` requires. Surplus replicas shut themselves down."""
        self.routes[record.name] = record.host
        node = self.get_host(record.host).node
        replicas, required = self._replicas.setdefault(record.name, {}), set()
        for index in range(record.replicas):
            required.add(actor_name := f"{record.name}/{record.id}/{record.budget_bytes}/{index}")
            if actor_name not in replicas and node:
                replicas[actor_name] = self._create_replica(actor_name, record, index, node)
        for actor_name in replicas.keys() - required:
            replicas.pop(actor_name).close()

    def forget_model(self, name: str) -> None:
        self.routes.pop(name, None)
        for replica in self._replicas.pop(name, {}).values():
            replica.close()

    def close_unused_hosts(self, pool: Iterable[str]) -> None:
        """A host that has no models and gets no calls shuts itself down."""
        for host in self._hosts.keys() - {*self.routes.values(), *pool}:
            if not self._hosts[host].active_calls:
                self._hosts.pop(host).close()
                self._preferred_nodes.pop(host, None)

    async def refresh_nodes(self) -> None:
        nodes = await asyncio.to_thread(ray.nodes)
        self.shareable_nodes = [
            node["NodeID"]
            for node in nodes
            if node["Alive"] and node["Resources"].get("memory", 0) >= SHARED_BYTES + PROCESS_BYTES
        ]
        self._free_bytes = (await asyncio.to_thread(ray.available_resources)).get("memory", 0)

    def _choose_node(self, host: str) -> dict[str, Any]:
        """The options that prefer the node with the fewest shared hosts. SPREAD ignores those."""
        counts = Counter(
            node.id if (node := self.get_node(other)) else preferred
            for other, preferred in self._preferred_nodes.items()
        )
        node_id = self._preferred_nodes[host] = min(self.shareable_nodes, key=counts.__getitem__)
        strategy = NodeAffinitySchedulingStrategy(node_id, soft=True, _spill_on_unavailable=True)
        return {"scheduling_strategy": strategy}

    def _create_replica(
        self, actor_name: str, record: ModelRecord, index: int, primary_node: Node
    ) -> ActorClient:
        get_actor = partial(
            self._get_actor,
            _REPLICA,
            actor_name,
            record.budget_bytes,
            (record, index),
            label_selector={"ray.io/node-id": f"!{primary_node.id}"},
            fallback_strategy=[{"label_selector": {}}],
        )
        timeout = self._settings.max_replica_lag_seconds
        return ActorClient(get_actor, self._pickled_settings, call_timeout=timeout)

    def _get_actor(
        self, actor_class: Any, name: str, budget: int, arguments: tuple[Any, ...], **options: Any
    ) -> Any:
        """Ray creates one actor for each name, however many front ends request it at once."""
        return actor_class.options(
            name=name,
            namespace=f"streamforest-{self._storage_config.identity}",
            get_if_exists=True,
            lifetime="detached",
            max_restarts=-1,
            max_concurrency=MAX_CONCURRENT_CALLS,
            **get_actor_options(budget) | options,
        ).remote(self._storage_config, self._settings, *arguments)
