"""Carries a model's pending rows over to the model that replaces it, by rollback or import."""

import math
from collections.abc import Sequence
from operator import attrgetter

from streamforest.schemas import Label
from streamforest.streaming.delayed_labels.cohort import DEFERRED, LEARNED, PENDING
from streamforest.streaming.delayed_labels.rows import remap_classes
from streamforest.streaming.delayed_labels.store import PendingLabelStore, StoredRow


def merge_stores(
    current: PendingLabelStore,
    current_classes: Sequence[Label],
    new: PendingLabelStore,
    new_classes: Sequence[Label],
    *,
    keep_votes: bool,
    is_rollback: bool,
    timeout_cutoff: float,
    is_regression: bool = False,
) -> PendingLabelStore:
    """Return the rows of both, by class index in `new_classes`.

    A rollback undoes every label that arrived since, so a row that the checkpoint does not hold is
    pending again. For an import, `new_classes` must include the labels of the deferred rows.
    A row is also pending again if its label does not suit the task of the new model.

    A label policy would at once give its default to the rows predicted up to `timeout_cutoff`,
    whatever labels they had. So a rollback drops those, unless they still wait in `current`.
    """
    rows = list(current.iterate_rows())
    if not rows and (not is_rollback or timeout_cutoff == -math.inf):
        new.add_finished_ids(current)
        return new
    predictions = [row.prediction for row in rows]
    predictions, mapping = remap_classes(predictions, current_classes, new_classes, keep_votes)
    merged = {_get_key(row): row for row in new.iterate_rows()}
    undone_count = 0
    for row, prediction in zip(rows, predictions, strict=True):
        if is_rollback:
            row_after = merged.pop(_get_key(row), StoredRow(row.id, PENDING, 0, prediction))
            undone_count += row.status != PENDING == row_after.status
        elif (own := merged.get(_get_key(row))) and (
            own.status != PENDING or row.status == LEARNED
        ):
            row_after = own  # Only the imported model knows whether it has learned the row.
        elif row.status != DEFERRED or (is_regression and not math.isnan(row.target)):
            row_after = row._replace(prediction=prediction)
        else:
            status = DEFERRED if row.label in mapping else PENDING
            row_after = StoredRow(row.id, status, mapping.get(row.label, 0), prediction, row.target)
            undone_count += status == PENDING
        merged[_get_key(row)] = row_after
    ordered = sorted(merged.values(), key=attrgetter("prediction.predicted_at"))
    newest = {row.id: row for row in ordered}
    ordered = [row for row in ordered if row.status != PENDING or newest[row.id] is row]
    if is_rollback:
        waiting_keys = {_get_key(row) for row in rows if row.status != LEARNED}
        ordered = [
            row
            for row in ordered
            if row.prediction.predicted_at > timeout_cutoff
            or row.status == LEARNED
            or _get_key(row) in waiting_keys
        ]
    store = current.copy_with_rows(ordered)
    store.counters["labeled"] -= undone_count
    return store


def _get_key(row: StoredRow) -> tuple[str, float]:
    """An id can be predicted more than once."""
    return row.id, row.prediction.expires_at
