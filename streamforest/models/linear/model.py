"""The state of a linear model, and its growth within a memory budget."""

import numpy as np

from streamforest.models.linear import kernels
from streamforest.models.linear import table as table_layout
from streamforest.models.linear.kernels import GROUP, GROUP_SHIFT, Progress
from streamforest.models.linear.table import (
    BUCKET_SIZE,
    CERTAINTY,
    WeightTable,
    copy_features,
    get_bucket_bytes,
)
from streamforest.models.numerics.arrays import Float32Array, pad_to_lanes, resize_array
from streamforest.models.numerics.sparse import SparseRows
from streamforest.models.state import (
    Serializable,
    check_finite,
    check_range,
    check_shape,
    check_state,
    stored,
)
from streamforest.models.task import (
    MEAN,
    LabelArray,
    TargetRescaling,
    Task,
    create_labels,
    is_numeric,
)
from streamforest.models.weights import clip_largest_weights

MIN_BUCKETS = 4
MAX_LOAD = 0.6  # Above it, many buckets are full.
MAX_WEIGHT = 100  # Relative to the mean.
DRIFT_VARIANCE = 0.05  # The fraction of the prior's variance that a drift signal restores.
MAX_RESCALING = 10  # A larger factor would only magnify noise, so the model starts over.
CHUNK_ENTRIES = 50_000  # Learned between two checks of the table's size.


def _get_class_capacity(n_classes: int) -> int:
    """Round up, so that not every new class copies the table."""
    step = 1 << max(1, int(n_classes).bit_length() - 3)
    return -(-n_classes // step) * step


@stored("table", "groups", "n_classes", "n_rows_seen", "n_inserted", "surprise", "intercept")
class SparseLinearModel(Serializable):
    def __init__(self) -> None:
        self.table = WeightTable.create_empty(1, 0)
        self.groups = np.zeros(0, GROUP)
        self.n_classes = self.n_rows_seen = self.n_inserted = 0
        self.surprise = np.zeros(1)  # An array, because stored scalars are never negative.
        self.intercept = np.zeros(1, np.float32)  # Absorbs the shifts of the target's origin.

    @staticmethod
    def get_min_bytes(n_classes: int) -> int:
        return MIN_BUCKETS * get_bucket_bytes(_get_class_capacity(n_classes))

    @property
    def n_features(self) -> int:
        return int(np.count_nonzero(self.table.slots["count"]))

    def predict_proba(self, rows: SparseRows, task: Task = "classification") -> Float32Array:
        out = np.zeros((len(rows.offsets) - 1, pad_to_lanes(self.n_classes)), np.float32)
        kernels.predict_proba(
            create_labels(task, 0), self.table, self.groups, rows, self.n_classes, out
        )
        if task == "regression":
            out[:, MEAN] += self.intercept
        return out

    def learn(
        self,
        rows: SparseRows,
        labels: LabelArray,
        weights: Float32Array,
        n_classes: int,
        budget: int,
    ) -> None:
        """`weights` are relative to the mean weight."""
        if len(rows.keys) > CHUNK_ENTRIES and len(labels) > 1:
            for half in (slice(len(labels) // 2), slice(len(labels) // 2, None)):
                self.learn(rows.take(half), labels[half], weights[half], n_classes, budget)
            return
        self.n_classes = n_classes
        self._add_groups(1 + (int(rows.keys.max(initial=0)) >> GROUP_SHIFT))
        self._resize_table(len(rows.keys), budget - self.groups.nbytes)
        progress = Progress(self.n_rows_seen, float(self.surprise[0]), self.n_inserted)
        weights = np.minimum(clip_largest_weights(weights), MAX_WEIGHT)
        labels = labels - self.intercept if is_numeric(labels) else labels
        self.n_rows_seen, self.surprise[0], self.n_inserted = kernels.learn_rows(
            self.table, self.groups, rows, labels, weights, n_classes, progress
        )

    def apply_target_rescaling(self, rescale: TargetRescaling) -> None:
        if 0 < rescale.factor <= MAX_RESCALING:
            self.table.weights[:, table_layout.MEAN] *= rescale.factor
            self.intercept = self.intercept * rescale.factor + rescale.shift
        else:
            self.table.weights[:] = self.intercept[:] = 0
        self.surprise[:] = 0

    def react_to_drift(self) -> None:
        """Move each weight's variance toward the prior's, so that it is relearned quickly."""
        self.table.weights[:, CERTAINTY] *= 1 - DRIFT_VARIANCE
        self.groups["squared_gradient"] *= 1 - DRIFT_VARIANCE

    def validate_state(self) -> None:
        slots, weights = self.table
        is_whole = len(slots) > 0 and not len(slots) % BUCKET_SIZE
        check_state(is_whole, f"a positive multiple of {BUCKET_SIZE} slots", n_slots=len(slots))
        check_shape("weights", weights, (len(slots), 2, _get_class_capacity(self.n_classes)))
        check_finite("weights", weights)
        check_range("certainties", weights[:, CERTAINTY], 1.001)
        check_range("scales", self.groups["scale"], 100, 0.01)
        check_finite("gradients", self.groups["gradient"])
        check_range("squared gradients", self.groups["squared_gradient"], np.inf)
        check_shape("intercept", self.intercept, (1,))
        check_finite("intercept", self.intercept)
        check_shape("surprise", self.surprise, (1,))
        check_range("surprise", self.surprise, 10, -10)

    def _add_groups(self, n_groups: int) -> None:
        if n_groups > (n_known := len(self.groups)):
            self.groups = resize_array(self.groups, n_groups)
            self.groups["scale"][n_known:] = 1

    def _resize_table(self, n_entries: int, budget: int) -> None:
        capacity = _get_class_capacity(self.n_classes)
        n_buckets = current = len(self.table.slots) // BUCKET_SIZE
        # Most entries repeat a feature, unless the model is new.
        while n_buckets * BUCKET_SIZE * MAX_LOAD < self.n_inserted + n_entries // 2:
            n_buckets *= 2
        n_buckets = max(MIN_BUCKETS, min(n_buckets, budget // get_bucket_bytes(capacity)))
        is_similar = current <= n_buckets < 1.25 * current
        if not is_similar or capacity != self.table.weights.shape[2]:
            table = WeightTable.create_empty(n_buckets, capacity)
            copy_features(self.table, table)
            self.table = table
