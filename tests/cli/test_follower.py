"""`replay` on input that has no end."""

import gzip
import json
import os
from pathlib import Path

import pytest

from tests.support.commands import CommandProcess, format_events

OPTIONS = ("--target", "y", "--kind", "pdsrf", "--flush-seconds", 0.2)


def append_text(path, text):
    with path.open("a") as file:
        file.write(text)


def test_slow_pipe_is_flushed_and_survives_a_rollback(client):
    with CommandProcess(client, "replay", "-", *OPTIONS) as replay:
        replay.write_input("x,y\n1,a\n2,a\n3,")
        assert replay.wait_for_rows(2) == 2
        client.checkpoint("early")
        replay.write_input("b\n4,b\n")
        assert replay.wait_for_rows(4) == 4
        client.restore("early")
        replay.write_input("5,b\n6,partial")
        assert replay.wait_for_rows(3) == 3
        assert replay.stop()["rows"] == 5
    assert (client.describe()["classes"], client.sources()) == (["a", "b"], [])


def test_sigterm_flushes_a_pipe(client):
    with CommandProcess(client, "replay", "-", *OPTIONS, "--flush-seconds", 3600) as replay:
        replay.write_input(format_events(0, 2200))  # exceeds the buffer, so reading has begun
        assert replay.stop()["rows"] == client.stats()["rows_seen"] == 2200


def test_file_is_followed_across_rotations_restarts_and_a_rollback(client, tmp_path):
    path, rejects = tmp_path / "events.ndjson", tmp_path / "rejects.ndjson"
    arguments = ("replay", path, "--follow", "--rejects", rejects, *OPTIONS)
    path.write_text("broken\n" + format_events(0, 101)[:-9])
    with CommandProcess(client, *arguments) as replay:
        assert replay.wait_for_rows(100) == 100
        client.checkpoint("early")
        append_text(path, format_events(100, 101)[-9:])
        assert replay.wait_for_rows(101) == 101
        old_path = path.rename(f"{path}.1")
        path.touch()
        append_text(old_path, format_events(101, 120))
        append_text(path, '{"n": 0, "size": 0}\n')
        append_text(path, format_events(120, 150))
        assert replay.wait_for_rows(150) == 150
        client.restore("early")
        assert replay.wait_for_rows(150) == 150
        path.write_text(format_events(150, 250))  # truncated, and already longer than before
        assert replay.wait_for_rows(250) == 250

    append_text(path, format_events(250, 260))
    (tmp_path / "events.ndjson.3.gz").write_bytes(gzip.compress(path.read_bytes()))
    (tmp_path / "events.ndjson.2").write_text(format_events(260, 270))
    for seconds, suffix in enumerate(["1", "3.gz", "2"]):
        os.utime(f"{path}.{suffix}", (seconds, seconds))
    path.write_text(format_events(270, 300))
    with CommandProcess(client, *arguments) as replay:
        replay.wait_for_rows(300)
        assert replay.stop()["rows"] == 50
    assert client.stats()["rows_seen"] == 300
    assert [json.loads(line)["event"] for line in rejects.read_text().splitlines()] == ["broken"]


def test_edited_file_is_refused(run_cli, client, tmp_path):
    (path := tmp_path / "events.ndjson").write_text(format_events(0, 50))
    run_cli("replay", path, "--model", client.model, *OPTIONS)
    path.write_text(format_events(900, 910) + format_events(0, 50))
    assert "have changed" in run_cli("replay", path, "--model", client.model, "--follow").stderr
    assert client.stats()["rows_seen"] == 50


def test_file_that_is_edited_while_followed_is_refused(client, tmp_path):
    (path := tmp_path / "events.ndjson").write_text(format_events(0, 50))
    with CommandProcess(client, "replay", path, "--follow", *OPTIONS) as replay:
        replay.wait_for_rows(50)
        path.write_text(format_events(0, 1) + format_events(50, 60))  # truncated, not edited
        assert replay.wait_for_rows(61) == 61
        (edited := tmp_path / "edited").write_text(format_events(900, 910) + path.read_text())
        edited.replace(path)
        assert (replay.process.wait(60), "have changed" in replay.log) == (1, True)
    assert client.stats()["rows_seen"] == 61


@pytest.mark.parametrize("writer", ["write_parquet", "write_json"])
def test_format_that_cannot_grow_is_refused(run_cli, client, sample_frame, writer):
    getattr(sample_frame, writer)("rows")
    append_text(Path("rows"), "\n")
    assert "must be NDJSON" in run_cli("replay", "rows", "--follow", "--model", client.model).stderr
