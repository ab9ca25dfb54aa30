"""The scikit-learn estimators. Editors read their signatures from the generated `__init__.pyi`."""

# ruff: noqa: F401

from streamforest.estimators.batch import DeepForestClassifier
from streamforest.estimators.ensembles import (
    ArbitratingClassifier,
    BaggingClassifier,
    BoostingClassifier,
    CascadeGeneralizationClassifier,
    CascadingClassifier,
    DelegatingClassifier,
    StackingClassifier,
    StreamForestClassifier,
    StreamForestRegressor,
)
from streamforest.estimators.linear import SparseLinearClassifier, SparseLinearRegressor
from streamforest.estimators.online_forests import (
    MondrianDeepForestClassifier,
    MondrianForestClassifier,
    MondrianForestRegressor,
    PDSRFClassifier,
    PDSRFRegressor,
)
from streamforest.estimators.random_forest import RandomForestClassifier, RandomForestRegressor
