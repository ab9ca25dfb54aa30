"""river's models. Only their own calls are timed, not the conversion of rows to dicts."""

from collections.abc import Callable
from typing import Any

from river.forest import ARFRegressor
from river.preprocessing import StandardScaler

from benchmarks.peers.block_learner import BlockLearner
from benchmarks.peers.features import encode_dense
from benchmarks.peers.runs import BenchmarkRun
from benchmarks.peers.streams import Stream
from streamforest.models.numerics.arrays import Float64Array


def create_arf_regressor(n_models: int, seed: int) -> Any:
    """The linear models in its leaves diverge on unscaled features."""
    return StandardScaler() | ARFRegressor(n_models, seed=seed)


class RiverLearner(BlockLearner):
    package = "river"

    def __init__(
        self,
        create_model: Callable[..., Any],
        stream: Stream,
        run: BenchmarkRun,
        scaled: bool = False,
    ) -> None:
        super().__init__(stream)
        self.model = create_model(seed=run.seed)
        self.features = encode_dense(stream, scaled)

    def predict(self, rows: slice, output: Float64Array) -> None:
        records = self._get_records(rows)
        if self.stream.task == "regression":
            with self.usage.track_time():
                output[:, 0] = [self.model.predict_one(record) for record in records]
            return
        with self.usage.track_time():
            predictions = [self.model.predict_proba_one(record) for record in records]
        for row, prediction in zip(output, predictions, strict=True):
            row[list(prediction)] = list(prediction.values())

    def learn(self, rows: slice) -> None:
        pairs = list(zip(self._get_records(rows), self.stream.targets[rows].tolist(), strict=True))
        with self.usage.track_time():
            for record, target in pairs:
                self.model.learn_one(record, target)

    def _get_records(self, rows: slice) -> list[dict[int, float]]:
        return [dict(enumerate(row)) for row in self.features[rows].tolist()]
