"""The payloads of LEARN and PENDING entries."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from streamforest.storage.idempotency import KeyRecord, RequestFingerprint
from streamforest.storage.shadow_state import ShadowLink
from streamforest.storage.source_offsets import Sources, sources_from_state, sources_to_state
from streamforest.streaming.delayed_labels.rows import (
    PendingPrediction,
    pending_from_state,
    pending_to_state,
)
from streamforest.streaming.delayed_labels.update import LabelUpdate
from streamforest.streaming.row_losses import RowLosses
from streamforest.streaming.training_batch import LearnResult, TrainingBatch
from streamforest.utils.retention import RetentionPolicy
from streamforest.utils.serialization import State


class CommitGroup(NamedTuple):
    """The learn requests that share one journal entry."""

    batches: list[TrainingBatch]
    fingerprints: list[RequestFingerprint | None]
    retention: RetentionPolicy  # Of their idempotency keys.
    sources: Sources  # Those that the requests advance.
    # For `LabelsCommand`s, which share one update. Their `batches` carry only results.
    label_update: LabelUpdate | None = None
    learned_ids: dict[str, float] | None = None  # In place of an update, in migrated entries.
    mirror: State | None = None  # Of a champion: the raw rows. Only its challengers read them.
    shadow: ShadowLink | None = None  # Of a challenger, like the next field.
    champion_losses: RowLosses | None = None  # For the rows of `batches`.

    def create_keys(self, results: Sequence[LearnResult], position: int) -> list[KeyRecord]:
        return [
            KeyRecord.create(fingerprint, self.retention.expires_at, result, position)
            for fingerprint, result in zip(self.fingerprints, results, strict=True)
            if fingerprint
        ]

    def to_state(self) -> State:
        return {
            "batches": [batch.to_state() for batch in self.batches],
            "fingerprints": [f and {"key": f.key, "digest": f.digest} for f in self.fingerprints],
            "retention": self.retention.to_state(),
            "sources": sources_to_state(self.sources),
            "label_update": self.label_update and self.label_update.to_state(),
            "mirror": self.mirror,
            "shadow": self.shadow and self.shadow.to_state(),
            "champion_losses": self.champion_losses,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            [TrainingBatch.from_state(batch) for batch in state["batches"]],
            [f and RequestFingerprint(f["key"], f["digest"]) for f in state["fingerprints"]],
            RetentionPolicy.from_state(state["retention"]),
            sources_from_state(state["sources"]),
            state["label_update"] and LabelUpdate.from_state(state["label_update"]),
            state.get("learned_ids"),
            shadow=_read_link(state),
            champion_losses=state.get("champion_losses"),
        )


class PendingGroup(NamedTuple):
    """The predictions with ids that share one journal entry."""

    rows: dict[str, PendingPrediction]
    retention: RetentionPolicy
    sources: Sources  # Those that the requests advance.
    shadow: ShadowLink | None = None  # Of a challenger.

    def to_state(self) -> State:
        return {
            "rows": pending_to_state(self.rows),
            "retention": self.retention.to_state(),
            "sources": sources_to_state(self.sources),
            "shadow": self.shadow and self.shadow.to_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            pending_from_state(state["rows"]),
            RetentionPolicy.from_state(state["retention"]),
            sources_from_state(state["sources"]),
            _read_link(state),
        )


def _read_link(state: State) -> ShadowLink | None:
    return ShadowLink.from_state(link) if (link := state.get("shadow")) else None
