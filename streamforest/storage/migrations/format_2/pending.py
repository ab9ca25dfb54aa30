"""The rows that wait for labels."""

from compression import zstd
from itertools import pairwise
from typing import Any

import numpy as np

from streamforest.storage.migrations.format_2.keys import State

_COHORT_ROWS = 1024
_PENDING = 2


def migrate_rows(rows: State, predicted_at: float) -> State:
    """The rows of a journal entry."""
    numbers = np.reshape(rows["numbers"], (-1, 4))
    return {
        "prediction_times": np.full(len(numbers), predicted_at),
        "expiry_times": rows["expires"],
        "output_counts": numbers[:, 0],
        "predicted": numbers[:, 1:],
        "data": rows["parts"],
        "offsets": rows["ends"],
    }


def migrate_pending(pending: State) -> State:
    """The store of a snapshot. Format 1 did not count the labels that had arrived."""
    rows = migrate_rows(pending["rows"], 0.0)
    data, row_count = rows["data"].tobytes(), len(rows["predicted"])
    parts = [data[start:end] for start, end in pairwise(rows["offsets"].tolist())]
    counters = {"labeled": 0, "defaulted": 0, "discarded": 0}
    return {
        "cohorts": [_build_cohort(rows, parts, s) for s in range(0, row_count, _COHORT_ROWS)],
        "next_number": row_count,
        "scheduler": {
            "newest_labeled": -1,
            "lateness": np.zeros(0),
            "late_counts": np.zeros(0),
            "cursor": 0,
            "has_backlog": False,
            "is_selective": False,
            "unlabeled_fraction": 0.0,
            "suspect_sums": np.zeros((4, 2)),
            "suspect_unlabeled_count": 0,
        },
        "counters": counters | {"predicted": row_count, "expired": pending["expired"]},
        "finished_ids": np.zeros(0, np.uint64),
    }


def _build_cohort(rows: State, parts: list[bytes], start: int) -> State:
    def pad(array: Any, value: int = 0) -> Any:
        padding = [(0, _COHORT_ROWS - len(array)), *[(0, 0)] * (array.ndim - 1)]
        return np.pad(array, padding, constant_values=value)

    span = slice(start, start + _COHORT_ROWS)
    parts, output_counts = parts[5 * span.start : 5 * span.stop], rows["output_counts"][span]
    ids, data = parts[::5], [part for index, part in enumerate(parts) if index % 5]
    outputs = [
        np.frombuffer(part, np.float32).reshape(count, -1)[0]
        for part, count in zip(parts[1::5], output_counts.tolist(), strict=True)
    ]
    probabilities = np.zeros((_COHORT_ROWS, max(map(len, outputs))), np.float16)
    for index, output in enumerate(outputs):
        probabilities[index, : len(output)] = output
    lengths = [*map(len, data), *[0] * (4 * _COHORT_ROWS - len(data))]
    return {
        "index": start // _COHORT_ROWS,
        "ids": [*map(bytes.decode, ids), *[""] * (_COHORT_ROWS - len(ids))],
        "status": pad(np.full(len(ids), _PENDING, np.int8)),
        "labels": np.zeros(_COHORT_ROWS, np.int32),
        "targets": np.full(_COHORT_ROWS, np.nan),
        "thresholds": np.full(_COHORT_ROWS, np.nan),
        # The time of the prediction was not stored. This bound never applies a default too early.
        "predicted_at": pad(rows["expiry_times"][span]),
        "expires_at": pad(rows["expiry_times"][span]),
        "output_counts": pad(output_counts, 1),
        "predicted": pad(rows["predicted"][span]),
        "probabilities": probabilities,
        "data": np.frombuffer(zstd.compress(b"".join(data), 1), np.uint8),
        "offsets": np.cumsum([0, *lengths]),
    }
