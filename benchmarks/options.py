"""Command-line options shared by the benchmarks."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ResultsFile = Annotated[
    Path, Argument(dir_okay=False, help="A JSON Lines file. Runs already in it are skipped.")
]
DataDirectory = Annotated[
    Path, Option(exists=True, file_okay=False, help="A directory of Parquet files, label last.")
]
DatasetNames = Annotated[str, Option(help="Comma-separated dataset names.")]
SeedCount = Annotated[int, Option(min=1, help="Runs per model. Their mean is printed.")]
ThreadCount = Annotated[int, Option(min=1, help="Threads per model.")]
