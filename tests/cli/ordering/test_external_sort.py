import datetime as dt
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from streamforest.cli.ordering import external_sort
from streamforest.cli.ordering.external_sort import KeyedRows, sort_rows


@pytest.fixture(autouse=True)
def small_runs(monkeypatch):
    monkeypatch.setattr(external_sort, "RUN_BYTES", 6000)
    monkeypatch.setattr(external_sort, "MERGE_FAN_IN", 3)


def sort_tables(tables):
    return list(sort_rows(KeyedRows(table[["key"]], table) for table in tables))


@pytest.mark.parametrize("pattern", ["random", "ascending", "descending", "ties"])
@pytest.mark.parametrize("row_count", [1, 30, 1500])
def test_result_equals_stable_in_memory_sort(pattern, row_count):
    indices, rng = np.arange(row_count), np.random.default_rng(row_count)
    keys = {
        "random": rng.random(row_count),
        "ascending": indices,
        "descending": -indices,
        "ties": [None if key == 3 else key for key in rng.integers(0, 4, row_count).tolist()],
    }[pattern]
    table = pl.DataFrame({"key": keys, "row": indices})
    parts = sort_tables(table.iter_slices(37))
    expected = table.sort("key", maintain_order=True, nulls_last=True)
    assert_frame_equal(pl.concat(part.rows for part in parts), expected)
    assert pl.concat(part.keys for part in parts)["index"].to_list() == expected["row"].to_list()
    assert max(part.size_bytes for part in parts) <= 4 * external_sort.RUN_BYTES


def test_spilling_preserves_dtypes_and_column_names():
    columns = {
        "*": pl.Series(["a"], dtype=pl.Categorical),
        "^x$": [Decimal("1.25")],
        "index": [dt.datetime(2024, 1, 1, tzinfo=dt.UTC)],
        "time": [dt.time(1)],
        "empty": [None],
        "tags": ['["a","b"]'],
    }
    table = pl.DataFrame(columns)[[0] * 200].hstack([pl.Series("key", range(200, 0, -1))])
    rows = pl.concat(part.rows for part in sort_tables(table.iter_slices(20)))
    assert (rows.schema, rows.rows()) == (table.schema, table.rows()[::-1])


def test_chunks_may_have_different_columns():
    tables = [pl.DataFrame({"key": range(start, 600, 3), f"x{start}": start}) for start in range(3)]
    records = [record for part in sort_tables(tables) for record in part.rows.to_dicts()]
    present = [{name: v for name, v in record.items() if v is not None} for record in records]
    assert present == [{"key": key, f"x{key % 3}": key % 3} for key in range(600)]
