"""An ensemble member in its own actor, and the proxy through which the ensemble calls it."""

import itertools
import logging
import pickle
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from ray.exceptions import RayError

from streamforest.errors import UnavailableError
from streamforest.models import state
from streamforest.models.base import Features, FeatureTransform, Learner, LearnerOutput, MiniBatch
from streamforest.models.numerics.arrays import Float32Array, Int32Array
from streamforest.models.task import TargetRescaling
from streamforest.serving.cluster.runtime import Node

log = logging.getLogger(__name__)

MAX_CONCURRENT_CALLS = 8


class MemberActor:
    """It needs no lock: the model's own lock keeps predictions and writes apart."""

    def __init__(self) -> None:
        self._learner: Learner
        self._commit_refit: Callable[[], None] | None = None
        self._prediction_ids = itertools.count()
        self._outputs: deque[tuple[int, LearnerOutput]] = deque(maxlen=MAX_CONCURRENT_CALLS)

    def get_node(self) -> Node:
        return Node.get_current()

    def set_learner(self, pickled: bytes) -> None:
        self._learner = _unpickle_learner(pickled)

    def get_learner(self) -> bytes:
        return pickle.dumps(self._learner)

    def call(self, request: bytes) -> bytes:
        """Each response also carries the properties that the proxy caches."""
        learner = self._learner
        match pickle.loads(request):
            case "predict", features:
                result: Any = self._predict(features)
            case ("learn" | "learn_without_refit") as method, batch, prediction_id:
                result = getattr(learner, method)(batch, self._take_output(batch, prediction_id))
            case ("run_deferred_refit",):
                self._commit_refit = learner.run_deferred_refit()
                result = self._commit_refit is not None
            case ("commit_refit",) if self._commit_refit:
                result, self._commit_refit = self._commit_refit(), None
            case ("memory_bytes",):
                result = learner.memory_bytes
            case method, *arguments:
                result = getattr(learner, method)(*arguments)
        return pickle.dumps((result, learner.shape, learner.window_size))

    def _predict(self, features: Features) -> LearnerOutput:
        """The work that `learn` can reuse stays here, and the proxy gets an id for it."""
        prediction_id, output = next(self._prediction_ids), self._learner.predict(features)
        self._outputs.append((prediction_id, output))
        return replace(output, cache=prediction_id)

    def _take_output(self, batch: MiniBatch, prediction_id: int | None) -> LearnerOutput | None:
        outputs, learner = dict(self._outputs), self._learner
        self._outputs.clear()
        if prediction_id is None:
            return None
        return outputs.get(prediction_id) or learner.predict(learner.get_known_features(batch))


class RemoteLearner(Learner):
    """Forwards every call to the learner in a `MemberActor`, which lives as long as this proxy."""

    def __init__(self, learner: Learner, actor: Any) -> None:
        self.is_lost = False
        self._actor = actor
        self._shape, self._window_size = learner.shape, learner.window_size
        self._wait_for(actor.set_learner.remote(pickle.dumps(learner)))

    @property
    def shape(self) -> tuple[int, int]:
        return self._shape

    @property
    def window_size(self) -> int:
        return self._window_size

    @property
    def memory_bytes(self) -> int:
        return int(self._call("memory_bytes"))

    def dump_state(self) -> Any:
        return self._call("dump_state")

    def fetch_learner(self) -> Learner:
        return _unpickle_learner(self._wait_for(self._actor.get_learner.remote()))

    def predict(self, features: Features) -> LearnerOutput:
        output: LearnerOutput = self._call("predict", features)
        return output

    def learn(self, batch: MiniBatch, output: LearnerOutput | None) -> None:
        self._call("learn", batch, output.cache if output else None)

    def learn_without_refit(self, batch: MiniBatch, output: LearnerOutput | None) -> None:
        self._call("learn_without_refit", batch, output.cache if output else None)

    def run_deferred_refit(self) -> Callable[[], None] | None:
        """Each commit is a revision, which must not depend on where the member runs."""
        return partial(self._call, "commit_refit") if self._call("run_deferred_refit") else None

    def find_leaves(self, features: Float32Array) -> Int32Array:
        leaves: Int32Array = self._call("find_leaves", features)
        return leaves

    def apply_rescaling(self, rescale: FeatureTransform) -> None:
        self._call("apply_rescaling", rescale)

    def apply_target_rescaling(self, rescale: TargetRescaling) -> None:
        self._call("apply_target_rescaling", rescale)

    def react_to_drift(self) -> None:
        self._call("react_to_drift")

    def describe(self) -> dict[str, Any]:
        return dict(self._call("describe"))

    def _call(self, *request: Any) -> Any:
        response = self._wait_for(self._actor.call.remote(pickle.dumps(request)))
        result, self._shape, self._window_size = pickle.loads(response)
        return result

    def _wait_for(self, object_ref: Any) -> Any:
        try:
            return object_ref.future().result()
        except RayError as error:
            log.warning("A member's actor was lost (%s).", type(error).__name__)
            self.is_lost = True
            raise UnavailableError("The model has lost a member, and is being recovered.") from None


def _unpickle_learner(pickled: bytes) -> Learner:
    """Reload the state, because unpickled arrays are not aligned to cache lines."""
    unaligned = pickle.loads(pickled)
    learner: Learner = state.load(unaligned, state.dump(unaligned))
    return learner
