"""The state of `PrequentialMetrics`."""

import numpy as np

from streamforest.storage.migrations.format_2.keys import State, rename_keys


def migrate_metrics(state: State) -> State:
    metrics = dict(rename_keys(state))
    return metrics | {"archive": _create_archive(metrics["recent"], metrics["rows_seen"])}


def _create_archive(recent: State, rows_seen: int) -> State:
    """Archive the scored rows that the ring buffer `recent` held when it last wrapped around."""
    slots = np.flatnonzero(recent["predicted"] != -1)
    slots = slots[slots >= rows_seen % len(recent["predicted"])]
    probabilities = recent["probabilities"][slots]
    rounded = probabilities.astype(np.float32)
    rounded.view(np.int32)[rounded > probabilities] -= 1  # Format 2 rounds down.
    return {
        "row_counts": np.array([len(slots)], np.int32),
        "class_counts": np.array([probabilities.shape[1]], np.int32),
        "labels": recent["labels"][slots],
        "weights": recent["weights"][slots],
        "probabilities": rounded.ravel(),
    }
