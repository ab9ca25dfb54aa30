"""A fair readers-writer lock."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class ReadWriteLock:
    """Admits many readers or one writer in FIFO order, so neither side can starve.

    A writer that releases and reacquires the lock queues behind the waiting readers, which
    `threading.Lock` does not guarantee. That lets predictions run between two learned blocks.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._released = threading.Condition(self._lock)
        self._reads_requested = self._reads_completed = 0
        self._writes_requested = self._writes_completed = 0

    def __reduce__(self) -> tuple[type[ReadWriteLock], tuple[()]]:
        return ReadWriteLock, ()

    @contextmanager
    def lock_for_reading(self, *, blocking: bool = True) -> Iterator[None]:
        """With `blocking=False`, raises BlockingIOError instead of waiting for a writer."""
        with self._lock:
            writes_ahead = self._writes_requested
            if not blocking and self._writes_completed < writes_ahead:
                raise BlockingIOError
            self._reads_requested += 1
            while self._writes_completed < writes_ahead:
                self._released.wait()
        try:
            yield
        finally:
            with self._lock:
                self._reads_completed += 1
                if self._writes_completed < self._writes_requested:
                    self._released.notify_all()

    @contextmanager
    def lock_for_writing(self) -> Iterator[None]:
        with self._lock:
            reads_ahead, writes_ahead = self._reads_requested, self._writes_requested
            self._writes_requested += 1
            while self._reads_completed < reads_ahead or self._writes_completed < writes_ahead:
                self._released.wait()
        try:
            yield
        finally:
            with self._lock:
                self._writes_completed += 1
                self._released.notify_all()
