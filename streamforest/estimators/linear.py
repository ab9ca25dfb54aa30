"""The estimators of the sparse linear kind."""

from streamforest.estimators.classifier import StreamClassifier
from streamforest.estimators.regressor import StreamRegressor


class SparseLinearClassifier(StreamClassifier, kind="linear"):
    """Bayesian softmax regression on hashed tokens, categories, ids, binned numbers and crosses.

    It learns the scale of each column's weights, so it has no learning rate to tune.

    Examples
    --------
    >>> rows = [{"text": "claim your free prize now"}, {"text": "see you at lunch today"}] * 20
    >>> model = SparseLinearClassifier().partial_fit(rows, ["spam", "ham"] * 20)
    >>> model.predict([{"text": "A FREE prize!"}]).tolist()
    ['spam']
    """


class SparseLinearRegressor(StreamRegressor, kind="linear"):
    """Bayesian linear regression on hashed tokens, categories, ids, binned numbers and crosses.

    Examples
    --------
    >>> model = SparseLinearRegressor(random_state=0)
    >>> model.partial_fit([[0], [1]] * 100, [2.0, 8.0] * 100).predict([[1]]).round()
    array([8.])
    """
