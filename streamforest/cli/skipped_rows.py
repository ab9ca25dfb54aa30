"""The positions of a source's unlabeled rows, which error messages need to number the others."""

import threading
from array import array
from bisect import bisect_right
from collections.abc import Iterable


class SkippedRows:
    """A position is the number of rows kept before a skipped one. Thread-safe."""

    def __init__(self) -> None:
        self._positions = array("q")
        self._released_count = 0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        with self._lock:
            return self._released_count + len(self._positions)

    def add_positions(self, positions: Iterable[int]) -> None:
        with self._lock:
            self._positions.extend(positions)

    def get_source_index(self, row: int) -> int:
        """Map an index among the kept rows to one among all rows."""
        with self._lock:
            return row + self._released_count + bisect_right(self._positions, row)

    def release_positions(self, first_row: int) -> None:
        """Free the memory that only the kept rows before `first_row` need."""
        with self._lock:
            count = bisect_right(self._positions, first_row)
            del self._positions[:count]
            self._released_count += count
