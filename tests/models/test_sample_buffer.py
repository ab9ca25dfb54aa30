"""The ring buffer of raw samples that proximity search reads."""

import numpy as np
import pytest

from streamforest.models import Model
from streamforest.models.sample_buffer import SampleBuffer
from tests.models.streams import make_batch


@pytest.mark.parametrize("seed", range(5))
def test_buffer_holds_newest_rows_unchanged(seed):
    rng, buffer = np.random.default_rng(seed), SampleBuffer()
    all_rows, size, width = np.full((0, 9), np.nan), 0, 1
    for _ in range(40):
        n_new_rows, width = rng.choice([1, 7, 150]), min(9, width + (rng.random() < 0.1))
        rows = np.full((n_new_rows, 9), np.nan)
        rows[:, :width] = rng.normal(size=(n_new_rows, width))
        all_rows = np.concatenate([rows[::-1], all_rows])
        size = rng.choice([size + n_new_rows, size + n_new_rows, max(1, size // 5)])
        buffer.append(rows[:, :width].copy(), np.zeros(n_new_rows, np.int32), 1, size, 400)
        buffer.validate_state()
        size = min(size, 400)
        np.testing.assert_array_equal(buffer.get_window_rows()[0], all_rows[:size, :width])
        assert len(buffer.rows) <= 400


def test_buffer_retains_newest_rows_of_rare_class():
    model, x = Model("pdsrf", {"window": 200}), np.arange(3000.0)
    model.learn(make_batch(x[:, None], x < 20))
    rows, labels = model.sample_buffer.get_window_rows()
    assert sorted(rows[labels == 1, 0]) == list(range(12, 20))
    assert sorted(rows[labels == 0, 0]) == list(range(2808, 3000))
