"""The base class of the batch estimators, whose fits are slow and large, and gcForest."""

import time
import warnings
from collections.abc import Callable
from contextlib import closing
from typing import Any, Self

from rich.console import Console
from rich.progress import Progress

from streamforest.data.column_names import natural_sort_key
from streamforest.data.limits import MAX_COLUMNS
from streamforest.errors import InvalidInputError
from streamforest.estimators.base import StreamEstimator
from streamforest.estimators.classifier import StreamClassifier
from streamforest.estimators.validation import get_frame_names
from streamforest.models import progress

BATCH_MEMORY_MB = 4000
PROGRESS_DELAY_SECONDS = 1.0


class BatchEstimator(StreamEstimator):
    MAX_DENSE_COLUMNS = MAX_COLUMNS  # these forests split on every column, and report on each

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a new model on all rows. On a terminal, a long fit shows a progress bar."""
        with closing(_ProgressBar()) as bar, progress.report_progress_to(bar):
            super().fit(X, y, sample_weight)
        if self.stream_.model.learner.describe()["short_of_memory"]:
            warnings.warn(
                "Rows were dropped or trees were truncated to stay within"
                f" memory_mb={self.stream_.model.params.memory_mb:g}. Increase it to avoid this.",
                stacklevel=2,
            )
        return self


class DeepForestClassifier(
    StreamClassifier,
    BatchEstimator,
    kind="gcforest",
    defaults={"memory_mb": BATCH_MEMORY_MB, "n_estimators": 99},
):
    """gcForest (Zhou and Feng, 2017): a cascade that grows while out-of-fold results improve.

    Set `shape` to apply multi-grained scanning to sequences or images first.

    Examples
    --------
    >>> DeepForestClassifier(n_estimators=9).fit([[0], [1]] * 50, [0, 1] * 50).predict([[1]])
    array([1])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        names = get_frame_names(X) if self.shape is not None else []
        if names != sorted(names, key=natural_sort_key):
            raise InvalidInputError(
                f"With shape={self.shape}, columns are scanned in the order of their names, but X"
                " has a different order. Pass an array, or number the columns."
            )
        return super().fit(X, y, sample_weight)


class _ProgressBar:
    """A transient progress bar that appears after `PROGRESS_DELAY_SECONDS`."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        is_interactive = console.is_terminal or console.is_jupyter
        self._progress = Progress(console=console, transient=True, disable=not is_interactive)
        self._task = self._progress.add_task("")
        self._visible_at = time.monotonic() + PROGRESS_DELAY_SECONDS
        self._prefix = ""

    def close(self) -> None:
        if self._progress.live.is_started:
            self._progress.stop()

    def set_label(self, text: str) -> None:
        self._prefix = f"{text}: "

    def start_stage(self, name: str, n_steps: int) -> Callable[[], None]:
        self._progress.reset(self._task, total=n_steps, description=self._prefix + name)
        return self._advance

    def _advance(self) -> None:
        self._progress.advance(self._task)
        if time.monotonic() > self._visible_at:
            self._progress.start()
