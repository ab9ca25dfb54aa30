"""`replay --follow`: uploads a growing file, and continues across rotations and rollbacks."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from streamforest.cli.ordering.ordered_reader import OrderedSourceReader
from streamforest.cli.output import console
from streamforest.cli.uploader import Replay, SourceUpload
from streamforest.connectors.followed_file import FollowedStream, find_next_file, list_sibling_files
from streamforest.connectors.replay_progress import (
    ProgressTracker,
    ReplayProgress,
    SourceChangedError,
    build_file_source_name,
)
from streamforest.connectors.row_hashes import Hashes, hash_rows
from streamforest.data import TextOptions, sources, split_target
from streamforest.data.readers.detect import NoRowsError
from streamforest.data.readers.live_stream import POLL_SECONDS, LiveStream
from streamforest.errors import InvalidInputError, OffsetConflictError, PausedError

MIN_EDITED_ROWS = 100


@dataclass
class FileFollower:
    replay: Replay
    path: Path
    # The arguments are the stream, the target, and whether an earlier file had that column.
    open_reader: Callable[[LiveStream, str | None, bool], OrderedSourceReader]
    text_options: TextOptions
    target: str | None
    weight: str | None
    flush_seconds: float
    declared_columns: list[str]  # checked in the first file
    is_target_verified: bool = False

    def follow_file(self) -> dict[str, Any]:
        """Run until `replay.should_stop`. The result counts the rows of this run."""
        self.replay.client.ready()
        tracker, current_path = self._locate_offset(is_rotated=False)
        resumed_at = tracker.progress.row_count
        while file := self._wait_for_file(current_path):
            with file:
                try:
                    is_renamed = self._upload_file(file, tracker)
                except PausedError:  # it was stopped while waiting; the rows remain in the file
                    break
                except OffsetConflictError:
                    self.replay.client.describe()  # raises if the model was deleted
                    console.print("The model's offset has changed. Continuing from it.")
                    tracker, current_path = self._locate_offset(is_rotated=False)
                    continue
                except SourceChangedError:  # it changed after `_locate_offset` had read it
                    is_renamed = False
                if self.replay.should_stop():
                    break
                if is_renamed:
                    current_path = find_next_file(self.path, os.fstat(file.fileno()))
                    tracker.progress = _start_next_file(tracker.progress)
                else:
                    tracker, current_path = self._locate_offset(is_rotated=True)
        progress = tracker.progress
        return self.replay.build_result(self.replay.learned_count, resumed_at, progress)

    def _wait_for_file(self, path: Path) -> IO[bytes] | None:
        if not path.exists():
            console.print(f"Waiting for {str(path)!r}...")
        while not self.replay.should_stop():
            with suppress(FileNotFoundError):
                return path.open("rb")
            time.sleep(POLL_SECONDS)
        return None

    def _upload_file(self, file: IO[bytes], tracker: ProgressTracker) -> bool:
        """Return whether the file was read to its end, and still exists under another name."""
        stream = FollowedStream(file, self.path, self.flush_seconds, self.replay.should_stop)
        with (
            suppress(NoRowsError),
            self.open_reader(stream, self.target, self.is_target_verified) as reader,
        ):
            if not (self.is_target_verified or tracker.is_stored):
                reader.check_columns_exist(self.declared_columns)
            self.target, self.is_target_verified = reader.target, True
            SourceUpload(self.replay, reader, tracker).send_remaining_rows()
        return stream.is_complete and os.fstat(file.fileno()).st_nlink > 0

    def _locate_offset(self, is_rotated: bool) -> tuple[ProgressTracker, Path]:
        """Find the file to continue with: the one that starts with the rows that were sent.

        `is_rotated` means that this process saw the file being truncated or replaced.
        """
        tracker = ProgressTracker(self.replay.client, build_file_source_name(self.path))
        if not tracker.is_stored:
            return tracker, self.path
        if (progress := tracker.stored_progress) is None:
            raise self._build_changed_error(tracker.name)
        siblings = list_sibling_files(self.path)
        for candidate in [*siblings, self.path] if is_rotated else [self.path, *siblings]:
            if progress.matches_rows(self._hash_labeled_rows(candidate)):
                tracker.progress = progress
                return tracker, candidate
        # A file that was just truncated is short, and may repeat a common row by chance.
        min_row_count = min(progress.row_count // 2, MIN_EDITED_ROWS) if is_rotated else 0
        if self._is_edited(progress, min_row_count):
            raise self._build_changed_error(tracker.name)
        console.print(
            f"{str(self.path)!r} was truncated or replaced after {progress.row_count:,} rows, and"
            " no copy of it was found. Continuing from the start of the new file."
        )
        tracker.progress = _start_next_file(progress)
        return tracker, self.path

    def _is_edited(self, progress: ReplayProgress, min_row_count: int) -> bool:
        """Whether the file has `min_row_count` rows, and the first or last one that was sent."""
        known_hashes = np.array([progress.first_row_hash, progress.last_row_hash], np.uint64)
        row_count, has_known_row = 0, False
        for hashes in self._hash_labeled_rows(self.path):
            row_count += len(hashes)
            has_known_row |= bool(np.isin(known_hashes, hashes).any())
            if has_known_row and row_count >= min_row_count:
                return True
        return False

    def _hash_labeled_rows(self, path: Path) -> Iterator[Hashes]:
        """Ends early if `path` is missing or unreadable. Its last line may be partial."""
        options, target = replace(self.text_options, reject_line=lambda *_: None), self.target
        chunks = sources.read_chunks(str(path.absolute()), options)
        with suppress(InvalidInputError), closing(chunks):
            for chunk in filter(len, chunks):
                target = target or split_target(chunk, None, self.weight)[1].name
                yield hash_rows(chunk)[sources.compute_value_mask(chunk, target)]

    def _build_changed_error(self, source_name: str) -> SourceChangedError:
        return SourceChangedError(
            f"Cannot continue {str(self.path)!r}: the rows that were sent from it have changed."
            f" To learn it again from its start, delete the source {source_name!r} with"
            " DELETE /models/NAME/sources?source=SOURCE."
        )


def _start_next_file(previous: ReplayProgress) -> ReplayProgress:
    return ReplayProgress(
        scored_weight=previous.scored_weight,
        correct_weight=previous.correct_weight,
        error_sums=previous.error_sums,
    )
