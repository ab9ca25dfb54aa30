"""CLI commands on a CSV or NDJSON file, timed from process start to exit."""

import os
import subprocess
import sys
from pathlib import Path

import psutil

from benchmarks.grid.case import GridCase
from benchmarks.grid.shapes import EARLY_CLASS, TARGET, Measurements
from benchmarks.measurement import ResourceUsage, measure_ms

COMMANDS = ["predict", "replay", "evaluate", "features", "analyze"]
DEFERRED_BLOCK_ROWS = 50  # so that labels arrive before the last block


def time_commands(case: GridCase) -> Measurements:
    table, encoders = case.batches[0], case.get_body_encoders()
    file_format = "CSV" if "CSV" in encoders else "NDJSON"
    with case.start_trained_server() as (server, _):
        path = Path(server.data_dir).with_name(f"rows.{file_format.lower()}")
        path.write_bytes(encoders[file_format](table))
        # Only `evaluate` can delay labels.
        commands = ["evaluate"] if case.shape.has_deferred_labels else COMMANDS
        for command in case.select_variants(commands):
            arguments = ["--url", server.url] if command in ("predict", "replay") else []
            if command != "predict":
                arguments += ["--target", TARGET]
            if case.shape.has_deferred_labels:
                arguments += ["--delay", str(len(table) // 2), "--delay", f"{EARLY_CLASS}=0"]
                arguments += ["--block", str(DEFERRED_BLOCK_ROWS)]
            if len(table) > 1 or command not in ("features", "analyze"):
                yield from _time_command(path.parent, command, path.name, *arguments)


def _time_command(directory: Path, command: str, *arguments: str) -> Measurements:
    command_line = [sys.executable, "-m", "streamforest", command, *arguments]
    usage, log_path = ResourceUsage(), directory / "command.log"
    with (
        log_path.open("w") as log,
        psutil.Popen(command_line, cwd=directory, stdout=subprocess.DEVNULL, stderr=log) as process,
        usage.track_memory(process),
    ):
        # WNOWAIT leaves the process unreaped, so that the memory sampler can still read it.
        milliseconds = measure_ms(os.waitid, os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    if process.wait():
        raise RuntimeError(
            f"streamforest {command} exited with code {process.returncode}:\n{log_path.read_text()}"
        )
    yield f"streamforest {command}", milliseconds
    yield f"streamforest {command}, MB", usage.memory_growth / 1e6
