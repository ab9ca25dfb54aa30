import json
import uuid
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

from streamforest import Client
from streamforest.cli import main


class CliResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.exit_code == 0, self.stderr
        return json.loads(self.stdout)


@pytest.fixture
def run_cli(capfd, monkeypatch, tmp_path):
    """Run a command in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(list(map(str, arguments)))
        return CliResult(exit_info.value.code, *capfd.readouterr())

    return run_command


@pytest.fixture
def client(server, monkeypatch):
    """A client for a model that does not exist yet, on the server that commands use."""
    monkeypatch.setenv("STREAMFOREST_URL", server.url)
    with Client(model=f"m{uuid.uuid4().hex}") as client:
        yield client


@pytest.fixture
def lose_response(monkeypatch):
    """Interrupts a command after the service has learned a request that meets the condition."""

    @contextmanager
    def patch_client(condition):
        learn_body = Client.learn_body

        def learn_and_interrupt(*arguments, **options):
            if condition(response := learn_body(*arguments, **options)):
                raise KeyboardInterrupt
            return response

        with monkeypatch.context() as patch:
            patch.setattr(Client, "learn_body", learn_and_interrupt)
            yield

    return patch_client


@pytest.fixture
def sample_frame():
    rng = np.random.default_rng(0)
    size, color = rng.uniform(0, 10, 1200).round(2), rng.choice(["red", "green"], 1200)
    labels = np.where(size > 6, "melon", np.where(color == "red", "apple", "lime"))
    return pl.DataFrame({"size": size, "color": color, "fruit": labels})


@pytest.fixture
def sample_csv(sample_frame, tmp_path):
    sample_frame.write_csv(tmp_path / "fruit.csv")
    return tmp_path / "fruit.csv"


@pytest.fixture
def model_file(run_cli, sample_csv):
    assert (
        run_cli("evaluate", sample_csv, "--kind", "pdsrf", "--save", "fruit.model").exit_code == 0
    )
    return "fruit.model"
