import numpy as np
import pytest
from scipy import sparse

from streamforest.models.numerics.sparse import SparseRows

MATRIX = sparse.random_array((30, 8), density=0.2, format="csr", rng=0, dtype=np.float32)
ROWS = SparseRows(MATRIX.indptr.astype(np.int64), MATRIX.indices.astype(np.int64), MATRIX.data)


def to_dense(rows):
    shape = len(rows.offsets) - 1, 8
    return sparse.csr_array((rows.values, rows.keys, rows.offsets), shape).toarray()


@pytest.mark.parametrize(
    "index",
    [slice(3, 20), slice(5, 5), slice(None, None, -2), np.arange(30) % 3 == 0, np.array([7, 2, 7])],
)
def test_take_matches_dense_indexing(index):
    np.testing.assert_array_equal(to_dense(ROWS.take(index)), MATRIX.toarray()[index])


def test_concatenate_joins_rows():
    joined = SparseRows.concatenate([ROWS.take(slice(4)), SparseRows.create_empty(2), ROWS])
    expected = np.vstack([MATRIX.toarray()[:4], np.zeros((2, 8)), MATRIX.toarray()])
    np.testing.assert_array_equal(to_dense(joined), expected)
