"""Summaries as Markdown."""

from collections.abc import Callable

from benchmarks.markdown import format_significant, format_table
from benchmarks.peers.streams import BUSINESS_METRICS
from benchmarks.peers.summaries import (
    BenchmarkTask,
    ContenderSummary,
    Summaries,
    list_contenders,
    select_by_metric,
)

SPEED_REFERENCES = ["river-arf", "river-amf", "moa-arf"]
# The label of a metric, the function that selects its best value, and its formatter.
METRIC_FORMATS = {
    "accuracy": ("accuracy, %", max, lambda value: f"{100 * value:.1f}"),
    "log_loss": ("log loss", min, "{:.3f}".format),
    "rmse": ("RMSE", min, lambda value: format_significant(value, 3)),
}


def format_report(summaries: Summaries) -> str:
    classification = select_by_metric(summaries, "accuracy")
    business = {
        task: entries for task, entries in classification.items() if task.stream in BUSINESS_METRICS
    }
    regression = select_by_metric(summaries, "rmse")
    coverage = select_by_metric(regression, "interval_coverage")
    sections = [
        _format_with_cpu("Business tables", business, BUSINESS_METRICS.__getitem__),
        _format_with_cpu("Regression", regression, lambda _: "rmse"),
        _format_coverage(coverage),
        _format_accuracy(classification),
        _format_comparison(classification, "Log loss", "log_loss"),
        _format_comparison(classification, "Calibration error", "calibration_error"),
        *(
            _format_speed(task, classification[task])
            for task in classification
            if task not in business
        ),
        _format_versions(summaries),
    ]
    return "\n\n".join(filter(None, sections))


def _format_with_cpu(title: str, summaries: Summaries, get_metric: Callable[[str], str]) -> str:
    """One metric per stream, which `get_metric` selects by the stream's name."""
    names, rows = list_contenders(summaries), []
    for task, entries in summaries.items():
        metric = get_metric(task.stream)
        label, select_best, format_value = METRIC_FORMATS[metric]
        values = {name: entry.get_mean(metric) for name, entry in entries.items()}
        cells = _format_cells(values, names, select_best, format_value)
        for index, name in enumerate(names):
            if name in entries and (cpu_seconds := entries[name].get_cpu_seconds()) is not None:
                cells[index] += f" ({cpu_seconds:,.1f})"
        rows.append([str(task), label, *cells])
    return format_table(f"{title} (CPU seconds in parentheses)", ["stream", "metric", *names], rows)


def _format_coverage(summaries: Summaries) -> str:
    names, rows = list_contenders(summaries), []
    for task, entries in summaries.items():
        cells = {
            name: f"{100 * e.get_mean('interval_coverage'):.1f}" for name, e in entries.items()
        }
        rows.append([str(task), *map(cells.get, names)])
    return format_table("Coverage of the 90% interval (%)", ["stream", *names], rows)


def _format_accuracy(summaries: Summaries) -> str:
    names, rows = list_contenders(summaries), []
    for task, entries in summaries.items():
        percent = {name: 100 * entry.get_mean("accuracy") for name, entry in entries.items()}
        peers = [percent[name] for name, entry in entries.items() if entry.is_peer]
        gain = f"{percent['auto'] - max(peers):+.1f}" if peers and "auto" in percent else ""
        baselines = next(iter(entries.values())).results[0]["baselines"]
        baseline_cells = [f"{100 * baselines[name]:.1f}" for name in ("majority", "last_label")]
        rows.append(
            [str(task), *_format_cells(percent, names, max, "{:.1f}".format), *baseline_cells, gain]
        )
    header = ["stream", *names, "majority", "last label", "auto less best peer"]
    return format_table("Accuracy (%)", header, rows)


def _format_comparison(summaries: Summaries, title: str, metric: str) -> str:
    names, rows = list_contenders(summaries), []
    for task, entries in summaries.items():
        values = {name: entry.get_mean(metric) for name, entry in entries.items()}
        rows.append([str(task), *_format_cells(values, names, min, "{:.3f}".format)])
    return format_table(f"{title} (lower is better)", ["stream", *names], rows)


def _format_cells(
    values: dict[str, float],
    names: list[str],
    select_best: Callable[..., float],
    format_value: Callable[[float], str],
) -> list[str]:
    """The best value is bold. A contender that did not run is blank."""
    cells = [format_value(values[name]) if name in values else "" for name in names]
    best_cell = format_value(select_best(values.values()))
    return [f"**{cell}**" if cell == best_cell else cell for cell in cells]


def _format_speed(task: BenchmarkTask, entries: dict[str, ContenderSummary]) -> str:
    references = {
        name: speed
        for name in SPEED_REFERENCES
        if name in entries and (speed := entries[name].get_best_speed())
    }
    rows = []
    for name in list_contenders({task: entries}):
        for threads, usage in entries[name].get_usage_by_threads().items():
            speed = entries[name].get_mean("rows") / usage["seconds"]
            measured = [f"{usage['cpu_seconds']:,.1f}", f"{usage['memory_growth'] / 1e6:,.0f}"]
            ratios = [f"{speed / reference:,.2f}" for reference in references.values()]
            rows.append([name, str(threads), f"{speed:,.0f}", *measured, *ratios])
    header = ["contender", "threads allowed", "rows/s", "CPU s", "memory growth, MB"]
    return format_table(f"Speed: {task}", header + [f"times {name}" for name in references], rows)


def _format_versions(summaries: Summaries) -> str:
    entries = [entry for entries in summaries.values() for entry in entries.values()]
    used = {pair for entry in entries for run in entry.results for pair in run["versions"].items()}
    return format_table("Versions", ["software", "version"], sorted(used))
