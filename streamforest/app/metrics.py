"""Request metrics, for `/traffic` and for Prometheus. They are kept in memory only."""

import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Literal

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.registry import Collector

from streamforest.app.input_metrics import InputReportCache
from streamforest.app.model_metrics import MetricsCollector
from streamforest.schemas import LatencyStats, ModelSummary, TrafficResponse
from streamforest.serving.service import ModelService

RATE_WINDOW_SECONDS = 3
LATENCY_SAMPLE_SIZE = 500
BUCKET_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
NO_MODEL = ""

type Operation = Literal["learn", "predict", "other"]


class RateCounter:
    """Events per second over the last `RATE_WINDOW_SECONDS` complete seconds."""

    def __init__(self) -> None:
        self._counts_by_second: deque[list[int]] = deque(maxlen=RATE_WINDOW_SECONDS + 1)

    def add(self, count: int, now: float) -> None:
        if not self._counts_by_second or self._counts_by_second[-1][0] != int(now):
            self._counts_by_second.append([int(now), 0])
        self._counts_by_second[-1][1] += count

    def compute_rate(self, now: float) -> float:
        window = range(int(now) - RATE_WINDOW_SECONDS, int(now))
        total = sum(count for second, count in self._counts_by_second if second in window)
        return total / RATE_WINDOW_SECONDS


class LatencyWindow:
    """The recent requests for one operation of one model."""

    def __init__(self) -> None:
        self._request_rate = RateCounter()
        self._durations: deque[float] = deque(maxlen=LATENCY_SAMPLE_SIZE)

    def add(self, duration: float, now: float) -> None:
        self._request_rate.add(1, now)
        self._durations.append(duration)

    def compute_stats(self, now: float) -> LatencyStats:
        p50, p99 = np.quantile(self._durations, [0.5, 0.99]).tolist()
        rate = self._request_rate.compute_rate(now)
        return LatencyStats(per_second=rate, p50_seconds=p50, p99_seconds=p99)


class RequestMetrics:
    """Only existing models have their own series, so callers cannot inflate the cardinality."""

    def __init__(self, service: ModelService) -> None:
        self._service = service
        self._latencies: dict[str, dict[Operation, LatencyWindow]] = defaultdict(
            lambda: defaultdict(LatencyWindow)
        )
        self._row_rates: dict[str, RateCounter] = defaultdict(RateCounter)
        # Each model's last observed `drift_count`, or None if it was unavailable.
        self._drift_counts: dict[str, int | None] = {}
        self._input_reports = InputReportCache(service)
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._rows_learned = Counter(
            "streamforest_rows_learned",
            "Rows learned through this process.",
            ["model"],
            registry=self._registry,
        )
        self._drift_events = Counter(
            "streamforest_drift_events",
            "Increases in the error rate that were detected while this process ran.",
            ["model"],
            registry=self._registry,
        )
        self._requests = Counter(
            "streamforest_requests",
            "Completed requests.",
            ["model", "operation", "status"],
            registry=self._registry,
        )
        self._durations = Histogram(
            "streamforest_request_duration_seconds",
            "From the request's headers to the end of its response.",
            ["model", "operation"],
            registry=self._registry,
            buckets=BUCKET_SECONDS,
        )

    def record_request(
        self, name: str, operation: Operation, status: int, start_time: float
    ) -> None:
        # In a cluster, a model that has just responded may not be listed yet.
        if status != 200 and name not in self._service:
            name = NO_MODEL
        now = time.perf_counter()
        self._requests.labels(name, operation, status).inc()
        self._durations.labels(name, operation).observe(now - start_time)
        self._latencies[name][operation].add(now - start_time, now)

    def record_learned_rows(self, name: str, row_count: int) -> None:
        self._rows_learned.labels(name).inc(row_count)
        self._row_rates[name].add(row_count, time.perf_counter())

    async def exclude_stored_drift_events(self) -> None:
        """Call it at startup, so that a restart does not count earlier events again."""
        summaries = await self._service.list_models()
        self._drift_counts = {summary["name"]: summary["drift_count"] for summary in summaries}

    @asynccontextmanager
    async def exclude_drift_change(self, *names: str) -> AsyncIterator[None]:
        """Wrap a replacement or a reset, which changes `drift_count` without any event."""
        self._count_drift_events(await self._service.list_models())
        yield
        self._drift_counts |= dict.fromkeys(names)
        self._count_drift_events(await self._service.list_models())

    def remove_deleted_models(self) -> None:
        metrics = self._rows_learned, self._drift_events, self._requests, self._durations
        for name in {*self._latencies, *self._row_rates, *self._drift_counts} - {NO_MODEL}:
            if name not in self._service:
                for state in (self._latencies, self._row_rates, self._drift_counts):
                    state.pop(name, None)
                for metric in metrics:
                    metric.remove_by_labels({"model": name})

    def compute_traffic(self, name: str) -> TrafficResponse:
        now, windows = time.perf_counter(), self._latencies.get(name, {})
        stats = {operation: window.compute_stats(now) for operation, window in windows.items()}
        return TrafficResponse(
            rows_per_second=self._row_rates.get(name, RateCounter()).compute_rate(now),
            learn=stats.get("learn"),
            predict=stats.get("predict"),
        )

    async def create_collector(self, summaries: Sequence[ModelSummary]) -> Collector:
        """Return a collector for one scrape, which any thread may run."""
        self.remove_deleted_models()  # Another front end may have deleted them.
        for summary in summaries:
            self.record_learned_rows(summary["name"], 0)
        self._count_drift_events(summaries)
        input_reports = await self._input_reports.refresh_reports(summaries)
        return MetricsCollector(summaries, self._registry, input_reports)

    def _count_drift_events(self, summaries: Sequence[ModelSummary]) -> None:
        """Count only increases, since another front end may have rolled a model back."""
        for summary in summaries:
            name, count = summary["name"], summary["drift_count"]
            if count is not None:
                previous, self._drift_counts[name] = self._drift_counts.get(name, 0), count
                increase = 0 if previous is None else max(0, count - previous)
                self._drift_events.labels(name).inc(increase)
