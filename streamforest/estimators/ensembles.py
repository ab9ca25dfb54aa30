"""Estimators that combine other models. A member is an estimator, a kind's name or a dict."""

from streamforest.estimators.classifier import StreamClassifier
from streamforest.estimators.regressor import StreamRegressor


class StreamForestClassifier(StreamClassifier, kind="auto"):
    """The default model: online stacking of forests, nearest neighbors and small neural networks.

    Examples
    --------
    >>> model = StreamForestClassifier().partial_fit([{"city": "Oslo", "age": 31}], ["yes"])
    >>> model.predict([{"city": "Lima"}]).tolist()
    ['yes']
    """


class StreamForestRegressor(StreamRegressor, kind="auto"):
    """The default regressor: online stacking of boosted trees and members that adapt quickly.

    Examples
    --------
    >>> model = StreamForestRegressor(random_state=0)
    >>> model.partial_fit([[0], [1]] * 100, [2.0, 8.0] * 100).predict([[1]]).round()
    array([8.])
    """


class BaggingClassifier(StreamClassifier, kind="bagging"):
    """Online bagging (Oza and Russell, 2001): members learn resampled streams and vote equally.

    Examples
    --------
    >>> model = BaggingClassifier(members=[{"kind": "mondrian", "copies": 3}], random_state=0)
    >>> model.fit([[0], [1]] * 50, ["no", "yes"] * 50).predict([[1]]).tolist()
    ['yes']
    """


class BoostingClassifier(StreamClassifier, kind="boosting"):
    """Online boosting (Oza and Russell, 2001): members upweight their predecessors' errors.

    Votes are weighted by each member's accuracy.

    Examples
    --------
    >>> BoostingClassifier(random_state=0).fit([[0], [1]] * 50, [0, 1] * 50).predict([[1]])
    array([1])
    """


class StackingClassifier(StreamClassifier, kind="stacking"):
    """Stacking (Wolpert, 1992): a logistic meta-learner combines the members and tracks drift.

    Examples
    --------
    >>> from streamforest import PDSRFClassifier
    >>> model = StackingClassifier(members=[PDSRFClassifier(window=200), "mondrian"])
    >>> model.fit([[0], [1]] * 50, ["no", "yes"] * 50).predict([[1]]).tolist()
    ['yes']
    """


class CascadeGeneralizationClassifier(StreamClassifier, kind="cascade_generalization"):
    """Cascade generalization (Gama and Brazdil, 2000).

    Each member also receives all earlier members' probabilities. The last member predicts.

    Examples
    --------
    >>> CascadeGeneralizationClassifier().fit([[0], [1]] * 50, [0, 1] * 50).predict([[1]])
    array([1])
    """


class CascadingClassifier(StreamClassifier, kind="cascading"):
    """Cascading (Alpaydin and Kaynak, 1998): cheap members pass uncertain rows to costlier ones.

    Examples
    --------
    >>> CascadingClassifier(confidence=0.8).fit([[0], [1]] * 50, [0, 1] * 50).predict([[1]])
    array([1])
    """


class DelegatingClassifier(StreamClassifier, kind="delegating"):
    """Delegating classifiers (Ferri et al., 2004).

    Each member learns only the rows on which its predecessor was wrong or uncertain.

    Examples
    --------
    >>> DelegatingClassifier(confidence=0.9).fit([[0], [1]] * 50, [0, 1] * 50).predict([[1]])
    array([1])
    """


class ArbitratingClassifier(StreamClassifier, kind="arbitrating"):
    """Arbitrating (Ortega, Koppel and Argamon, 2001).

    A referee learns where its member is correct. The member with the highest estimate predicts.

    Examples
    --------
    >>> ArbitratingClassifier(referee="pdsrf").fit([[0], [1]] * 50, [0, 1] * 50).predict([[1]])
    array([1])
    """
