"""Compiles kernels on every core. Numba has a global lock, so that takes several processes.

A step is a picklable call that runs kernels. Workers run the steps only to fill the disk cache,
and whatever they fail to compile, the calling process compiles itself.
"""

import gc
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple, NoReturn

from filelock import FileLock

from streamforest.models.numerics.jit import compile_guard, log_compilation_once
from streamforest.models.numerics.kernel_cache import find_writable_directory
from streamforest.models.numerics.parallel import get_core_count

MAX_PROCESSES = 4  # Each takes up to 600 MB, and the longest step limits the speedup.
LOCK_TIMEOUT_SECONDS = 30  # The lock only avoids duplicate work, so a stalled holder is ignored.
BACKGROUND_NICENESS = 10
# Unlike multiprocessing, this never imports the user's main module.
WORKER_CODE = "from streamforest.models.numerics.compile_pool import run_worker; run_worker()"


class Step(NamedTuple):
    function: Callable[..., None]
    arguments: tuple[Hashable, ...] = ()


class _CacheMissError(Exception):
    pass


_completed_steps: set[Step] = set()


def run_steps(steps: Iterable[Step], in_background: bool = False) -> None:
    """Load the kernels of `steps` into this process. List the slowest steps first.

    With `in_background`, only workers compile, at low priority, so other threads keep the GIL.
    """
    missing = [step for step in dict.fromkeys(steps) if not _run_if_cached(step)]
    if missing and (directory := find_writable_directory()):
        log_compilation_once()
        _fill_cache(missing, directory, in_background)
    for step in missing:
        _run_step(step)


def _run_step(
    step: Step, guard: Callable[[str], AbstractContextManager[Any]] | None = None
) -> None:
    if step not in _completed_steps:
        with compile_guard.set(guard):
            step.function(*step.arguments)
        _completed_steps.add(step)


def _run_if_cached(step: Step) -> bool:
    with suppress(_CacheMissError):
        _run_step(step, _raise_cache_miss)
    return step in _completed_steps


def _raise_cache_miss(entry_name: str) -> NoReturn:
    raise _CacheMissError(entry_name)


@contextmanager
def _lock_entry(entry_name: str) -> Iterator[None]:
    """Wait for any process that is compiling this entry. The kernel then hits the cache."""
    with ExitStack() as stack:
        if directory := find_writable_directory():
            with suppress(OSError, NotImplementedError):  # Timed out, or no file locks.
                path = directory / f"{entry_name}.lock"
                stack.enter_context(FileLock(path, timeout=LOCK_TIMEOUT_SECONDS))
        yield


def _fill_cache(steps: list[Step], directory: Path, in_background: bool) -> None:
    queue = iter(steps)
    n_processes = min(get_core_count(), len(steps), MAX_PROCESSES)
    with ExitStack() as stack:
        threads = []
        for _ in range(n_processes if in_background else n_processes - 1):
            with suppress(OSError):
                worker = stack.enter_context(_start_worker(directory, in_background))
                # A daemon, so that it never delays the exit of this process.
                thread = threading.Thread(target=_feed_worker, args=(worker, queue), daemon=True)
                thread.start()
                threads.append(thread)
        if not in_background:
            if gc.isenabled():  # Collections would take a tenth of the time.
                gc.disable()
                stack.callback(gc.enable)
            for step in queue:
                _run_step(step, _lock_entry)
        for thread in threads:
            thread.join()


@contextmanager
def _start_worker(directory: Path, in_background: bool) -> Iterator[subprocess.Popen[bytes]]:
    search_path = os.pathsep.join(map(str, sys.path))
    with subprocess.Popen(
        [sys.executable, "-P", "-c", WORKER_CODE],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # The caller repeats a failed step, and gets its error.
        env=os.environ | {"PYTHONPATH": search_path, "NUMBA_CACHE_DIR": str(directory.parent)},
    ) as worker:
        try:
            if in_background and sys.platform != "win32":
                os.setpriority(os.PRIO_PROCESS, worker.pid, os.nice(0) + BACKGROUND_NICENESS)
            yield worker
        finally:
            worker.kill()


def _feed_worker(worker: subprocess.Popen[bytes], queue: Iterator[Step]) -> None:
    assert worker.stdin
    assert worker.stdout
    with suppress(OSError, ValueError):  # The worker has exited, or its pipes are closed.
        for step in queue:
            worker.stdin.write(pickle.dumps(step))
            if not worker.stdout.readline():
                break


def run_worker() -> None:
    """Run the steps on standard input, and print a line after each."""
    gc.disable()
    steps: SimpleQueue[Step] = SimpleQueue()
    threading.Thread(target=_read_until_parent_exits, args=[steps], daemon=True).start()
    try:
        while True:
            _run_step(steps.get(), _lock_entry)
            print(flush=True)
    finally:
        os._exit(1)  # Finalization would wait for the lock of standard input.


def _read_until_parent_exits(steps: SimpleQueue[Step]) -> None:
    """The pipe closes however the parent ends, so that no worker outlives it."""
    try:
        while True:
            steps.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)
