import pytest

from streamforest import Client
from tests.support.rows import make_learn_body

ROW, LABEL = (values[0] for values in make_learn_body(0, 200).values())
IDENTICAL_ROW = {"row": ROW, "label": LABEL, "proximity": 1}


@pytest.mark.parametrize(("option", "count"), [("", 5), ("true", 5), ("1", 1), ("12", 12)])
def test_explain_adds_similar_rows(trained, option, count):
    plain = trained.get("/predict", params=ROW).json()
    body = trained.get("/predict", params=ROW | {"_explain": option}).json()
    explanation = body.pop("explanation")
    assert body == plain == trained.get("/predict", params=ROW | {"_explain": "false"}).json()
    assert len(explanation["similar_rows"]) == count
    assert explanation["similar_rows"][0] == IDENTICAL_ROW


def test_explanation_is_equal_for_all_request_forms(server, trained):
    expected = trained.get("/predict", params=ROW | {"_explain": 5}).json()["explanation"]
    csv = f"{','.join(ROW)}\n{','.join(map(str, ROW.values()))}\n"
    with Client(server.url, model=trained.url.rpartition("/")[2]) as client:
        assert client.predict_one(ROW, explain=True)["explanation"] == expected
        assert "explanations" not in client.predict([ROW])
        bodies = [
            trained.post("/predict", json={"rows": [ROW], "explain": True}).json(),
            trained.post("/predict?explain=5", content=csv).json(),
            client.predict([ROW], ["pending"], explain=5),
        ]
    assert [body["explanations"] for body in bodies] == [[expected]] * 3
    assert trained.get("/stats").json()["pending_ids"] == 1


@pytest.mark.parametrize("option", ["-1", "101", "2.5", "why"])
def test_invalid_count_is_rejected(trained, option):
    assert trained.get("/predict", params=ROW | {"_explain": option}).status_code == 422
    assert trained.post("/predict", json={"rows": [ROW], "explain": option}).status_code == 422


def test_predict_key_cannot_read_training_rows(start_threaded_server):
    http = start_threaded_server(api_key="full", predict_key="reader")
    full_key = {"Authorization": "Bearer full"}
    http.post("/learn", json=make_learn_body(0), headers=full_key).raise_for_status()
    for key, expected_status in (("reader", 403), ("full", 200)):
        assert http.get("/stats", headers=full_key).json()["pending_ids"] == 0
        http.headers["Authorization"] = f"Bearer {key}"
        responses = [
            http.get("/predict?x=1&_explain"),
            http.get("/models/default/predict?x=1&_id=1&_explain=1"),
            http.post("/predict", json={"rows": [ROW] * 500, "explain": 1}),
            http.post("/predict?explain=true", content="x\n1\n"),
        ]
        assert [response.status_code for response in responses] == [expected_status] * 4
