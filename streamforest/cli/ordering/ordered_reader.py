"""Reads a labeled source in the order in which it is learned."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing

from streamforest.cli.ordering.class_check import ClassOrderCheck
from streamforest.cli.ordering.external_sort import INDEX_COLUMN, KeyedRows, sort_rows
from streamforest.cli.ordering.row_order import RowOrder
from streamforest.cli.ordering.sort_keys import SortKeyEncoder
from streamforest.cli.ordering.spill_file import IndexSpillFile
from streamforest.cli.sampling import create_key_generator
from streamforest.cli.source_reader import LabeledSourceReader, is_seekable_source
from streamforest.data import Table, TextOptions, sources
from streamforest.data.readers.live_stream import LiveStream
from streamforest.schemas import InputWarning
from streamforest.streaming.warning_summary import WarningSummary


class OrderedSourceReader(LabeledSourceReader):
    """`limit` applies after the reordering and after the check, which both see the whole source.

    The first rows of a sorted file have one class, and those of a valid stream may look sorted.
    """

    def __init__(
        self,
        source: str,
        block_size: int,
        limit: int | None,
        text_options: TextOptions,
        target: str | None,
        weight: str | None,
        order: RowOrder,
        column_types: Mapping[str, str],
        stream: LiveStream | None = None,
        is_target_verified: bool = False,
    ) -> None:
        self.order, self._column_types = order, column_types
        self._permutation: IndexSpillFile | None = None  # by row, its index before reordering
        self._check: ClassOrderCheck | None = None
        self._key_warnings = WarningSummary()
        super().__init__(
            source, block_size, limit, text_options, target, weight, stream, is_target_verified
        )

    def get_source_index(self, row: int) -> int:
        index = row if self._permutation is None else self._permutation[row]
        return super().get_source_index(index)

    def build_warnings(self) -> list[InputWarning]:
        return self._key_warnings.to_list() + (self._check.build_warnings() if self._check else [])

    def _select_rows(self, chunks: Iterator[Table], limit: int | None) -> Iterator[Table]:
        if self.order.keep_order:
            return super()._select_rows(chunks, limit)
        chunks = self._resolve_target(chunks)
        self._check = ClassOrderCheck(str(self.target))
        if self.order.is_reordered:
            reordered = self._reorder_chunks(self._drop_unlabeled(chunks))
            return sources.slice_blocks(self._check.monitor_chunks(reordered), 0, limit)
        if is_seekable_source(self.source):
            with closing(sources.read_chunks(self.source, self.text_options)) as second_pass:
                self._check.check_file(second_pass)
        else:
            checked = self._check.check_pipe(chunks, self.stream)
            chunks = self._resources.enter_context(closing(checked))
        return super()._select_rows(chunks, limit)

    def _reorder_chunks(self, chunks: Iterable[Table]) -> Iterator[Table]:
        sorted_chunks = self._resources.enter_context(closing(sort_rows(self._add_keys(chunks))))
        for keys, rows in sorted_chunks:
            if self._permutation is None:  # until now, errors held indices before reordering
                self._permutation = self._resources.enter_context(closing(IndexSpillFile()))
            self._permutation.extend(keys[INDEX_COLUMN].to_numpy())
            yield rows

    def _add_keys(self, chunks: Iterable[Table]) -> Iterator[KeyedRows]:
        rng, encoder = create_key_generator(self.order.shuffle_seed), None
        for chunk in filter(len, chunks):
            if self.order.order_by is None:
                yield KeyedRows(Table({"random": rng.random(len(chunk))}), chunk)
                continue
            encoder = encoder or SortKeyEncoder(self.order.order_by, chunk, self._column_types)
            warnings: list[InputWarning] = []
            yield KeyedRows(encoder.encode(chunk, warnings), chunk)
            self._key_warnings.add(warnings)
