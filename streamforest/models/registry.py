"""The registry of model kinds, used by the service, the CLI, snapshots and the contract tests."""

from streamforest.models.auto import AutoParams
from streamforest.models.ensemble import params as ensemble
from streamforest.models.forest.random_forest import RandomForestParams
from streamforest.models.gcforest.learner import GcForestParams
from streamforest.models.linear.learner import LinearParams
from streamforest.models.mondrian.deep_forest import MondrianDeepForestParams
from streamforest.models.mondrian.forest import MondrianParams
from streamforest.models.params import Params
from streamforest.models.params_parser import PARAMS_BY_KIND
from streamforest.models.pdsrf.forest import PDSRFParams

KINDS: dict[str, type[Params]] = {
    "auto": AutoParams,
    "mdf": MondrianDeepForestParams,
    "mondrian": MondrianParams,
    "pdsrf": PDSRFParams,
    "linear": LinearParams,
    "random_forest": RandomForestParams,
    "gcforest": GcForestParams,
    "bagging": ensemble.BaggingParams,
    "boosting": ensemble.BoostingParams,
    "stacking": ensemble.StackingParams,
    "cascade_generalization": ensemble.CascadeGeneralizationParams,
    "cascading": ensemble.CascadingParams,
    "delegating": ensemble.DelegatingParams,
    "arbitrating": ensemble.ArbitratingParams,
}
PARAMS_BY_KIND.update(KINDS)
