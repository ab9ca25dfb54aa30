"""How long pending rows and idempotency keys are kept, under limits that each write carries."""

import math
import sys
from collections.abc import Mapping
from typing import NamedTuple, Self


class RetentionPolicy(NamedTuple):
    """The time of a request and the limits then in force. By default nothing expires.

    It is journaled with the request, so that a replay gives the same expiry times.
    """

    now: float = 0.0
    max_seconds: float = math.inf
    max_count: int = sys.maxsize
    max_bytes: int = sys.maxsize

    @property
    def expires_at(self) -> float:
        return self.now + self.max_seconds

    def to_state(self) -> dict[str, float]:
        return {
            "now": self.now,
            "max_seconds": self.max_seconds,
            "max_count": self.max_count,
            "max_bytes": self.max_bytes,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, float]) -> Self:
        max_count, max_bytes = int(state["max_count"]), int(state["max_bytes"])
        return cls(state["now"], state["max_seconds"], max_count, max_bytes)
