import json
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

from streamforest.data.sources import read_source
from tests.support.cluster import wait_until
from tests.support.rows import make_learn_body

ROWS = 30_000


def run_replay(server, model):
    command = [sys.executable, "-m", "streamforest", "replay", "covertype", "--json"]
    command += [f"--url={server.url}", f"--model={model}", f"--limit={ROWS}"]
    command += ["--rate=1000000"]  # at any stated rate, each block is a request
    return json.loads(subprocess.check_output(command))


def test_node_failure_during_replay_loses_nothing(cluster, start_server):
    storage = {"database": cluster.postgres.create_database(), "snapshots": cluster.create_bucket()}
    with (
        cluster.add_node(memory_mb=3000) as failing_node,  # Other services may also use it.
        cluster.create_front_end(**storage, snapshot_seconds=0.2) as sender,
        cluster.create_front_end(**storage, snapshot_seconds=0.2) as observer,
        ThreadPoolExecutor() as executor,
    ):

        def create_on_failing_node():
            path = f"/models/{(name := uuid.uuid4().hex)}"
            sender.http.put(path, json={"seed": 1}).raise_for_status()
            node = observer.http.get(f"{path}/placement").json()["node"]
            return node == failing_node.name and name

        path = f"/models/{(name := wait_until(create_on_failing_node))}"

        replaying = executor.submit(run_replay, sender, name)
        wait_until(lambda: observer.http.get(f"{path}/stats").json()["rows_seen"] > ROWS / 3)
        failing_node.kill()
        response = observer.http.get(f"{path}/stats")
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
        assert not replaying.done()

        summary = replaying.result()
        stats = wait_until(
            lambda: (r := observer.http.get(f"{path}/stats")).is_success and r.json()
        )
        assert summary["rows"] == summary["rows_seen"] == stats["rows_seen"] == ROWS
        assert observer.http.get(f"{path}/placement").json()["node"] not in (
            None,
            failing_node.name,
        )

        single_process = start_server()
        single_process.http.put(path, json={"seed": 1})
        assert run_replay(single_process, name)["accuracy"] == summary["accuracy"]
        assert single_process.http.get(f"{path}/stats").json() == stats

        probe = next(read_source("covertype", 500)).drop("class").write_csv()

        def get_probabilities(server, path):
            response = server.http.post(f"{path}/predict", content=probe)
            return response.raise_for_status().json()["probabilities"]

        assert get_probabilities(observer, path) == get_probabilities(single_process, path)

        for source, target, copy in [
            (observer, single_process, "/models/in"),
            (single_process, sender, path),
        ]:
            file = source.http.get(f"{path}/export").content
            target.http.put(f"{copy}/export?replace=true", content=file).raise_for_status()
            assert get_probabilities(target, copy) == get_probabilities(source, path)

        for model in observer.http.get("/models").json()["models"]:
            sender.http.delete(f"/models/{model['name']}").raise_for_status()
        assert observer.http.get(f"{path}/stats").status_code == 404


def test_model_survives_loss_of_its_actor(create_pair, find_actors):
    model = create_pair("mondrian")
    for host in find_actors("HostActor"):
        host.kill()
    model.learn(make_learn_body(1))
    assert model.predictions_match()


def test_predictions_continue_while_database_is_down(cluster, create_pair):
    model = create_pair("mondrian")
    cluster.postgres.crash()
    try:
        response = model.http.post(f"{model.path}/learn", json=make_learn_body(1))
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
        assert model.predictions_match()
    finally:
        cluster.postgres.start()
    model.learn(make_learn_body(1))
    assert model.predictions_match()
    assert "postgres:" not in response.text
