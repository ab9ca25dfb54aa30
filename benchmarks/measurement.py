"""Time and memory measurement."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import psutil

MEMORY_SAMPLE_SECONDS = 0.05


@dataclass
class ResourceUsage:
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    memory_growth: int = 0

    @contextmanager
    def track_time(self) -> Iterator[None]:
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        yield
        self.seconds += time.perf_counter() - wall_start
        self.cpu_seconds += time.process_time() - cpu_start

    @contextmanager
    def track_memory(self, process: psutil.Process | None = None) -> Iterator[None]:
        """Sample the RSS, since the OS's peak value would include imports and compilation."""
        process, stop_event = process or psutil.Process(), threading.Event()
        baseline = process.memory_info().rss

        def sample_memory() -> None:
            is_stopped = False
            while not is_stopped:
                is_stopped = stop_event.wait(MEMORY_SAMPLE_SECONDS)
                self.memory_growth = max(self.memory_growth, process.memory_info().rss - baseline)

        sampler = threading.Thread(target=sample_memory)
        sampler.start()
        try:
            yield
        finally:
            stop_event.set()
            sampler.join()


def measure_seconds(function: Callable[..., object], *args: Any, **kwargs: Any) -> float:
    start_time = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start_time


def measure_ms(function: Callable[..., object], *args: Any, **kwargs: Any) -> float:
    return 1000 * measure_seconds(function, *args, **kwargs)


def measure_mean_ms(function: Callable[[Any], object], inputs: Iterable[Any]) -> float:
    return fmean(measure_ms(function, argument) for argument in inputs)
