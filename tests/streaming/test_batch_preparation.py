import numpy as np
import polars as pl
import pytest

from streamforest.errors import InvalidInputError
from streamforest.streaming.stream import StreamingModel


def make_rows(seed, shares, row_count=3000, is_sorted=False):
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(shares), row_count, p=shares)
    labels = np.sort(labels) if is_sorted else labels
    return pl.DataFrame(rng.normal(size=(row_count, 2)) + 2 * labels[:, None], ["a", "b"]), labels


def get_codes(result):
    return [warning["code"] for warning in result.warnings]


@pytest.mark.parametrize("block_size", [None, 100])
@pytest.mark.parametrize("has_history", [False, True])
@pytest.mark.parametrize("shares", [(0.5, 0.5), (0.97, 0.03), (0.2, 0.2, 0.6)])
def test_rows_sorted_by_class_give_a_useful_model(shares, has_history, block_size):
    model = StreamingModel("pdsrf")
    for seed in range(2 * has_history):
        model.learn(*make_rows(seed, shares))
    table, labels = make_rows(2, shares, is_sorted=True)
    batch = model.preparer.prepare_blocks(table, labels, None, block_size or len(table))
    assert get_codes(model.apply_batches([batch])[0]) == ["sorted_by_class"]
    table, labels = make_rows(3, shares)
    assert np.mean(model.predict(table).labels == labels) > 0.85


def test_keep_order_and_streams_with_long_runs_are_not_shuffled():
    table, labels = make_rows(0, (0.5, 0.5), is_sorted=True)
    assert not get_codes(StreamingModel("pdsrf").learn(table, labels, keep_order=True))
    model = StreamingModel("pdsrf")
    for start in range(0, 3000, 400):
        assert not get_codes(model.learn(table[start : start + 400], labels[start : start + 400]))


def test_error_in_shuffled_blocks_names_the_original_row():
    table, labels = make_rows(0, (0.5, 0.5), is_sorted=True)
    table[1234, "a"] = float("inf")
    with pytest.raises(InvalidInputError) as error:
        StreamingModel("pdsrf").preparer.prepare_blocks(table, labels, None, 100)
    assert error.value.row == 1234
