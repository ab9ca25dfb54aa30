"""`streamforest analyze`."""

import json
import math
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from streamforest.cli import options
from streamforest.cli.output import console, print_warnings
from streamforest.errors import InvalidInputError, remap_error_rows
from streamforest.utils.atomic_write import atomic_write

MAX_ROWS = 100_000
MAX_CELLS = 10_000_000
MAX_LEAF_INDICES = 20_000_000  # rows times trees


def analyze_source(
    source: options.Source,
    output: Annotated[
        Path | None, Option("--output", "-o", dir_okay=False, show_default="./SOURCE-report.html")
    ] = None,
    target: options.Target = None,
    task: options.TaskOption = None,
    unlabeled: Annotated[
        bool, Option("--unlabelled", help="The source has no labels: only detect outliers.")
    ] = False,
    columns: options.Columns = None,
    columns_file: options.ColumnsFile = None,
    trees: Annotated[int, Option(min=1, max=10_000, help="The number of trees.")] = 200,
    sample: Annotated[
        int | None,
        Option(metavar="ROWS", min=2, help="The sample size.", show_default=f"up to {MAX_ROWS:,}"),
    ] = None,
    seed: options.Seed = 0,
    charset: options.Charset = "utf-8",
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
    as_json: options.AsJson = False,
) -> None:
    """Fit a random forest to a random sample of a file, and write an HTML report."""
    from streamforest.cli.report.analysis import analyze_table
    from streamforest.cli.report.render import render_report
    from streamforest.cli.sampling import BLOCK_SIZE, sample_rows
    from streamforest.cli.source_reader import LabeledSourceReader, SourceReader
    from streamforest.data import Encoder, TextOptions

    if unlabeled and target is not None:
        raise BadParameter("--target and --unlabelled are mutually exclusive.")
    title = "standard-input" if source == "-" else Path(source).name
    output = output or Path(f"{Path(title).stem}-report.html")
    output_path = options.resolve_output_path(output, source)
    column_types = options.parse_column_types(columns, columns_file)
    text_options = TextOptions(charset, separator, decimal, header)
    with (
        SourceReader(source, BLOCK_SIZE, None, text_options)
        if unlabeled
        else LabeledSourceReader(source, BLOCK_SIZE, None, text_options, target)
    ) as reader:
        reader.check_columns_exist(options.parse_pairs(columns))
        max_rows = sample or min(MAX_ROWS, MAX_LEAF_INDICES // trees)
        max_cells = math.inf if sample else MAX_CELLS
        table, row_indices, _ = sample_rows(reader.blocks, max_rows, max_cells, seed)
    source_indices = [reader.get_source_index(row) for row in row_indices.tolist()]
    if reader.target is not None:
        with remap_error_rows(source_indices.__getitem__):
            _, encoder = Encoder(task=task).encode_labels(table.get_column(reader.target))
        if encoder.task == "regression":
            raise InvalidInputError(
                f"analyze reports only on classes, but {reader.target!r} is a regression target."
                " Use `streamforest features` or --unlabelled, or add --task classification."
            )
    analysis = analyze_table(table, reader.target, source_indices, column_types, trees, seed)
    analysis |= {"rows_read": reader.n_read, "rows_without_label": reader.n_skipped}
    with atomic_write(output_path) as file:
        file.write(render_report(title, analysis).encode(errors="replace"))
    if as_json:
        print(json.dumps({"report": str(output), **analysis}))
    else:
        print(f"{'Rows':<18}{analysis['rows']:>10,}")
        print(f"{'Out-of-bag error':<18}{analysis['oob_error']:>10.2%}")
        console.print(f"Wrote the report to {output}")
    print_warnings(analysis["warnings"])
