"""The names and sizes of the actors that host models.

A model's row names its host: a shared actor, or a dedicated one that reserves the model's budget.
"""

from typing import NamedTuple

from streamforest.settings import MB

SHARED_BYTES = 1000 * MB  # What a shared host reserves for its models.
MAX_SHARED_BUDGET_BYTES = 500 * MB  # A single request can grow a model to its budget.
MAX_SHARED_MODEL_BYTES = 100 * MB  # A larger model is evicted to a dedicated host.
ADMISSION_FRACTION = 0.5  # Of a shared host's capacity. Above it, the host gets no new models.
EVICTION_FRACTION = 0.75  # Above it, the largest models are evicted.
BUSY_UTILIZATION = 0.5

_SHARED_PREFIX = "_shared/"  # No model's name starts with an underscore.


class ModelLoad(NamedTuple):
    memory_bytes: int
    utilization: float  # The fraction of the recent time in which it had rows to learn.


def format_shared_host(index: int) -> str:
    return f"{_SHARED_PREFIX}{index}"


def format_dedicated_host(name: str, budget_bytes: int) -> str:
    return f"{name}/{budget_bytes}"


def is_shared(host: str) -> bool:
    return host.startswith(_SHARED_PREFIX)


def get_reserved_bytes(host: str) -> int:
    return SHARED_BYTES if is_shared(host) else int(host.rpartition("/")[2])


def select_evictions(loads: dict[str, ModelLoad], capacity_bytes: float) -> dict[str, bool]:
    """The models that should leave a shared host, and whether each needs a dedicated one."""
    # Busy models compete for the GIL, so only one of them stays.
    busy = sorted(name for name, load in loads.items() if load.utilization > BUSY_UTILIZATION)
    evictions = dict.fromkeys(busy[1:], True)
    excess = sum(load.memory_bytes for load in loads.values()) - EVICTION_FRACTION * capacity_bytes
    max_bytes = min(
        MAX_SHARED_MODEL_BYTES, (EVICTION_FRACTION - ADMISSION_FRACTION) * capacity_bytes
    )
    for name, (memory_bytes, _) in sorted(loads.items(), key=lambda item: item[1], reverse=True):
        if excess <= 0:
            break
        evictions.setdefault(name, memory_bytes > max_bytes)
        excess -= memory_bytes
    return evictions
