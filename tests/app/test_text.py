"""Text and tags give the same predictions through every interface, and are explained."""

import io
import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from streamforest import Client, RiverClassifier

WORDS = ["see", "you", "at", "lunch", "today", "call", "me", "the", "café", "会议"]
QUERY = {"message": 'Claim the "PRIZE", today\n+ 100% & café', "labels": ["promo", "mobile"]}
FLAT_QUERY = QUERY | {"labels": json.dumps(QUERY["labels"])}


@pytest.fixture(scope="module")
def client(server):
    rng = np.random.default_rng(0)
    with Client(server.url, model="text-interfaces") as client:
        client.create("linear", seed=0)
        for _ in range(6):
            flags = (rng.random((100, 2)) < 0.25).tolist()
            rows = [
                {
                    "message": " ".join([*rng.choice(WORDS, 6), "prize" if has_word else "ok"]),
                    "labels": [str(rng.choice(["web", "mobile"])), *["promo"] * has_tag],
                }
                for has_word, has_tag in flags
            ]
            client.learn(rows, ["spam" if any(pair) else "ham" for pair in flags])
        yield client
        client.delete()


def test_interfaces_agree(server, client, tmp_path):
    assert client.describe()["schema"] == {"message": "text", "labels": "tags"}
    [expected] = client.predict([QUERY])["probabilities"]
    http, path = server.http, f"/models/{client.model}"
    csv = pl.DataFrame([FLAT_QUERY]).write_csv()
    assert http.post(f"{path}/predict", content=csv).json()["probabilities"] == [expected]
    single = http.get(f"{path}/predict", params=FLAT_QUERY).json()["probabilities"]
    assert list(single.values()) == expected

    inputs = http.get(f"/v2{path}").json()["inputs"]
    assert [tensor["datatype"] for tensor in inputs] == ["BYTES", "BYTES"]
    for count in (1, 2):
        tensors = [t | {"shape": [count], "data": [FLAT_QUERY[t["name"]]] * count} for t in inputs]
        outputs = http.post(f"/v2{path}/infer", json={"inputs": tensors}).json()["outputs"]
        assert outputs[1]["data"] == pytest.approx(expected * count)

    (tmp_path / "rows.csv").write_text(csv, encoding="utf-8")
    arguments = ["predict", tmp_path / "rows.csv", "--url", server.url, "--model", client.model]
    command = [sys.executable, "-m", "streamforest", *arguments]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    assert pl.read_csv(io.BytesIO(output)).row(0)[-2:] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("row", "column", "token"),
    [
        ({"message": "see the PRIZE at lunch today", "labels": ["web"]}, "message", "prize"),
        ({"message": "see you at lunch today ok", "labels": ["promo", "web"]}, "labels", "promo"),
        ({"labels": ["promo"]}, "labels", "promo"),
    ],
)
def test_explanation_names_decisive_token(client, row, column, token):
    client.predict([row, QUERY], ["first", "second"])
    response = client.explanation("first")
    explanation = response["explanation"]
    assert response["label"] == "spam"
    assert next(iter(explanation["contributions"])) == column
    assert explanation["tokens"][column][0]["token"] == token
    assert explanation["tokens"][column][0]["contribution"] > 0


def test_features_name_informative_tokens(client):
    tokens = {entry["column"]: entry["tokens"] for entry in client.features()["features"]}
    pairs = {name: {(t["token"], t["label"]) for t in tokens[name][:2]} for name in tokens}
    assert pairs["message"] == {("prize", "spam"), ("ok", "ham")}
    assert ("promo", "spam") in pairs["labels"]


def test_river_agrees_with_service(server, model, tmp_path):
    classifier, rng = RiverClassifier("linear", seed=0), np.random.default_rng(0)
    for word, label in [("prize", "spam"), ("ok", "ham")] * 40:
        message = " ".join([*rng.choice(WORDS, 6), word])
        classifier.learn_one({"message": message, "labels": ["mobile"]}, label)
    classifier.save(tmp_path / "model")
    with Client(server.url, model=model.url.rpartition("/")[2]) as client:
        description = client.import_((tmp_path / "model").read_bytes())
        probabilities = client.predict_one(QUERY)["probabilities"]
    assert description["schema"] == {"message": "text", "labels": "tags"}
    assert classifier.predict_proba_one(QUERY) == pytest.approx(probabilities)
    assert probabilities["spam"] > 0.5
