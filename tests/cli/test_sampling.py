import numpy as np
import polars as pl

from streamforest.cli.sampling import sample_rows


def test_sample_is_uniform_and_keeps_row_indices():
    table, indices, _ = sample_rows(pl.DataFrame({"n": range(20_000)}).iter_slices(300), 500, 1e9)
    assert indices.tolist() == table["n"].to_list() == sorted(set(indices))
    assert len(indices) == 500
    np.testing.assert_allclose(np.bincount(indices // 5000), 125, atol=30)


def test_late_columns_count_toward_max_cells():
    blocks = list(pl.DataFrame({"n": range(10_000)}).iter_slices(400))
    blocks[-1] = blocks[-1].with_columns(late=1)
    table, indices, _ = sample_rows(blocks, 10_000, 1000)
    assert (table.columns, len(table)) == (["n", "late"], 500)
    np.testing.assert_allclose(np.bincount(indices // 2500), 125, atol=30)


def test_sample_is_independent_of_data_generated_with_its_seed():
    table = pl.DataFrame({"x": np.random.default_rng(0).random(1000)})
    assert sample_rows([table], 100, 1000, seed=0).table["x"].max() > 0.9
