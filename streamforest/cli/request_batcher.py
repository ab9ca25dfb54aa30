"""Groups a replay's blocks into requests."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from streamforest.client.encoding import RequestBody
from streamforest.connectors.delivery import MAX_BATCH_BLOCKS, MAX_BATCH_BYTES, encode_learn_body
from streamforest.connectors.row_hashes import Hashes, hash_rows
from streamforest.data import Table
from streamforest.errors import StreamForestError

RAMP_UP_BLOCKS = 16  # batches grow by one block per this many, so short replays report each block


class RequestBatch(NamedTuple):
    rows: Table
    body: RequestBody
    row_hashes: Hashes


@dataclass(frozen=True)
class RequestBatcher:
    """Groups blocks into requests, since a request costs as much as a fast model's block."""

    block_size: int
    target: str
    weight: str | None
    is_live: bool  # the next block may arrive late, so each is sent immediately

    def encode_batch(self, blocks: list[Table]) -> RequestBatch:
        rows = pl.concat(blocks, rechunk=True)
        return RequestBatch(rows, self.encode_body(rows), hash_rows(rows))

    def encode_body(self, rows: Table) -> RequestBody:
        return encode_learn_body(rows, self.target, self.weight, self.block_size)

    def group_blocks(self, blocks: Iterable[Table]) -> Iterator[list[Table]]:
        group: list[Table] = []
        batch_rows = 0
        try:
            for index, block in enumerate(blocks):
                if group and (block.columns, block.dtypes) != (group[0].columns, group[0].dtypes):
                    yield group
                    group = []
                group.append(block)
                if len(block) < self.block_size or len(group) * self.block_size >= batch_rows:
                    yield group
                    max_by_bytes = MAX_BATCH_BYTES // max(1, int(block.estimated_size()))
                    n_blocks = min(index // RAMP_UP_BLOCKS, MAX_BATCH_BLOCKS, max_by_bytes)
                    group, batch_rows = [], 0 if self.is_live else n_blocks * self.block_size
        except StreamForestError:  # still send the blocks that precede an unreadable one
            yield from filter(None, [group])
            raise
        yield from filter(None, [group])
