"""The service with other systems: HTTP clients, a caching proxy, Kubernetes and Docker."""

import json
import re
import socket
import subprocess
from pathlib import Path

import httpx
import pytest
from pydantic import ValidationError

from streamforest import Settings
from tests.support.nginx import run_nginx
from tests.support.programs import find_program
from tests.support.rows import make_learn_body
from tests.support.server import ROOT


def run_program(*command, **options):
    return subprocess.run(command, capture_output=True, check=True, text=True, **options).stdout


def test_java_client_sends_bodies(model):
    output = run_program(
        find_program("java"),
        "-XX:TieredStopAtLevel=1",
        Path(__file__).with_name("SendBodies.java"),
        *("PUT", model.url, '{"kind": "mondrian"}'),
        *("POST", f"{model.url}/learn", json.dumps(make_learn_body(0))),
    )
    description, result = map(json.loads, output.splitlines())
    assert (description["kind"], result["learned"]) == ("mondrian", 20)


@pytest.mark.parametrize(
    "header",
    ["Accept: */*", "Transfer-Encoding: chunked", "Expect: 100-continue", "Connection: close"],
)
def test_curl_http2_sends_body(model, header):
    body = json.dumps(make_learn_body(0)) + " " * 500_000  # It spans several reads.
    options = ["--silent", "--noproxy", "*", "--http2", "--header", header, "--data-binary", "@-"]
    output = run_program(find_program("curl"), *options, f"{model.url}/learn", input=body)
    assert json.loads(output)["learned"] == 20


def exchange_bytes(server, request):
    with socket.create_connection(("127.0.0.1", server.settings["port"]), 60) as connection:
        connection.sendall(request)
        with connection.makefile("rb") as response:
            return response.read()


def test_upgrade_body_is_never_parsed_as_request(server, model):
    body = "GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
    request = (
        f"POST {model.base_url.path}learn HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\n"
        f"Upgrade: h2c\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    )
    last = "GET /ready HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    responses = exchange_bytes(server, (request * 2 + last).encode())
    assert re.findall(rb"HTTP/1.1 (\d+)", responses) == [b"422", b"422", b"200"]
    assert "upgrade" not in server.log.lower()


def test_connect_is_rejected(server):
    response = exchange_bytes(server, b"CONNECT /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert response.startswith(b"HTTP/1.1 400")


@pytest.fixture
def proxy(start_threaded_server, tmp_path_factory):
    upstream = start_threaded_server(root_path="/ml").url
    with (
        run_nginx(tmp_path_factory.mktemp("nginx"), upstream) as url,
        httpx.Client(base_url=url, timeout=120, trust_env=False) as http,
    ):
        yield http


def test_caching_proxy_serves_no_stale_response(proxy):
    missing = proxy.get("/models/shop/predict?x=1&_id=a", headers={"X-Request-ID": "replaced"})
    assert missing.headers["X-Request-ID"].startswith("nginx-")
    assert "PUT /ml/models/none" in proxy.get("/models/none/stats").json()["detail"]
    revisions = set()
    for seed in range(3):
        proxy.post("/models/shop/learn", json=make_learn_body(seed)).raise_for_status()
        revisions.add(proxy.get("/models/shop/predict?x=1&_id=a").json()["revision"])
        assert proxy.get("/models/shop/stats").json()["rows_seen"] == 20 * (seed + 1)
    assert len(revisions) == 3


def test_kubernetes_service_links_are_ignored(monkeypatch):
    expected = Settings()
    for service in ("STREAMFOREST", "STREAMFOREST_DATABASE", "STREAMFOREST_RAY"):
        links = {
            "SERVICE_HOST": "10.0.0.1",
            "SERVICE_PORT": "80",
            "PORT": "tcp://10.0.0.1:80",
            "PORT_80_TCP": "tcp://10.0.0.1:80",
            "PORT_80_TCP_ADDR": "10.0.0.1",
        }
        for suffix, value in links.items():
            monkeypatch.setenv(f"{service}_{suffix}", value)
    assert Settings() == expected
    assert Settings(port=9000).port == 9000
    monkeypatch.setenv("STREAMFOREST_PORT", "eighty")
    with pytest.raises(ValidationError):
        Settings()


@pytest.mark.parametrize("value", ["9000", "", "tcp://10.0.0.1:80", "udp://[fd00::1]:80"])
def test_image_health_check_uses_port_of_service(monkeypatch, value):
    dockerfile = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    [command] = re.findall(r"^HEALTHCHECK .*? CMD (.*)$", dockerfile, re.MULTILINE)
    monkeypatch.setenv("STREAMFOREST_PORT", value)
    output = run_program("sh", "-c", f'python() {{ echo "$2"; }}; {command}')  # Sends nothing.
    assert f"'http://127.0.0.1:{Settings().port}/ready'" in output
