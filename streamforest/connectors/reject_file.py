"""The NDJSON file of invalid events, each with its position and the reason."""

import json
import math
import os
import threading
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from streamforest.errors import InvalidInputError

DEDUPLICATION_WINDOW = 250_000  # records; up to twice as many hashes take about 60 MB


class RejectFile:
    """Thread-safe. Skips a record that it recently stored, since a source may be read again."""

    def __init__(self, path: Path, window_size: int = DEDUPLICATION_WINDOW) -> None:
        self.path, self._window_size = path, window_size
        self.event_count = 0  # of the distinct events that were rejected since it was opened
        self._file = path.open("a+b")
        self._file.seek(0)
        self._is_counted: dict[int, bool] = {}  # by the hash of a stored record, oldest first
        self._is_synced = True
        self._lock = threading.Lock()
        line = b"\n"
        for line in self._file:
            self._add_hash(hash(line), is_counted=False)
        if not line.endswith(b"\n"):  # a crash interrupted the last write
            self._file.write(b"\n")

    def add_event(
        self, event: str | Mapping[str, object], error: InvalidInputError, **position: str | int
    ) -> None:
        if not isinstance(event, str):
            event = {name: _to_json_value(value) for name, value in event.items()}
        record = {**position, "reason": error.detail, "column": error.column, "event": event}
        line = f"{json.dumps(record, default=str)}\n".encode()
        with self._lock:
            if (key := hash(line)) not in self._is_counted:
                self._file.write(line)
                self._file.flush()
                self._is_synced = False
            self.event_count += not self._is_counted.get(key)
            self._add_hash(key, is_counted=True)

    def sync_records(self) -> None:
        """Make the records durable. Call it before an offset moves past their events."""
        with self._lock:
            if not self._is_synced:
                os.fsync(self._file.fileno())
                self._is_synced = True

    def close(self) -> None:
        with self._file:
            self.sync_records()

    def _add_hash(self, key: int, is_counted: bool) -> None:
        self._is_counted[key] = is_counted
        if len(self._is_counted) >= 2 * self._window_size:
            self._is_counted = dict(islice(self._is_counted.items(), self._window_size, None))


def _to_json_value(value: object) -> object:
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
