"""Connecting to a Ray cluster, or starting one that no other machine or user can reach.

Ray reads its environment variables when it is imported, so this module imports it lazily.
"""

import logging
import os
import re
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self
from unittest import mock

from streamforest.errors import UnavailableError
from streamforest.settings import LOCAL_RAY, MB

# By default Ray listens on every interface, and finds its own address through a public one.
LOOPBACK_VARIABLES = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
LOOPBACK_ADDRESS = re.compile(r"(localhost|127(\.\d+){3}|\[::1\]):\d+")
MAX_INLINE_BYTES = 4 * MB  # A smaller argument is sent with its call, not by the object store.
OBJECT_STORE_BYTES = 2000 * MB  # Fits a model being imported. Untouched pages cost nothing.
PROCESS_BYTES = 300 * MB  # Python, its libraries and the kernels, beside the model.
# A Unix socket's path has at most 103 bytes on macOS, of which Ray's part takes up to 78.
MAX_TEMP_PATH_BYTES = 25


class Node(NamedTuple):
    id: str
    address: str

    @classmethod
    def get_current(cls) -> Self:
        import ray

        return cls(ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address())

    def is_alive(self) -> bool:
        """False once Ray has declared it dead, and so restarts its actors elsewhere."""
        import ray

        return any(node["NodeID"] == self.id and node["Alive"] for node in ray.nodes())

    def __str__(self) -> str:
        return f"{self.address}/{self.id[:8]}"


def get_actor_options(budget_bytes: int) -> dict[str, Any]:
    """An actor reserves no CPU, because most models are idle most of the time."""
    return {
        "memory": budget_bytes + PROCESS_BYTES,
        "num_cpus": 0,
        "scheduling_strategy": "SPREAD",
        "enable_task_events": False,  # Otherwise each call is also reported to the head node.
    }


def configure_environment(address: str) -> None:
    os.environ.setdefault("RAY_max_direct_call_object_size", str(MAX_INLINE_BYTES))
    if address == LOCAL_RAY:
        os.environ.update(create_local_variables())
    elif LOOPBACK_ADDRESS.fullmatch(address):
        os.environ.update(LOOPBACK_VARIABLES)


def create_local_variables() -> dict[str, str]:
    return LOOPBACK_VARIABLES | {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_worker_niceness": "0",  # By default, workers run at a low priority.
    }


@contextmanager
def connect_to_ray(address: str) -> Iterator[None]:
    import ray

    if address == LOCAL_RAY:
        with start_local_cluster():
            yield
        return
    try:
        ray.init(address, logging_level=logging.WARNING)
    except (ConnectionError, ValueError) as error:
        raise UnavailableError(f"Cannot connect to Ray at {address}. {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def start_local_cluster(**options: Any) -> Iterator[str]:
    """Yield the new cluster's address. Its processes end with this one, even if that is killed."""
    import ray

    parent = tempfile.gettempdir()
    if sys.platform != "win32" and len(os.fsencode(parent)) > MAX_TEMP_PATH_BYTES:
        parent = "/tmp"
    with tempfile.TemporaryDirectory(
        prefix="ray-", dir=parent, ignore_cleanup_errors=True
    ) as directory:
        # Even with the dashboard and usage statistics off, Ray starts this server, which then only
        # queries the cloud providers' metadata addresses.
        with mock.patch("ray._private.node.Node.start_api_server"):
            cluster = ray.init(
                LOCAL_RAY,
                include_dashboard=False,
                num_gpus=0,
                resources={"TPU": 0},  # TPU detection also queries a metadata address.
                object_store_memory=OBJECT_STORE_BYTES,
                logging_level=logging.WARNING,
                _temp_dir=directory,
                _plasma_directory=directory,
                **options,
            )
        try:
            yield cluster.address_info["gcs_address"]
        finally:
            ray.shutdown()
