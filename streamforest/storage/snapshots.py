"""One model's snapshots and checkpoints, and when a snapshot is due."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import quote, unquote

from streamforest.errors import LimitExceededError, NotFoundError
from streamforest.storage.blob_store import BlobMetadata, BlobStore, translate_disk_errors
from streamforest.utils.serialization import State

MAX_CHECKPOINTS = 50
MAX_JOURNAL_BYTES = 32 * 2**20  # Or the model's own size, if that is larger.
MIN_WORK_PER_SNAPSHOT = 20  # With many models, snapshots add at most 1/20 to the work.


@dataclass(eq=False)
class SnapshotPolicy:
    """Tracks what a restart would have to read and replay since the model's last snapshot."""

    replay_seconds: float = 0.0
    journal_bytes: int = 0
    last_snapshot_seconds: float = 0.02
    is_scheduled: bool = False

    def is_due(self, max_seconds: float, model_count: int, model_bytes: int) -> bool:
        """Models recover sequentially, so they divide `max_seconds` as far as that is cheap."""
        limit = max(max_seconds / model_count, MIN_WORK_PER_SNAPSHOT * self.last_snapshot_seconds)
        is_slow = self.replay_seconds > min(limit, max_seconds)
        is_large = self.journal_bytes > max(MAX_JOURNAL_BYTES, model_bytes)
        return (is_slow or is_large) and not self.is_scheduled

    def reset(self) -> None:
        self.replay_seconds, self.journal_bytes, self.is_scheduled = 0.0, 0, False


class SnapshotStore:
    """Its blob store is named by the model's random id, so no model name becomes a path."""

    def __init__(self, blobs: BlobStore) -> None:
        self.blobs = blobs
        self._checkpoint_lock = threading.Lock()

    def list_snapshots(self) -> list[int]:
        """The journal position of each, newest first."""
        stems = self._list_by_suffix(".snapshot")
        return sorted((int(stem) for stem in stems if stem.isdecimal()), reverse=True)

    def read_snapshot(self, position: int) -> bytes:
        return self.blobs.read(f"{position}.snapshot")

    def save_snapshot(self, state: State, position: int, fallback_position: int) -> None:
        """Delete older snapshots, except a fallback in case this one is damaged later.

        Newer snapshots stay: they come from a writer that has fenced this one.
        """
        self.blobs.save(f"{position}.snapshot", state)
        for other in self.list_snapshots():
            if other < position and other != fallback_position:
                self.blobs.delete(f"{other}.snapshot")

    def list_checkpoints(self) -> dict[str, BlobMetadata]:
        """By tag, oldest first."""
        with self._checkpoint_lock:
            blobs = self._list_by_suffix(".checkpoint").items()
        return {unquote(stem): blob for stem, blob in sorted(blobs, key=lambda b: b[1].modified_at)}

    def save_checkpoint(self, state: State, tag: str) -> BlobMetadata:
        stem = quote(tag, safe="")
        with self._checkpoint_lock:
            if len({stem, *self._list_by_suffix(".checkpoint")}) > MAX_CHECKPOINTS:
                raise LimitExceededError(
                    f"A model keeps at most {MAX_CHECKPOINTS} checkpoints. Delete one first."
                )
            self.blobs.save(f"{stem}.checkpoint", state)
            return self._list_by_suffix(".checkpoint")[stem]

    def read_checkpoint(self, tag: str) -> bytes:
        with self._lock_checkpoint(tag) as name:
            return self.blobs.read(name)

    def delete_checkpoint(self, tag: str) -> None:
        with self._lock_checkpoint(tag) as name:
            self.blobs.delete(name)

    def remove_partial_files(self) -> None:
        for stem in self._list_by_suffix(".partial"):
            self.blobs.delete(f"{stem}.partial")

    def clear(self) -> None:
        with self._checkpoint_lock:
            self.blobs.clear()

    @contextmanager
    def _lock_checkpoint(self, tag: str) -> Iterator[str]:
        with self._checkpoint_lock, translate_disk_errors():
            if (stem := quote(tag, safe="")) not in self._list_by_suffix(".checkpoint"):
                raise NotFoundError(f"This model has no checkpoint {tag!r}.")
            yield f"{stem}.checkpoint"

    def _list_by_suffix(self, suffix: str) -> dict[str, BlobMetadata]:
        blobs = self.blobs.list_blobs().items()
        return {name.removesuffix(suffix): blob for name, blob in blobs if name.endswith(suffix)}
