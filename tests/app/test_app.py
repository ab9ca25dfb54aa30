"""`create_app` as users embed it: mounted, with middleware, behind a proxy, under Uvicorn."""

import asyncio
import os
import re
import socket
import subprocess
import sys

import httpx
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from pydantic import ValidationError

from streamforest import AsyncClient, Settings, create_app
from tests.support.rows import make_learn_body

ORIGIN = "https://shop.example"
FULL_KEY = {"Authorization": "Bearer full"}


@pytest.fixture
def make_app(tmp_path):
    return lambda **settings: create_app(Settings(data_dir=tmp_path, **settings))


def mount_app(app, **options):
    parent = FastAPI(**options)
    parent.mount("/ml", app)
    return parent


def count_snapshots(data_directory):
    return len(list(data_directory.glob("models/*/*.snapshot")))


def test_lifespan_loads_and_snapshots_models(make_app, tmp_path):
    app, switch_interval = make_app(), sys.getswitchinterval()
    assert type(app) is FastAPI
    for expected_rows in (20, 40):
        with TestClient(app) as http:
            assert http.get("/ready").is_success
            assert http.post("/learn", json=make_learn_body(0)).json()["rows_seen"] == expected_rows
        assert count_snapshots(tmp_path) >= 1
    assert sys.getswitchinterval() == switch_interval


def test_test_client_works_without_lifespan(make_app):
    http = TestClient(make_app())
    http.post("/learn", json=make_learn_body(0)).raise_for_status()
    assert http.get("/stats").json()["rows_seen"] == 20


@pytest.mark.parametrize("shares_lifespan", [False, True])
def test_mounted_app_starts_and_stops(make_app, tmp_path, shares_lifespan):
    app = make_app()
    parent = mount_app(app, lifespan=app.router.lifespan_context if shares_lifespan else None)
    with TestClient(parent) as http:
        assert (app.state.resources is not None) == shares_lifespan
        assert http.post("/ml/learn", json=make_learn_body(0)).json()["learned"] == 20
        assert http.get("/ml/models/default/predict?x=1").is_success
        assert http.put("/ml/predict").headers["Allow"] == "GET, POST"
        assert "error" in http.get("/ml/v2/models/absent").json()
    assert count_snapshots(tmp_path) == 1
    with TestClient(make_app()) as http:  # The data directory is unlocked.
        assert http.get("/stats").json()["rows_seen"] == 20


def test_concurrent_first_requests_share_one_startup(make_app, tmp_path):
    async def learn_concurrently():
        transport = httpx.ASGITransport(mount_app(make_app()))
        async with AsyncClient("http://localhost/ml", transport=transport, patience=0) as client:
            return await asyncio.gather(*(client.learn([{"x": x}], ["a"]) for x in range(5)))

    assert max(response["rows_seen"] for response in asyncio.run(learn_concurrently())) == 5
    assert count_snapshots(tmp_path) == 1


def test_mounted_app_retries_failed_startup(make_app, caplog):
    with TestClient(mount_app(make_app())) as http:
        with TestClient(make_app()):  # It locks the data directory.
            response = http.get("/ml/ready")
        assert (response.status_code, response.json()["code"]) == (503, "unavailable")
        assert "ConflictError" in caplog.text
        assert http.get("/ml/ready").is_success


def test_uvicorn_runs_factory(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "uvicorn", "--factory", "streamforest:create_app"]
    environment = os.environ | {"STREAMFOREST_DATA_DIR": str(tmp_path)}
    with subprocess.Popen(
        [*command, f"--port={port}"], env=environment, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert any("Uvicorn running" in line for line in process.stderr)
            url = f"http://127.0.0.1:{port}/learn"
            assert httpx.post(url, json=make_learn_body(0), trust_env=False, timeout=120).is_success
        finally:
            process.terminate()
    assert count_snapshots(tmp_path) == 1


def test_user_middleware_sees_every_response(make_app):
    app = make_app()

    @app.middleware("http")
    async def add_header(request, call_next):
        response = await call_next(request)
        response.headers["X-Team"] = "shop"
        return response

    with TestClient(app) as http:
        responses = [
            http.post("/learn", json=make_learn_body(0, 500)),
            http.get("/predict?x=1"),
            http.get("/absent"),
        ]
    assert [response.status_code for response in responses] == [200, 200, 404]
    assert all(response.headers["X-Team"] == "shop" for response in responses)


def test_added_route_requires_full_key(make_app):
    app = make_app(api_key="full", predict_key="reader")
    app.get("/extra")(lambda: "ok")
    with TestClient(app) as http:
        assert http.get("/extra").status_code == 401
        assert http.get("/extra", headers={"Authorization": "Bearer reader"}).status_code == 403
        assert http.get("/extra", headers=FULL_KEY).json() == "ok"


def test_apps_have_separate_metrics(tmp_path):
    with (
        TestClient(create_app(Settings(data_dir=tmp_path / "first"))) as first,
        TestClient(create_app(Settings(data_dir=tmp_path / "second"))) as second,
    ):
        first.post("/learn", json=make_learn_body(0))
        assert 'model="default"' in first.get("/metrics").text
        assert 'model="default"' not in second.get("/metrics").text


@pytest.mark.parametrize(("root_path", "mount_path"), [("/api", ""), ("", "/ml"), ("/ml/", "/ml")])
def test_docs_dashboard_and_hints_include_prefix(make_app, root_path, mount_path):
    app, stripped = make_app(root_path=root_path), root_path.rstrip("/")
    prefix = stripped + mount_path
    with TestClient(mount_app(app) if mount_path else app) as http:

        def request_via_proxy(method, path, **options):
            assert path.startswith(f"{prefix}/")
            return http.request(method, path.removeprefix(stripped), **options)

        page = request_via_proxy("GET", f"{prefix}/docs").text
        links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page)
        assert len(links) == 4
        for link in [*links, f"{prefix}/", f"{prefix}/dashboard/main.js"]:
            assert request_via_proxy("GET", link).is_success
        document = request_via_proxy("GET", f"{prefix}/openapi.json").json()
        assert document["servers"] == [{"url": prefix}]

        assert f" {prefix}/learn," in request_via_proxy("GET", f"{prefix}/predict?x=1").text
        request_via_proxy("PUT", f"{prefix}/models/default", json={"columns": {"x": "number"}})
        body = {"rows": [{"x": "text"}], "labels": ["a"]}
        response = request_via_proxy("POST", f"{prefix}/learn", json=body)
        assert f"PATCH {prefix}/models/default " in response.json()["remedy"]["hint"]


@pytest.mark.parametrize(
    ("address", "api_key", "expected_status"),
    [
        ("127.0.0.1", "", 200),
        ("::1", "", 200),
        ("::ffff:127.0.0.1", "", 200),
        ("192.0.2.1", "", 403),
        ("unknown", "", 403),
        ("192.0.2.1", "full", 200),
    ],
)
def test_remote_clients_require_key(make_app, address, api_key, expected_status):
    app = make_app(api_key=api_key)
    with TestClient(app, base_url="http://localhost", client=(address, 1)) as http:
        assert http.get("/models", headers=FULL_KEY).status_code == expected_status
        assert http.get("/health").is_success


def test_test_client_host_is_rejected_from_real_address(make_app):
    with TestClient(make_app(), client=("127.0.0.1", 1)) as http:
        assert http.get("/models").status_code == 403


def test_authentication_precedes_reading_body(make_app):
    def generate_body():
        pytest.fail("The body was read.")
        yield b""

    with TestClient(make_app(api_key="full")) as http:
        for method, path in (("POST", "/learn"), ("PUT", "/models/a/export"), ("POST", "/absent")):
            assert http.request(method, path, content=generate_body()).status_code == 401


def test_cors_preflight_needs_no_key(make_app):
    preflight = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,idempotency-key",
    }
    with TestClient(make_app(api_key="full", cors_origin=f"https://a.example, {ORIGIN}/")) as http:
        assert http.options("/learn", headers=preflight | {"Origin": ORIGIN}).is_success
        other = http.options("/learn", headers=preflight | {"Origin": "https://other.example"})
        assert "Access-Control-Allow-Origin" not in other.headers
        response = http.get("/models", headers={"Origin": ORIGIN})
        assert response.status_code == 401
        assert response.headers["Access-Control-Allow-Origin"] == ORIGIN


@pytest.mark.parametrize(
    ("cors_origin", "expected_status"), [(ORIGIN, 200), ("https://a.example", 403), ("*", 403)]
)
def test_only_named_origins_pass_without_key(make_app, cors_origin, expected_status):
    headers = {"Origin": ORIGIN, "Sec-Fetch-Site": "cross-site"}
    with TestClient(make_app(cors_origin=cors_origin)) as http:
        assert http.get("/models", headers=headers).status_code == expected_status


@pytest.mark.parametrize(
    "settings",
    [{"root_path": "ml"}, {"cors_origin": "shop.example"}, {"cors_origin": f"{ORIGIN}/page"}],
)
def test_malformed_prefix_or_origin_is_rejected(settings):
    with pytest.raises(ValidationError, match="such as"):
        Settings(**settings)
