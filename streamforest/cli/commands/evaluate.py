"""`streamforest evaluate`."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option, format_filename

from streamforest.cli import delay_options, options
from streamforest.cli.ordering.row_order import RowOrder
from streamforest.cli.output import (
    print_column_types,
    print_comparison,
    print_result,
    print_warnings,
    rank_score,
    show_progress,
)
from streamforest.errors import StreamForestError
from streamforest.schemas import Task

if TYPE_CHECKING:
    from streamforest.cli.ordering.ordered_reader import OrderedSourceReader
    from streamforest.models.warmup import Workload
    from streamforest.streaming.prequential import Evaluation
    from streamforest.streaming.stream import StreamingModel

KIND_HELP = "The model kind. To compare several, repeat the option or use commas: auto,mdf,pdsrf."


def evaluate_models(
    source: options.Source,
    kinds: Annotated[
        list[str] | None, Option("--kind", metavar="KIND", help=KIND_HELP, show_default="auto")
    ] = None,
    task: options.TaskOption = None,
    params: options.Params = None,
    columns: options.Columns = None,
    columns_file: options.ColumnsFile = None,
    target: options.Target = None,
    weight: options.Weight = None,
    block: options.Block = 500,
    limit: options.Limit = None,
    shuffle: options.Shuffle = False,
    order_by: options.OrderBy = None,
    keep_order: options.KeepOrder = False,
    delay: delay_options.Delays = None,
    label_policy: delay_options.LabelPolicy = None,
    seed: options.Seed = 0,
    threads: Annotated[int | None, Option(min=1, show_default="one per core")] = None,
    charset: options.Charset = "utf-8",
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
    save: Annotated[
        Path | None, Option(dir_okay=False, help="Write the model here, for import or predict.")
    ] = None,
    plot: Annotated[
        Path | None,
        Option(dir_okay=False, help="Plot the accuracy or error, as .png, .svg or .pdf."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Run a prequential (test-then-train) evaluation on a source, in this process."""
    from streamforest.cli.ordering.ordered_reader import OrderedSourceReader
    from streamforest.data import TextOptions
    from streamforest.storage.model_file import save_model
    from streamforest.streaming.prequential import Evaluation, run_evaluations
    from streamforest.streaming.stream import StreamingModel, warm_up
    from streamforest.streaming.warning_summary import deduplicate_warnings

    order = RowOrder(seed if shuffle else None, order_by, keep_order)
    delays = delay_options.parse_label_delays(delay, label_policy)
    kinds = list(dict.fromkeys(re.findall(r"[^,\s]+", ",".join(kinds or [])) or ["auto"]))
    if save and len(kinds) > 1:
        raise BadParameter(f"--save writes one model, but --kind names {len(kinds)}.")
    save = save and options.resolve_output_path(save, source)
    save_plot = plot and _prepare_plot(plot, source, save)
    kind_params = _group_params_by_kind(options.parse_params(params), kinds)
    types = options.parse_column_types(columns, columns_file)
    models = [StreamingModel(kind, kind_params[kind], types, seed, threads, task) for kind in kinds]
    text_options = TextOptions(charset, separator, decimal, header)
    with OrderedSourceReader(
        source, block, limit, text_options, target, weight, order, types
    ) as reader:
        reader.check_columns_exist(options.parse_pairs(columns))
        evaluations = [Evaluation(model, reader.target, delays, weight) for model in models]
        used_kinds = {kind for model in models for kind in _iter_kinds(model.describe())}
        warm_up(used_kinds, *_infer_workload(models[0], reader))
        with show_progress(reader.total_rows) as update_progress:
            for row_count in run_evaluations(evaluations, reader.blocks):
                scores = (evaluation.metrics.get_score() for evaluation in evaluations)
                update_progress(row_count, min(scores, key=rank_score))
    results: list[dict[str, Any]] = [
        _build_result(evaluation, reader) | {"kind": kind, "seed": seed}
        for kind, evaluation in zip(kinds, evaluations, strict=True)
    ]
    warnings = deduplicate_warnings(warning for result in results for warning in result["warnings"])
    if not as_json:
        print_column_types(models[0].encoder.column_types)
    if save:
        save_model(models[0], save)
    if len(results) > 1:
        print_comparison(results, warnings, as_json)
    else:
        print_result(results[0], as_json)
    print_warnings(warnings)
    if save_plot:
        save_plot(results)


def _infer_workload(
    model: StreamingModel, reader: OrderedSourceReader
) -> tuple[list[Task], Workload]:
    """Only to choose which kernels to compile. The evaluation reports invalid rows."""
    from streamforest.data import split_target
    from streamforest.models.warmup import Workload

    try:
        features, labels, _ = split_target(reader.first_block, reader.target, reader.weight)
        batch, encoder = model.encoder.encode_labeled(features, labels)
    except StreamForestError:
        return [], Workload()
    has_categories, has_tokens = bool(batch.categorical.any()), batch.rows.tokens is not None
    return [encoder.task], Workload(has_categories, has_tokens, queries=False)


def _build_result(evaluation: Evaluation, reader: OrderedSourceReader) -> dict[str, Any]:
    report, seconds = evaluation.build_report(), reader.open_seconds + evaluation.seconds
    return {
        "rows": evaluation.row_count,
        "rows_without_label": reader.n_skipped,
        "seconds": seconds,
        "rows_per_second": evaluation.row_count / seconds,
        **report,
        "warnings": reader.build_warnings() + report["warnings"],
    }


def _iter_kinds(description: Mapping[str, Any]) -> Iterator[str]:
    """Yield a model's kind and, recursively, those of its members and referee."""
    yield description["kind"]
    params = description["params"]
    for member in filter(None, [*params.get("members", []), params.get("referee")]):
        yield from _iter_kinds(member)


def _group_params_by_kind(params: dict[str, Any], kinds: list[str]) -> dict[str, dict[str, Any]]:
    """NAME applies to every kind; KIND.NAME overrides it for one."""
    shared = {name: value for name, value in params.items() if "." not in name}
    by_kind = {kind: dict(shared) for kind in kinds}
    for key in sorted(params.keys() - shared.keys()):
        kind, _, name = key.partition(".")
        if kind not in by_kind:
            raise BadParameter(f"--param {key} is for {kind!r}, which is not a --kind of this run.")
        by_kind[kind][name] = params[key]
    return by_kind


def _prepare_plot(path: Path, source: str, model_path: Path | None) -> Callable[[list[Any]], None]:
    """Validate `path` before the evaluation, and return a function that saves the plot."""
    from streamforest.cli.plotting import get_image_format, save_plot

    image_format, resolved = get_image_format(path), options.resolve_output_path(path, source)
    if resolved == model_path:
        raise BadParameter(f"--plot and --save name the same file: {str(path)!r}.")
    title = "standard input" if source == "-" else format_filename(source, shorten=True)
    return partial(save_plot, title=title, path=resolved, image_format=image_format)
