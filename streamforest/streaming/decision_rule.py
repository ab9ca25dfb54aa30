"""Conversion of probabilities to labels, with optional thresholds and misclassification costs."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from streamforest.data import to_canonical_string
from streamforest.errors import InvalidInputError
from streamforest.models.numerics.arrays import Float64Array, Int32Array


class DecisionRule:
    """Selects the most probable class, subject to per-class thresholds and costs.

    A class with a threshold is selected if and only if its probability reaches the threshold.
    Among the classes that the thresholds allow, the highest probability times cost wins, where
    the cost (default 1) is that of a false negative. Labels may name classes not yet seen.
    """

    def __init__(
        self,
        thresholds: Mapping[Any, float] | None = None,
        costs: Mapping[Any, float] | None = None,
    ) -> None:
        self.thresholds = dict(thresholds or {})
        self.costs = dict(costs or {})
        for label, value in self.thresholds.items():
            if not 0 < value <= 1:
                raise InvalidInputError(f"thresholds[{label!r}] must be in (0, 1], got {value}.")
        for label, value in self.costs.items():
            if not 0 < value < math.inf:
                raise InvalidInputError(f"costs[{label!r}] must be finite and > 0, got {value}.")

    def select_classes(
        self, probabilities: Float64Array, classes: Sequence[object], excluded: Collection[int] = ()
    ) -> Int32Array:
        """Return each row's class index. The lowest index wins a tie."""
        classes = classes[: probabilities.shape[1]]
        scores = probabilities
        if self.costs:
            scores = probabilities * _align(self.costs, classes, default=1.0)
        if self.thresholds:
            thresholds = _align(self.thresholds, classes, default=math.inf)
            # 2: the threshold is reached; 1: the class has none; 0: it is not reached.
            priority = np.where(probabilities >= thresholds, 2, np.isinf(thresholds))
            priority[:, [index for index in excluded if index < len(classes)]] = -1
            scores = np.where(priority == priority.max(axis=1, keepdims=True), scores, -1.0)
        return np.asarray(scores.argmax(axis=1), np.int32)


def _align(values: Mapping[Any, float], classes: Sequence[object], default: float) -> Float64Array:
    by_name = {to_canonical_string(label): value for label, value in values.items()}
    return np.array([by_name.get(to_canonical_string(label), default) for label in classes])
