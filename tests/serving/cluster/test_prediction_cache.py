"""Single-row predictions from a front end's copy, and writes through another front end."""

from contextlib import contextmanager, suppress

import httpx
import psutil
import pytest

from streamforest.serving.cluster.prediction_cache import HOT_REQUESTS_PER_SECOND
from tests.support.cluster import wait_until
from tests.support.rows import make_learn_body


@contextmanager
def suspend(processes):
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()


@pytest.fixture
def model(create_pair):
    return create_pair("pdsrf")


@pytest.fixture
def predict(model, second_front_end):
    def send_request(query="x=1&y=2", **options):
        return second_front_end.http.get(f"{model.path}/predict?{query}", **options)

    return send_request


@pytest.fixture
def wait_for_lease(predict, find_actors):
    """Returns once a prediction is answered while no host runs."""

    def predict_without_hosts():
        hosts = find_actors("HostActor")
        for _ in range(3 * HOT_REQUESTS_PER_SECOND):
            predict().raise_for_status()
        with suspend(hosts), suppress(httpx.ReadTimeout):
            return predict(timeout=0.2).raise_for_status()

    return lambda: wait_until(predict_without_hosts)


def check_prediction(model, response):
    expected = model.reference.predict({"x": 1, "y": 2})
    assert response.json()["revision"] == expected.revision
    assert list(response.json()["probabilities"].values()) == expected.probabilities[0].tolist()


def test_prediction_reflects_write_through_other_front_end(model, predict, wait_for_lease):
    for seed in range(1, 4):
        check_prediction(model, wait_for_lease())
        model.learn(make_learn_body(seed))
        check_prediction(model, predict())
    for seed in range(4, 40):  # The copy catches up and loses its lease repeatedly.
        model.learn(make_learn_body(seed, 1))
        for _ in range(10):
            check_prediction(model, predict())


def test_prediction_reflects_update_and_deletion(model, predict, wait_for_lease):
    assert wait_for_lease().json()["label"] == "up"
    model.http.patch(model.path, json={"classes": ["down"]}).raise_for_status()
    assert predict().json()["label"] == "down"

    wait_for_lease()
    model.http.delete(model.path).raise_for_status()
    assert predict().status_code == 404
    body = {"rows": [{"x": 1}], "labels": ["new"]}
    model.http.post(f"{model.path}/learn", json=body).raise_for_status()
    assert predict().json()["label"] == wait_for_lease().json()["label"] == "new"


def test_suspended_front_end_loses_its_lease(model, predict, wait_for_lease, second_front_end):
    wait_for_lease()
    with suspend([psutil.Process(second_front_end.process.pid)]):
        model.learn(make_learn_body(1), retry=False)
    check_prediction(model, predict())


def test_inputs_count_predictions_of_other_front_end(model, predict, wait_for_lease):
    def count_rows_without_x():
        inputs = model.http.get(f"{model.path}/inputs").json()
        return round(inputs["columns"]["x"]["missing_rate"] * inputs["rows"])

    wait_for_lease()
    for _ in range(100):
        predict("y=2").raise_for_status()
    assert count_rows_without_x() == count_rows_without_x() == 100
