"""`streamforest export` and `streamforest import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamforest.cli import options
from streamforest.cli.output import console, create_client
from streamforest.errors import ConflictError
from streamforest.utils.atomic_write import atomic_write


def export_model(
    file: Annotated[Path, Argument(dir_okay=False, help="The output path.")],
    url: options.Url = options.DEFAULT_URL,
    model: options.ModelName = "default",
) -> None:
    """Save a served model to a file."""
    output_path = options.resolve_output_path(file)
    with create_client(url, model) as client, atomic_write(output_path) as output:
        n_bytes = output.write(client.export())
    console.print(f"Wrote the model {model!r} to {file} ({n_bytes:,} bytes).")


def import_model(
    file: Annotated[Path, Argument(help="A file from export or evaluate --save.")],
    url: options.Url = options.DEFAULT_URL,
    model: options.ModelName = "default",
    replace: Annotated[bool, Option("--replace", help="Overwrite a trained model.")] = False,
) -> None:
    """Serve a model from a file."""
    with create_client(url, model) as client:
        try:
            summary = client.import_(file.read_bytes(), replace=replace)
        except ConflictError:
            raise ConflictError(
                f"Model {model!r} is already trained. Pass a different --model, or --replace."
            ) from None
    console.print(f"Serving {model!r}: kind {summary['kind']}, {summary['rows_seen']:,} rows seen.")
