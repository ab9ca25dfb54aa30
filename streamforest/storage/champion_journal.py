"""A champion's journal as its challengers' queue, which is on disk and shared by all nodes."""

from itertools import accumulate, takewhile
from typing import NamedTuple

import sqlalchemy as sql

from streamforest.storage.journal import EntryType, Journal
from streamforest.storage.tables import ENTRIES, LOSSES, MODELS

# What a champion keeps on disk only for its challengers:
MAX_BACKLOG_BYTES = 1_000_000_000
MAX_BACKLOG_WRITES = 250_000
# What a challenger reads in one step, unless a single entry is larger:
MAX_RUN_ENTRIES = 64
MAX_RUN_BYTES = 100_000

_READ_TYPES = (EntryType.PENDING, EntryType.LEARN, EntryType.REPLACEMENT)
_PAYLOAD_BYTES = sql.func.length(ENTRIES.c.payload)


class ChampionEntry(NamedTuple):
    position: int
    entry_type: str
    payload: bytes = b""  # Is not read for the types that a challenger has no use for.
    losses: bytes | None = None  # Absent if the champion crashed while it learned the entry.


def read_next_entries(
    journal: Journal, model_id: str, first: int, last: int
) -> list[ChampionEntry]:
    """The first entry that still exists from position `first` to `last`, if any.

    A PENDING entry comes with those that follow it, since a model does not change between them.
    """
    select_headers = sql.select(ENTRIES.c.position, ENTRIES.c.entry_type, _PAYLOAD_BYTES)
    select_headers = select_headers.where(_is_between(model_id, first, last))
    select_entries = sql.select(*ENTRIES.c["position", "entry_type", "payload"], LOSSES.c.payload)
    is_same_entry = sql.and_(*(LOSSES.c[key] == ENTRIES.c[key] for key in ("model_id", "position")))
    with journal.database.begin_transaction() as connection:
        headers = connection.execute(
            select_headers.order_by("position").limit(MAX_RUN_ENTRIES)
        ).all()
        if not headers or headers[0].entry_type not in _READ_TYPES:
            return [ChampionEntry(header.position, header.entry_type) for header in headers[:1]]
        run = takewhile(lambda header: header.entry_type == EntryType.PENDING, headers)
        count = sum(size <= MAX_RUN_BYTES for size in accumulate(header[2] for header in run))
        query = select_entries.outerjoin_from(ENTRIES, LOSSES, is_same_entry)
        query = query.order_by(ENTRIES.c.position)
        query = query.where(_is_between(model_id, first, headers[max(count - 1, 0)].position))
        return list(map(ChampionEntry._make, connection.execute(query)))


def find_slowest_position(journal: Journal, model_id: str) -> int | None:
    """How far all of a model's challengers have read its journal. None if it has none."""
    query = sql.select(sql.func.min(MODELS.c.champion_position))
    query = query.where(MODELS.c.champion_id == model_id, MODELS.c.name.is_not(None))
    with journal.database.begin_transaction() as connection:
        position: int | None = connection.scalar(query)
    return position


def limit_truncation(journal: Journal, model_id: str, end: int) -> int:
    """Lower `end` to keep the entries that a challenger has yet to read, within the limits."""
    if (slowest := find_slowest_position(journal, model_id)) is None or slowest >= end:
        return end
    lowered = max(slowest, end - MAX_BACKLOG_WRITES)
    query = sql.select(sql.func.sum(_PAYLOAD_BYTES)).where(_is_between(model_id, lowered + 1, end))
    with journal.database.begin_transaction() as connection:
        return lowered if (connection.scalar(query) or 0) <= MAX_BACKLOG_BYTES else end


def _is_between(model_id: str, first: int, last: int) -> sql.ColumnElement[bool]:
    return sql.and_(ENTRIES.c.model_id == model_id, ENTRIES.c.position.between(first, last))
