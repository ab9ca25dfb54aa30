import os
import re
import socket
import subprocess
import sys

import httpx
import pytest

from streamforest.app import server


def test_demo_learns_keeps_serving_and_removes_temporary_directory(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other_service:
        occupied_port = other_service.getsockname()[1]
        environment = {"STREAMFOREST_PORT": str(occupied_port), "TMPDIR": str(tmp_path)}
        with subprocess.Popen(
            [sys.executable, "-m", "streamforest", "demo", "--limit", "1500"],
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as demo:
            try:
                url_matches = (re.search(r"Open (\S+) in a browser", line) for line in demo.stdout)
                dashboard_url = next(filter(None, url_matches))[1]
                curl_matches = (re.search(r"curl '((.+)/predict.+)'", line) for line in demo.stdout)
                suggested_url, url = next(filter(None, curl_matches)).groups()
                assert "<title>streamforest" in httpx.get(dashboard_url).text
                assert httpx.URL(url).port != occupied_port
                assert httpx.get(suggested_url).json()["unknown_columns"] == []
                assert httpx.get(f"{url}/stats").json()["rows_seen"] == 1500
            finally:
                demo.terminate()
            assert demo.wait() == 0
    assert not list(tmp_path.glob("streamforest-demo-*"))


@pytest.mark.parametrize("command", ["serve", "demo"])
def test_invalid_setting_is_reported(run_cli, monkeypatch, command):
    monkeypatch.setenv("STREAMFOREST_MAX_ROWS", "many")
    result = run_cli(command)
    assert result.exit_code == 1
    assert "STREAMFOREST_MAX_ROWS" in result.stderr


def test_only_given_options_are_passed_to_settings(run_cli, monkeypatch):
    calls = []
    monkeypatch.setattr("streamforest.settings.Settings", dict)
    monkeypatch.setattr(server, "serve", calls.append)
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setenv("STREAMFOREST_PORT", "tcp://127.0.0.1:8000")  # for `Settings` to handle
    origins = ["--cors-origin", "https://a.example", "--cors-origin", "https://b.example"]
    assert run_cli("serve", "--root-path", "/team", "--log-format", "json", *origins).exit_code == 0
    cors_origin = "https://a.example,https://b.example"
    assert calls == [{"root_path": "/team", "cors_origin": cors_origin, "log_format": "json"}]
