"""Options shared by several commands, and their parsers."""

import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from streamforest.errors import InvalidInputError
from streamforest.schemas import Task
from streamforest.utils.atomic_write import resolve_regular_file

DEFAULT_URL = "http://127.0.0.1:8000"

Source = Annotated[
    str,
    Argument(
        help="A CSV, TSV, JSON, NDJSON, ARFF, Parquet, Arrow or Excel file; `covertype`; or `-`."
    ),
]
Target = Annotated[
    str | None, Option(metavar="COLUMN", help="The label column.", show_default="the last")
]
TaskOption = Annotated[
    Task | None, Option("--task", help="The kind of target.", show_default="inferred from labels")
]
Weight = Annotated[str | None, Option(metavar="COLUMN", help="The sample weight column.")]
Block = Annotated[int, Option(metavar="ROWS", min=1, help="Rows per test-then-train block.")]
Limit = Annotated[int | None, Option(metavar="ROWS", min=1, help="Stop after this many rows.")]
Rate = Annotated[int, Option(metavar="ROWS", min=0, help="Maximum rows per second; 0: unlimited.")]
Seed = Annotated[int, Option(min=0, help="The random seed.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]

_order_option = partial(Option, rich_help_panel="Row order")
Shuffle = Annotated[
    bool, _order_option("--shuffle", help="Learn the rows in a random order, set by --seed.")
]
OrderBy = Annotated[
    str | None, _order_option(metavar="COLUMN", help="Learn the rows in this column's order.")
]
KeepOrder = Annotated[
    bool, _order_option("--keep-order", help="Accept a source that is sorted by class.")
]

_text_option = partial(Option, rich_help_panel="Text files", show_default="detected")
Charset = Annotated[str, _text_option(help="The character encoding.", show_default=True)]
Separator = Annotated[str | None, _text_option(help="The field delimiter.")]
Decimal = Annotated[str | None, _text_option(help="The decimal mark: . or ,")]
Header = Annotated[bool | None, _text_option(help="Whether the first row holds column names.")]

Params = Annotated[
    list[str] | None, Option("--param", metavar="NAME=VALUE", help="A model parameter. Repeatable.")
]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="NAME=TYPE", help="As in zip=category or id=ignore. Repeatable."),
]
ColumnsFile = Annotated[
    Path | None,
    Option(
        "--columns",
        metavar="FILE",
        dir_okay=False,
        help="Column types, as written by `streamforest features --output`. --column overrides.",
    ),
]

Url = Annotated[
    str, Option(envvar="STREAMFOREST_URL", help="The service. Set its key in STREAMFOREST_API_KEY.")
]
Kind = Annotated[
    str | None, Option(help="The model kind, such as pdsrf or stacking.", show_default="auto")
]
ModelSeed = Annotated[int | None, Option(min=0, help="The random seed.", show_default="random")]
FlushSeconds = Annotated[
    float,
    Option(
        metavar="SECONDS", min=0.1, max=3600, help="How long a live row may wait for its block."
    ),
]
Rejects = Annotated[
    Path | None,
    Option("--rejects", metavar="FILE", help="Append invalid events here as NDJSON, and continue."),
]
ModelName = Annotated[str, Option("--model", metavar="NAME", help="The served model's name.")]


def parse_pairs(arguments: Iterable[str] | None) -> dict[str, str]:
    pairs = {}
    for argument in arguments or []:
        name, _, value = argument.rpartition("=")
        if not name:
            raise BadParameter(f"Expected NAME=VALUE, got {argument!r}.")
        pairs[name] = value
    return pairs


def parse_column_types(arguments: Iterable[str] | None, path: Path | None) -> dict[str, str]:
    try:
        types = json.loads(path.read_bytes())["columns"] if path else {}
    except ValueError, KeyError, TypeError, RecursionError:
        types = None
    if not (isinstance(types, dict) and all(isinstance(value, str) for value in types.values())):
        raise BadParameter('--columns takes a JSON file like {"columns": {"id": "ignore"}}.')
    return types | parse_pairs(arguments)


def parse_params(arguments: Iterable[str] | None) -> dict[str, Any]:
    return {name: _parse_json_or_string(value) for name, value in parse_pairs(arguments).items()}


def build_model_config(
    kind: str | None,
    params: Iterable[str] | None,
    types: dict[str, str],
    seed: int | None,
    task: Task | None,
) -> dict[str, Any]:
    """Return the arguments of `Client.create` that the command line sets."""
    config = {"kind": kind, "params": parse_params(params) or None, "columns": types or None}
    return {
        name: value
        for name, value in (config | {"seed": seed, "task": task}).items()
        if value is not None
    }


def _parse_json_or_string(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=str)
    except ValueError:
        return text


def resolve_output_path(path: Path, *inputs: str | Path | None) -> Path:
    """Follow symbolic links and validate `path`, so that a command fails before doing its work."""
    try:
        resolved = resolve_regular_file(path)
    except InvalidInputError as error:
        raise BadParameter(error.detail) from None
    if not resolved.parent.is_dir():
        raise BadParameter(f"The output directory {str(resolved.parent)!r} does not exist.")
    if resolved in (Path(input_path).resolve() for input_path in inputs if input_path):
        raise BadParameter(f"Writing to {str(path)!r} would overwrite the input.")
    return resolved
