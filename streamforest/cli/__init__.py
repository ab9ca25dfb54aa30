"""The `streamforest` CLI. Commands import their dependencies lazily, so `--help` is fast."""

import sys
from typing import Annotated

import typer

from streamforest.cli.commands.analyze import analyze_source
from streamforest.cli.commands.consume import consume_topics
from streamforest.cli.commands.evaluate import evaluate_models
from streamforest.cli.commands.export_import import export_model, import_model
from streamforest.cli.commands.features import rank_features
from streamforest.cli.commands.predict import predict_source
from streamforest.cli.commands.replay import replay_source
from streamforest.cli.commands.serve import run_demo, run_server
from streamforest.cli.output import console, format_error
from streamforest.errors import StreamForestError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command("demo")(run_demo)
app.command("serve")(run_server)
app.command("replay")(replay_source)
app.command("consume")(consume_topics)
app.command("evaluate")(evaluate_models)
app.command("predict")(predict_source)
app.command("features")(rank_features)
app.command("analyze")(analyze_source)
app.command("export")(export_model)
app.command("import")(import_model)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(version("streamforest"))
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Online classification of tabular data streams, with adaptation to concept drift."""


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="streamforest")
    except (StreamForestError, OSError) as error:
        console.print(format_error(error))
        sys.exit(1)
