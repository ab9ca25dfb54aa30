"""The grid's shapes are valid in the formats that it sends, and its growth factors are right."""

import pytest

from benchmarks.grid.__main__ import format_part
from benchmarks.grid.case import GridCase
from benchmarks.grid.shapes import TARGET, ScalingPair, TableShape, build_scaled_shapes
from streamforest.data import read_body, split_target

SHAPES, PAIRS = build_scaled_shapes(TableShape(20, history_rows=20, min_timed_rows=0))


@pytest.mark.parametrize("name", [pair.smaller for pair in PAIRS])
def test_every_format_preserves_the_targets(name):
    case = GridCase(SHAPES[name])
    (table,) = case.batches
    for encode in case.get_body_encoders().values():
        _, targets, _ = split_target(read_body(encode(table)), TARGET)
        assert targets.cast(table[TARGET].dtype).to_list() == table[TARGET].to_list()


def test_sparse_rows_omit_their_zeros():
    case = GridCase(SHAPES["sparse rows, 20"])
    matrix, _ = case.to_estimator_input(case.history)
    cell_count = sum(map(len, case.to_records(case.history.drop(TARGET))))
    assert 0 < cell_count == matrix.nnz < 0.02 * 20 * 1000


def test_growth_is_the_largest_factor_per_tenfold_input():
    columns = {"a": {"fit": 1}, "10a": {"fit": 12}, "b": {"fit": 2}, "5b": {"fit": 20}}
    pairs = [ScalingPair("10a", "a", 10), ScalingPair("5b", "b", 5)]
    assert format_part("part", columns, pairs).endswith("| fit | 1.0 | 12 | 2.0 | 20 | 20 | 5b |")
