import json
import socket
import threading
import time
from functools import partial
from pathlib import Path

import polars as pl
import pytest

from streamforest import Client

FAST_OPTIONS = ("--kind", "pdsrf", "--block", 100, "--seed", 3, "--json")

approx = partial(pytest.approx, rel=1e-12)  # a replay sums per-block accuracies


@pytest.fixture
def run_replay(run_cli, client, sample_csv):
    return lambda *extra_options: run_cli(
        "replay", sample_csv, "--model", client.model, *FAST_OPTIONS, *extra_options
    )


@pytest.fixture
def evaluation(run_cli, sample_csv):
    return run_cli("evaluate", sample_csv, *FAST_OPTIONS).json


def test_replay_metrics_match_evaluate(run_replay, client, evaluation):
    result = run_replay().json
    assert (result["rows"], result["accuracy"]) == (1200, approx(evaluation["accuracy"]))
    assert client.stats()["log_loss"] == evaluation["log_loss"]


def test_baselines_cover_only_the_replayed_rows(
    run_replay, run_cli, client, sample_csv, evaluation
):
    client.create("pdsrf", seed=3)
    client.learn([{"size": 1, "color": "red"}] * 2000, ["apple"] * 2000)
    assert run_replay().json["baselines"] == approx(evaluation["baselines"])
    stdout = run_cli("replay", sample_csv, "--model", client.model, "--block", 100).stdout
    assert f"  majority class{evaluation['baselines']['majority']:>12.2%}\n  last label" in stdout


def test_rate_limits_throughput(run_replay):
    assert run_replay("--rate", 2000).json["rows_per_second"] <= 2000


def test_weights_match_evaluate_and_zero_weight_rows_are_skipped(
    run_replay, run_cli, client, sample_frame, sample_csv
):
    sample_frame.with_columns(w=pl.int_range(1200) % 3 / 2).write_csv(sample_csv)
    expected = run_cli("evaluate", sample_csv, *FAST_OPTIONS, "--weight", "w").json
    run_replay("--weight", "w", "--limit", 300)
    result = run_replay("--weight", "w", "--resume").json
    for run in (expected, result):
        assert (run["rows"], run["rows_seen"]) == (1200, 800)
    assert result["accuracy"] == approx(expected["accuracy"])
    assert result["baselines"] == approx(expected["baselines"])
    assert client.describe()["schema"].keys() == {"size", "color"}
    assert "no weights" in run_cli("evaluate", sample_csv, "--weight", "w", "--delay", 5).stderr


def test_replay_preserves_unspecified_model_settings(run_replay, client):
    client.create("pdsrf", {"memory_mb": 64}, {"size": "category"}, seed=3)
    for rows_seen in (100, 200):
        assert run_replay("--limit", 100).json["rows_seen"] == rows_seen
    description = client.describe()
    assert (description["params"]["memory_mb"], description["schema"]["size"]) == (64, "category")


def test_untrained_model_changes_kind_and_keeps_column_types(run_replay, client):
    client.create("mondrian", columns={"size": "category"})
    run_replay("--limit", 100)
    assert (client.describe()["kind"], client.describe()["schema"]["size"]) == ("pdsrf", "category")


def test_replay_without_resume_learns_rows_again(run_replay):
    run_replay("--limit", 200)
    assert run_replay("--limit", 200).json["rows_seen"] == 400


def test_resume_continues_mid_block_and_is_idempotent(run_replay, client):
    client.create("pdsrf", seed=3)
    client.learn([{"size": 1, "color": "red"}], ["apple"])
    run_replay("--limit", 250)
    result = run_replay("--resume").json
    assert (result["resumed_at"], result["rows"], result["rows_seen"]) == (250, 1200, 1201)
    assert run_replay("--resume").json["rows_seen"] == client.stats()["rows_seen"] == 1201


@pytest.mark.parametrize("interrupt_row", [0, 500])
def test_resume_does_not_repeat_block_with_lost_response(
    run_replay, client, evaluation, lose_response, interrupt_row
):
    with lose_response(lambda response: response["rows_seen"] > interrupt_row):
        assert run_replay().exit_code == 130
    assert client.stats()["rows_seen"] == interrupt_row + 100
    assert run_replay("--resume").json["baselines"] == approx(evaluation["baselines"])
    stats = client.stats()
    assert (stats["rows_seen"], stats["accuracy"]) == (1200, evaluation["accuracy"])
    assert stats["log_loss"] == evaluation["log_loss"]


def test_batched_blocks_are_learned_once_up_to_invalid_block(
    run_replay, run_cli, client, sample_csv, lose_response
):
    expected = run_cli("evaluate", sample_csv, *FAST_OPTIONS, "--block", 5).json
    with lose_response(lambda response: response["learned"] > 20):
        assert run_replay("--block", 5, "--column", "size=number").exit_code == 130
    valid_csv = sample_csv.read_text()
    for invalid_row, line in ((908, "inf,red,apple"), (1193, "1,red," + "long" * 100)):
        lines = valid_csv.splitlines()
        lines[invalid_row] = line
        sample_csv.write_text("\n".join(lines))
        assert f"data row {invalid_row:,}" in run_replay("--block", 5, "--resume").stderr
        assert client.stats()["rows_seen"] == invalid_row // 5 * 5
    sample_csv.write_text(valid_csv)
    result = run_replay("--block", 5, "--resume").json
    assert (result["rows_seen"], client.stats()["accuracy"]) == (1200, expected["accuracy"])
    assert client.stats()["log_loss"] == expected["log_loss"]


def test_resume_restarts_if_model_was_deleted(run_replay, client):
    run_replay("--limit", 300)
    client.delete()
    assert run_replay("--resume").json["rows_seen"] == 1200


def test_resume_after_rollback_and_other_traffic_is_exact(run_replay, client):
    run_replay("--limit", 100)
    client.checkpoint("early")
    run_replay("--resume", "--limit", 300)
    client.restore("early")
    client.learn([{"size": 1, "color": "red"}] * 500, ["apple"] * 500)
    result = run_replay("--resume", "--block", 70).json
    assert (result["resumed_at"], result["rows"], result["rows_seen"]) == (100, 1200, 1700)


def test_resume_refuses_a_changed_source(run_replay, client, sample_frame, sample_csv):
    run_replay("--limit", 300)
    assert "another --target" in run_replay("--resume", "--target", "color").stderr
    inserted = pl.concat([sample_frame[:150], sample_frame[1000:], sample_frame[150:]])
    for changed in (sample_frame.reverse(), inserted, sample_frame[:299]):
        changed.write_csv(sample_csv)
        assert "the source has changed" in run_replay("--resume").stderr
    client.delete_source(f"file:{sample_csv}")
    assert "no replay offset" in run_replay("--resume").stderr
    assert client.stats()["rows_seen"] == 300


def test_oldest_replay_offsets_are_evicted(run_cli, client, sample_frame, monkeypatch):
    monkeypatch.setattr("streamforest.connectors.replay_progress.MAX_REPLAY_SOURCES", 2)
    for name in "cab":
        sample_frame[:20].write_csv(name)
        run_cli("replay", name, "--model", client.model, *FAST_OPTIONS)
    assert [source["name"][-1] for source in client.sources()] == ["a", "b"]


@pytest.mark.parametrize(
    ("writer", "invalid_lines"),
    [
        ("write_csv", [b"1,red", b'1,"red,apple', b"1,r\xe9d,apple", b"big,red,apple"]),
        (
            "write_ndjson",
            [
                b'{"size": 1,',
                b"[1]",
                b'{"color": [[1]], "fruit": "lime"}',
                b'{"size": "big", "fruit": "lime"}',
            ],
        ),
    ],
)
def test_rejects_leave_the_same_rows_as_a_clean_file(
    run_replay, client, sample_frame, sample_csv, writer, invalid_lines
):
    getattr(sample_frame, writer)(sample_csv)
    lines = sample_csv.read_bytes().splitlines()
    sample_csv.write_bytes(b"\n".join([*lines[:400], *invalid_lines, *lines[400:]]))
    options = ("--column", "size=number", "--rejects", "rejects.ndjson")
    assert run_replay(*options, "--limit", 500).json["rows_rejected"] == 4
    result = run_replay(*options, "--resume").json
    assert (result["rows"], result["rows_seen"], result["warnings"]) == (1200, 1200, [])
    *unparsed, refused = map(json.loads, Path("rejects.ndjson").read_text().splitlines())
    events = [(r["line"], r["event"].encode(errors="surrogateescape")) for r in unparsed]
    assert events == list(enumerate(invalid_lines[:3], 401))
    assert (refused["column"], refused["event"]["size"]) == ("size", "big")
    assert "'big'" in refused["reason"]


def test_rejects_do_not_hide_a_continuous_target(run_replay, client):
    assert (
        "continuous"
        in run_replay("--target", "size", "--task", "classification", "--rejects", "rejects").stderr
    )
    assert (client.describe()["rows_seen"], Path("rejects").read_text()) == (0, "")


def test_replay_survives_server_crash(run_cli, start_server, sample_csv):
    server = start_server()
    rows_at_crash = []

    def crash_and_restart():
        with Client(server.url) as monitor:
            while not any(model["rows_seen"] for model in monitor.models()):
                time.sleep(0.005)
            rows_at_crash.append(monitor.stats()["rows_seen"])
        server.kill()
        server.start()

    crash_thread = threading.Thread(target=crash_and_restart, daemon=True)
    crash_thread.start()
    result = run_cli("replay", sample_csv, "--url", server.url, *FAST_OPTIONS, "--block", 5)
    crash_thread.join()
    assert rows_at_crash[0] < 1200
    assert "Waiting for the service" in result.stderr
    expected = run_cli("evaluate", sample_csv, *FAST_OPTIONS, "--block", 5).json
    assert (result.json["rows_seen"], result.json["accuracy"]) == (
        1200,
        approx(expected["accuracy"]),
    )


def test_unknown_target_creates_no_model(run_replay, client):
    assert "The columns are" in run_replay("--target", "frut").stderr
    assert client.model not in [model["name"] for model in client.models()]


def test_different_kind_does_not_replace_trained_model(run_replay, client):
    run_replay("--limit", 100)
    assert run_replay("--kind", "mondrian").exit_code == 1
    assert client.describe()["rows_seen"] == 100


def test_type_error_reports_row_and_resumes_with_declared_type(run_replay, client, sample_csv):
    lines = sample_csv.read_text().splitlines()
    lines[777] = "big,red,apple"
    sample_csv.write_text("\n".join(lines))
    error = run_replay("--column", "size=number").stderr
    assert "data row 777" in error
    assert "'size'" in error
    assert "--column" in error
    assert client.stats()["rows_seen"] == 700
    assert run_replay("--resume", "--column", "size=category").json["rows_seen"] == 1200


def test_connection_error_reports_url(run_cli, sample_csv, monkeypatch):
    monkeypatch.setattr("streamforest.client.transport.FIRST_CONTACT_SECONDS", 0.2)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        result = run_cli("replay", sample_csv, "--url", url)
    assert result.exit_code == 1
    assert url in result.stderr
    assert "streamforest serve" in result.stderr
