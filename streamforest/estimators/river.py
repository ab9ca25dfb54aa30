"""The river interface to the models."""

import secrets
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from river import base

from streamforest.estimators.label_map import LabelColumn, LabelMap
from streamforest.estimators.model_file import save_estimator
from streamforest.estimators.single_sample import SingleSampleClassifier, SingleSampleRegressor
from streamforest.models import DEFAULT_INTERVAL_LEVEL
from streamforest.schemas import Task
from streamforest.streaming.stream import StreamingModel


class RiverClassifier(base.Classifier):
    """A model of any kind as a river classifier. Each sample affects the next prediction.

    Parameters
    ----------
    kind, **params
        The model kind and its parameters, as for the scikit-learn estimator of that kind.
    columns
        Column types, such as {"zip": "category"}. Other columns are inferred.
    seed, n_jobs
        The random seed, and the number of threads (by default one per core).
    classes
        Labels that are distinct classes even if they look alike, such as "a" and "A". Other labels
        may still appear.

    Examples
    --------
    >>> model = RiverClassifier("pdsrf", n_estimators=10, seed=0)
    >>> model.learn_one({"city": "Oslo", "age": 31}, "yes")
    >>> model.predict_proba_one({"city": "Lima"})
    {'yes': 1.0}
    """

    def __init__(
        self,
        kind: str = "auto",
        columns: Mapping[str, str] | None = None,
        seed: int | None = None,
        n_jobs: int | None = None,
        classes: Collection[Any] | None = None,
        **params: Any,
    ) -> None:
        self.kind, self.columns, self.params = kind, columns, params
        self.seed, self.n_jobs, self.classes = seed, n_jobs, classes
        stream = _create_stream(self, "classification")
        label_map = LabelMap().declare(LabelColumn([] if classes is None else list(classes)))
        self._learner = SingleSampleClassifier(stream, label_map)

    def learn_one(self, x: dict[Any, Any], y: Any, w: float = 1.0) -> None:
        if x:  # river's transformers return {} for an empty text, or while they warm up
            self._learner.learn(x, y, w)

    def predict_proba_one(self, x: dict[Any, Any]) -> dict[Any, float]:  # type: ignore[override]
        """Return {}, by river's convention, until a feature of `x` has been seen in training."""
        return dict(zip(self._learner.labels, self._learner.predict(x), strict=False))

    def save(self, path: str | Path) -> None:
        """Write a model file that the estimators, the command line and the service can read."""
        save_estimator(self._learner.flush(), self._learner.label_map, path)

    @property
    def _multiclass(self) -> bool:
        return True


class RiverRegressor(base.Regressor):
    """A model as a river regressor. Each sample affects the next prediction.

    Parameters
    ----------
    kind, **params
        The model kind and its parameters, as for the scikit-learn regressor of that kind.
    columns
        Column types, such as {"zip": "category"}. Other columns are inferred.
    seed, n_jobs
        The random seed, and the number of threads (by default one per core).

    Examples
    --------
    >>> model = RiverRegressor("pdsrf", n_estimators=10, seed=0)
    >>> model.learn_one({"city": "Oslo", "area": 31}, 12.5)
    >>> model.predict_one({"city": "Lima"})
    12.5
    """

    def __init__(
        self,
        kind: str = "auto",
        columns: Mapping[str, str] | None = None,
        seed: int | None = None,
        n_jobs: int | None = None,
        **params: Any,
    ) -> None:
        self.kind, self.columns, self.params = kind, columns, params
        self.seed, self.n_jobs = seed, n_jobs
        self._learner = SingleSampleRegressor(_create_stream(self, "regression"))

    def learn_one(self, x: dict[Any, Any], y: Any, w: float = 1.0) -> None:
        if x:
            self._learner.learn(x, y, w)

    def predict_one(self, x: dict[Any, Any]) -> float:
        """Return the conditional mean. Without a known feature, return the targets' mean, or 0."""
        return self._learner.predict_value(x)

    def predict_interval_one(
        self, x: dict[Any, Any], level: float = DEFAULT_INTERVAL_LEVEL
    ) -> tuple[float, float]:
        """Return the bounds at `level`. They are infinite if `x` has no known feature."""
        return self._learner.predict_interval(x, level)

    def save(self, path: str | Path) -> None:
        """Write a model file that the estimators, the command line and the service can read."""
        save_estimator(self._learner.flush(), LabelMap(), path)


def _create_stream(model: RiverClassifier | RiverRegressor, task: Task) -> StreamingModel:
    seed = secrets.randbits(32) if model.seed is None else model.seed
    return StreamingModel(model.kind, model.params, model.columns, seed, model.n_jobs, task)
