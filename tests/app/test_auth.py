import pytest

from streamforest.app.auth import ensure_api_key
from streamforest.settings import Settings
from tests.support.rows import make_learn_body


def make_headers(key):
    return {"Authorization": f"Bearer {key}"}


def test_each_key_reaches_only_its_routes(start_threaded_server):
    http = start_threaded_server(api_key="old,new", predict_key="reader")
    reader = make_headers("reader")
    assert http.post("/learn", json=make_learn_body(0), headers=make_headers("old")).is_success
    for template, methods in http.get("/openapi.json").json()["paths"].items():
        path = template.format(name="default", tag="predict")
        for method in methods if "health" not in template and template != "/ready" else ():
            assert http.request(method, path).status_code == 401
            assert http.request(method, path, headers=make_headers("wrong")).status_code == 401
            status = http.request(method, path, headers=reader).status_code
            if template.endswith(("/predict", "/infer")):
                assert status == 422
            else:
                assert status == (200 if template.startswith("/v2") else 403)
    assert http.get("/health").is_success
    assert http.get("/ready").is_success
    assert http.get("/predict?x=1&_id=1", headers=reader).is_success
    assert http.get("/models/other/predict?x=1&_id=1", headers=reader).status_code == 404
    assert http.get("/stats", headers=make_headers("new")).json()["pending_ids"] == 1


def test_routing_errors_require_permission(start_threaded_server):
    http = start_threaded_server(api_key="full", predict_key="reader")
    for method, path, expected_statuses in [
        ("GET", "/absent", [401, 403, 404]),
        ("DELETE", "/learn", [401, 403, 405]),
        ("DELETE", "/predict", [401, 405, 405]),
        ("DELETE", "/health", [405, 405, 405]),
    ]:
        keys = ("wrong", "reader", "full")
        responses = [http.request(method, path, headers=make_headers(key)) for key in keys]
        assert [response.status_code for response in responses] == expected_statuses


def test_predict_key_alone_enables_authentication(start_threaded_server, tmp_path):
    http = start_threaded_server(predict_key="reader")
    assert http.get("/models").status_code == 401
    assert http.get("/models", headers=make_headers((tmp_path / "key").read_text())).is_success


def test_generated_key_is_stable_and_private(tmp_path):
    settings = Settings(data_dir=tmp_path)
    key = ensure_api_key(settings).api_key
    assert key == ensure_api_key(settings).api_key
    assert key.get_secret_value() == (tmp_path / "key").read_text() != ""
    assert (tmp_path / "key").stat().st_mode & 0o077 == 0
    configured = Settings(data_dir=tmp_path, api_key="configured")
    assert ensure_api_key(configured) == configured


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "localhost.example:8000"},
        {"Host": "127.0.0.1.example"},
        {"Origin": "https://site.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
    ids=str,
)
def test_other_origins_cannot_learn_predict_or_delete(trained, headers):
    assert trained.post("/learn", json=make_learn_body(1), headers=headers).status_code == 403
    assert trained.get("/predict?x=1&_id=1", headers=headers).status_code == 403
    assert trained.delete(trained.url, headers=headers).status_code == 403
    assert trained.get("/stats").json()["rows_seen"] == 200


def test_same_origin_and_allowed_hosts_are_accepted(start_threaded_server):
    http = start_threaded_server(allowed_hosts="models.example")
    same_origin = {"Origin": http.url, "Sec-Fetch-Site": "same-origin"}
    hosts = [{"Host": host} for host in ("localhost:8000", "[::1]", "models.example")]
    for headers in (same_origin, *hosts):
        assert http.get("/models", headers=headers).is_success
