"""The Prometheus metrics of monitoring without labels."""

import asyncio
import heapq
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from streamforest.errors import StreamForestError
from streamforest.schemas import InputAlertType, InputsResponse, ModelSummary
from streamforest.serving.service import ModelService

log = logging.getLogger(__name__)

MAX_COLUMN_SERIES = 50  # For each model and metric. A model may have thousands of columns.
REFRESH_TIMEOUT_SECONDS = 2
# The key in `ColumnInputs`: its help text.
COLUMN_GAUGES = {
    "missing_rate": "The share of recently predicted rows that lack the column.",
    "unseen_rate": "The share of its predicted values that are not in the learned rows.",
    "shift": "The distance between its predicted and learned values, 0 to 1.",
}


class InputReportCache:
    """A busy model keeps its previous report, so that it neither delays a scrape nor flaps."""

    def __init__(self, service: ModelService) -> None:
        self._service = service
        self._reports: dict[str, InputsResponse] = {}
        self._refreshes: dict[str, asyncio.Task[None]] = {}

    async def refresh_reports(self, summaries: Sequence[ModelSummary]) -> dict[str, InputsResponse]:
        names = [summary["name"] for summary in summaries if summary["status"] == "ready"]
        for name in names:
            if name not in self._refreshes:
                self._refreshes[name] = asyncio.create_task(self._refresh_report(name))
        if self._refreshes:
            await asyncio.wait(self._refreshes.values(), timeout=REFRESH_TIMEOUT_SECONDS)
        self._reports = {name: self._reports[name] for name in names if name in self._reports}
        return dict(self._reports)

    async def _refresh_report(self, name: str) -> None:
        try:
            self._reports[name] = await self._service.get_inputs(name)
        except StreamForestError:
            pass  # It was deleted or became unavailable, which the next scrape shows.
        except Exception:
            log.exception("The inputs of model %r could not be compared.", name)
        finally:
            del self._refreshes[name]


def collect_input_gauges(reports: Mapping[str, InputsResponse]) -> Iterator[Metric]:
    rows = _create_gauge("input_rows", "Recently predicted rows that are monitored.")
    shift = _create_gauge("prediction_shift", "Of the distribution of predictions, 0 to 1.")
    counts = _create_gauge("input_alerts", "The number of columns with an alert.", "type")
    alerts = _create_gauge("input_alert", "1 while the column has an alert.", "column", "type")
    for model, report in reports.items():
        rows.add_metric([model], report["rows"])
        if (value := report["predictions"]["shift"]) is not None:
            shift.add_metric([model], value)
        count_by_type = Counter(alert["type"] for alert in report["alerts"])
        for alert_type in get_args(InputAlertType):
            counts.add_metric([model, alert_type], count_by_type[alert_type])
        for alert in report["alerts"][:MAX_COLUMN_SERIES]:
            alerts.add_metric([model, alert["column"], alert["type"]], 1)
    yield from (rows, shift, counts, alerts)
    for key, help_text in COLUMN_GAUGES.items():
        gauge = _create_gauge(f"input_{key}", help_text, "column")
        for model, report in reports.items():
            for name, column in _select_columns(report).items():
                gauge.add_metric([model, name], column[key])
        yield gauge


def _select_columns(report: InputsResponse) -> dict[str, Mapping[str, Any]]:
    """Those with alerts, then the first. Ranking by value would add series on every scrape."""
    alerting, columns = {alert["column"] for alert in report["alerts"]}, report["columns"]
    names = heapq.nsmallest(MAX_COLUMN_SERIES, columns, key=lambda name: name not in alerting)
    return {name: columns[name] for name in names}


def _create_gauge(name: str, help_text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"streamforest_{name}", help_text, labels=["model", *labels])
