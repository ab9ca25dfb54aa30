"""How much of a file or pipe a model has learned, as the service stores it with the rows."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec

from streamforest.client import Client
from streamforest.connectors.row_hashes import Hashes, compute_checksum
from streamforest.errors import ConflictError, NotFoundError, OffsetConflictError
from streamforest.schemas import LearnResponse, OffsetRange, Source

MAX_REPLAY_SOURCES = 500  # of the 1,000 sources that a model can have
_MAX_PATH_LENGTH = 400


class SourceChangedError(ConflictError):
    """The source no longer starts with the rows that the model has learned from it."""


class ReplayProgress(msgspec.Struct, frozen=True):
    """Its JSON is the source's fingerprint. The rows are the labeled ones, in the order sent."""

    row_count: int = msgspec.field(default=0, name="rows")
    rejected_count: int = msgspec.field(default=0, name="rejected")
    checksum: int = msgspec.field(default=0, name="checksum")
    first_row_hash: int = msgspec.field(default=0, name="first")
    last_row_hash: int = msgspec.field(default=0, name="last")
    options_hash: int = msgspec.field(default=0, name="options")  # of the target and weight names
    is_followed: bool = msgspec.field(default=False, name="followed")
    # A request cannot hold its own score, so these lag by one request until the replay ends.
    scored_weight: float = msgspec.field(default=0.0, name="scored")
    correct_weight: float = msgspec.field(default=0.0, name="correct")
    # In regression: the scored weight, and the weighted absolute errors, squares and coverage.
    error_sums: tuple[float, float, float, float] = msgspec.field(
        default=(0.0, 0.0, 0.0, 0.0), name="errors"
    )

    @classmethod
    def from_source(cls, source: Source) -> Self | None:
        """Return None if anything but a replay wrote the offset."""
        with suppress(msgspec.MsgspecError):
            progress = msgspec.json.decode(source["fingerprint"] or "", type=cls)
            return progress if progress.row_count == source["offset"] else None
        return None

    @property
    def accuracy(self) -> float | None:
        return self.correct_weight / self.scored_weight if self.scored_weight else None

    def add_rows(self, hashes: Hashes, rejected_count: int = 0) -> Self:
        return msgspec.structs.replace(
            self,
            row_count=self.row_count + len(hashes),
            rejected_count=self.rejected_count + rejected_count,
            checksum=(self.checksum + compute_checksum(hashes, self.row_count)) % 2**64,
            first_row_hash=self.first_row_hash if self.row_count else int(hashes[0]),
            last_row_hash=int(hashes[-1]),
        )

    def add_score(self, weight: float, response: LearnResponse) -> Self:
        if (mae := response.get("mae")) is not None:
            terms = 1, mae, (response["rmse"] or 0) ** 2, response["interval_coverage"] or 0
            sums = (
                total + weight * term for total, term in zip(self.error_sums, terms, strict=True)
            )
            return msgspec.structs.replace(self, error_sums=tuple(sums))
        if (accuracy := response["accuracy"]) is None:
            return self
        scored, correct = self.scored_weight + weight, self.correct_weight + accuracy * weight
        return msgspec.structs.replace(self, scored_weight=scored, correct_weight=correct)

    def matches_rows(self, hash_chunks: Iterable[Hashes]) -> bool:
        """Whether the rows start with the ones that were sent. Reads no chunk after those."""
        actual = ReplayProgress()
        for hashes in filter(len, hash_chunks if self.row_count else []):
            actual = actual.add_rows(hashes[: self.row_count - actual.row_count])
            if actual.row_count == self.row_count or actual.first_row_hash != self.first_row_hash:
                break
        return (actual.row_count, actual.checksum) == (self.row_count, self.checksum)


class ProgressTracker:
    """Builds the compare-and-set of each write, from the source's last known state."""

    def __init__(self, client: Client, name: str) -> None:
        self.name, self._client = name, client
        sources = self._fetch_sources()
        source = sources.get(name)
        self.is_stored = source is not None
        self.progress = ReplayProgress()
        self.stored_progress = ReplayProgress.from_source(source) if source else None
        self._stored_state = _get_state(source)
        self._is_detached = False
        if source is None:
            self._evict_sources(sources.values())

    def build_offsets(self, progress: ReplayProgress) -> dict[str, OffsetRange] | None:
        if self._is_detached:
            return None
        offset, fingerprint = self._stored_state
        offsets = OffsetRange(start=offset, end=progress.row_count, fingerprint=_encode(progress))
        if fingerprint is not None:
            offsets["start_fingerprint"] = fingerprint
        return {self.name: offsets}

    def acknowledge_write(self, progress: ReplayProgress) -> None:
        self.progress = self.stored_progress = progress
        self.is_stored, self._stored_state = True, (progress.row_count, _encode(progress))

    def save_progress(self, progress: ReplayProgress) -> None:
        """Write `progress` without rows."""
        if progress != self.stored_progress and (offsets := self.build_offsets(progress)):
            self._client.advance_sources(offsets)
        self.acknowledge_write(progress)

    def check_stored_offset(self) -> None:
        if _get_state(self._fetch_sources().get(self.name)) != self._stored_state:
            raise OffsetConflictError(f"The offset of the source {self.name!r} has changed.")

    def detach_source(self) -> None:
        """Delete the stored offset and write no other, so that a later resume is refused."""
        self._is_detached = True
        with suppress(NotFoundError):
            self._client.delete_source(self.name)

    def _fetch_sources(self) -> dict[str, Source]:
        try:
            return {source["name"]: source for source in self._client.sources()}
        except NotFoundError:
            return {}

    def _evict_sources(self, sources: Iterable[Source]) -> None:
        """Without eviction, replaying one new file after another would reach the source limit."""
        replays = [s for s in sources if (p := ReplayProgress.from_source(s)) and not p.is_followed]
        replays.sort(key=lambda source: source["updated_at"] or 0, reverse=True)
        for source in replays[MAX_REPLAY_SOURCES - 1 :]:
            with suppress(NotFoundError):
                self._client.delete_source(source["name"])


def build_file_source_name(path: Path) -> str:
    """A final symbolic link is kept, since a rotation may point it to another file."""
    full_path = bytes(path.parent.resolve() / path.name)
    name = full_path.decode(errors="backslashreplace")
    if len(name) > _MAX_PATH_LENGTH:
        name = f"{hashlib.sha256(full_path).hexdigest()[:16]}:{name[-_MAX_PATH_LENGTH:]}"
    return f"file:{name}"


def _encode(progress: ReplayProgress) -> str:
    return msgspec.json.encode(progress).decode()


def _get_state(source: Source | None) -> tuple[int, str | None]:
    return (source["offset"], source["fingerprint"]) if source else (0, None)
