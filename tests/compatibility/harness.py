"""Runs `streamforest serve` and compares its responses with recorded ones.

This module uses only the command line and HTTP, so it works with every version.
"""

import json
import os
import socket
import subprocess
import sys
import tarfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

FIXTURE_DIRECTORY = Path(__file__).parent / "format-1"
STARTUP_TIMEOUT_SECONDS = 600  # The first start compiles the kernels.
TOLERANCE = 1e-5  # Floating-point rounding differs between CPUs.


def read_fixture(relative_path):
    return json.loads((FIXTURE_DIRECTORY / relative_path).read_text(encoding="utf-8"))


def extract_fixture(relative_path, output_directory):
    with tarfile.open(FIXTURE_DIRECTORY / relative_path) as archive:
        archive.extractall(output_directory, filter="data")


@contextmanager
def run_server(directory, **settings):
    """Yield an HTTP client for a server on `directory/data`, then send the server SIGKILL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    settings = {"data_dir": directory / "data", "port": port, **settings}
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("STREAMFOREST_")
    } | {f"STREAMFOREST_{name.upper()}": str(value) for name, value in settings.items()}
    directory.mkdir(parents=True, exist_ok=True)
    log_path = directory / "server.log"
    with log_path.open("a") as log:
        command = [sys.executable, "-m", "streamforest", "serve"]
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False
        ) as http:
            wait_until_ready(http, process, log_path)
            yield http
    finally:
        process.kill()
        process.wait()


def wait_until_ready(http, process, log_path):
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            if http.get("/ready").is_success:
                return
        except httpx.TransportError:
            pass
        time.sleep(0.05)
    raise RuntimeError(f"The server did not become ready:\n{log_path.read_text()}")


def send_request(http, method, path, **options):
    """Return a successful response. Retry after a 503, which means that the model is loading."""
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    response = http.request(method, path, **options)
    while response.status_code == 503 and time.monotonic() < deadline:
        time.sleep(0.2)
        response = http.request(method, path, **options)
    assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
    return response


def request_json(http, method, path, body=None):
    return send_request(http, method, path, json=body).json()


def send_keyed_request(http, request):
    """Send the recorded body byte for byte, because the stored digest covers those bytes."""
    headers = {"Idempotency-Key": request["key"], "Content-Type": "application/json"}
    return send_request(http, "POST", request["path"], content=request["body"], headers=headers)


def observe_model(http, name, probe_rows):
    """Return the model's description, statistics and, if it is trained, its predictions."""
    path = f"/models/{name}"
    observed = {
        "description": request_json(http, "GET", path),
        "statistics": request_json(http, "GET", f"{path}/stats"),
    }
    del observed["statistics"]["memory_bytes"]
    if observed["description"]["classes"]:
        observed["prediction"] = request_json(http, "POST", f"{path}/predict", {"rows": probe_rows})
    return observed


def assert_matches(actual, expected, path="$"):
    """Assert that every key of `expected` has its value in `actual`, which may have more keys."""
    if isinstance(expected, dict):
        assert isinstance(actual, dict), f"{path} is not an object"
        for key, value in expected.items():
            assert key in actual, f"{path}.{key} is missing"
            assert_matches(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert isinstance(actual, list), f"{path} is not an array"
        assert len(actual) == len(expected), f"{path} has {len(actual)} items, not {len(expected)}"
        for index, value in enumerate(expected):
            assert_matches(actual[index], value, f"{path}[{index}]")
    elif isinstance(expected, float):
        approximate = pytest.approx(expected, abs=TOLERANCE)
        assert actual == approximate, f"{path} is {actual!r}, not {expected!r}"
    else:
        assert actual == expected, f"{path} is {actual!r}, not {expected!r}"


def list_fields(value, prefix=""):
    """Return the paths of all nested fields, such as `models[].name`."""
    if isinstance(value, list):
        return {field for item in value for field in list_fields(item, f"{prefix}[]")}
    fields = set()
    if isinstance(value, dict):
        for key, item in value.items():
            path = f"{prefix}.{key}" if prefix else key
            fields |= {path} | list_fields(item, path)
    return fields


def list_response_fields(path, response):
    """Return JSON field paths, the metric and label names, or the OpenAPI operations."""
    if path == "/metrics":
        fields = set()
        for line in response.text.splitlines():
            if line.startswith("streamforest_"):
                name, _, labels = line.rpartition(" ")[0].partition("{")
                label_names = [pair.partition("=")[0] for pair in labels.split(",") if pair]
                fields |= {name, *(f"{name}.{label_name}" for label_name in label_names)}
        return fields
    if path == "/openapi.json":
        routes = response.json()["paths"]
        return {f"{method.upper()} {route}" for route in routes for method in routes[route]}
    if response.content and "json" in response.headers.get("Content-Type", ""):
        return list_fields(response.json())
    return set()


def replay_requests(http, requests):
    """Yield each request with its response. `upload_export` sends the last downloaded export."""
    last_export = None
    for request in requests:
        response = http.request(
            request["method"],
            request["path"],
            headers=request.get("headers"),
            json=request.get("json"),
            content=last_export if request.get("upload_export") else request.get("text"),
        )
        if request["method"] == "GET" and request["path"].endswith("/export"):
            last_export = response.content
        yield request, response
