"""Progress reporting for long fits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol


class ProgressCallback(Protocol):
    def start_stage(self, name: str, n_steps: int) -> Callable[[], None]:
        """Start a stage. Return a thread-safe function to call after each step."""

    def set_label(self, label: str, /) -> None:
        """Set the label of the stages that follow, such as "Layer 2"."""


_callback: ContextVar[ProgressCallback | None] = ContextVar("progress_callback", default=None)


@contextmanager
def report_progress_to(callback: ProgressCallback) -> Iterator[None]:
    with _callback.set(callback):
        yield


def start_stage(name: str, n_steps: int) -> Callable[[], None]:
    callback = _callback.get()
    return callback.start_stage(name, n_steps) if callback else lambda: None


def set_progress_label(label: str) -> None:
    if callback := _callback.get():
        callback.set_label(label)
