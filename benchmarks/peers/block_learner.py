"""The test-then-train loop of the learners that run in Python."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib.metadata import version

import numpy as np

from benchmarks.measurement import ResourceUsage
from benchmarks.peers.runs import WARM_UP_ROWS, BenchmarkRun, PeerOutput
from benchmarks.peers.streams import Stream
from streamforest.models.numerics.arrays import Float64Array


class BlockLearner(ABC):
    """Adapts a model to slices of one stream. Each method adds its timed section to `usage`."""

    package: str

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.usage = ResourceUsage()

    @abstractmethod
    def predict(self, rows: slice, output: Float64Array) -> None:
        """Write each row's votes, or its value, to `output`."""

    @abstractmethod
    def learn(self, rows: slice) -> None: ...


type LearnerFactory = Callable[[Stream, BenchmarkRun], BlockLearner]


def run_learner(create_learner: LearnerFactory, stream: Stream, run: BenchmarkRun) -> PeerOutput:
    """Warm up with one learner, then measure another."""
    _test_then_train(create_learner(stream.head(WARM_UP_ROWS), run), run)
    return _test_then_train(create_learner(stream, run), run)


def _test_then_train(learner: BlockLearner, run: BenchmarkRun) -> PeerOutput:
    n_rows, n_learned = len(learner.stream.targets), 0
    # `np.full` touches the pages now, so that they do not count as the peer's memory.
    predictions = np.full((n_rows, learner.stream.n_outputs), 0.0)
    with learner.usage.track_memory():
        for start in range(0, n_rows, run.block):
            rows = slice(start, min(start + run.block, n_rows))
            if n_learned:
                learner.predict(rows, predictions[rows])
            if (n_released := rows.stop - run.delay) > 0:
                learner.learn(slice(n_learned, n_released))
                n_learned = n_released
    return PeerOutput(predictions, learner.usage, {learner.package: version(learner.package)})
