"""`streamforest predict`."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

from streamforest.cli import options
from streamforest.cli.output import console, create_client, print_warnings, show_progress
from streamforest.errors import offset_error_rows
from streamforest.utils.atomic_write import atomic_write

if TYPE_CHECKING:
    from streamforest.data import Table


def predict_source(
    source: options.Source,
    url: options.Url = options.DEFAULT_URL,
    model: options.ModelName = "default",
    model_path: Annotated[
        Path | None, Option("--from", help="Use this exported model instead of the service.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", dir_okay=False, show_default="standard output")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Copy a column to the output. Repeatable.")
    ] = None,
    id_column: Annotated[
        str | None,
        Option("--id", metavar="COLUMN", help="Store each row under this id, for a late label."),
    ] = None,
    block: Annotated[int, Option(metavar="ROWS", min=1, help="Rows per prediction call.")] = 2000,
    level: Annotated[
        float | None, Option(help="The coverage of regression intervals.", show_default="0.9")
    ] = None,
    limit: options.Limit = None,
    charset: options.Charset = "utf-8",
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
) -> None:
    """Write each row's predicted label and probabilities, or value and interval, as CSV."""
    from streamforest.cli.csv_writer import PredictionWriter
    from streamforest.cli.source_reader import SourceReader
    from streamforest.data import TextOptions
    from streamforest.data.column_names import find_column, format_names
    from streamforest.streaming.warning_summary import WarningSummary

    if id_column is not None and model_path:
        raise BadParameter("--id stores the rows on the service, so it excludes --from.")
    if level is not None and not 0 < level < 1:
        raise BadParameter(f"--level must be above 0 and below 1, got {level}.")
    output = output and options.resolve_output_path(output, source, model_path)
    text_options = TextOptions(charset, separator, decimal, header)
    n_rows, unused_columns, warnings = 0, set[str](), WarningSummary()
    with (
        SourceReader(source, block, limit, text_options) as reader,
        atomic_write(output) if output else nullcontext(sys.stdout.buffer) as file,
        _open_predictor(url, model, model_path, id_column, level) as predict,
        show_progress(reader.total_rows, enabled=not file.isatty()) as update_progress,
    ):
        writer = PredictionWriter(file)
        for table in reader.blocks:
            ids = [] if id_column is None else [find_column(table.columns, id_column, "--id")]
            names = [find_column(table.columns, name, "--keep") for name in keep or []]
            kept = dict.fromkeys(ids + names)
            with offset_error_rows(n_rows):
                response = predict(table)
            writer.write_block(map(table.get_column, kept), response)
            unused_columns |= set(response["unknown_columns"]) - set(ids or kept)
            warnings.add(response["warnings"])
            n_rows += len(table)
            update_progress(n_rows, None)
    if unused_columns and id_column is not None:
        console.print(
            f"Stored, to be learned as new features: {format_names(sorted(unused_columns))}."
            " Declare any that holds the outcome as `ignore`."
        )
    elif unused_columns:
        console.print(f"Ignored, as unknown to the model: {format_names(sorted(unused_columns))}.")
    print_warnings(warnings.to_list())


@contextmanager
def _open_predictor(
    url: str, model: str, model_path: Path | None, id_column: str | None, level: float | None
) -> Iterator[Callable[[Table], Mapping[str, Any]]]:
    if model_path:
        from streamforest.storage.model_file import load_model

        local_model = load_model(model_path)
        yield lambda table: local_model.predict(table, level=level).to_response()
    else:
        with create_client(url, model) as client:
            yield lambda table: client.predict(table, id_column, level=level)
