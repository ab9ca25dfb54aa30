"""How far a model has read each of its sources.

An offset is journaled in the same entry as the rows that it covers, and changes only by
compare-and-set. So a consumer needs no state of its own to deliver each row exactly once.
"""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from streamforest.errors import ConflictError, LimitExceededError, OffsetConflictError
from streamforest.schemas import OffsetRange, Source, SourceType

MAX_SOURCES = 1000  # Of each type.

type Sources = dict[str, Source]  # By name. A `Source` is replaced, and never modified.
type OffsetRanges = Mapping[str, OffsetRange]

_STORED_SOURCES: TypeAdapter[list[Source]] = TypeAdapter(
    Annotated[list[Source], Field(max_length=2 * MAX_SOURCES)]
)


def prepare_offsets(
    sources: Sources, ranges: OffsetRanges, source_type: SourceType, now: float
) -> Sources:
    """Check that `ranges` continue `sources`, and return the sources that they change."""
    current = {name: sources.get(name) or _create_source(name, source_type) for name in ranges}
    changes: Sources = {}
    for name, source in current.items():
        if source["type"] != source_type:
            raise ConflictError(
                f"Source {name!r} has type={source['type']!r}, but this write has "
                f"type={source_type!r}. Use another source name."
            )
        if mismatch := _find_mismatch(source, ranges[name]):
            raise OffsetConflictError(
                f"Source {name!r} {mismatch}. Nothing was changed.", sources=[*current.values()]
            )
        fingerprint = ranges[name].get("fingerprint") or source["fingerprint"]
        changes[name] = source | {
            "offset": ranges[name]["end"],
            "fingerprint": fingerprint,
            "updated_at": now,
        }
    if (
        changes.keys() - sources.keys()
        and len(select_sources(sources | changes, source_type)) > MAX_SOURCES
    ):
        raise LimitExceededError(
            f"A model has at most {MAX_SOURCES:,} sources of type={source_type!r}. "
            "Delete one first."
        )
    return changes


def is_applied(sources: Sources, ranges: OffsetRanges, source_type: SourceType) -> bool:
    """Whether every source is already as `ranges` would leave it."""
    return all(
        (source := sources.get(name))
        and (source["offset"], source["type"]) == (offsets["end"], source_type)
        and offsets.get("fingerprint") in (None, source["fingerprint"])
        for name, offsets in ranges.items()
    )


def select_sources(sources: Sources, source_type: SourceType) -> Sources:
    return {name: source for name, source in sources.items() if source["type"] == source_type}


def sources_to_state(sources: Sources) -> list[Source]:
    """In order of name. Another thread may be updating `sources`."""
    return sorted(sources.copy().values(), key=lambda source: source["name"])


def sources_from_state(state: Iterable[Any]) -> Sources:
    return {source["name"]: source for source in _STORED_SOURCES.validate_python(state)}


def _create_source(name: str, source_type: SourceType) -> Source:
    return Source(name=name, offset=0, fingerprint=None, type=source_type, updated_at=None)


def _find_mismatch(source: Source, offsets: OffsetRange) -> str | None:
    start, end, stored = offsets["start"], offsets["end"], source["fingerprint"]
    if start != source["offset"]:
        return f"is at offset {source['offset']}, but the write has start={start}"
    if (expected := offsets.get("start_fingerprint")) not in (None, stored):
        return f"has the fingerprint {stored!r}, but the write has start_fingerprint={expected!r}"
    if end < start and offsets.get("fingerprint") in (None, stored):
        return f"cannot move back from {start} to end={end} without a new fingerprint"
    return None
