"""Refuses a source that is sorted by class, before any of its rows is learned."""

import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress

from streamforest.cli.ordering.spill_file import TableSpillFile
from streamforest.cli.output import console
from streamforest.cli.source_reader import get_canonical_labels
from streamforest.data import Table
from streamforest.data.class_order import ClassRunCounter
from streamforest.data.column_names import find_column
from streamforest.data.readers.live_stream import LiveStream
from streamforest.errors import InvalidInputError, StreamForestError
from streamforest.schemas import InputWarning

MIN_MEAN_RUN_LENGTH = 5  # below the limit for a request, which may be a short part of a stream
PIPE_LOOKAHEAD_SECONDS = 30.0
ADVICE = (
    "Add --shuffle, or --order-by COLUMN with the time of each row."
    " If the rows really arrived in this order, add --keep-order."
)


class ClassOrderCheck:
    """Each `check_*` method reads the whole source only if its classes never interleave."""

    def __init__(self, target: str) -> None:
        self._target = target
        self._counter = ClassRunCounter(MIN_MEAN_RUN_LENGTH)

    def check_file(self, chunks: Iterable[Table]) -> None:
        with suppress(StreamForestError):  # reported when the rows before it have been learned
            for _ in self.monitor_chunks(chunks):
                if not self._counter.can_be_sorted:
                    break
        self._raise_if_sorted()

    def check_pipe(
        self, chunks: Iterable[Table], stream: LiveStream | None = None
    ) -> Generator[Table]:
        """Yield `chunks`, after reading ahead. A pipe may never end, so that has a timeout.

        Reading ahead also ends once `stream` proves slow, since its rows must not be delayed.
        """
        chunks, read_error = self.monitor_chunks(chunks), None
        deadline = time.monotonic() + PIPE_LOOKAHEAD_SECONDS
        with closing(TableSpillFile()) as lookahead:
            last_chunks = []  # kept in memory, so that most sources write nothing to disk
            try:
                for chunk in chunks:
                    is_slow = stream is not None and stream.is_slow()
                    if is_slow or not self._counter.can_be_sorted or time.monotonic() >= deadline:
                        last_chunks.append(chunk)
                        break
                    if len(chunk):
                        lookahead.append(chunk)
            except StreamForestError as error:
                read_error = error
            if not last_chunks:
                self._raise_if_sorted()
            elif self._counter.can_be_sorted and time.monotonic() >= deadline:
                console.print(
                    f"The first {self._counter.row_count:,} rows may be sorted by class, but the"
                    f" pipe is still open after {PIPE_LOOKAHEAD_SECONDS:g} seconds."
                    " Learning them in this order."
                )
            yield from lookahead.read_tables()
        if read_error:
            raise read_error
        yield from last_chunks
        yield from chunks

    def monitor_chunks(self, chunks: Iterable[Table]) -> Iterator[Table]:
        """Yield `chunks`, and count their runs for `build_warnings`."""
        for chunk in chunks:
            if self._counter.can_be_sorted:
                self._count_runs(chunk)
            yield chunk

    def _count_runs(self, chunk: Table) -> None:
        with suppress(InvalidInputError):  # unusable labels, which the reader skips or reports
            column = chunk[find_column(chunk.columns, self._target, "target")]
            self._counter.update(filter(None, get_canonical_labels(column)))

    def build_warnings(self) -> list[InputWarning]:
        if not self._counter.is_sorted:
            return []
        count, detail = self._counter.row_count, f"{self._describe_order()} Try --shuffle."
        return [
            InputWarning(code="sorted_by_class", column=self._target, count=count, detail=detail)
        ]

    def _raise_if_sorted(self) -> None:
        if self._counter.is_sorted:
            raise InvalidInputError(f"{self._describe_order()} Nothing was learned.\n{ADVICE}")

    def _describe_order(self) -> str:
        return (
            f"The rows are sorted by class: {self._counter.row_count:,} labels in {self._target!r}"
            f" form only {self._counter.run_count:,} runs. In this order, the accuracy is inflated"
            " and the model predicts mostly the last class."
        )
