"""The sliding window of training samples that a learner keeps."""

import numpy as np

from streamforest.models import state
from streamforest.models.base import UNBOUNDED, FeatureTransform, Samples
from streamforest.models.numerics.arrays import BoolArray, Int32Array, aligned_zeros, resize_array
from streamforest.models.numerics.jit import kernel
from streamforest.models.state import Serializable, stored
from streamforest.models.task import (
    TargetRescaling,
    Task,
    check_labels,
    count_classes,
    create_labels,
    get_class,
    get_classes,
)

NO_ROW = -1
MIN_CLASS_COUNT = 8  # Rows of a class are not evicted below this count, except in a small window.
MIN_WINDOW_SIZE = 2
MAX_CAPACITY_RATIO = 2  # The maximum ratio of allocated rows to needed rows.


def get_row_bytes(width: int) -> int:
    return 4 * width + 8


def get_max_window_size(budget: int, width: int) -> int:
    return max(MIN_WINDOW_SIZE, budget // (MAX_CAPACITY_RATIO * get_row_bytes(width)))


def get_max_capacity(max_size: int, block_size: int) -> int:
    """The rows that a window may allocate, including a block that is appended before eviction."""
    return MAX_CAPACITY_RATIO * max_size + _add_headroom(block_size)


def get_min_window_bytes(row_bytes: int, n_classes: int, block_size: int) -> int:
    return get_max_capacity(MIN_WINDOW_SIZE, block_size) * row_bytes + 4 * n_classes


def get_min_class_count(window_size: int, n_classes: int) -> int:
    return min(MIN_CLASS_COUNT, window_size // (4 * n_classes))


def select_window_rows(labels: Int32Array, n_classes: int, size: int) -> BoolArray:
    """Mask the first few rows of each class, then the first others, up to `size` in total."""
    class_counts = np.bincount(labels, minlength=n_classes)
    ranks = np.arange(len(labels)) - np.repeat(class_counts.cumsum() - class_counts, class_counts)
    is_selected = np.zeros(len(labels), np.bool_)
    min_count = get_min_class_count(size, max(1, n_classes))
    is_selected[np.argsort(labels, kind="stable")] = ranks < min_count
    is_selected[np.flatnonzero(~is_selected)[: max(0, size - is_selected.sum())]] = True
    return is_selected


def _add_headroom(n_rows: int) -> int:
    return n_rows + n_rows // 4


@kernel
def _evict_oldest(
    samples: Samples, class_counts: Int32Array, start: int, end: int, size: int, min_count: int
) -> tuple[int, int]:
    """Advance `start` until `size` rows remain or the arrays are full. Re-append rare classes."""
    while end - start > size and end < len(samples.labels):
        label = get_class(samples.labels[start])
        if class_counts[label] > min_count:
            class_counts[label] -= 1
        else:
            for feature in range(samples.features.shape[1]):
                samples.features[end, feature] = samples.features[start, feature]
            samples.labels[end] = samples.labels[start]
            samples.weights[end] = samples.weights[start]
            end += 1
        start += 1
    return start, end


@kernel
def rebase_leaf_lists(
    list_head: Int32Array, node_counts: Int32Array, list_next: Int32Array, shift: int, end: int
) -> None:
    """Update linked lists of rows after `Window.compact` moved rows down by `shift`, to `:end`.

    A list starts at `list_head[tree, node]` and continues through `list_next[tree, row]`.
    """
    for tree in range(len(node_counts)):
        heads, links = list_head[tree, : node_counts[tree]], list_next[tree]
        for node in range(len(heads)):
            heads[node] = max(heads[node] - shift, NO_ROW)
        old_links = links[shift:]
        for row in range(end):
            links[row] = max(old_links[row] - shift, NO_ROW)


@stored("start", "end", "class_counts", "samples")
class Window(Serializable):
    """Samples in arrival order, of which `start:end` are in the window.

    The last few rows of a class are re-appended instead of evicted, so no class disappears.
    Evicted rows keep their indices until the owner calls `compact`.
    """

    def __init__(self, task: Task = "classification") -> None:
        self.samples = Samples(aligned_zeros((0, 0)), create_labels(task, 0), aligned_zeros((0,)))
        self.class_counts: Int32Array = np.zeros(0, np.int32)
        self.start = self.end = 0

    def __len__(self) -> int:
        return self.end - self.start

    @property
    def capacity(self) -> int:
        return len(self.samples.labels)

    @property
    def width(self) -> int:
        return int(self.samples.features.shape[1])

    @property
    def n_classes(self) -> int:
        return len(self.class_counts)

    @property
    def shape(self) -> tuple[int, int]:
        return self.samples.features.shape[1], len(self.class_counts)

    def append(
        self, samples: Samples, n_classes: int, size: int, max_capacity: int = UNBOUNDED
    ) -> bool:
        """Append `samples`, then evict the oldest rows until at most `size` remain.

        If that needs more than `max_capacity` rows, eviction comes first, which invalidates all
        row indices. Returns whether they are still valid.
        """
        start, end = self.end, self.end + len(samples.labels)
        min_count = get_min_class_count(size, n_classes)
        if max(self.capacity, _add_headroom(end + min_count * n_classes)) > max_capacity:
            self._reallocate(samples, n_classes, size)
            return False
        self._reserve(end, samples.features.shape[1])
        for target, source in zip(self.samples, samples, strict=True):
            target[start:end] = source
        self.class_counts = resize_array(self.class_counts, n_classes)
        self.class_counts += count_classes(samples.labels, n_classes)
        self.end = end
        while len(self) > size:
            self._reserve(self.end + 1, self.width)
            self.start, self.end = _evict_oldest(
                self.samples, self.class_counts, self.start, self.end, size, min_count
            )
        return True

    def truncate(self, size: int) -> None:
        """Evict all but `size` rows, and free their memory. Invalidates all row indices."""
        self._reallocate(self.samples.take(slice(0)), self.n_classes, size)

    def remove_newest(self, n_rows: int) -> None:
        """Remove the `n_rows` newest rows."""
        labels = self.samples.labels[self.end - n_rows : self.end]
        self.class_counts -= count_classes(labels, self.n_classes)
        self.end -= n_rows

    def compact(self, first_needed: int) -> int:
        """Drop the rows before `first_needed`, if enough to amortize the copy. Return the shift."""
        n_needed = self.end - first_needed
        if 4 * first_needed <= n_needed:
            return 0
        for array in self.samples:
            array[:n_needed] = array[first_needed : self.end]
        self.shrink_to_fit()
        self.start -= first_needed
        self.end = n_needed
        return first_needed

    def shrink_to_fit(self) -> None:
        """Free the unused capacity if it exceeds `MAX_CAPACITY_RATIO`."""
        if self.capacity > MAX_CAPACITY_RATIO * self.end:
            self._resize(self.end, self.width)

    def apply_rescaling(self, rescale: FeatureTransform) -> None:
        rescaled = rescale(self.samples.features[: self.end])
        self._resize(self.capacity, rescaled.shape[1])
        self.samples.features[: self.end] = rescaled

    def apply_target_rescaling(self, rescale: TargetRescaling) -> None:
        labels = self.samples.labels[: self.end]
        labels[:] = rescale.convert_targets(labels)

    def get_samples(self) -> Samples:
        return self.samples.take(slice(self.start, self.end))

    def get_indices(self) -> Int32Array:
        return np.arange(self.start, self.end, dtype=np.int32)

    def validate_state(self) -> None:
        (features, labels, weights), start, end = self.samples, self.start, self.end
        state.check_shape("labels", labels, (len(features),))
        state.check_shape("weights", weights, (len(features),))
        state.check_range("start", start, end + 1)
        state.check_range("end", end, len(features) + 1)
        is_consistent = bool(len(self)) == bool(self.n_classes)
        state.check_state(is_consistent, f"rows to match {self.n_classes} classes", rows=len(self))
        check_labels("labels", labels[:end], self.n_classes)
        state.check_absent("nonpositive or NaN weights", ~(weights[:end] > 0))
        counts = count_classes(labels[start:end], self.n_classes)
        state.check_equal("class_counts", self.class_counts.tolist(), counts.tolist())
        state.check_finite("features", features)

    def _reallocate(self, new: Samples, n_classes: int, size: int) -> None:
        """Copy only the rows that remain after appending `new`, so no evicted row is widened."""
        old = self.get_samples()
        labels = np.concatenate([old.labels, new.labels])
        is_kept = select_window_rows(get_classes(labels)[::-1], n_classes, size)[::-1]
        self.samples, new = old.take(is_kept[: len(self)]), new.take(is_kept[len(self) :])
        n_old_rows, self.start, self.end = self.capacity, 0, self.capacity + len(new.labels)
        self._resize(self.end, new.features.shape[1])
        for target, source in zip(self.samples, new, strict=True):
            target[n_old_rows:] = source
        self.class_counts = count_classes(self.samples.labels, n_classes).astype(np.int32)

    def _reserve(self, n_rows: int, width: int) -> None:
        if n_rows > self.capacity:
            self._resize(_add_headroom(n_rows), width)
        elif width != self.width:
            self._resize(self.capacity, width)

    def _resize(self, capacity: int, width: int) -> None:
        features = resize_array(self.samples.features, capacity, width)
        self.samples = Samples(
            features, *(resize_array(array, capacity) for array in self.samples[1:])
        )
