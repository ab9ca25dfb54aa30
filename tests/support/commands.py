"""Commands as real processes, which a test can signal."""

import json
import subprocess
import sys
import tempfile

from tests.support.cluster import wait_until
from tests.support.server import ROOT


class CommandProcess:
    def __init__(self, client, *arguments):
        self._client = client
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        options = ["--url", client.url, "--model", client.model, "--json"]
        command = [sys.executable, "-m", "streamforest", *map(str, arguments), *options]
        self.process = subprocess.Popen(
            command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._log, self.process:
            self.process.kill()

    @property
    def log(self):
        self._log.seek(0)
        return self._log.read()

    def write_input(self, text):
        self.process.stdin.write(text.encode())
        self.process.stdin.flush()

    def wait_until(self, condition):
        def check_condition():
            assert self.process.poll() is None, self.log
            return condition()

        return wait_until(check_condition)

    def wait_for_rows(self, row_count):
        """Return the model's row count, once it is at least `row_count`."""

        def get_reached_count():
            models = {model["name"]: model["rows_seen"] for model in self._client.models()}
            return (actual := models.get(self._client.model, 0)) >= row_count and actual

        return self.wait_until(get_reached_count)

    def stop(self):
        """Send SIGTERM, and return the command's result."""
        self.process.terminate()
        output = self.process.stdout.read()
        assert self.process.wait(60) == 0, self.log
        return json.loads(output)


def make_events(start, stop):
    return [{"n": n, "size": n * 7 % 10, "y": "ab"[n * 7 % 10 > 4]} for n in range(start, stop)]


def format_events(start, stop):
    return "".join(f"{json.dumps(event)}\n" for event in make_events(start, stop))
