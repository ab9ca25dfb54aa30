"""The default kind, `auto`: a stacking ensemble whose composition is stored with each model."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    Field,
    PrivateAttr,
    SerializationInfo,
    SerializeAsAny,
    ValidationInfo,
    model_serializer,
    model_validator,
)

from streamforest.errors import InvalidInputError
from streamforest.models.base import Learner
from streamforest.models.boosting.learner import BoostedTreesParams
from streamforest.models.ensemble.ensemble import (
    Ensemble,
    count_class_vectors,
    get_min_ensemble_bytes,
)
from streamforest.models.ensemble.members import Member, Members
from streamforest.models.ensemble.meta_learner import MetaLearnerSettings, OnlineMetaLearner
from streamforest.models.ensemble.params import MAX_MEMBERS, MAX_TREES
from streamforest.models.ensemble.regression import RegressionEnsemble
from streamforest.models.ensemble.selective_stacking import SelectiveStacking
from streamforest.models.ensemble.stacking import Stacking
from streamforest.models.knn.learner import KNNParams
from streamforest.models.linear.learner import LinearParams
from streamforest.models.mlp import MLPParams
from streamforest.models.mondrian.deep_forest import MondrianDeepForestParams
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.numerics.rng import derive_seed
from streamforest.models.params import MIN_TREE_BYTES, Params
from streamforest.models.pdsrf.forest import PDSRFParams
from streamforest.models.task import TASKS, Task

Span = Annotated[int, Field(ge=1, le=10**9)]

MEMBER_TYPES: dict[str, type[Params]] = {
    "boosted_trees": BoostedTreesParams,
    "knn": KNNParams,
    "linear": LinearParams,
    "mlp": MLPParams,
    "pdsrf": PDSRFParams,
    "mdf": MondrianDeepForestParams,
}


class AutoMemberConfig(BaseModel, frozen=True, extra="forbid"):
    type: str
    params: SerializeAsAny[Params]  # `budget_percent` replaces its `memory_mb`.
    budget_percent: int = Field(ge=1, le=100)
    seed_index: int = Field(ge=0, lt=2**32)
    cost: float | None = Field(
        gt=0
    )  # About microseconds per row. Without it, all members always run.
    vote_names: tuple[Annotated[str, Field(min_length=1, max_length=64)], ...]

    @model_validator(mode="before")
    @classmethod
    def _parse_params(cls, value: Any) -> Any:
        if not isinstance(value, Mapping) or value.get("type") not in list(MEMBER_TYPES):
            raise ValueError(f"a member must be an object whose type is in {list(MEMBER_TYPES)}")
        params_type = MEMBER_TYPES[value["type"]]
        params = params_type.model_validate(value.get("params"))
        # A default could change later, and with it a stored model.
        if missing := params_type.model_fields.keys() - params.model_fields_set - {"memory_mb"}:
            raise ValueError(f"a {value['type']} member lacks the params {sorted(missing)}")
        return {**value, "params": params}

    @model_validator(mode="after")
    def _check_vote_names(self) -> Self:
        n_votes, n_names = 2 if self.type in ("knn", "boosted_trees") else 1, len(self.vote_names)
        if n_names != n_votes:
            raise ValueError(f"a {self.type} member takes {n_votes} vote_names, got {n_names}")
        return self


class MetaLearnerConfig(BaseModel, frozen=True, extra="forbid"):
    """See `MetaLearnerSettings`."""

    log_offset: float = Field(ge=1e-6, le=1)
    probability_offset: float = Field(ge=1e-6, le=1)
    inverse_temperature: float = Field(gt=0, le=2)
    spans: tuple[Span, Span, Span]


class AutoComposition(BaseModel, frozen=True, extra="forbid"):
    strategy: Literal["stacking"]
    meta_learner: MetaLearnerConfig
    members: tuple[AutoMemberConfig, ...] = Field(min_length=1, max_length=MAX_MEMBERS)


def _make_member(
    member_type: str,
    params: dict[str, Any],
    percent: int,
    seed_index: int,
    *vote_names: str,
    cost: float | None = None,
) -> AutoMemberConfig:
    fields = {"budget_percent": percent, "seed_index": seed_index, "vote_names": vote_names}
    return AutoMemberConfig.model_validate(
        {"type": member_type, "params": params, "cost": cost, **fields}
    )


_KNN = {"values_per_search": 90_000, "min_window": 1000, "max_window": 6000}
_SHORT_MLP = {"window": 1000, "replay_ratio": 5, "weight_decay": 1e-3, "averaging_rate": 0.2}
_LONG_MLP = {"window": 30_000, "replay_ratio": 7, "weight_decay": 1e-4, "averaging_rate": 0.04}
_PDSRF = {
    "preset": "default",
    "n_estimators": 16,
    "weighting": "proximity",
    "leaf_reach": 8,
    "replacements": 12,
    "accuracy_threshold": 1,
}
_SHORT_PDSRF = dict(
    _PDSRF, window=250, n_neighbors=5, epsilon=0.01, neighbor_vote=0.3, max_features=0.65
)
_LONG_PDSRF = dict(
    _PDSRF, window=12_000, n_neighbors=10, epsilon=0.1, neighbor_vote=0.5, max_features=0.85
)
_MDF = {
    "preset": "default",
    "window": 6000,
    "scaling": "relevance",
    "lifetime": None,
    "gamma": 0.3,
    "n_forests": 1,
    "n_estimators": 3,
    "alpha": None,
    "tune": True,
    "reserve_layers": 1,
    "max_layers": 2,
}
DEFAULT_COMPOSITION = AutoComposition(
    strategy="stacking",
    # Small offsets, because larger ones overstate the probability of a rare class.
    meta_learner=MetaLearnerConfig(
        log_offset=0.01, probability_offset=0.002, inverse_temperature=1, spans=(150, 3000, 90_000)
    ),
    members=(  # The most expensive come first, so that threads finish together.
        _make_member("knn", _KNN, 7, 0, "neighbors", "interpolated neighbors", cost=12),
        _make_member("pdsrf", _LONG_PDSRF, 28, 0, "long pdsrf", cost=8),
        _make_member("mdf", _MDF, 28, 2, "long mdf", cost=9),
        _make_member("linear", {}, 16, 5, "linear", cost=5),
        _make_member("mlp", _LONG_MLP, 12, 1, "long network", cost=3),
        _make_member("mlp", _SHORT_MLP, 4, 3, "short network", cost=2.5),
        _make_member("pdsrf", _SHORT_PDSRF, 5, 4, "short pdsrf", cost=3),
    ),
)

_BOOSTED = {
    "window": 20_000,
    "refit_after": 0.6,
    "n_estimators": 80,
    "n_leaves": 14,
    "update_rate": 0.06,
}
REGRESSION_COMPOSITION = AutoComposition(
    strategy="stacking",
    meta_learner=DEFAULT_COMPOSITION.meta_learner,
    members=(
        _make_member("mlp", _LONG_MLP | {"replay_ratio": 6}, 20, 1, "long network"),
        _make_member("boosted_trees", _BOOSTED, 55, 0, "updated boosted trees", "boosted trees"),
        _make_member("linear", {}, 20, 5, "linear"),
        _make_member("mlp", _SHORT_MLP | {"window": 250, "replay_ratio": 4}, 5, 3, "short network"),
    ),
)
DEFAULT_COMPOSITIONS = {"classification": DEFAULT_COMPOSITION, "regression": REGRESSION_COMPOSITION}


class AutoParams(Params):
    """The key `composition` is internal: it is read and written only with the `stored` context."""

    TASKS = TASKS

    _composition: AutoComposition = PrivateAttr(default_factory=lambda: DEFAULT_COMPOSITION)

    @model_validator(mode="wrap")
    @classmethod
    def _load_composition(
        cls, value: Any, handler: Callable[[Any], Self], info: ValidationInfo
    ) -> Self:
        if not (_is_stored(info) and isinstance(value, Mapping)):
            return handler(value)
        params = handler({key: value[key] for key in value if key != "composition"})
        params._composition = AutoComposition.model_validate(value.get("composition"))
        if (percent := sum(member.budget_percent for member in params._composition.members)) > 100:
            raise ValueError(f"the members' budget_percent must sum to at most 100, got {percent}")
        max_trees = min(MAX_TREES, params.budget // MIN_TREE_BYTES)
        if not 1 <= params.n_trees <= max_trees:  # Proximities need at least one tree.
            raise ValueError(f"the members must have 1 to {max_trees} trees, got {params.n_trees}")
        return params

    @model_serializer(mode="wrap")
    def _dump_composition(self, handler: Callable[[Self], Any], info: SerializationInfo) -> Any:
        if not _is_stored(info):
            return handler(self)
        unused = {"members": {"__all__": {"params": {"memory_mb"}}}}
        composition = self._composition.model_dump(mode=info.mode, exclude=unused)
        return handler(self) | {"composition": composition}

    def with_task(self, task: Task) -> Self:
        params = super().with_task(task)
        if self._composition == DEFAULT_COMPOSITIONS[self.task]:
            params._composition = DEFAULT_COMPOSITIONS[task]
        for member in params._composition.members:
            if task not in member.params.TASKS:
                raise InvalidInputError(f"A {member.type} member does not support task={task}.")
        return params

    @property
    def n_trees(self) -> int:
        return sum(member.params.n_trees for member in self._composition.members)

    @property
    def n_members(self) -> int:
        return len(self._composition.members)

    @property
    def uses_hashed_features(self) -> bool:
        return any(member.params.uses_hashed_features for member in self._composition.members)

    @property
    def n_class_vectors(self) -> int:
        return count_class_vectors([member.params for member in self._composition.members])

    @property
    def _costs(self) -> list[float]:
        """Empty if all members always run."""
        members = self._composition.members
        costs = [member.cost for member in members if member.cost]
        return costs if len(costs) == len(members) > 1 else []

    def get_min_bytes(self, width: int, n_classes: int, block_size: int) -> int:
        members = [member.params for member in self._composition.members]
        easy_bytes = OnlineMetaLearner.get_bytes(len(members) + 1, n_classes) if self._costs else 0
        return easy_bytes + get_min_ensemble_bytes(members, width, n_classes, block_size)

    def build_learner(self, budget: int, seed: int, threads: ParallelExecutor) -> Learner:
        members, member_threads = [], threads.divide_among(4)
        for config in self._composition.members:
            learner = config.params.with_task(self.task).build_learner(
                budget * config.budget_percent // 100,
                derive_seed(seed, config.seed_index),
                threads if config.type == "knn" else member_threads,
            )
            members.append(Member(learner, *config.vote_names))
        settings = MetaLearnerSettings(**self._composition.meta_learner.model_dump())
        group = Members(members, threads)
        if self.task == "regression":
            return RegressionEnsemble(group, settings)
        if costs := self._costs:
            return Ensemble(SelectiveStacking(group, settings, costs))
        return Ensemble(Stacking(group, OnlineMetaLearner(group.n_own_votes, settings)))


def _is_stored(info: ValidationInfo | SerializationInfo) -> bool:
    return bool(info.context and info.context.get("stored"))
