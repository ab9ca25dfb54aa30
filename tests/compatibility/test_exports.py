"""Model files that release 0.1.0 exported."""

import numpy as np
import pytest

import streamforest
from tests.compatibility.harness import (
    FIXTURE_DIRECTORY,
    TOLERANCE,
    assert_matches,
    observe_model,
    read_fixture,
    request_json,
    run_server,
    send_keyed_request,
    send_request,
)

ESTIMATOR_NAMES = {
    "auto": "StreamForestClassifier",
    "pdsrf": "PDSRFClassifier",
    "mondrian": "MondrianForestClassifier",
    "mdf": "MondrianDeepForestClassifier",
    "random_forest": "RandomForestClassifier",
    "gcforest": "DeepForestClassifier",
    "bagging": "BaggingClassifier",
    "boosting": "BoostingClassifier",
    "stacking": "StackingClassifier",
    "cascade_generalization": "CascadeGeneralizationClassifier",
    "cascading": "CascadingClassifier",
    "delegating": "DelegatingClassifier",
    "arbitrating": "ArbitratingClassifier",
}
EXPORT_NAMES = sorted(path.stem for path in FIXTURE_DIRECTORY.glob("exports/*.streamforest"))
TRAINED_EXPORT_NAMES = [name for name in EXPORT_NAMES if name != "untrained"]


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    with run_server(tmp_path_factory.mktemp("exports")) as client:
        yield client


@pytest.fixture
def import_model(http):
    """Import a model file under a name, and delete the model after the test."""
    paths = []

    def import_bytes(name, content):
        send_request(http, "PUT", f"/models/{name}/export", content=content)
        paths.append(f"/models/{name}")
        return paths[-1]

    yield import_bytes
    for path in paths:
        send_request(http, "DELETE", path)


def read_export(name):
    """Return the model file's bytes, the recorded responses and the input rows."""
    expected = read_fixture(f"exports/{name}.json")
    content = (FIXTURE_DIRECTORY / "exports" / f"{name}.streamforest").read_bytes()
    return content, expected, read_fixture(f"exports/inputs/{expected['dataset']}.json")


@pytest.mark.parametrize("name", EXPORT_NAMES)
def test_import_preserves_predictions_statistics_and_description(http, import_model, name):
    content, expected, inputs = read_export(name)
    path = import_model(name, content)
    if request := expected["keyed_request"]:
        response = send_keyed_request(http, request)
        assert response.headers["Idempotent-Replayed"] == "true"
        assert_matches(response.json(), request["response"])
    assert_matches(observe_model(http, name, inputs["probe"]), expected["imported"])
    if name in TRAINED_EXPORT_NAMES:
        explain = {"rows": inputs["probe"][:2], "explain": 2}
        explained = request_json(http, "POST", f"{path}/predict", explain)
        assert_matches(explained, expected["explained"])
        assert_matches(request_json(http, "GET", f"{path}/features"), expected["features"])


@pytest.mark.parametrize("name", EXPORT_NAMES)
def test_reexported_model_continues_learning_as_recorded(http, import_model, name):
    content, expected, inputs = read_export(name)
    reexported = send_request(http, "GET", f"{import_model('original', content)}/export").content
    path = import_model(name, reexported)
    request_json(http, "PATCH", path, {"paused": False})
    labels = {"ids": inputs["pending"]["ids"], "labels": inputs["pending"]["labels"]}
    labelled = request_json(http, "POST", f"{path}/labels", labels)
    assert_matches(labelled, expected["labels_response"])
    learned = request_json(http, "POST", f"{path}/learn", inputs["continuation"])
    assert_matches(learned, expected["learn_response"])
    prediction = request_json(http, "POST", f"{path}/predict", {"rows": inputs["probe"]})
    assert_matches(prediction, expected["continued"])


@pytest.mark.parametrize("name", TRAINED_EXPORT_NAMES)
def test_estimator_loads_export(name):
    _, expected, inputs = read_export(name)
    kind, prediction = (
        expected["imported"]["description"]["kind"],
        expected["imported"]["prediction"],
    )
    estimator_class = getattr(streamforest, ESTIMATOR_NAMES[kind])
    estimator = estimator_class.load(FIXTURE_DIRECTORY / "exports" / f"{name}.streamforest")
    class_indices = [estimator.classes_.tolist().index(label) for label in prediction["classes"]]
    probabilities = estimator.predict_proba(inputs["probe"])[:, class_indices]
    np.testing.assert_allclose(probabilities, prediction["probabilities"], rtol=0, atol=TOLERANCE)
    # The estimator breaks ties in sorted class order, and the service in order of arrival.
    ranked = np.sort(probabilities)
    is_untied = ranked[:, -1] - ranked[:, -2] > TOLERANCE
    labels = estimator.predict(inputs["probe"])[is_untied]
    assert labels.tolist() == np.array(prediction["labels"])[is_untied].tolist()


@pytest.mark.parametrize("kind", ESTIMATOR_NAMES)
def test_small_export_predicts_and_accepts_pending_labels(http, import_model, kind):
    expected = read_fixture(f"small/{kind}.json")
    path = import_model(kind, (FIXTURE_DIRECTORY / "small" / f"{kind}.streamforest").read_bytes())
    prediction = request_json(http, "POST", f"{path}/predict", {"rows": expected["rows"]})
    np.testing.assert_allclose(prediction["probabilities"], expected["probabilities"], atol=1e-4)
    labels = {"ids": [0, 1, 2], "labels": ["up"] * 3}
    assert request_json(http, "POST", f"{path}/labels", labels)["rows_seen"] == 63
