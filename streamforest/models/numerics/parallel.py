"""The thread pool that all models in a process use. A `cost` counts single-row tree traversals."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import joblib

MIN_COST_PER_THREAD = 1000  # About the cost of waking a thread.


@cache
def get_core_count() -> int:
    return int(joblib.cpu_count())


@cache
def _get_pool() -> ThreadPoolExecutor:
    """The calling thread also runs tasks, so the pool has one thread fewer than there are cores."""
    return ThreadPoolExecutor(max(1, get_core_count() - 1), "streamforest-kernel")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)


class ParallelExecutor:
    """Runs tasks on up to `n_jobs` threads. Their writes are disjoint, so results do not vary."""

    def __init__(self, n_jobs: int | None = None) -> None:
        self.n_jobs = n_jobs

    @property
    def max_threads(self) -> int:
        """As in scikit-learn, -1 means all cores and -2 all but one. None also means all cores."""
        n_jobs = self.n_jobs or -1
        return n_jobs if n_jobs > 0 else get_core_count() + 1 + n_jobs

    def divide_among(self, n_tasks: int) -> ParallelExecutor:
        """Return the executor for each of `n_tasks` concurrent tasks with nested parallelism."""
        return ParallelExecutor(max(1, self.max_threads // n_tasks))

    def get_thread_count(self, cost: int) -> int:
        n_useful = cost // MIN_COST_PER_THREAD
        return max(1, min(self.max_threads, n_useful)) if n_useful > 1 else 1

    def run_chunks(
        self, task: Callable[[int, int], None], count: int, cost: int, chunks_per_thread: int = 1
    ) -> None:
        """Call `task(start, stop)` on chunks of `range(count)`. `cost` is the estimated total."""
        if (n_threads := self.get_thread_count(cost)) == 1:
            task(0, count)
        else:
            chunks = split_evenly(count, min(count, n_threads * chunks_per_thread))
            self.run_tasks([partial(task, chunk.start, chunk.stop) for chunk in chunks], cost)

    def run_tasks[T](self, tasks: Sequence[Callable[[], T]], cost: int) -> list[T]:
        """Start `tasks` in order and return their results. `cost` is the estimated total."""
        n_workers = min(self.get_thread_count(cost), len(tasks)) - 1
        if n_workers <= 0:
            return [task() for task in tasks]
        queue = iter(list(enumerate(tasks)))
        results: dict[int, T] = {}

        def drain_queue() -> None:
            for index, task in queue:
                results[index] = task()

        futures = [_get_pool().submit(drain_queue) for _ in range(n_workers)]
        try:
            drain_queue()
        finally:
            # A worker that has not started is canceled, so nested calls cannot deadlock.
            for future in futures:
                if not future.cancel():
                    future.result()
        return [results[index] for index in range(len(tasks))]


def split_evenly(count: int, n_chunks: int) -> list[slice]:
    return [slice(count * i // n_chunks, count * (i + 1) // n_chunks) for i in range(n_chunks)]
