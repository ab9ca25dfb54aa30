"""The service on Ray and PostgreSQL, against one process: python -m benchmarks.service.cluster

`--only small` takes about a minute, and measures GET /predict and the cost of a small model.
"""

import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Annotated

import numpy as np
import psutil
import psycopg
import typer

from benchmarks.harness import start_temporary_server
from benchmarks.measurement import measure_seconds
from benchmarks.request_bodies import BODY_ENCODERS
from benchmarks.service import load
from benchmarks.service.load import TARGET, load_covertype
from benchmarks.service.speed import measure_command_speed, print_ratio
from streamforest.streaming.stream import warm_up
from tests.support.cluster import Cluster, ProcessTree, wait_until
from tests.support.rows import make_learn_body
from tests.support.server import Server

NODE_MB = 8000
ACTOR_TITLE = "ray::HostActor"  # as Ray names the process
WARM_UP_ROWS = 5000
SMALL_MODELS = 200
PREDICT_SECONDS = 2
ARROW_HEADERS = {"Content-Type": "application/vnd.apache.arrow.stream"}


def print_value(metric: str, value: float) -> None:
    print(f"| {metric} | {value:,.2f} | | | |")


def compare_servers(metric: str, on_ray: float, single_process: float) -> None:
    print_ratio(metric, on_ray, "one process", single_process)


def encode_blocks(start: int, stop: int) -> list[bytes]:
    return list(map(BODY_ENCODERS["Arrow"], load_covertype()[start:stop].iter_slices(500)))


def send_blocks(server: Server, models: list[str], bodies: list[bytes]) -> float:
    """Return the total rows per second, with one client per model."""

    def send_to_model(model: str) -> None:
        for body in bodies:
            path = f"/models/{model}/learn?target={TARGET}"
            server.http.post(path, content=body, headers=ARROW_HEADERS).raise_for_status()

    start_time = time.perf_counter()
    with ThreadPoolExecutor(len(models)) as clients:
        list(clients.map(send_to_model, models))
    return len(models) * len(bodies) * 500 / (time.perf_counter() - start_time)


def create_warm_models(server: Server, models: list[str], kind: str = "auto") -> list[str]:
    for model in models:
        server.http.put(f"/models/{model}", json={"kind": kind, "seed": 1}).raise_for_status()
    send_blocks(server, models, encode_blocks(0, WARM_UP_ROWS))
    return models


def measure_small_models(cluster: Cluster, front_end: Server, rows: int) -> None:
    """Memory is the proportional set size."""
    with cluster.add_node(NODE_MB) as node, start_temporary_server() as single_process:
        wait_for_shared_actor(node)
        actors, servers = list_actors(node), (front_end, single_process)
        processes = {server: [psutil.Process(server.process.pid)] for server in servers}
        processes[front_end] += actors
        costs = [create_small_models(server, processes[server]) for server in servers]
        if list_actors(node) != actors:
            raise RuntimeError("An actor was started, and its memory is not counted.")
        for metric in costs[0]:
            compare_servers(metric, *(cost[metric] for cost in costs))
        ray_processes = {*cluster.head.list_processes(), *node.list_processes()} - {*actors}
        print_value("memory of Ray's own processes, two nodes, MB", sum_memory_mb(ray_processes))

        runs = [[measure_predict(s, processes[s]) for s in servers] for _ in range(4)]
        rates, cpu_ms = np.median(runs[1:], axis=0).T  # The first run loads the front end's copy.
        compare_servers("GET /predict, 8 connections, requests/s", *rates)
        compare_servers(f"the same, in the first {PREDICT_SECONDS} s", *np.transpose(runs[0])[0])
        compare_servers("CPU for 1,000 of them, ms", *(1000 * cpu_ms))


def create_small_models(server: Server, processes: list[psutil.Process]) -> dict[str, float]:
    create_warm_models(server, ["auto"])
    before_mb = sum_memory_mb(processes)
    seconds = [measure_seconds(learn_first_rows, server, f"small{i}") for i in range(SMALL_MODELS)]
    added_mb = sum_memory_mb(processes) - before_mb
    return {
        "a new model's first response, median, ms": 1000 * float(np.median(seconds)),
        "the same, slowest, ms": 1000 * max(seconds),
        f"memory for each of {SMALL_MODELS} small models, kB": 1000 * added_mb / SMALL_MODELS,
        "memory of the service's processes with those, MB": before_mb + added_mb,
    }


def measure_predict(server: Server, processes: list[psutil.Process]) -> tuple[float, float]:
    """Return the requests per second, and the milliseconds of CPU for each."""
    requests = load.build_predict_requests("/models/auto/predict", load_covertype()[:2000])
    cpu_start = sum_cpu_seconds(processes)
    rate = load.measure_throughput(server, requests, 8, PREDICT_SECONDS)
    return rate, 1000 * (sum_cpu_seconds(processes) - cpu_start) / (rate * PREDICT_SECONDS)


def measure_one_model(cluster: Cluster, front_end: Server, rows: int) -> None:
    with cluster.add_node(NODE_MB) as node, start_temporary_server() as single_process:
        wait_for_shared_actor(node)
        servers = (front_end, single_process)
        for kind, count in (("auto", rows), ("pdsrf", 4 * rows)):
            for server in servers:
                create_warm_models(server, [kind], kind)
            replay = ["replay", "covertype", f"--model={kind}", f"--limit={count}"]
            speeds = [measure_command_speed(*replay, f"--url={server.url}") for server in servers]
            compare_servers(f"replay, {kind}, rows/s", *speeds)
            bodies = encode_blocks(WARM_UP_ROWS, WARM_UP_ROWS + count // 4)
            runs = [[send_blocks(server, [kind], bodies) for server in servers] for _ in range(3)]
            compare_servers(f"500 rows a request, {kind}, rows/s", *np.median(runs, axis=0))

        bodies = encode_blocks(WARM_UP_ROWS, WARM_UP_ROWS + rows // 4)
        single_actor = send_blocks(front_end, ["auto"], bodies)
        front_end.http.put("/models/auto/placement", json={"spread_members": True})
        wait_until(lambda: front_end.http.get("/models/auto/placement").json()["member_nodes"])
        send_blocks(front_end, ["auto"], bodies[:5])
        spread = send_blocks(front_end, ["auto"], bodies)
        print_ratio("auto with its members spread, rows/s", spread, "in one actor", single_actor)
        delete_models(front_end)


def measure_eight_models(cluster: Cluster, front_end: Server, rows: int) -> None:
    """The clients, the front end, Ray's head and PostgreSQL share the nodes' cores."""
    bodies = encode_blocks(WARM_UP_ROWS, WARM_UP_ROWS + rows // 4)
    with cluster.add_node(NODE_MB, cores=0) as node:
        wait_for_shared_actor(node)
        models = create_warm_models(front_end, [f"a{n}" for n in range(8)])
        cpu_start = sum_cpu_seconds(node.list_processes())
        one_node = send_blocks(front_end, models, bodies)
        cpu_ms = (sum_cpu_seconds(node.list_processes()) - cpu_start) * 1000
        print_value("CPU for 500 rows, the one node, ms", cpu_ms / len(models) / len(bodies))
        delete_models(front_end)
    with cluster.add_node(NODE_MB, cores=0) as node_a, cluster.add_node(NODE_MB, cores=1) as node_b:
        learn_first_rows(front_end, "first")  # An empty cluster has only one shared actor.
        wait_for_shared_actor(node_a)
        wait_for_shared_actor(node_b)
        models = create_warm_models(front_end, [f"b{n}" for n in range(8)])
        components = {
            "nodes": node_a.list_processes() + node_b.list_processes(),
            "front end": [psutil.Process(front_end.process.pid)],
        }
        wal_before, database = get_wal_position(front_end), cluster.postgres.running
        before = {component: sum_cpu_seconds(components[component]) for component in components}
        before["PostgreSQL"] = sum_cpu_seconds(database.list_processes())
        two_nodes = send_blocks(front_end, models, bodies)
        n_requests = len(models) * len(bodies)
        print_ratio("8 models on two one-core nodes, rows/s", two_nodes, "on one", one_node)
        for component, processes in (
            components | {"PostgreSQL": database.list_processes()}
        ).items():
            cpu_seconds = sum_cpu_seconds(processes) - before[component]
            print_value(f"CPU for 500 rows, {component}, ms", cpu_seconds / n_requests * 1000)
        wal_bytes = get_wal_position(front_end) - wal_before
        print_value("PostgreSQL's log, bytes a row", wal_bytes / n_requests / 500)
        models_per_node = Counter(get_node(front_end, model) for model in models)
        print_value("models on the fuller node", max(models_per_node.values()))
        delete_models(front_end)


def measure_overhead(cluster: Cluster, front_end: Server, rows: int) -> None:
    with cluster.add_node(NODE_MB) as node:
        wait_for_shared_actor(node)
        [actor] = list_actors(node)
        print_value("an empty shared actor, MB", sum_memory_mb([actor]))
        for index in range(SMALL_MODELS):
            learn_first_rows(front_end, f"small{index}")
        time.sleep(3)
        print_value(f"with {SMALL_MODELS} idle models, % of a core", actor.cpu_percent(interval=10))
        delete_models(front_end)

        create_warm_models(front_end, ["large"])
        send_blocks(front_end, ["large"], encode_blocks(WARM_UP_ROWS, rows))
        memory_bytes = front_end.http.get("/models/large/stats").json()["memory_bytes"]
        print_value("auto on CoverType, memory_bytes, MB", memory_bytes / 1e6)
        print_value("its export, MB", len(front_end.http.get("/models/large/export").content) / 1e6)
        actor.kill()
        print_value("from its process's death to an answer, s", time_recovery(front_end, "large"))
        with cluster.add_node(NODE_MB):
            node.kill()
            print_value("from its node's death to an answer, s", time_recovery(front_end, "large"))
            delete_models(front_end)


def list_actors(node: ProcessTree) -> list[psutil.Process]:
    return [process for process in node.list_processes() if process.name().startswith(ACTOR_TITLE)]


def wait_for_shared_actor(node: ProcessTree) -> None:
    """Until it has started and loaded its kernels, which shows as an end of its CPU use."""

    def is_idle() -> bool:
        return any(actor.cpu_percent(interval=0.5) < 10 for actor in list_actors(node))

    wait_until(is_idle)


def sum_memory_mb(processes: Iterable[psutil.Process]) -> float:
    total_bytes = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total_bytes += process.memory_full_info().pss
    return total_bytes / 1e6


def learn_first_rows(server: Server, model: str) -> None:
    """Retry, because the model's actor may be restarting after the removal of an earlier node."""
    path, body = f"/models/{model}/learn", make_learn_body(0, 200)
    wait_until(lambda: server.http.post(path, json=body).is_success)


def time_recovery(server: Server, model: str) -> float:
    return measure_seconds(wait_until, lambda: server.http.get(f"/models/{model}/stats").is_success)


def sum_cpu_seconds(processes: list[psutil.Process]) -> float:
    seconds = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])  # includes terminated children
    return seconds


def get_wal_position(server: Server) -> float:
    with psycopg.connect(server.settings["database"]) as database:
        return float(database.execute("SELECT pg_current_wal_lsn() - '0/0'").fetchone()[0])


def get_node(server: Server, model: str) -> str:
    return server.http.get(f"/models/{model}/placement").json()["node"]


def delete_models(server: Server) -> None:
    for model in server.http.get("/models").json()["models"]:
        server.http.delete(f"/models/{model['name']}").raise_for_status()


BENCHMARKS = {
    "small": measure_small_models,
    "one": measure_one_model,
    "eight": measure_eight_models,
    "costs": measure_overhead,
}


def main(
    only: Annotated[list[str] | None, typer.Option(help=", ".join(BENCHMARKS))] = None,
    rows: int = 100_000,
) -> None:
    warm_up()
    print("| measure | on Ray | beside | figure | ratio |\n|---|---|---|---|---|")
    for name in only or BENCHMARKS:
        with (
            Cluster(head_mb=0) as cluster,
            cluster.create_front_end(**cluster.create_storage()) as front_end,
        ):
            BENCHMARKS[name](cluster, front_end, rows)


if __name__ == "__main__":
    typer.run(main)
