"""The Open Inference Protocol, through NVIDIA's Triton client."""

import json
import uuid

import ml_dtypes
import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import given, settings
from hypothesis import strategies as st
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.support.rows import PROBE, make_learn_body

COLUMNS = {
    name: np.array([row[name] for row in PROBE["rows"]], dtype)
    for name, dtype in (("colour", object), ("y", float), ("x", float))
}
MATRIX = np.random.default_rng(0).integers(0, 100, (200, 3))


@pytest.fixture(scope="module")
def client(server):
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as client:
        yield client


def create_model(server, learn_body, **config):
    name = uuid.uuid4().hex
    server.http.put(f"/models/{name}", json={"kind": "pdsrf", **config}).raise_for_status()
    if learn_body:
        server.http.post(f"/models/{name}/learn", json=learn_body).raise_for_status()
    return name


@pytest.fixture(scope="module")
def mixed_model(server):
    return create_model(server, make_learn_body(0, 200))


@pytest.fixture(scope="module")
def numeric_model(server):
    """Its column order is neither alphabetical nor that of the declarations."""
    body = {"columns": ["c", "a", "b"], "rows": MATRIX.tolist(), "labels": compute_labels(MATRIX)}
    return create_model(server, body, columns={"b": "number", "note": "ignore"})


def compute_labels(matrix):
    return (matrix[:, 0] // 50).tolist()


def make_inputs(arrays, **options):
    return [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array, **options
        )
        for name, array in arrays.items()
    ]


def test_health_and_metadata(server, client, mixed_model):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert client.is_model_ready(mixed_model)
    assert not client.is_model_ready("absent")
    assert not client.is_model_ready(create_model(server, None))
    metadata = client.get_model_metadata(mixed_model)
    assert [(t["name"], t["datatype"]) for t in metadata["inputs"] + metadata["outputs"]] == [
        *[("x", "FP64"), ("y", "FP64"), ("colour", "BYTES")],
        *[("label", "BYTES"), ("probabilities", "FP64"), ("classes", "BYTES")],
    ]


def test_streamed_json_equals_binary(client, numeric_model):
    inputs, names = make_inputs({"rows": np.tile(MATRIX, (300, 1))}), ("label", "probabilities")
    json_outputs = [triton.InferRequestedOutput(name, binary_data=False) for name in names]
    binary = client.infer(numeric_model, inputs)
    text = client.infer(numeric_model, inputs, outputs=json_outputs)
    for name in names:
        np.testing.assert_array_equal(text.as_numpy(name), binary.as_numpy(name))


@pytest.mark.parametrize("shape", [(50,), (50, 1), (1,)])
@pytest.mark.parametrize("binary", [True, False])
def test_column_tensors_match_predict(server, client, mixed_model, binary, shape):
    rows = PROBE["rows"][: shape[0]]
    expected = server.http.post(f"/models/{mixed_model}/predict", json={"rows": rows}).json()
    arrays = {name: values[: shape[0]].reshape(shape) for name, values in COLUMNS.items()}
    result = client.infer(mixed_model, make_inputs(arrays, binary_data=binary), request_id="id-1")
    assert result.as_numpy("label").astype(str).tolist() == expected["labels"]
    assert result.as_numpy("classes").astype(str).tolist() == expected["classes"]
    assert result.as_numpy("probabilities").tolist() == expected["probabilities"]
    assert result.get_response()["id"] == "id-1"
    assert result.get_response()["parameters"] == {"revision": expected["revision"]}


@pytest.mark.parametrize("row_count", [1, 200])
@pytest.mark.parametrize(
    "dtype", ["f2", "f4", "f8", "i1", "i8", "u2", "u8", ml_dtypes.bfloat16, "O"]
)
def test_matrix_uses_training_column_order(client, numeric_model, dtype, row_count):
    inputs = make_inputs({"input-0": MATRIX[:row_count].astype(dtype)})
    result = client.infer(numeric_model, inputs, request_compression_algorithm="gzip")
    assert result.as_numpy("label").tolist() == compute_labels(MATRIX[:row_count])


def test_json_accepts_nested_and_missing_values(server, numeric_model):
    tensor = {"name": "in", "shape": [2, 3], "datatype": "FP32", "data": [[1, 2, None], [99, 2, 3]]}
    body = server.http.post(f"/v2/models/{numeric_model}/infer", json={"inputs": [tensor]}).json()
    expected = {"name": "label", "datatype": "INT64", "shape": [2], "data": [0, 1]}
    assert body["outputs"][0] == expected


@pytest.mark.parametrize(
    ("labels", "expected"),
    [([False, True], [False, True]), ([1, 2.5], [1.0, 2.5]), ([1, "спам"], ["1", "спам"])],
)
def test_selected_output_keeps_label_type(server, client, labels, expected):
    body = {"rows": [{"on": False}, {"on": True}] * 9, "labels": labels * 9}
    name = create_model(server, body, task="classification")
    outputs = [triton.InferRequestedOutput("label", binary_data=False)]
    result = client.infer(name, make_inputs({"any": np.array([[False], [True]])}), outputs=outputs)
    assert repr(result.as_numpy("label").tolist()) == repr(expected)
    assert result.as_numpy("probabilities") is None


def test_unknown_columns_are_reported(client, mixed_model):
    body = client.infer(mixed_model, make_inputs(COLUMNS | {"typo": np.ones(50)})).get_response()
    assert json.loads(body["parameters"]["unknown_columns"]) == ["typo"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"m": np.ones((2, 2))}, "has 2 columns, and the model has: 'x', 'y', 'colour'"),
        ({"x": np.ones(2), "y": np.ones(3)}, r"'y' must have the shape \[2\]"),
        ({"x": np.array([1, np.inf])}, "not a finite number"),
        ({"colour": np.array([b"\xff"], object)}, "not UTF-8"),
        ({"x": np.ones(1), " x": np.ones(1)}, "Duplicate column"),
        ({"z": np.ones(2)}, "None of the given columns"),
        ({"x": np.ones((2, 1, 1))}, "at most 2 items"),
        ({"x": np.ones(1_000_001, bool)}, "at most 1,000,000 rows"),
    ],
)
def test_client_shows_error_detail(client, mixed_model, arrays, message):
    with pytest.raises(InferenceServerException, match=rf"\[4\d\d\].*{message}"):
        client.infer(mixed_model, make_inputs(arrays))


def test_corrupt_binary_body_is_never_server_error(server, mixed_model):
    inputs = make_inputs({name: values[:3] for name, values in COLUMNS.items()})
    body, json_length = triton.InferenceServerClient.generate_request_body(inputs)

    def get_status(content, length=json_length):
        headers = {"Inference-Header-Content-Length": str(length)}
        url = f"/v2/models/{mixed_model}/infer"
        return server.http.post(url, content=content, headers=headers).status_code

    assert get_status(body) == 200
    assert get_status(body[:-1]) == get_status(body + b"\0") == 422
    assert get_status(body, "many") == get_status(body, -1) == 422

    @settings(max_examples=150, derandomize=True, deadline=None, database=None)
    @given(st.integers(0, len(body) - 1), st.binary(min_size=1, max_size=2))
    def check_mutation(offset, patch):
        assert get_status(body[:offset] + patch + body[offset + len(patch) :]) in (200, 422)

    check_mutation()


def test_infer_accepts_predict_key_and_health_is_public(start_threaded_server):
    http = start_threaded_server(api_key="full", predict_key="reader")
    http.post("/learn", json=make_learn_body(0), headers={"Authorization": "Bearer full"})
    with triton.InferenceServerClient(http.url.removeprefix("http://")) as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        with pytest.raises(InferenceServerException, match="Send a valid key"):
            client.infer("default", make_inputs(COLUMNS))
        headers = {"Authorization": "Bearer reader"}
        result = client.infer("default", make_inputs(COLUMNS), headers=headers)
        assert len(result.as_numpy("label")) == 50
