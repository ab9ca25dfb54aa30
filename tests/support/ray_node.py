"""One node of Ray on loopback, until its input ends: ray_node.py MEMORY_BYTES [HEAD_ADDRESS]"""

import os
import sys
import tempfile

from ray._private.node import Node
from ray._private.parameter import RayParams

from streamforest.serving.cluster.runtime import OBJECT_STORE_BYTES, start_local_cluster


def run_head(memory):
    with start_local_cluster(num_cpus=1, _memory=memory) as address:
        announce_and_wait(address)


def run_worker(memory, head):
    """As `ray.cluster_utils` adds one. `ray start` only joins clusters that are not on loopback."""
    settings = RayParams(
        gcs_address=head,
        memory=memory,
        num_cpus=1,
        num_gpus=0,
        resources={"TPU": 0},
        object_store_memory=OBJECT_STORE_BYTES,
        plasma_directory=tempfile.gettempdir(),
        include_log_monitor=False,
        node_manager_port=0,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=None,
    )
    node = Node(settings, head=False)
    announce_and_wait(f"{node.node_ip_address}/{node.node_id[:8]}")
    os._exit(0)  # an orderly end would wait for the head, which may be gone


def announce_and_wait(address):
    print("Running at", address, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    memory, *head = sys.argv[1:]
    (run_worker if head else run_head)(int(memory), *head)
