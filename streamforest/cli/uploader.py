"""Exactly-once, resumable upload of a source to the service."""

import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from streamforest.cli.baselines import BASELINES_BY_TASK, ClassBaselines, ValueBaselines
from streamforest.cli.ordering.ordered_reader import OrderedSourceReader
from streamforest.cli.output import console, show_progress
from streamforest.cli.request_batcher import RequestBatch, RequestBatcher
from streamforest.cli.source_reader import is_seekable_source
from streamforest.client import Client
from streamforest.connectors.delivery import OFFSET_CHECK_SECONDS, BatchDelivery
from streamforest.connectors.model_setup import configure_model, fetch_task, is_model_trained
from streamforest.connectors.reject_file import RejectFile
from streamforest.connectors.replay_progress import (
    ProgressTracker,
    ReplayProgress,
    SourceChangedError,
    build_file_source_name,
)
from streamforest.connectors.row_hashes import Hashes, hash_rows
from streamforest.data import Table, sources, split_target
from streamforest.data.column_names import normalize_name
from streamforest.data.labels import parse_weights
from streamforest.errors import (
    ConflictError,
    InvalidInputError,
    OffsetConflictError,
    PausedError,
    StreamForestError,
    offset_error_rows,
)
from streamforest.schemas import Task
from streamforest.streaming.warning_summary import WarningSummary
from streamforest.utils.prefetch import prefetch_items


@dataclass
class Replay:
    """The settings and totals of one run of the command, which may upload several files."""

    client: Client
    model_config: Mapping[str, Any]  # arguments of `Client.create`; emptied once applied
    rate: int
    rejects: RejectFile | None
    should_stop: Callable[[], bool] = field(default=lambda: False)
    learned_count: int = 0
    unlabeled_count: int = 0
    seconds: float = 0
    baselines: ClassBaselines | ValueBaselines = field(default_factory=ClassBaselines)
    warnings: WarningSummary = field(default_factory=WarningSummary)
    rows_seen: int | None = None

    def set_task(self, task: Task) -> None:
        """The baselines start again if the model's task has changed."""
        if not isinstance(self.baselines, BASELINES_BY_TASK[task]):
            self.baselines = BASELINES_BY_TASK[task]()

    def build_result(
        self, row_count: int, resumed_at: int, progress: ReplayProgress
    ) -> dict[str, Any]:
        return {
            "rows": row_count,
            "rows_without_label": self.unlabeled_count,
            "rows_rejected": self.rejects.event_count if self.rejects else 0,
            **self.baselines.build_metrics(progress),
            "seconds": self.seconds,
            "rows_per_second": self.learned_count / self.seconds if self.seconds else 0,
            "resumed_at": resumed_at,
            "model": self.client.model,
            "rows_seen": self.rows_seen,
            "warnings": self.warnings.to_list(),
        }


def upload_source(replay: Replay, reader: OrderedSourceReader, resume: bool) -> dict[str, Any]:
    """Send `reader`'s rows; with `resume`, only those after the service's offset."""
    replay.client.ready()
    tracker = ProgressTracker(replay.client, _build_source_name(reader))
    if resume and tracker.stored_progress:
        tracker.progress = tracker.stored_progress
    elif resume and is_model_trained(replay.client):
        raise ConflictError(
            f"Model {replay.client.model!r} is trained, but has no replay offset for the source"
            f" {tracker.name!r}. Omit --resume to send the whole source."
        )
    resumed_at = tracker.progress.row_count
    can_detach = not (resume or is_seekable_source(reader.source))
    try:
        SourceUpload(replay, reader, tracker, can_detach=can_detach).send_remaining_rows()
    except OffsetConflictError:
        raise ConflictError(
            f"The offset of the source {tracker.name!r} changed during the replay, through a"
            " rollback or another replay. Run the command with --resume to continue from it."
        ) from None
    progress = tracker.progress
    row_count = progress.row_count - progress.rejected_count
    return replay.build_result(row_count, resumed_at, progress)


class SourceUpload:
    """Sends the rows of one reader, starting at `tracker.progress`."""

    def __init__(
        self,
        replay: Replay,
        reader: OrderedSourceReader,
        tracker: ProgressTracker,
        can_detach: bool = False,  # continue without offsets after a conflict
    ) -> None:
        self.replay, self.reader = replay, reader
        self.tracker, self.can_detach = tracker, can_detach
        self.is_followed = reader.stream is not None and reader.stream.is_endless
        _, labels, weights = split_target(reader.first_block, reader.target, reader.weight)
        is_live = reader.stream is not None or bool(replay.rate)
        weight = None if weights is None else weights.name
        self.batcher = RequestBatcher(reader.block_size, labels.name, weight, is_live)

    def send_remaining_rows(self) -> None:
        replay, reader = self.replay, self.reader
        start_time = time.perf_counter()
        self._check_options()
        replay.set_task(replay.model_config.get("task") or fetch_task(replay.client))
        blocks = self._skip_sent_rows()
        if replay.model_config:
            configure_model(replay.client, **replay.model_config)
            replay.model_config = {}
        try:
            self._send_blocks(blocks)
        except InvalidInputError:
            self._save_score()
            raise
        finally:
            replay.seconds += reader.open_seconds + time.perf_counter() - start_time
        self._save_score()
        replay.unlabeled_count += reader.n_skipped
        replay.warnings.add(reader.build_warnings())
        if replay.rows_seen is None:
            replay.rows_seen = replay.client.describe()["rows_seen"]

    def record_baselines(self, rows: Table) -> float:
        """Return the total weight of `rows`."""
        _, labels, weights = split_target(rows, self.batcher.target, self.batcher.weight)
        row_weights = parse_weights(weights, len(rows))
        self.replay.baselines.record_rows(labels, row_weights, self.reader.block_size)
        return float(row_weights.sum())

    def _check_options(self) -> None:
        tracker, target, weight = self.tracker, self.batcher.target, self.batcher.weight
        options_hash = zlib.crc32(
            f"{normalize_name(target)}\n{normalize_name(weight or '')}".encode()
        )
        previous = (
            tracker.stored_progress if self.is_followed or tracker.progress.row_count else None
        )
        if previous and previous.options_hash != options_hash:
            raise ConflictError(
                f"Cannot resume: the source {tracker.name!r} was replayed with another --target or"
                f" --weight than {target!r} and {weight!r}."
            )
        tracker.progress = msgspec.structs.replace(
            tracker.progress, options_hash=options_hash, is_followed=self.is_followed
        )

    def _skip_sent_rows(self) -> Iterator[Table]:
        """Return the blocks after the offset, unless the rows before it have changed."""
        reader, progress, remainder = self.reader, self.tracker.progress, list[Table]()

        def hash_blocks() -> Iterator[Hashes]:
            remaining_count = progress.row_count
            for block in reader.blocks:
                sent, remainder[:] = block[:remaining_count], [block[remaining_count:]]
                remaining_count -= len(sent)
                if not self.is_followed:
                    with suppress(InvalidInputError):  # a rejected row may have an invalid weight
                        self.record_baselines(sent)
                yield hash_rows(sent)

        if progress.matches_rows(hash_blocks()):
            return chain(filter(len, remainder), reader.blocks)
        if reader.limit and reader.limit < progress.row_count:
            return iter([])
        raise SourceChangedError(
            f"Cannot resume after {progress.row_count:,} rows: the source has changed. Earlier rows"
            " were inserted, deleted or edited, have gained or lost a label, or are in another"
            " order. Replay the new rows from a separate file, or everything into a new model."
        )

    def _send_blocks(self, blocks: Iterator[Table]) -> None:
        tracker, stream, rate = self.tracker, self.reader.stream, self.replay.rate
        batches = prefetch_items(
            map(self.batcher.encode_batch, self.batcher.group_blocks(blocks)),
            OFFSET_CHECK_SECONDS if self.is_followed else None,
            stream.interrupt if stream else None,
        )
        with show_progress(self.reader.total_rows) as update_progress, closing(batches):
            next_send_time = time.perf_counter()
            for batch in batches:
                if batch is None:
                    tracker.check_stored_offset()
                    continue
                with offset_error_rows(tracker.progress.row_count):
                    row_count = len(batch.rows)
                    _ReplayDelivery(self, batch).deliver_rows(range(row_count), row_count)
                if stream:  # it may never end, and its rows are never reordered
                    self.reader.skipped_rows.release_positions(tracker.progress.row_count)
                update_progress(
                    tracker.progress.row_count, self.replay.baselines.get_score(tracker.progress)
                )
                if rate:  # idle time earns a burst of at most a second
                    next_send_time = max(next_send_time, time.perf_counter() - 1) + row_count / rate
                    time.sleep(max(0, next_send_time - time.perf_counter()))

    def _save_score(self) -> None:
        """Store the last request's score. The rows are safe even if this fails."""
        if self.tracker.progress.row_count:
            with suppress(StreamForestError):
                self.tracker.save_progress(self.tracker.progress)


class _ReplayDelivery(BatchDelivery):
    def __init__(self, upload: SourceUpload, batch: RequestBatch) -> None:
        replay = upload.replay
        super().__init__(replay.client, upload.reader.block_size, replay.rejects is not None)
        self._upload, self._replay, self._batch = upload, replay, batch
        self._first_row = upload.tracker.progress.row_count

    def _send_rows(self, indices: Sequence[int], stop: int) -> None:
        tracker, rejects = self._upload.tracker, self._replay.rejects
        hashes = self._batch.row_hashes[tracker.progress.row_count - self._first_row : stop]
        progress = tracker.progress.add_rows(hashes, len(hashes) - len(indices))
        if rejects:
            rejects.sync_records()
        is_waiting = False
        while True:
            try:
                return self._learn_rows(indices, progress)
            except OffsetConflictError:
                if not self._upload.can_detach:
                    raise
                console.print("The model was rolled back, or shares this source. Continuing.")
                tracker.detach_source()
            except PausedError:
                if not self._upload.is_followed or self._replay.should_stop():
                    raise
                if not is_waiting:
                    console.print("Learning is paused. Waiting...")
                is_waiting = True
                time.sleep(OFFSET_CHECK_SECONDS)

    def _learn_rows(self, indices: Sequence[int], progress: ReplayProgress) -> None:
        upload, tracker, replay = self._upload, self._upload.tracker, self._replay
        if not indices:
            tracker.save_progress(progress)
            return
        rows, body, _ = self._batch
        if len(indices) < len(rows):
            body = upload.batcher.encode_body(rows := rows[list(indices)])
        offsets = tracker.build_offsets(progress)
        response = self._client.learn_body(body, keep_order=True, offsets=offsets)
        tracker.acknowledge_write(progress)
        replay.set_task("regression" if "mae" in response else "classification")
        tracker.progress = progress.add_score(upload.record_baselines(rows), response)
        replay.learned_count += len(rows)
        replay.rows_seen = response["rows_seen"]
        replay.warnings.add(response["warnings"])

    def _reject_row(self, index: int, error: InvalidInputError) -> None:
        rows, reader = self._batch.rows, self._upload.reader
        # The reader has erased such a column's other values, so the other rows are incomplete.
        if self._replay.rejects is None or rows.schema.get(error.column or "") == pl.Binary:
            error.row = index
            raise error
        row_number = reader.get_source_index(self._first_row + index) + 1
        event = {
            name: value for name, value in rows.row(index, named=True).items() if value is not None
        }
        self._replay.rejects.add_event(event, error, source=reader.source, row=row_number)


def _build_source_name(reader: OrderedSourceReader) -> str:
    if reader.source in sources.BUNDLED_DATASETS:
        return f"dataset:{reader.source}"
    if is_seekable_source(reader.source):
        return build_file_source_name(Path(reader.source))
    return f"pipe:{hash_rows(reader.first_block[:1])[0]:016x}"  # concurrent pipes must differ
