"""Plots accuracy on every task, and accuracy against speed on the longest task."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FixedLocator, NullFormatter

from benchmarks.peers.summaries import BenchmarkTask, ContenderSummary, Summaries, list_contenders

STREAMFOREST_COLOR, PEER_COLOR = "#1b7f4b", "#77808a"
MARKERS = "osD^v<>PX*hp"


def save_plot(summaries: Summaries, path: Path) -> None:
    timed = [t for t in summaries if any(e.get_best_speed() for e in summaries[t].values())]
    figure = Figure((12 if timed else 7, 3 + 0.2 * len(summaries)), dpi=130, layout="constrained")
    all_axes = figure.subplots(1, 2 if timed else 1, squeeze=False)[0]
    names = list_contenders(summaries)
    markers = {name: MARKERS[index % len(MARKERS)] for index, name in enumerate(names)}
    _plot_accuracies(all_axes[0], summaries, markers)
    if timed:
        task = max(timed, key=lambda t: max(e.get_mean("rows") for e in summaries[t].values()))
        _plot_accuracy_against_speed(all_axes[1], task, summaries[task], markers)
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=7 if timed else 4, frameon=False)
    figure.savefig(path)


def _get_style(name: str, entry: ContenderSummary, markers: dict[str, str]) -> dict[str, object]:
    color = PEER_COLOR if entry.is_peer else STREAMFOREST_COLOR
    face_color = color if name == "auto" else "none"
    return {"marker": markers[name], "color": color, "markerfacecolor": face_color, "linestyle": ""}


def _plot_accuracies(axes: Axes, summaries: Summaries, markers: dict[str, str]) -> None:
    references = [_get_reference_accuracy(entries) for entries in summaries.values()]
    for name in markers:
        by_row = {i: task[name] for i, task in enumerate(summaries.values()) if name in task}
        points = [100 * (entry.get_mean("accuracy") - references[i]) for i, entry in by_row.items()]
        style = _get_style(name, by_row[min(by_row)], markers)
        axes.plot(points, list(by_row), label=name, **style)
    axes.set_yticks(range(len(summaries)), map(str, summaries))
    axes.invert_yaxis()
    axes.axvline(0, color=PEER_COLOR, linewidth=0.8)
    axes.set_xscale("symlog", linthresh=5, linscale=1.5)
    axes.xaxis.set_major_locator(FixedLocator([-40, -20, -10, -5, -2, 0, 2, 5, 10, 20, 40]))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(title="Test-then-train accuracy", xlabel="points ahead of the best peer")


def _get_reference_accuracy(entries: dict[str, ContenderSummary]) -> float:
    peers = [entry for entry in entries.values() if entry.is_peer]
    return max(entry.get_mean("accuracy") for entry in peers or entries.values())


def _plot_accuracy_against_speed(
    axes: Axes, task: BenchmarkTask, entries: dict[str, ContenderSummary], markers: dict[str, str]
) -> None:
    for name, entry in entries.items():
        if speed := entry.get_best_speed():
            point = speed, 100 * entry.get_mean("accuracy")
            axes.plot(*point, **_get_style(name, entry, markers))
            offset = (0, -13) if name == "mondrian" else (0, 7)  # avoids overlapping pdsrf
            axes.annotate(name, point, offset, textcoords="offset points", ha="center", size=8)
    axes.set(title=str(task), xscale="log", xlabel="rows a second", ylabel="accuracy, %")
    axes.margins(0.12)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_formatter(NullFormatter())
