"""Requests to a model as plain data, which can be queued and sent to another process."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from streamforest.data import Record, Table
from streamforest.schemas import Label, LabelPolicy, SourceType, Task
from streamforest.storage.idempotency import RequestFingerprint
from streamforest.storage.source_offsets import OffsetRanges


class LearnCommand(NamedTuple):
    rows: Table | Record
    labels: Any
    weights: Any = None
    block_size: int | None = None  # Score and learn this many rows at a time, instead of all.
    fingerprint: RequestFingerprint | None = None
    keep_order: bool = False  # Do not shuffle rows that are sorted by class.
    offsets: OffsetRanges | None = None


class LabelsCommand(NamedTuple):
    ids: Sequence[Any]
    labels: Sequence[Any]
    fingerprint: RequestFingerprint | None = None
    offsets: OffsetRanges | None = None


class PredictCommand(NamedTuple):
    rows: Table | Record
    ids: Sequence[Any] | None = None  # Store the rows under these until their labels arrive.
    explain: int = 0  # The number of similar rows to return for each row.
    offsets: OffsetRanges | None = None  # Only with `ids`.
    level: float | None = None  # Of the intervals, in regression.


class AdvanceSourcesCommand(NamedTuple):
    offsets: OffsetRanges
    source_type: SourceType = "learn"


class CreateCommand(NamedTuple):
    kind: str = "auto"
    params: Mapping[str, Any] | None = None
    columns: Mapping[str, str] | None = None
    seed: int | None = None  # Random if None.
    classes: Sequence[Label] | None = None
    label_policy: LabelPolicy | None = None
    shadow_of: str | None = None  # The name of its champion.
    task: Task | None = None  # Inferred from the labels if None.


class ImportCommand(NamedTuple):
    content: bytes
    replace: bool = False
    fingerprint: RequestFingerprint | None = None


class UpdateCommand(NamedTuple):
    """A field that is None keeps its current value."""

    columns: Mapping[str, str] | None = None
    thresholds: Mapping[str, float] | None = None
    costs: Mapping[str, float] | None = None
    paused: bool | None = None
    classes: Sequence[Label] | None = None  # A closed set. An empty one accepts any label again.
    label_policy: LabelPolicy | Literal[False] | None = None  # False removes it.
    reset_stats: bool = False
    task: Task | None = None  # Only an inferred task can change.
