import subprocess
import sys

PROGRAM = """
import sys, httpx, numpy
from streamforest import Client
from streamforest.cli import app, uploader
app(["--help"], standalone_mode=False)
transport = httpx.MockTransport(lambda request: httpx.Response(200, json={}))
Client("http://127.0.0.1", transport=transport).learn(numpy.eye(2), [0, 1])
assert not {"numba", "sklearn", "river", "fastapi", "matplotlib"} & set(sys.modules)
"""


def test_help_and_client_import_no_heavy_dependency():
    process = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "evaluate" in process.stdout
