"""Estimators for the forests that learn online."""

from streamforest.estimators.classifier import StreamClassifier
from streamforest.estimators.regressor import StreamRegressor


class PDSRFClassifier(StreamClassifier, kind="pdsrf"):
    """Proximity-driven streaming random forest (Zhukov and Sidorov, 2016).

    Each tree's vote is weighted by its accuracy on the recent rows most similar to the query.

    Examples
    --------
    >>> model = PDSRFClassifier(window=200, random_state=0)
    >>> model.partial_fit([[0], [1]] * 50, ["no", "yes"] * 50).predict([[1]]).tolist()
    ['yes']
    """


class PDSRFRegressor(StreamRegressor, kind="pdsrf"):
    """Proximity-driven streaming random forest for a numeric target.

    Each tree's value is weighted by its error on the recent rows most similar to the query.

    Examples
    --------
    >>> model = PDSRFRegressor(random_state=0)
    >>> model.partial_fit([[0], [1]] * 100, [2.0, 8.0] * 100).predict([[1]]).round()
    array([8.])
    """


class MondrianForestClassifier(StreamClassifier, kind="mondrian"):
    """Mondrian forest (Lakshminarayanan et al., 2014): online trees whose splits ignore labels.

    Examples
    --------
    >>> model = MondrianForestClassifier(n_estimators=20, random_state=0)
    >>> model.partial_fit([[0], [1]] * 50, ["no", "yes"] * 50).predict([[1]]).tolist()
    ['yes']
    """


class MondrianForestRegressor(StreamRegressor, kind="mondrian"):
    """Mondrian forest for a numeric target: online trees whose splits ignore the targets.

    Examples
    --------
    >>> model = MondrianForestRegressor(random_state=0)
    >>> model.partial_fit([[0], [1]] * 100, [2.0, 8.0] * 100).predict([[1]]).round()
    array([8.])
    """


class MondrianDeepForestClassifier(StreamClassifier, kind="mdf"):
    """Mondrian deep forest (He et al., 2020): each layer also sees the previous layer's outputs.

    Examples
    --------
    >>> model = MondrianDeepForestClassifier(max_layers=4, random_state=0)
    >>> model.partial_fit([[0], [1]] * 50, ["no", "yes"] * 50).predict([[1]]).tolist()
    ['yes']
    """
