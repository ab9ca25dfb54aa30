"""Online classification and regression on tabular data streams, with drift adaptation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamforest.app.app import create_app
    from streamforest.client import AsyncClient, Client
    from streamforest.estimators import (
        ArbitratingClassifier,
        BaggingClassifier,
        BoostingClassifier,
        CascadeGeneralizationClassifier,
        CascadingClassifier,
        DeepForestClassifier,
        DelegatingClassifier,
        MondrianDeepForestClassifier,
        MondrianForestClassifier,
        MondrianForestRegressor,
        PDSRFClassifier,
        PDSRFRegressor,
        RandomForestClassifier,
        RandomForestRegressor,
        SparseLinearClassifier,
        SparseLinearRegressor,
        StackingClassifier,
        StreamForestClassifier,
        StreamForestRegressor,
    )
    from streamforest.estimators.river import RiverClassifier, RiverRegressor
    from streamforest.settings import Settings

__all__ = [
    "ArbitratingClassifier",
    "AsyncClient",
    "BaggingClassifier",
    "BoostingClassifier",
    "CascadeGeneralizationClassifier",
    "CascadingClassifier",
    "Client",
    "DeepForestClassifier",
    "DelegatingClassifier",
    "MondrianDeepForestClassifier",
    "MondrianForestClassifier",
    "MondrianForestRegressor",
    "PDSRFClassifier",
    "PDSRFRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "RiverClassifier",
    "RiverRegressor",
    "Settings",
    "SparseLinearClassifier",
    "SparseLinearRegressor",
    "StackingClassifier",
    "StreamForestClassifier",
    "StreamForestRegressor",
    "create_app",
]
_MODULES = {
    "AsyncClient": "client",
    "Client": "client",
    "RiverClassifier": "estimators.river",
    "RiverRegressor": "estimators.river",
    "Settings": "settings",
    "create_app": "app.app",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that a client never loads Numba or scikit-learn."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = _MODULES.get(name, "estimators")
    return getattr(import_module(f"{__name__}.{module}"), name)


def __dir__() -> list[str]:
    return __all__
