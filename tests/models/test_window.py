import numpy as np
import pytest

from streamforest.models.base import Samples
from streamforest.models.window import MIN_CLASS_COUNT, Window


def test_window_keeps_newest_rows_and_last_rows_of_rare_class():
    window, all_labels = Window(), np.zeros(5000, np.int32)
    all_labels[:400:20] = 1
    row_ids = np.arange(5000, dtype=np.float32)
    samples = Samples(np.tile(row_ids[:, None], 16), all_labels, row_ids + 1)
    for start in range(0, 5000, 125):
        window.compact(window.start)
        window.append(samples.take(slice(start, start + 125)), 2, 300)
    features, labels, weights = window.get_samples()
    assert sorted(features[labels == 1, 0]) == list(range(400 - 20 * MIN_CLASS_COUNT, 400, 20))
    assert features[labels == 0, 0].tolist() == list(range(4700 + MIN_CLASS_COUNT, 5000))
    np.testing.assert_array_equal(weights, features[:, 15] + 1)
    assert window.capacity < 800


@pytest.mark.parametrize("n_new_rows", [1, 500])
def test_window_evicts_before_widening_beyond_max_capacity(n_new_rows):
    window, row_ids = Window(), np.arange(1000 + n_new_rows, dtype=np.float32)
    samples = Samples(np.tile(row_ids[:, None], 32), (row_ids < 20).astype(np.int32), row_ids + 1)
    narrow = samples.take(slice(1000))
    assert window.append(narrow._replace(features=narrow.features[:, :16]), 2, 1000, 2000)
    assert not window.append(samples.take(slice(1000, None)), 3, 100, 200)
    window.validate_state()
    features, _, weights = window.get_samples()
    assert (window.capacity, *window.shape) == (100, 32, 3)
    assert features[:, 0].tolist() == [*range(12, 20), *row_ids[-92:]]
    np.testing.assert_array_equal(features[:, 31], features[:, 0] * (features[:, 0] >= 1000))
    np.testing.assert_array_equal(weights, features[:, 0] + 1)
