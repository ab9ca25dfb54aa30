import numpy as np
import polars as pl
import pytest

from streamforest.data import Encoder
from streamforest.errors import InvalidInputError


def encode_batches(*batches, task=None):
    encoder = Encoder(task=task)
    for labels in batches:
        encoded, encoder = encoder.encode_labels(labels)
    return encoded, Encoder.from_state(encoder.to_state())


@pytest.mark.parametrize(
    ("batches", "task"),
    [
        ([[0.5]], "regression"),
        ([["12", "$12.50"]], "regression"),
        ([[3], [4], [4.5]], "regression"),
        ([[*range(500), 0.5]], "regression"),
        ([[0.0, 1.0]], "classification"),
        ([list(range(100))], "classification"),
        ([[f"0{code}" for code in range(200)]], "classification"),
        ([["low", "high"], [0.5]], "classification"),
        ([[True, False], [0.5]], "classification"),
    ],
)
def test_labels_choose_task(batches, task):
    assert encode_batches(*batches)[1].task == task


@pytest.mark.parametrize("batch_size", [1, 60, 200])
def test_many_whole_numbers_need_declared_task(batch_size):
    batches = [list(range(start, start + batch_size)) for start in range(0, 200, batch_size)]
    with pytest.raises(InvalidInputError, match="task='regression' or task='classification'"):
        encode_batches(*batches)
    assert len(encode_batches(*batches, task="classification")[1].classes) >= 200


@pytest.mark.parametrize("container", [list, np.array, pl.Series])
def test_targets_keep_full_precision(container):
    targets = [1e15 + 0.25, -1e-300, 1e100]
    assert encode_batches(container(targets), task="regression")[0].tolist() == targets


@pytest.mark.parametrize("label", [None, "", "NA", "high", float("inf"), 1e101, 10**400])
@pytest.mark.parametrize("task", [None, "regression"])
def test_invalid_target_names_its_row(label, task):
    with pytest.raises(InvalidInputError) as error:
        encode_batches([0.5, 1.5, label], task=task)
    assert error.value.row == 2
