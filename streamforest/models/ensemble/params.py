"""The parameters of the ensemble kinds, and the limits on their size."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializeAsAny,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from streamforest.models.base import Learner
from streamforest.models.ensemble.arbitrating import Arbitrating
from streamforest.models.ensemble.cascade_generalization import (
    MAX_VOTE_COLUMNS,
    CascadeGeneralization,
)
from streamforest.models.ensemble.cascading import ConfidenceCascade
from streamforest.models.ensemble.ensemble import (
    Ensemble,
    FallbackEnsemble,
    count_class_vectors,
    get_min_ensemble_bytes,
)
from streamforest.models.ensemble.members import Member, Members
from streamforest.models.ensemble.resampling import Bagging, Boosting
from streamforest.models.ensemble.stacking import Stacking
from streamforest.models.numerics.arrays import pad_to_lanes
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.models.numerics.rng import derive_seed
from streamforest.models.params import MIN_TREE_BYTES, Params
from streamforest.models.params_parser import parse_params

MAX_DEPTH = 3
MAX_MEMBERS = 50
MAX_TREES = 20_000
MIN_MEMBER_BYTES = 50_000

DEPTH_ERROR = f"ensembles may be nested at most {MAX_DEPTH} deep"
COUNT_ERROR = (
    f"a model has at most {MAX_MEMBERS} members, counting copies, referees and nested ones"
)


class MemberSpec(BaseModel, frozen=True, extra="forbid"):
    """A member: `{"kind": ..., "params": ..., "copies": ...}`, or only the name of a kind."""

    kind: str
    params: SerializeAsAny[Params]
    copies: int = Field(default=1, ge=1, le=MAX_MEMBERS)

    @model_validator(mode="before")
    @classmethod
    def _parse_params(cls, value: Any, info: ValidationInfo) -> Any:
        value = {"kind": value} if isinstance(value, str) else value
        if not isinstance(value, Mapping):
            raise ValueError('a member must be a kind or an object such as {"kind": "pdsrf"}')
        kind, params = value.get("kind", "auto"), value.get("params")
        if not (isinstance(kind, str) and isinstance(params, Mapping | Params | None)):
            types = f"{type(kind).__name__} and {type(params).__name__}"
            raise ValueError(f"kind must be a string and params an object, got {types}")
        if (params := parse_params(kind, params, info.context)).grid_size:
            raise ValueError(
                f"a {kind} member cannot have a shape, as members share their features"
            )
        return {**value, "kind": kind, "params": params}


# Written out, since a recursive schema cannot be embedded in the service's OpenAPI document.
_MEMBER_SCHEMA = {
    "type": ["object", "string"],
    "properties": {
        "kind": {"type": "string"},
        "params": {"type": "object"},
        "copies": {"type": "integer", "minimum": 1, "maximum": MAX_MEMBERS},
    },
}
MemberField = Annotated[MemberSpec, WithJsonSchema(_MEMBER_SCHEMA)]
MembersField = Annotated[
    tuple[MemberField, ...],
    Field(
        min_length=1,
        description='The base models, in order: each the name of a kind, or {"kind": ..., '
        '"params": {...}, "copies": 1}. They share the memory budget.',
    ),
]
ConfidenceField = Annotated[
    float,
    Field(
        gt=0,
        le=1,
        description="A member's prediction is accepted if its recent predictions of similar "
        "probability had at least this accuracy.",
    ),
]


def _iterate_raw_members(params: Any, depth: int = 1) -> Iterator[Any]:
    """Yield the members and referees in unvalidated `params`, recursively."""
    if not isinstance(params, Mapping):
        return
    members = params.get("members")
    referees = [params["referee"]] if "referee" in params else []
    for member in chain(members if isinstance(members, list | tuple) else [], referees):
        if depth > MAX_DEPTH:
            raise ValueError(DEPTH_ERROR)
        yield member
        if isinstance(member, Mapping):
            yield from _iterate_raw_members(member.get("params"), depth + 1)


def _make_spec(kind: str, n_trees: int, copies: int = 1, **params: Any) -> Any:
    """A default member. It stays raw until validation, since the kinds are registered later."""
    return {"kind": kind, "params": {"n_estimators": n_trees, **params}, "copies": copies}


class EnsembleParams(Params):
    model_config = ConfigDict(validate_default=True)

    RUNS_SEQUENTIALLY: ClassVar[bool] = False  # If so, each member may use every thread.

    members: MembersField

    @model_validator(mode="before")
    @classmethod
    def _check_raw_limits(cls, value: Any) -> Any:
        """Reject oversized input before any time is spent on validating it."""
        for count, _ in enumerate(_iterate_raw_members(value), 1):
            if count > MAX_MEMBERS:
                raise ValueError(COUNT_ERROR)
        return value

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if self.depth > MAX_DEPTH:
            raise ValueError(f"{DEPTH_ERROR}, got {self.depth}")
        if self.n_members > MAX_MEMBERS:
            raise ValueError(f"{COUNT_ERROR}, got {self.n_members}")
        if self.n_trees > MAX_TREES:
            raise ValueError(f"the members have {self.n_trees:,} trees; the limit is {MAX_TREES:,}")
        self._check_budgets(self.budget)
        return self

    @property
    def learner_specs(self) -> list[MemberSpec]:
        """One entry per learner: each copy of each member, then any referees."""
        return [spec for spec in self.members for _ in range(spec.copies)]

    @property
    def depth(self) -> int:
        nested = (spec.params for spec in self.learner_specs)
        return 1 + max((p.depth for p in nested if isinstance(p, EnsembleParams)), default=0)

    @property
    def n_members(self) -> int:
        return sum(1 + spec.params.n_members for spec in self.learner_specs)

    @property
    def n_trees(self) -> int:
        return sum(spec.params.n_trees for spec in self.learner_specs)

    @property
    def scales_by_range(self) -> bool:
        return all(spec.params.scales_by_range for spec in self.members)

    @property
    def uses_hashed_features(self) -> bool:
        return any(spec.params.uses_hashed_features for spec in self.learner_specs)

    @property
    def n_class_vectors(self) -> int:
        return count_class_vectors([spec.params for spec in self.learner_specs])

    @property
    def n_added_features(self) -> int:
        """The most features that the strategy appends to a learner's input."""
        return 0

    def get_min_bytes(self, width: int, n_classes: int, block_size: int) -> int:
        members = [spec.params for spec in self.learner_specs]
        width = pad_to_lanes(width + self.n_added_features)
        return get_min_ensemble_bytes(members, width, n_classes, block_size)

    def build_learner(self, budget: int, seed: int, threads: ParallelExecutor) -> Learner:
        budgets = self._divide_budget(budget)
        member_threads = threads if self.RUNS_SEQUENTIALLY else threads.divide_among(len(budgets))
        members = [
            Member(
                spec.params.build_learner(n_bytes, derive_seed(seed, index), member_threads),
                spec.kind,
            )
            for index, (spec, n_bytes) in enumerate(budgets, 1)
        ]
        return self._build_ensemble(Members(members, threads), derive_seed(seed, 0))

    @abstractmethod
    def _build_ensemble(self, members: Members, seed: int) -> Ensemble:
        """`members` has one entry for each of `learner_specs`."""

    def _divide_budget(self, budget: int) -> list[tuple[MemberSpec, int]]:
        """Each learner gets its own `memory_mb`, reduced proportionally to fit `budget`."""
        specs = self.learner_specs
        requested = sum(spec.params.budget for spec in specs)
        return [(spec, spec.params.budget * min(budget, requested) // requested) for spec in specs]

    def _check_budgets(self, budget: int) -> None:
        for spec, n_bytes in self._divide_budget(budget):
            params = spec.params
            min_bytes = MIN_MEMBER_BYTES * max(1, params.n_members)
            if n_bytes < max(min_bytes, MIN_TREE_BYTES * params.n_trees):
                raise ValueError(
                    f"memory_mb is too small: a {spec.kind} member of {params.n_trees:,} trees "
                    f"would get {n_bytes / 1e6:.2g} MB"
                )
            if isinstance(params, EnsembleParams):
                params._check_budgets(n_bytes)


class BaggingParams(EnsembleParams):
    members: MembersField = (_make_spec("pdsrf", 12, copies=3, replacements=4),)
    rate: float = Field(
        default=2,
        ge=0.01,
        le=100,
        description="The mean of the Poisson count that weights each row for each member. "
        "1 approximates a bootstrap sample.",
    )

    def _build_ensemble(self, members: Members, seed: int) -> Ensemble:
        return FallbackEnsemble(Bagging(members, self.rate, seed))


class BoostingParams(EnsembleParams):
    members: MembersField = (_make_spec("pdsrf", 12, copies=3, replacements=4),)

    def _build_ensemble(self, members: Members, seed: int) -> Ensemble:
        return FallbackEnsemble(Boosting(members))


class StackingParams(EnsembleParams):
    members: MembersField = (
        _make_spec("pdsrf", 16),
        _make_spec("pdsrf", 12, window=250),
        _make_spec("mondrian", 4),
    )

    def _build_ensemble(self, members: Members, seed: int) -> Ensemble:
        return Ensemble(Stacking(members))  # The meta-learner finds the best member by itself.


class CascadeGeneralizationParams(EnsembleParams):
    RUNS_SEQUENTIALLY = True
    members: MembersField = (_make_spec("pdsrf", 16), _make_spec("pdsrf", 24))

    @property
    def n_added_features(self) -> int:
        return MAX_VOTE_COLUMNS * (len(self.learner_specs) - 1)

    def _build_ensemble(self, members: Members, seed: int) -> Ensemble:
        return FallbackEnsemble(CascadeGeneralization(members))


class CascadingParams(EnsembleParams):
    RUNS_SEQUENTIALLY = True
    members: MembersField = (_make_spec("pdsrf", 8, replacements=4), _make_spec("pdsrf", 48))
    confidence: ConfidenceField = 0.9
    sample: float = Field(
        default=0.25,
        ge=0,
        le=1,
        description="Later members are trained on the rows that earlier ones misclassified or "
        "deferred, and on this fraction of the other rows.",
    )

    def _build_ensemble(self, members: Members, seed: int) -> Ensemble:
        return FallbackEnsemble(ConfidenceCascade(members, self.confidence, self.sample, seed))


class DelegatingParams(EnsembleParams):
    RUNS_SEQUENTIALLY = True
    members: MembersField = (_make_spec("pdsrf", 16), _make_spec("pdsrf", 24))
    confidence: ConfidenceField = 0.97

    def _build_ensemble(self, members: Members, seed: int) -> Ensemble:
        return FallbackEnsemble(ConfidenceCascade(members, self.confidence, 0.0, seed))


class ArbitratingParams(EnsembleParams):
    members: MembersField = (_make_spec("pdsrf", 16), _make_spec("mondrian", 8))
    referee: MemberField = Field(
        default=_make_spec("pdsrf", 8, replacements=4),
        description="The model that predicts whether a member is correct. Each member gets one.",
    )

    @model_validator(mode="after")
    def _check_referee(self) -> Self:
        if (copies := self.referee.copies) > 1:
            raise ValueError(f"referee takes no copies, as each member gets one; got {copies=}")
        return self

    @property
    def learner_specs(self) -> list[MemberSpec]:
        specs = super().learner_specs
        return specs + [self.referee] * len(specs)

    @property
    def n_added_features(self) -> int:
        return 1

    def _build_ensemble(self, members: Members, seed: int) -> Ensemble:
        learners, count, threads = list(members), len(members) // 2, members.executor
        referees = Members(learners[count:], threads)
        return FallbackEnsemble(Arbitrating(Members(learners[:count], threads), referees))
