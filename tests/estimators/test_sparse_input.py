import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from streamforest import PDSRFClassifier, SparseLinearClassifier, StreamForestClassifier
from streamforest.errors import InvalidInputError


def make_matrix(n_rows, width, seed=0):
    """Ten random entries in each row, and one among 40 columns whose parity is the label."""
    generator = np.random.default_rng(seed)
    indices = generator.integers(100, width, size=(n_rows, 11))
    indices[:, 0] = generator.integers(40, size=n_rows)
    offsets = np.arange(n_rows + 1) * 11
    matrix = sparse.csr_array((np.ones(indices.size), indices.ravel(), offsets), (n_rows, width))
    return matrix, indices[:, 0] % 2


@pytest.mark.parametrize(
    "estimator", [StreamForestClassifier, PDSRFClassifier, SparseLinearClassifier]
)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_learns_wide_matrix(estimator, method):
    X, y = make_matrix(1500, 2**20)
    model = getattr(estimator(random_state=0), method)(X[:1300], y[:1300])
    assert model.n_features_in_ == 2**20
    assert model.score(X[1300:].tocoo(), y[1300:]) > 0.95


def test_wide_matrix_is_not_made_dense():
    X, y = make_matrix(2000, 5000)
    model = SparseLinearClassifier().partial_fit(X[:100], y[:100])
    model.partial_fit(X[:100], y[:100]).predict(X[:1])
    tracemalloc.start()
    model.partial_fit(X, y).predict(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2000 * 5000


def test_trees_split_on_frequent_columns():
    generator = np.random.default_rng(0)
    numbers = generator.normal(size=(2000, 2)) * 1000
    X, y = sparse.hstack([numbers, make_matrix(2000, 3000)[0]], "csr"), numbers.prod(axis=1) > 0
    assert PDSRFClassifier(random_state=0).fit(X[:1500], y[:1500]).score(X[1500:], y[1500:]) > 0.9


def test_dense_input_saved_file_and_pickle_predict_alike(tmp_path):
    X, y = make_matrix(300, 2000)
    X = sparse.hstack([X, np.arange(300.0)[:, None]], "csr")
    model = StreamForestClassifier().fit(X, y)
    model.save(tmp_path / "model.sf")
    expected = model.predict_proba(X[:20])
    np.testing.assert_array_equal(model.predict_proba(X[:20].toarray()), expected)
    for copy in (
        StreamForestClassifier.load(tmp_path / "model.sf"),
        pickle.loads(pickle.dumps(model)),
    ):
        np.testing.assert_array_equal(copy.predict_proba(X[:20]), expected)
    assert len(model.explain(X[:1])[0]["similar_rows"]) == 5
    assert len(model.impute(X[:2])) == 2


def test_declared_column_is_taken_out_of_matrix():
    X, y = make_matrix(1000, 2000)
    ignored = {f"x{index}": "ignore" for index in range(40)}
    assert (
        SparseLinearClassifier(columns=ignored).fit(X[:700], y[:700]).score(X[700:], y[700:]) < 0.6
    )


def test_invalid_matrix_is_refused():
    X, y = make_matrix(50, 2000)
    model = SparseLinearClassifier().fit(X, y)
    with pytest.raises(InvalidInputError, match="expecting 2000 features"):
        model.predict(X[:, :1500])
    X.data[11] = np.inf
    with pytest.raises(InvalidInputError, match=f"'x{X.indices[11]}' has an infinite value"):
        model.partial_fit(X, y)
