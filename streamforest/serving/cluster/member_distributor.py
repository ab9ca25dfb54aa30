"""Moving an ensemble's members to their own actors, and back."""

import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, cast

import ray
from ray.exceptions import RayError

from streamforest.errors import UnavailableError
from streamforest.models.base import Learner
from streamforest.models.ensemble.ensemble import Ensemble
from streamforest.models.ensemble.members import Members
from streamforest.models.numerics.parallel import ParallelExecutor
from streamforest.serving.cluster.remote_members import (
    MAX_CONCURRENT_CALLS,
    MemberActor,
    RemoteLearner,
)
from streamforest.serving.cluster.runtime import Node, get_actor_options
from streamforest.storage.persistent_model import PersistentModel
from streamforest.utils.memory import trim_heap


class IoExecutor(ParallelExecutor):
    """One thread for each task, whatever the core count, since the tasks only wait for actors."""

    _pool = ThreadPoolExecutor(256, "members")

    def run_tasks[T](self, tasks: Sequence[Callable[[], T]], walks: int) -> list[T]:
        futures = [self._pool.submit(task) for task in tasks]
        wait(futures)
        return [future.result() for future in futures]


class MemberDistributor:
    """Keeps a model's members where `spread_members` says, across recoveries and replacements.

    The model serves from its local members until all of their actors are running.
    """

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._actors: list[Any] = []
        self._starting: list[tuple[Any, Future[Node]]] = []
        self._get_distributed: Callable[[], Members | None] = lambda: None  # A weak reference.

    def has_lost_member(self, model: PersistentModel) -> bool:
        learners = (member.learner for member in _get_members(model) or ())
        return any(isinstance(learner, RemoteLearner) and learner.is_lost for learner in learners)

    def is_reconciled(self, model: PersistentModel | None) -> bool:
        if model and model.record.spread_members and (members := _get_members(model)):
            return members is self._get_distributed()
        return not (self.nodes or self._starting)

    def reconcile(self, model: PersistentModel | None) -> None:
        """Take the next step, without waiting for Ray to schedule the actors."""
        members = _get_members(model) if model else None
        try:
            if self.nodes:
                self._collect_members(model, members)
            elif not (model and members and model.record.spread_members):
                self._starting = []
            elif len(self._starting) != len(members):
                self._start_actors(len(members), model.record.budget_bytes // len(members))
            elif all(node.done() for _, node in self._starting):
                self._distribute_members(model, members)
        except RayError, UnavailableError:
            self._starting = []

    def _start_actors(self, count: int, budget_bytes: int) -> None:
        options = get_actor_options(budget_bytes) | {"max_concurrency": MAX_CONCURRENT_CALLS}
        actor_class = ray.remote(MemberActor).options(**options)
        actors: list[Any] = [actor_class.remote() for _ in range(count)]
        self._starting = [(actor, actor.get_node.remote().future()) for actor in actors]

    def _distribute_members(self, model: PersistentModel, members: Members) -> None:
        nodes = [node.result() for _, node in self._starting]
        with model.block_writes():
            if members is _get_members(model):
                actors = [actor for actor, _ in self._starting]
                pairs = zip(members, actors, strict=True)
                proxies = [RemoteLearner(member.learner, actor) for member, actor in pairs]
                _replace_learners(members, proxies, IoExecutor(members.executor.n_jobs))
                self.nodes, self._actors, self._starting = nodes, actors, []
                self._get_distributed = weakref.ref(members)
        trim_heap()

    def _collect_members(self, model: PersistentModel | None, members: Members | None) -> None:
        if model and members and members is self._get_distributed():
            with model.block_writes():
                learners = [cast(RemoteLearner, m.learner).fetch_learner() for m in members]
                _replace_learners(members, learners, ParallelExecutor(members.executor.n_jobs))
        else:  # The model was replaced or recovered, but a traceback may keep its proxies alive.
            for actor in self._actors:
                ray.kill(actor)
        self.nodes, self._actors, self._get_distributed = [], [], lambda: None


def _get_members(model: PersistentModel) -> Members | None:
    learner = stream.model.learner if (stream := model.healthy_stream) else None
    return learner.members if isinstance(learner, Ensemble) else None


def _replace_learners(
    members: Members, learners: Sequence[Learner], executor: ParallelExecutor
) -> None:
    for member, learner in zip(members, learners, strict=True):
        member.learner = learner
    members.executor = executor
