"""The limit on the memory of all models and of their temporary copies."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from streamforest.errors import BusyError, StorageError

COPIES_PER_OPERATION = 2  # A model's state, and the model or file that is built from it.
# A larger `memory_mb` is reserved only up to this fraction of the limit, or a service with a small
# limit could learn nothing. At the default limits, no model has one.
MAX_GROWTH_FRACTION = 0.25


class MemoryUsage(NamedTuple):
    model_bytes: int = 0
    pending_bytes: int = 0  # A state shares the rows' compressed data, so a copy adds little.


class MemoryBudget:
    """Thread-safe. Growth stops while there is still room to copy the largest model."""

    def __init__(
        self,
        get_limit_mb: Callable[[], float] = lambda: math.inf,
        list_usage: Callable[[], Sequence[MemoryUsage]] = tuple,
    ) -> None:
        self._get_limit_mb = get_limit_mb
        self._list_usage = list_usage
        self._reserved_bytes = 0
        self._released = threading.Condition()

    def get_error(self, *new_models: MemoryUsage, growth_bytes: int = 0) -> StorageError | None:
        """The error for a write that needs memory, if the limit is reached."""
        usage = [*self._list_usage(), *new_models]
        largest = max((each.model_bytes for each in usage), default=0)
        used_bytes = sum(map(sum, usage)) + growth_bytes
        return self._check_limit(used_bytes, COPIES_PER_OPERATION * largest)

    @contextmanager
    def reserve_growth(self, model_bytes: int, budget_bytes: int) -> Iterator[StorageError | None]:
        """Wait until a model can grow to its budget beside the other reservations.

        Yields the error for new rows if it cannot even alone.
        """
        max_bytes = int(min(budget_bytes, MAX_GROWTH_FRACTION * self._get_limit_mb() * 1e6))
        size = max(0, max_bytes - model_bytes)
        with self._reserve(size):
            yield self.get_error(growth_bytes=size)

    @contextmanager
    def reserve_copies(self, model_bytes: int, *, is_new_model: bool = False) -> Iterator[None]:
        """Wait until the copies of a model fit beside the other reservations.

        An existing model can always be copied alone, or it could be neither saved nor exported. For
        a new one, this raises an error instead of waiting.
        """
        size = COPIES_PER_OPERATION * model_bytes
        if is_new_model and (error := self._check_limit(self._get_used_bytes(), size)):
            raise error
        with self._reserve(size, blocking=not is_new_model):
            yield

    @contextmanager
    def _reserve(self, size: int, *, blocking: bool = True) -> Iterator[None]:
        with self._released:
            while (
                size
                and self._reserved_bytes
                and self._check_limit(self._get_used_bytes(), self._reserved_bytes + size)
            ):
                if not blocking:
                    raise BusyError("Other models have reserved the free memory. Retry.")
                self._released.wait()
            self._reserved_bytes += size
        try:
            yield
        finally:
            with self._released:
                self._reserved_bytes -= size
                self._released.notify_all()

    def _get_used_bytes(self) -> int:
        return sum(map(sum, self._list_usage()))

    def _check_limit(self, used_bytes: int, copy_bytes: int) -> StorageError | None:
        if (used_bytes + copy_bytes) / 1e6 <= (limit_mb := self._get_limit_mb()):
            return None
        return StorageError(
            f"The models need up to {used_bytes / 1e6:.0f} MB and their temporary copies "
            f"{copy_bytes / 1e6:.0f} MB, over STREAMFOREST_MAX_MEMORY_MB={limit_mb:g}, so nothing "
            "was changed. Delete a model, or raise the limit."
        )
