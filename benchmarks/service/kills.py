"""Kills the service at random moments under load: python -m benchmarks.service.kills"""

import json

import typer

from benchmarks.harness import start_temporary_server
from tests.support.kills import run_kill_test


def main(kills: int = 100, seed: int = 0, kind: str = "auto") -> None:
    # Snapshots are frequent, so that some kills interrupt one.
    with start_temporary_server(snapshot_seconds=0.2) as server:
        print(json.dumps(run_kill_test(server, kills, seed, kind)))


if __name__ == "__main__":
    typer.run(main)
