"""Idempotency keys: the stored results that retried requests receive.

The records are rows of the journal's database, so their number affects neither memory nor
snapshots. A rollback changes no record: it marks a range of journal positions as undone.
"""

import hashlib
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple, Self

import orjson

from streamforest.errors import KeyReusedError
from streamforest.streaming.training_batch import LearnResult, create_result
from streamforest.utils.serialization import State

type PositionRanges = list[tuple[int, int]]  # Both ends are inclusive.


class RequestFingerprint(NamedTuple):
    key: str
    digest: str  # Of everything that makes two requests the same.


def compute_fingerprint(key: str | None, *content: bytes) -> RequestFingerprint | None:
    if key is None:
        return None
    digests = b"".join(hashlib.sha256(part).digest() for part in content)
    return RequestFingerprint(key, hashlib.sha256(digests).hexdigest()[:32])


class KeyScope(IntEnum):
    """The values are stored."""

    LEARNING = 0  # Valid unless its position is undone.
    REPLACEMENT = 1  # Of an import or a rollback. No later one invalidates it.
    # From an imported file of format 1. The copy has learned that request, so it does not learn it
    # again, but any other request may use the key.
    IMPORTED = 2


class KeyRecord(NamedTuple):
    key: str
    digest: str
    expires_at: float
    response: bytes  # A JSON object with the fields of the HTTP response.
    position: int = 0  # Of the journal entry that holds the request.
    scope: int = KeyScope.LEARNING

    @classmethod
    def create(
        cls, fingerprint: RequestFingerprint, expires_at: float, result: LearnResult, position: int
    ) -> Self:
        defaults = result._field_defaults
        fields = {k: v for k, v in result._asdict().items() if v or k not in defaults}
        return cls(*fingerprint, expires_at, orjson.dumps(fields), position)


class KeyIndex:
    """Those of `records` that are valid at time `now`, in a history without `undone`."""

    def __init__(self, records: Iterable[KeyRecord], undone: PositionRanges, now: float) -> None:
        self._records = {
            record.key: record
            for record in sorted(records, key=lambda record: record.position)
            if record.expires_at > now
            and (
                record.scope == KeyScope.REPLACEMENT
                or not any(first <= record.position <= last for first, last in undone)
            )
        }

    def get_result(self, fingerprint: RequestFingerprint | None) -> LearnResult | None:
        if fingerprint is None or (record := self._records.get(fingerprint.key)) is None:
            return None
        if record.digest == fingerprint.digest:
            return create_result(orjson.loads(record.response) | {"replayed": True})
        if record.scope == KeyScope.IMPORTED:
            return None
        raise KeyReusedError(
            "This Idempotency-Key was already used for a different request. "
            "Give each batch a unique key."
        )


def read_embedded_keys(state: State) -> list[KeyRecord]:
    """Only a model that was stored in format 1 contains its records."""
    return [
        KeyRecord(key, str(r["digest"]), float(r["expires_at"]), r["response"].encode())
        for key, r in state.get("idempotency_records", {}).items()
    ]
