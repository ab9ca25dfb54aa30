"""The first `evaluate`, with an empty kernel cache: python -m benchmarks.service.first_start"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl
import typer

from benchmarks.measurement import measure_seconds

ROW_COUNT = 5000


def write_table(path: Path) -> None:
    rng = np.random.default_rng(0)
    table = pl.DataFrame(rng.normal(size=(ROW_COUNT, 3)), list("abc"))
    label = pl.when(pl.col("a") > pl.col("b")).then(pl.lit("yes")).otherwise(pl.lit("no"))
    colors = pl.Series(rng.choice(["red", "green", "blue"], ROW_COUNT))
    table.with_columns(color=colors, label=label).write_csv(path)


def get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_evaluate(interpreter: Path, directory: Path) -> tuple[float, float]:
    """Return the wall-clock and CPU seconds, for the package that `interpreter` has installed."""
    command = [interpreter.absolute(), "-m", "streamforest", "evaluate", "rows.csv", "--json"]
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "PYTHON"))}
    environment["NUMBA_CACHE_DIR"] = str(directory / "kernels")
    cpu_seconds = get_child_cpu_seconds()
    seconds = measure_seconds(
        lambda: subprocess.check_output(command, cwd=directory, env=environment)
    )
    return seconds, get_child_cpu_seconds() - cpu_seconds


def main(
    interpreters: Annotated[list[Path] | None, typer.Argument(show_default="this one")] = None,
) -> None:
    print("| interpreter | first, s | first, CPU s | second, s |\n|---|---|---|---|")
    for interpreter in interpreters or [Path(sys.executable)]:
        with tempfile.TemporaryDirectory() as name:
            write_table(Path(name, "rows.csv"))
            first, second = (measure_evaluate(interpreter, Path(name)) for _ in range(2))
        print(f"| {interpreter} | {first[0]:.1f} | {first[1]:.1f} | {second[0]:.1f} |")


if __name__ == "__main__":
    typer.run(main)
