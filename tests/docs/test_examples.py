"""Runs the manual's examples verbatim against a real server on another port."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import find_program
from tests.support.server import ROOT, Server

# These install packages, run benchmarks, or start a server, which the fixture replaces.
SKIPPED_COMMANDS = re.compile(
    r"^(make|pip|python3? -m|source|streamforest (serve|demo))\b.*", re.MULTILINE
)
# The examples on the other pages need Docker, several machines or a long benchmark run.
TOPICS = """
tutorial http cli python fastapi combining statistics analysis features
regression text monitoring challengers
"""
PAGES = [ROOT / "README.md", *(ROOT / "docs" / f"{topic}.md" for topic in TOPICS.split())]
SHELL_PRELUDE = """
set -e
curl() { command curl --silent --show-error --fail-with-body --noproxy '*' "$@"; echo; }
streamforest() { "$PYTHON" -m streamforest "$@"; }
"""


@pytest.fixture(scope="module")
def dedicated_server(tmp_path_factory):
    """The examples use the default model, which they must not share with other tests."""
    with Server(tmp_path_factory.mktemp("examples")) as server:
        yield server


def parse_code_blocks(text):
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, dedicated_server, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    address = dedicated_server.url.removeprefix("http://")
    text = re.sub(r"(localhost|127\.0\.0\.1):8000", address, text)
    assert {"sh", "python"} & {language for language, _ in parse_code_blocks(text)}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STREAMFOREST_URL", dedicated_server.url)
    monkeypatch.delenv("STREAMFOREST_API_KEY", raising=False)
    exec(parse_code_blocks((ROOT / "docs/tutorial.md").read_text(encoding="utf-8"))[0][1], {})
    orders = Path("orders.csv").read_bytes()
    dedicated_server.http.post(
        "/models/shop/learn?target=returned", content=orders
    ).raise_for_status()
    namespace, stdout = {}, ""
    try:
        for language, code in parse_code_blocks(text):
            if language == "python":
                exec(code, namespace)
            elif language == "json" and page.name == "tutorial.md":
                assert matches_response(json.loads(code), json.loads(stdout))
            stdout = run_shell(code) if language == "sh" else ""
    finally:
        for model in dedicated_server.http.get("/models").json()["models"]:
            dedicated_server.http.delete(f"/models/{model['name']}")


def run_shell(code):
    find_program("curl")
    result = subprocess.run(
        [find_program("bash"), "-c", SHELL_PRELUDE + SKIPPED_COMMANDS.sub("", code)],
        env=os.environ | {"PYTHON": sys.executable, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, f"{code}\n{result.stdout}\n{result.stderr}"
    return result.stdout


def matches_response(expected, actual):
    """Compare JSON values, with a tolerance for the rounded floats in the manual."""
    if isinstance(expected, dict):
        return expected.keys() == actual.keys() and all(
            matches_response(expected[key], actual[key]) for key in expected
        )
    return actual == (
        pytest.approx(expected, abs=0.15) if isinstance(expected, float) else expected
    )
