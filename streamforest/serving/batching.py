"""Dynamic request batching."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Executor

MAX_COLLECTED_JOBS = 32


class BatchQueue[Job, Result]:
    """Passes all queued jobs to `process_batch`, which returns results for a prefix of them.

    There is no batching delay: a batch is the jobs submitted while the previous batch ran.
    `process_inline` is tried first, on the event loop, and declines by raising BlockingIOError.
    """

    def __init__(
        self,
        process_batch: Callable[[list[Job]], Awaitable[Sequence[Result | Exception]]],
        process_inline: Callable[[list[Job]], Sequence[Result | Exception]] | None = None,
    ) -> None:
        self._process_batch = process_batch
        self._process_inline = process_inline
        self._queue: list[tuple[Job, asyncio.Future[Result]]] = []

    @property
    def depth(self) -> int:
        """The number of jobs that are queued or running."""
        return len(self._queue)

    def submit(self, job: Job) -> asyncio.Future[Result]:
        loop = asyncio.get_running_loop()
        self._queue.append((job, future := loop.create_future()))
        if len(self._queue) == 1:
            loop.call_soon(self._collect_jobs)
        return future

    def _collect_jobs(self, previous_depth: int = 0) -> None:
        """Yield to the requests that have already arrived, until a loop iteration adds none."""
        if previous_depth < self.depth < MAX_COLLECTED_JOBS:
            asyncio.get_running_loop().call_soon(self._collect_jobs, self.depth)
        else:
            self._start_batch()

    def _start_batch(self) -> None:
        jobs = [job for job, _ in self._queue]
        try:
            if self._process_inline is None:
                raise BlockingIOError
            self._resolve_jobs(self._process_inline(jobs))
        except BlockingIOError:
            self._start_task(jobs)
        except Exception as error:
            self._resolve_jobs([error] * len(jobs))

    def _start_task(self, jobs: list[Job]) -> None:
        def finish_task(task: asyncio.Future[Sequence[Result | Exception]]) -> None:
            del self._task  # Its exception would keep the traceback's locals alive.
            if task.cancelled():  # The event loop is closing.
                return
            error = task.exception()
            self._resolve_jobs([error] * len(jobs) if error else task.result())

        self._task = asyncio.ensure_future(self._process_batch(jobs))
        self._task.add_done_callback(finish_task)

    def _resolve_jobs(self, results: Sequence[Result | BaseException]) -> None:
        for (_, future), result in zip(self._queue, results, strict=False):
            if future.cancelled():
                continue
            if isinstance(result, BaseException):
                future.set_exception(result)
            else:
                future.set_result(result)
        del self._queue[: len(results)]
        if self._queue:
            asyncio.get_running_loop().call_soon(self._start_batch)


def bind_to_executor[Job, Result](
    executor: Executor, function: Callable[[Job], Result]
) -> Callable[[Job], Awaitable[Result]]:
    return lambda job: asyncio.get_running_loop().run_in_executor(executor, function, job)
