import socket
import threading
import uuid
from contextlib import ExitStack, contextmanager

import httpx
import pytest
import uvicorn

from streamforest import Settings, create_app
from tests.support.rows import make_learn_body


class HttpClient(httpx.Client):
    def __init__(self, url):
        super().__init__(base_url=url, timeout=120, trust_env=False, verify=False)
        self.url = url  # httpx would append a slash to the path "".


@pytest.fixture
def model(server):
    """A client of the shared server, whose base URL is a model that does not exist yet."""
    url = f"{server.url}/models/{uuid.uuid4().hex}"
    with HttpClient(url) as client:
        yield client
    server.http.delete(url)


@pytest.fixture
def trained(model):
    model.post("/learn", json=make_learn_body(0, 200)).raise_for_status()
    return model


@pytest.fixture
def start_threaded_server(tmp_path):
    """Start the service on a thread, which is faster than a process and can be patched."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            _run_app(create_app(Settings(data_dir=tmp_path, **settings)))
        )


@contextmanager
def _run_app(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="on", ws="none"))
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    thread = threading.Thread(target=server.run, args=[[listener]])
    thread.start()
    try:
        with HttpClient(url) as client:
            client.get("/ready").raise_for_status()  # The connection waits for the lifespan.
            yield client
    finally:
        server.should_exit = True
        thread.join()
