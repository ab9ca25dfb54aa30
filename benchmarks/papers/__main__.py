"""Run with `python -m benchmarks.papers --help`."""

import sys

import typer

from benchmarks.papers.batch import compare_batch_forests
from benchmarks.papers.klemen import reproduce_klemen
from benchmarks.papers.mdf import reproduce_mdf
from benchmarks.papers.pdsrf import reproduce_pdsrf
from streamforest.errors import StreamForestError

HELP = "Print a paper's published results next to ours, as Markdown."
app = typer.Typer(
    help=HELP, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
app.command("pdsrf")(reproduce_pdsrf)
app.command("mdf")(reproduce_mdf)
app.command("klemen")(reproduce_klemen)
app.command("batch")(compare_batch_forests)

if __name__ == "__main__":
    try:
        app()
    except StreamForestError as error:
        sys.exit(f"Error: {error}")
