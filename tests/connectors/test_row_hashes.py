import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from streamforest.connectors.replay_progress import ReplayProgress
from streamforest.connectors.row_hashes import hash_rows
from streamforest.data import table_from_rows

VALUES = st.none() | st.booleans() | st.integers(-9, 2**62) | st.floats(allow_infinity=False)
RECORDS = st.dictionaries(st.sampled_from("abc"), VALUES | st.text("xy?", max_size=2), min_size=1)


@given(st.lists(RECORDS, min_size=1, max_size=5))
@settings(max_examples=80, derandomize=True, deadline=None)
def test_hash_does_not_depend_on_other_rows(records):
    expected = [hash_rows(table_from_rows([record]))[0] for record in records]
    assert hash_rows(table_from_rows(records)).tolist() == expected


def test_progress_matches_only_the_same_prefix():
    rows = pl.DataFrame({"a": [1, 2, 3, 4], "b": [2, 1, 0, 0], "y": list("pqpq")})
    progress = ReplayProgress().add_rows(hash_rows(rows[:1])).add_rows(hash_rows(rows[1:3]))
    assert progress.matches_rows(map(hash_rows, rows.iter_slices(2)))
    swapped, relabeled = rows.rename({"a": "b", "b": "a"}), rows.with_columns(y=pl.lit("p"))
    for changed in (rows[:2], rows[[0, 2, 1]], rows[[0, 0, 1, 2]], swapped, relabeled):
        assert not progress.matches_rows([hash_rows(changed)])
