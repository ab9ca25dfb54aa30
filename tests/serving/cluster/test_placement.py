import pytest

from streamforest import Client
from streamforest.data import table_from_rows
from streamforest.storage.model_file import load_model
from tests.support.cluster import wait_until
from tests.support.model_pair import ModelPair
from tests.support.rows import PROBE, make_learn_body


def test_replica_follows_journal_and_reports_lag(server, create_pair, find_actors):
    model = create_pair("pdsrf")
    with Client(server.url, model=model.name) as client:
        assert client.place(replicas=1)["replicas"] == 1
        wait_until(lambda: client.placement()["running_replicas"])
    [replica] = find_actors("ReplicaActor")

    model.learn(make_learn_body(1, 600))
    assert f'model="{model.name}"' in model.http.get("/metrics").text
    wait_until(lambda: model.get_placement("running_replicas")[0]["lag_writes"] == 0)
    assert all(model.predictions_match() for _ in range(20))
    for _ in range(20):  # Each request goes to the host or to the replica.
        model.http.post(f"{model.path}/predict", json={"rows": [{"y": 0.5}] * 50})
    assert model.http.get(f"{model.path}/inputs").json()["columns"]["x"]["missing_rate"] == 1

    for host in find_actors("HostActor"):
        host.kill()
    wait_until(lambda: not model.http.get(f"{model.path}/stats").is_success)
    assert all(model.predictions_match() for _ in range(5))
    assert (
        model.http.get(f"{model.path}/predict?x=1").json()["revision"] == model.reference.revision
    )

    model.learn(make_learn_body(2))
    model.set_placement(replicas=0)
    assert all(model.predictions_match() for _ in range(5))
    wait_until(lambda: replica not in find_actors("ReplicaActor"))


def test_suspended_replica_is_skipped(create_pair, find_actors):
    model = create_pair("mondrian")
    model.set_placement(replicas=1)
    wait_until(lambda: model.get_placement("running_replicas"))
    replica = find_actors("ReplicaActor")[-1]
    replica.suspend()
    try:
        model.learn(make_learn_body(1))
        assert all(model.predictions_match() for _ in range(10))
    finally:
        replica.resume()


def test_distributed_members_predict_as_in_one_process(create_pair, find_actors, tmp_path):
    model = create_pair("auto")
    model.set_placement(spread_members=True)
    member_count = len(model.reference.model.learner.members)
    assert len(wait_until(lambda: model.get_placement("member_nodes"))) == member_count
    assert len(find_actors("MemberActor")) == member_count

    drifted = make_learn_body(3, 2000)
    drifted["labels"] = [{"up": "down", "down": "new"}[label] for label in drifted["labels"]]
    wider = {"rows": [{"x": x, "z": 10**x} for x in range(20)], "labels": ["up", "down"] * 10}
    for body in (make_learn_body(1, 700), make_learn_body(2, 1), wider, drifted):
        model.learn(body)
        assert model.predictions_match()
    assert model.http.get(f"{model.path}/stats").json() == model.reference.stats()
    assert model.http.get(model.path).json()["model"] == model.reference.describe()["model"]
    assert model.http.get(f"{model.path}/predict?x=1&_explain=2").json()["explanation"]

    (tmp_path / "model").write_bytes(model.http.get(f"{model.path}/export").content)
    probe = table_from_rows(PROBE["rows"])
    exported = load_model(tmp_path / "model").predict(probe)
    assert (exported.probabilities == model.reference.predict(probe).probabilities).all()

    lost = find_actors("MemberActor")[0]
    lost.kill()
    model.learn(make_learn_body(4))
    assert model.predictions_match()
    wait_until(lambda: model.get_placement("member_nodes"))
    wait_until(lambda: len(find_actors("MemberActor")) == member_count)

    model.learn(make_learn_body(5))
    model.set_placement(spread_members=False)
    wait_until(lambda: not find_actors("MemberActor"))
    model.learn(make_learn_body(6))
    assert model.predictions_match()


def test_distributed_regression_members_predict_as_in_one_process(server, find_actors):
    def learn(seed, row_count, scale):
        rows = make_learn_body(seed, row_count)["rows"]
        model.learn({"rows": rows, "labels": [scale * (row["x"] + 0.123) for row in rows]})

    model = ModelPair(server.http, "auto")
    learn(0, 200, scale=1)
    model.set_placement(spread_members=True)
    wait_until(lambda: model.get_placement("member_nodes"))
    for seed, scale in enumerate((1, 1000, 1000), 1):  # The targets are rescaled.
        learn(seed, 700, scale)
    served = model.http.post(f"{model.path}/predict", json=PROBE).json()
    expected = model.reference.predict(table_from_rows(PROBE["rows"]))
    assert (served["values"], served["revision"]) == (list(expected.labels), expected.revision)
    model.http.delete(model.path).raise_for_status()
    wait_until(lambda: not find_actors("MemberActor"))


def test_unschedulable_model_waits_for_a_node(cluster):
    with cluster.create_front_end(
        **cluster.create_storage(), max_model_mb=1e5, max_models=1
    ) as server:
        large = {"params": {"memory_mb": 9000}}
        response = server.http.put("/models/large", json=large)
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
        assert "memory" in response.json()["detail"]
        assert server.http.get("/models").json() == {"models": []}

        with cluster.add_node(memory_mb=10_000) as node:
            wait_until(lambda: server.http.put("/models/large", json=large).is_success)
            assert server.http.get("/models/large/placement").json()["node"] == node.name
            assert server.http.put("/models/another").status_code == 413
            server.http.delete("/models/large")


def test_snapshot_directory_of_another_database_is_refused(cluster, server, tmp_path):
    front_end = cluster.create_front_end(database=server.settings["database"], snapshots=tmp_path)
    with pytest.raises(RuntimeError, match="Every node must see the same files"), front_end:
        pass
    front_end.http.close()
