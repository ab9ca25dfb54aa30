"""A real server process on loopback, for the tests and the service's benchmarks."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import httpx

ROOT = Path(__file__).parents[2]
START_SECONDS = 300  # the first start compiles the kernels


class Server:
    """`settings` are those of `Settings`. A restart keeps the port and the data directory."""

    def __init__(self, directory, program=("-m", "streamforest", "serve"), **settings):
        self.data_dir = Path(directory) / "data"
        self.log_path = Path(directory) / "server.log"
        self.program = program
        self.settings = {"data_dir": self.data_dir, "port": 0, **settings}
        self.process = None
        self.http = httpx.Client(timeout=120, trust_env=False)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        self.http.close()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.settings['port']}"

    @property
    def log(self):
        return self.log_path.read_text()

    def launch(self):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("STREAMFOREST_")}
        environment |= {f"STREAMFOREST_{k.upper()}": str(v) for k, v in self.settings.items()}
        with self.log_path.open("a") as log:
            command = [sys.executable, *self.program]
            self.process = subprocess.Popen(
                command, cwd=ROOT, env=environment, stdout=log, stderr=log
            )

    def start(self):
        """Returns once the server is ready."""
        self.launch()
        deadline = time.monotonic() + START_SECONDS
        while not self._is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"The server did not start:\n{self.log}")
            time.sleep(0.02)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Sends SIGTERM and returns the exit status."""
        self.process.terminate()
        return self.process.wait(120)

    def _is_ready(self):
        if not (ports := re.findall(r"Listening on http://127.0.0.1:(\d+)\D", self.log)):
            return False
        self.settings["port"] = int(ports[-1])
        self.http.base_url = self.url
        try:
            return self.http.get("/ready").is_success
        except httpx.TransportError:
            return False
