"""`streamforest features`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from streamforest.cli import options
from streamforest.cli.output import console, print_warnings
from streamforest.errors import InvalidInputError, remap_error_rows
from streamforest.schemas import InputWarning
from streamforest.streaming.inspection.methods import RankingMethod, SelectionMethod
from streamforest.utils.atomic_write import atomic_write

MAX_ROWS = 50_000
MAX_CELLS = 5_000_000
SELECT_HELP = "Also select columns: by score, by greedy search with a forest, or by its splits."


def rank_features(
    source: options.Source,
    method: Annotated[RankingMethod, Option(help="The scoring method.")] = "mutual_information",
    select: Annotated[
        SelectionMethod | None,
        Option(help=SELECT_HELP, show_default="filter, with --keep or --output"),
    ] = None,
    keep: Annotated[
        int | None, Option(min=1, help="The number of columns to select.", show_default="automatic")
    ] = None,
    output: Annotated[
        Path | None,
        Option(dir_okay=False, help="Write the selection here, for --columns or PUT /models/NAME."),
    ] = None,
    columns: options.Columns = None,
    columns_file: options.ColumnsFile = None,
    target: options.Target = None,
    task: options.TaskOption = None,
    limit: options.Limit = None,
    charset: options.Charset = "utf-8",
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
    as_json: options.AsJson = False,
) -> None:
    """Rank a source's columns by relevance to the label, and optionally select a subset."""
    from streamforest.cli.sampling import BLOCK_SIZE, sample_rows
    from streamforest.cli.source_reader import LabeledSourceReader
    from streamforest.data import TextOptions
    from streamforest.streaming.inspection.feature_ranking import build_ranking, score_columns
    from streamforest.streaming.inspection.feature_selection import select_columns
    from streamforest.streaming.inspection.ranking_dataset import encode_ranking_dataset
    from streamforest.streaming.warning_summary import WarningSummary

    output = output and options.resolve_output_path(output, source)
    column_types = options.parse_column_types(columns, columns_file)
    text_options = TextOptions(charset, separator, decimal, header)
    with LabeledSourceReader(source, BLOCK_SIZE, limit, text_options, target) as reader:
        reader.check_columns_exist(options.parse_pairs(columns))
        sample = sample_rows(reader.blocks, MAX_ROWS, MAX_CELLS)
        with remap_error_rows(sample.row_indices.item):
            found: list[InputWarning] = []
            dataset, encoder = encode_ranking_dataset(
                sample.table, reader.target, column_types, found, task
            )
    (summary := WarningSummary()).add(found)
    warnings = summary.to_list()
    if not dataset.n_columns:
        raise InvalidInputError("There is no column to rank: each is empty or ignored.")
    result: dict[str, Any] = {"method": method, "rows": len(dataset.labels), "warnings": warnings}
    result["features"] = build_ranking(encoder, score=score_columns(dataset, method))
    if select or keep or output:
        names = list(encoder.features_by_column)
        selected = [names[i] for i in select_columns(dataset, select or "filter", method, keep)]
        column_types |= dict.fromkeys(encoder.column_types.keys() - set(selected), "ignore")
        result |= {"selected": selected, "columns": dict(sorted(column_types.items()))}
    if output:
        with atomic_write(output) as file:
            file.write(json.dumps({"columns": result["columns"]}, indent=2).encode() + b"\n")
    if as_json:
        print(json.dumps(result))
    else:
        _print_ranking(result)
    print_warnings(warnings)


def _print_ranking(result: dict[str, Any]) -> None:
    entries, selected = result["features"], set(result.get("selected", []))
    names = [entry["column"] for entry in entries]
    escaped_names = [name if name.isprintable() else ascii(name) for name in names]
    width = max(map(len, ["Column", *escaped_names]))
    title = result["method"].replace("_", " ").capitalize()
    print(f"{'Column':<{width}}  {'Type':<12}  {title:>7}", flush=True)
    for name, entry in zip(escaped_names, entries, strict=True):
        score = f"{entry['score']:>{max(7, len(title))}.4f}"
        marker = "  selected" if entry["column"] in selected else ""
        print(f"{name:<{width}}  {entry['type']:<12}  {score}{marker}", flush=True)
    summary = f"Ranked {len(entries):,} columns on {result['rows']:,} rows"
    console.print(summary + (f", and selected {len(selected):,}." if selected else "."))
