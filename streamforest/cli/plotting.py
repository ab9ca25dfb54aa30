"""The plot of `evaluate --plot`: the accuracy or, in regression, the error."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from typer import BadParameter

from streamforest.cli.output import RunResult, get_main_metric, list_baselines
from streamforest.streaming.metrics.accumulators import compute_history_span
from streamforest.utils.atomic_write import atomic_write

IMAGE_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "webp")
COLORS = (
    *("#1a8f57", "#2f74d0", "#e07b12", "#9557d1", "#d6456f", "#12a0b0", "#a08a14"),
    *("#7a4a2b", "#1d3461", "#e08fc0", "#8cc63f", "#c21807", "#222222"),
)
GRAY = "#75808a"
BASELINE_LINE_STYLES = ("-", ":")
METRIC_STYLES = {"accuracy": ("accuracy", ".1%"), "rmse": ("RMSE", ",.6g")}


def get_image_format(path: Path) -> str:
    if (suffix := path.suffix.lower().removeprefix(".")) not in IMAGE_FORMATS:
        raise BadParameter(f"--plot {str(path)!r} must end in .{', .'.join(IMAGE_FORMATS)}.")
    return suffix


def save_plot(results: Sequence[RunResult], title: str, path: Path, image_format: str) -> None:
    with atomic_write(path) as file:
        plot_history(results, title).savefig(file, format=image_format)


def plot_history(results: Sequence[RunResult], title: str) -> Figure:
    """Plot each kind's main metric, below one row of drift markers per kind."""
    metric = get_main_metric(results[0])
    metric_title, _ = METRIC_STYLES[metric]
    marker_height = 0.1 + 0.14 * len(results)
    figure = Figure((10, 4.4 + marker_height), dpi=150, layout="constrained")
    markers, curves = figure.subplots(2, sharex=True, height_ratios=[marker_height, 3.2])
    for index, result in enumerate(results):
        color = COLORS[index % len(COLORS)]
        _plot_curve(curves, result, color=color, zorder=3)
        drift_rows = [event["row"] for event in result["drift_events"]]
        markers.plot(drift_rows, [-index] * len(drift_rows), "v", color=color, markersize=5)
        if len(results) == 1:
            for row in drift_rows:
                curves.axvline(row, color=color, alpha=0.2, linewidth=0.8)
    history = results[0]["history"]
    for index, baseline in enumerate(list_baselines(results[0])):
        points = [{"row": point["row"], **list_baselines(point)[index]} for point in history]
        line_style = BASELINE_LINE_STYLES[index]
        _plot_curve(curves, {**baseline, "history": points}, color=GRAY, ls=line_style, lw=0.9)

    markers.set_title(f"Test-then-train {metric_title} on {title}", loc="left", parse_math=False)
    markers.set(ylim=(0.5 - len(results), 0.5), frame_on=False)
    markers.set_yticks(range(0, -len(results), -1), map(_format_drift, results), color=GRAY, size=8)
    markers.tick_params(length=0)
    row_count = max((point["row"] for point in results[0]["history"]), default=1)
    curves.set(xlim=(0, row_count), ylim=(0, 1.01 if metric == "accuracy" else None))
    window_rows = _get_smoothing_window(results[0]) * compute_history_span(row_count)
    curves.set(xlabel="rows", ylabel=f"{metric_title} on the last {window_rows:,} rows")
    curves.xaxis.set_major_formatter("{x:,.0f}")
    if metric == "accuracy":
        curves.yaxis.set_major_formatter(PercentFormatter(1))
    curves.spines[["top", "right"]].set_visible(False)
    curves.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=min(5, len(results) + 2), frameon=False)
    return figure


def _plot_curve(axes: Axes, result: RunResult, **style: Any) -> None:
    name, history, metric = result["kind"], result["history"], get_main_metric(result)
    overall, exponent = result[metric], 2 if metric == "rmse" else 1
    series = pl.Series([point[metric] for point in history], dtype=pl.Float64) ** exponent
    smoothed = series.rolling_mean(_get_smoothing_window(result), min_samples=1).clip(0)
    axes.plot(
        [point["row"] for point in history],
        smoothed.to_numpy() ** (1 / exponent),
        label=name if overall is None else f"{name} {overall:{METRIC_STYLES[metric][1]}}",
        marker="." if len(history) < 20 else "",
        **style,
    )


def _get_smoothing_window(result: RunResult) -> int:
    """History points per moving average. Unsmoothed curves are too noisy to compare."""
    return 1 + len(result["history"]) // 40


def _format_drift(result: RunResult) -> str:
    n_total, n_marked = result["drift_count"], len(result["drift_events"])
    return f"last {n_marked} of {n_total:,} drifts" if n_marked < n_total else f"drifts: {n_total}"
