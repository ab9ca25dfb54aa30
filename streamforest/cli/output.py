"""Console output: results on stdout; progress, client logs and errors on stderr."""

import json
import logging
import math
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich.console import Console

from streamforest.errors import Remedy, StreamForestError

if TYPE_CHECKING:
    from streamforest.client import Client
    from streamforest.schemas import InputWarning

type RunResult = Mapping[str, Any]
type Score = tuple[str, float | None]  # the name of a metric, and its value

MAX_LISTED_NUMBER_COLUMNS = 10
BASELINE_TITLES = {
    "majority": "majority class",
    "last_label": "last label",
    "mean": "running mean",
    "last_value": "last value",
}
COUNT_FORMATS = {
    "rows": ("Rows", ","),
    "rows_scored": ("Rows scored", ","),
    "rows_learned": ("Rows learned", ","),
    "rows_predicted": ("Rows predicted", ","),
    "labels": ("Labels", ","),
}
METRIC_FORMATS = {
    "accuracy": ("Accuracy", ".2%"),
    "rmse": ("RMSE", ">10,.6g"),
    "mae": ("MAE", ">10,.6g"),
    "r2": ("R2", ".3f"),
    "interval_coverage": ("Interval coverage", ".1%"),
    "kappa": ("Kappa", ".3f"),
    "log_loss": ("Log loss", ".3f"),
    "calibration_error": ("Calibration error", ".3f"),
    "drift_count": ("Drift events", ","),
    "rows_per_second": ("Rows per second", ",.0f"),
}

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_result(result: RunResult, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
        return
    for name, (title, spec) in (COUNT_FORMATS | METRIC_FORMATS).items():
        lines = [(title, result.get(name))]
        if name != "r2":
            lines += [(f"  {row['kind']}", row.get(name)) for row in list_baselines(result)]
        for text, value in lines:
            if value is not None:
                print(f"{text:<18}{format(value, spec):>10}", flush=True)
    _warn_if_unscored(result)


def list_baselines(result: RunResult) -> list[RunResult]:
    """Return each baseline's title as `kind`, with its metrics by name."""
    return [
        {"kind": BASELINE_TITLES[name]}
        | (value if isinstance(value, dict) else {"accuracy": value})
        for name, value in result.get("baselines", {}).items()
    ]


def get_main_metric(result: RunResult) -> str:
    return "rmse" if "rmse" in result else "accuracy"


def rank_score(score: Score) -> float:
    """A sort key that puts the best score first, and an undefined one last."""
    name, value = score
    return math.inf if value is None else -value if name == "accuracy" else value


def print_comparison(
    results: Sequence[RunResult], warnings: Sequence[InputWarning], as_json: bool
) -> None:
    """Print a table with the best kind first. JSON repeats its metrics at the top level."""
    metric = get_main_metric(results[0])
    ranked = sorted(results, key=lambda result: rank_score((metric, result[metric])))
    best = ranked[0]
    if as_json:
        summary = {name: best[name] for name in ("rows", "kind", metric, "rows_per_second")}
        print(json.dumps({**summary, "warnings": warnings, "results": results}))
        return
    columns = {name: spec for name, spec in METRIC_FORMATS.items() if name in best}
    ranked += list_baselines(best)
    width = max(len(row["kind"]) for row in ranked)
    print(f"{best['rows']:,} rows\n")
    titles = {
        name: title.rjust(max(6, len(format(0, spec)))) for name, (title, spec) in columns.items()
    }
    print("Kind".ljust(width), *titles.values(), sep="  ")
    for row in ranked:
        cells = (
            ("" if row.get(name) is None else format(row[name], spec)).rjust(len(titles[name]))
            for name, (_, spec) in columns.items()
        )
        print("  ".join([row["kind"].ljust(width), *cells]).rstrip(), flush=True)
    _warn_if_unscored(best)


def _warn_if_unscored(result: RunResult) -> None:
    if (metric := get_main_metric(result)) not in result or not result["rows"]:
        return
    if result[metric] is None and "rows_learned" in result:  # the labels were delayed
        console.print(
            "No row was scored: the model learned nothing before the last row."
            " Use a shorter --delay, or --label-policy for labels that never arrive."
        )
    elif result[metric] is None:
        console.print("No row was scored: all preceded the first label. Use a smaller --block.")


def print_column_types(column_types: Mapping[str, str]) -> None:
    """List columns by type, to expose wrong inference such as a postal code read as a number."""
    for column_type in dict.fromkeys(column_types.values()):
        names = [repr(name) for name in column_types if column_types[name] == column_type]
        if column_type == "number" and len(names) > (limit := MAX_LISTED_NUMBER_COLUMNS):
            names[limit - 1 :] = [f"and {len(names) - limit + 1:,} more"]
        console.print(f"Read as {column_type}: {', '.join(names)}")


def print_warnings(warnings: Iterable[InputWarning]) -> None:
    """A summed warning's `detail` describes only its first block, so the total precedes it."""
    for warning in warnings:
        column = "" if warning["column"] is None else f" in column {warning['column']!r}"
        console.print(f"Warning{column} ({warning['count']:,} in total): {warning['detail']}")


def print_rejects(event_count: int, *destinations: object) -> None:
    if event_count:
        names = " and ".join(repr(str(name)) for name in destinations if name)
        console.print(f"Invalid events: {event_count:,}. They are in {names}, with the reasons.")


def format_error(error: StreamForestError | OSError) -> str:
    if isinstance(error, OSError):
        filename = f": {error.filename}" if error.filename else ""
        return f"Error: {error.strerror or error}{filename}"
    location = [] if error.row is None else [f"data row {error.row + 1:,}"]
    if error.column is not None and repr(error.column) not in error.detail:
        location.append(f"column {error.column!r}")
    message = f"Error{' in ' if location else ''}{', '.join(location)}: {error.detail}"
    return f"{message}\n{_format_remedy(error.remedy)}" if error.remedy else message


def _format_remedy(remedy: Remedy) -> str:
    match remedy.action:
        case "declare_type":
            choices = (f"--column {_quote_argument(f'{remedy.name}={v}')}" for v in remedy.values)
            return f"Correct the data, or declare the type: {' or '.join(choices)}"
        case "set_option" if remedy.name == "header":
            choices = ("--header" if value == "true" else "--no-header" for value in remedy.values)
            return f"Add the option {' or '.join(choices)}"
        case "set_option" | "declare_task":
            choices = (f"--{remedy.name} {_quote_argument(value)}" for value in remedy.values)
            return f"Add the option {' or '.join(choices)}"
        case "resume_learning":
            return """Resume it: curl -X PATCH URL/models/NAME --json '{"paused": false}'"""
        case "learn_rows" | "create_model":
            return "Train it first: streamforest replay SOURCE --model NAME"


def _quote_argument(text: str) -> str:
    """Quote for the shell. Control characters, such as a tab separator, use `$'...'` escapes."""
    if text.isprintable():
        return shlex.quote(text)
    return "$'" + text.encode("unicode_escape").decode().replace("'", r"\'") + "'"


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(record.getMessage())


_CONSOLE_HANDLER = _ConsoleHandler()


def create_client(url: str, model: str) -> Client:
    """Create a client whose retries, like the connectors' messages, are logged to the console."""
    from streamforest.client import Client

    for logger in map(logging.getLogger, ("streamforest.client", "streamforest.connectors")):
        logger.setLevel(logging.INFO)
        logger.addHandler(_CONSOLE_HANDLER)
        logger.propagate = False
    return Client(url, model=model)


@contextmanager
def show_progress(
    total_rows: int | None, enabled: bool = True
) -> Iterator[Callable[[int, Score | None], None]]:
    """Show a progress bar if stderr is a terminal. Yields `update(n_rows, score)`."""
    if not (enabled and console.is_terminal):
        yield lambda n_rows, score: None
        return

    from rich.progress import BarColumn, Progress, TimeRemainingColumn

    columns = ("{task.completed:,} rows", BarColumn(), "{task.description}", TimeRemainingColumn())
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=4
    ) as progress:
        task = progress.add_task("", total=total_rows)

        def update(n_rows: int, score: Score | None) -> None:
            description = ""
            if score and score[1] is not None:
                title, spec = METRIC_FORMATS[score[0]]
                description = f"{title} {score[1]:{spec}}"
            progress.update(task, completed=n_rows, description=description)

        yield update
