"""Moves one topic's events to the service, and follows the service's offsets when they change."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor

from streamforest.connectors.delivery import OFFSET_CHECK_SECONDS
from streamforest.connectors.kafka.batch_writer import BatchWriter
from streamforest.connectors.kafka.offsets import (
    PartitionOffsets,
    compute_end_offsets,
    has_reached,
)
from streamforest.connectors.kafka.topic_reader import POLL_SECONDS, TopicReader
from streamforest.errors import NotTrainedError, OffsetConflictError, PausedError

logger = logging.getLogger("streamforest.connectors")


class TopicPipeline:
    """Reads and parses the next batch while a thread writes the previous one.

    Whatever goes wrong with a write, the recovery is the same: seek to the service's offsets.
    """

    def __init__(self, reader: TopicReader, writer: BatchWriter, stop_at_end: bool) -> None:
        self.reader, self.writer = reader, writer
        self.barrier: LabelBarrier | None = None
        self.first_batch_time: float | None = None
        self._stop_at_end = stop_at_end
        self._executor = ThreadPoolExecutor(1)
        self._write: Future[None] | None = None
        self._next_check_time = self._retry_time = 0.0
        self._is_waiting = self._is_blocked = False

    @property
    def is_drained(self) -> bool:
        return self.reader.is_exhausted and not self.reader.messages

    def run_step(self) -> None:
        """Never waits for long, unless for the service, so that pipelines can share a thread."""
        reader, offsets = self.reader, self.writer.offsets
        if self._write and self._write.done():
            self.finish_write()
        if time.monotonic() < self._retry_time:
            time.sleep(POLL_SECONDS)
            return
        if time.monotonic() >= self._next_check_time:
            self._check_offsets()
        if reader.needs_seek:
            self.finish_write()
            offsets.stored = offsets.fetch_offsets()
            reader.seek_offsets(offsets.stored)
        # Newer labels would each extend the wait, so a steady stream would never be released.
        if not (self._is_blocked and reader.messages):
            reader.poll_messages()
        is_due = reader.is_batch_due or (self._stop_at_end and reader.is_exhausted)
        if reader.needs_seek or not (is_due and reader.messages):
            return
        if self.barrier:
            self._is_blocked = not self.barrier.is_released(compute_end_offsets(reader.messages))
            if self._is_blocked:
                return
        self.first_batch_time = self.first_batch_time or time.perf_counter()
        batch = self.writer.parse_batch(reader.take_batch(offsets.max_partitions_per_write))
        self.finish_write()
        if not reader.needs_seek:
            self._write = self._executor.submit(self.writer.write_batch, batch)

    def finish_write(self) -> None:
        """Wait for the write in progress, if there is one."""
        write, self._write = self._write, None
        try:
            if write:
                write.result()
                self._is_waiting = False
        except OffsetConflictError:
            self._request_seek()
        except (PausedError, NotTrainedError) as error:
            if not self._is_waiting:
                logger.info("%s Waiting...", error.detail)
            self._is_waiting = self.reader.needs_seek = True
            self._retry_time = time.monotonic() + OFFSET_CHECK_SECONDS

    def close(self) -> None:
        self._executor.shutdown()

    def _check_offsets(self) -> None:
        """Notice new partitions, and a rollback while the topic is idle."""
        reader, offsets = self.reader, self.writer.offsets
        reader.commit_offsets(offsets.stored)
        if self._write is None and not reader.needs_seek:
            actual = offsets.fetch_offsets()
            if any(actual.get(p) != offsets.stored.get(p) for p in reader.assigned_partitions):
                self._request_seek()
        reader.refresh_partitions()
        self._next_check_time = time.monotonic() + OFFSET_CHECK_SECONDS

    def _request_seek(self) -> None:
        logger.info(
            "The model's offsets in %r have changed. Continuing from them.", self.reader.topic
        )
        self.reader.needs_seek = True


class LabelBarrier:
    """Holds labels back until the events that were written before them have been predicted.

    Kafka orders nothing across topics, and a label that precedes its prediction would be lost.
    The service's offsets count the events that other members of the group have predicted too.
    """

    def __init__(self, events: TopicPipeline, labels: TopicReader) -> None:
        self._events, self._labels = events, labels
        self._released: PartitionOffsets = {}
        self._label_ends: PartitionOffsets | None = None
        self._event_ends: PartitionOffsets | None = None

    def is_released(self, label_offsets: PartitionOffsets) -> bool:
        if has_reached(self._released, label_offsets):
            return True
        if self._label_ends is None or self._event_ends is None:
            self._label_ends = self._labels.fetch_end_offsets()  # first, or it could cover more
            self._event_ends = self._events.reader.fetch_end_offsets()
        if (
            self._label_ends is not None
            and self._event_ends is not None
            and has_reached(self._events.writer.offsets.fetch_offsets(), self._event_ends)
        ):
            self._released, self._label_ends = self._label_ends, None
        return has_reached(self._released, label_offsets)
