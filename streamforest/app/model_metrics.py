"""The Prometheus metrics that describe each model's state."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from streamforest.app.input_metrics import collect_input_gauges
from streamforest.app.responses import format_label
from streamforest.schemas import InputsResponse

MAX_CLASS_SERIES = 50  # For each model and metric. A model may have 1,000 classes.

# Metric name: the key in `ModelSummary`, and its help text.
MODEL_GAUGES = {
    "rows_seen": ("rows_seen", "Rows learned since the model was created."),
    "recent_accuracy": ("recent_accuracy", "Over the last 1,000 rows, 0 to 1."),
    "recent_mae": ("recent_mae", "The mean absolute error over the last 1,000 rows."),
    "recent_rmse": ("recent_rmse", "The root mean squared error over the last 1,000 rows."),
    "recent_interval_coverage": ("recent_interval_coverage", "Of the 90% intervals, 0 to 1."),
    "memory_bytes": ("memory_bytes", "Model, pending rows and idempotency keys."),
    "memory_budget_bytes": ("budget_bytes", "Budget of the model alone."),
    "queue_depth": ("queue_depth", "Requests that are queued or running."),
    "label_coverage": ("label_coverage", "The share of predictions with ids that got a label."),
    "pending_ids": ("pending_ids", "Predicted rows that wait for a label."),
    "deferred_ids": ("deferred_ids", "Labeled rows that wait for earlier rows' labels."),
    "expired_ids": ("expired_ids", "Predicted rows that expired without a label."),
}
# The key in `ClassSummary`: its help text.
CLASS_GAUGES = {
    "precision": "Of the class, over recent rows.",
    "recall": "Of the class, over recent rows.",
    "predicted_share": "The share of recent rows that were predicted as the class.",
}
# Metric name: the key in `Source`, and its help text.
SOURCE_GAUGES = {
    "offset": ("offset", "The stored offset of the source."),
    "updated_timestamp_seconds": ("updated_at", "When the offset was last written."),
}
# The key in `Comparison`: its help text.
CHALLENGER_GAUGES = {
    "rows": "The number of recent rows on which it is compared with its champion.",
    "lag_writes": "The champion's writes that it has yet to read.",
    "skipped_writes": "The champion's writes that it was too far behind to get.",
    "skipped_rows": "The champion's rows that it refused.",
}
# Metric name: the key in `LossComparison`, and its help text.
LOSS_GAUGES = {
    "loss_difference": ("difference", "Its mean loss minus its champion's, on the same rows."),
    "p_value": ("p_value", "Of the difference in loss."),
}


@dataclass
class MetricsCollector(Collector):
    """One scrape: gauges from the models' summaries, then the metrics in `registry`."""

    summaries: Sequence[Mapping[str, Any]]
    registry: CollectorRegistry
    input_reports: Mapping[str, InputsResponse] = field(default_factory=dict)

    def collect(self) -> Iterator[Metric]:
        yield from self._collect_model_gauges()
        yield from self._collect_class_gauges()
        yield from self._collect_source_gauges()
        yield from self._collect_challenger_gauges()
        yield from collect_input_gauges(self.input_reports)
        yield from self.registry.collect()

    def _collect_model_gauges(self) -> Iterator[Metric]:
        up = GaugeMetricFamily("streamforest_model_up", "1 if it is available.", labels=["model"])
        for summary in self.summaries:
            up.add_metric([summary["name"]], float(summary["status"] == "ready"))
        yield up
        for name, (key, help_text) in MODEL_GAUGES.items():
            gauge = GaugeMetricFamily(f"streamforest_{name}", help_text, labels=["model"])
            for summary in self.summaries:
                if summary.get(key) is not None:
                    gauge.add_metric([summary["name"]], summary[key])
            yield gauge

    def _collect_class_gauges(self) -> Iterator[Metric]:
        series = {
            (summary["name"], format_label(entry["label"])): entry
            for summary in self.summaries
            for entry in (summary.get("per_class") or [])[:MAX_CLASS_SERIES]
        }
        for key, help_text in CLASS_GAUGES.items():
            name = f"streamforest_class_{key}"
            gauge = GaugeMetricFamily(name, help_text, labels=["model", "class"])
            for labels, entry in series.items():
                if entry[key] is not None:
                    gauge.add_metric(labels, entry[key])
            yield gauge

    def _collect_source_gauges(self) -> Iterator[Metric]:
        for name, (key, help_text) in SOURCE_GAUGES.items():
            name = f"streamforest_source_{name}"
            gauge = GaugeMetricFamily(name, help_text, labels=["model", "source"])
            for summary in self.summaries:
                for source in summary.get("sources") or ():
                    if source[key] is not None:
                        gauge.add_metric([summary["name"], source["name"]], source[key])
            yield gauge

    def _collect_challenger_gauges(self) -> Iterator[Metric]:
        comparisons = {s["name"]: s["comparison"] for s in self.summaries if s.get("comparison")}
        labels = ["model", "champion"]
        for key, help_text in CHALLENGER_GAUGES.items():
            gauge = GaugeMetricFamily(f"streamforest_challenger_{key}", help_text, labels=labels)
            for model, comparison in comparisons.items():
                gauge.add_metric([model, comparison["champion"]], comparison[key])
            yield gauge
        for name, (key, help_text) in LOSS_GAUGES.items():
            name = f"streamforest_challenger_{name}"
            gauge = GaugeMetricFamily(name, help_text, labels=[*labels, "loss"])
            for model, comparison in comparisons.items():
                for loss, values in comparison["losses"].items():
                    if values[key] is not None:
                        gauge.add_metric([model, comparison["champion"], loss], values[key])
            yield gauge
