"""Regression metrics from running sums. It loads no kernel, so that commands can use it."""

import math
from dataclasses import dataclass

import numpy as np

from streamforest.data.column_types import Float64Array


@dataclass
class TargetMoments:
    """The weighted mean and variance of targets, without cancellation (Chan et al., 1983)."""

    weight: float = 0.0
    mean: float = 0.0
    squared_deviation: float = 0.0

    @property
    def variance(self) -> float:
        return self.squared_deviation / self.weight if self.weight else 0.0

    def add_targets(self, targets: Float64Array, weights: Float64Array) -> None:
        if not (weight := float(weights.sum())):
            return
        offsets = targets - targets[0]  # Exactly 0 for a constant target.
        mean_offset = float(weights @ offsets) / weight
        delta, share = float(targets[0]) + mean_offset - self.mean, weight / (self.weight + weight)
        self.squared_deviation += float(weights @ (offsets - mean_offset) ** 2)
        self.squared_deviation += delta**2 * self.weight * share
        self.mean = self.mean + delta * share if self.weight else float(targets[0]) + mean_offset
        self.weight += weight


def compute_errors(
    absolute_sum: float, squared_sum: float, weight: float, variance: float | None = None
) -> dict[str, float | None]:
    """Return `mae`, `rmse` and, given the targets' `variance`, `r2`. None means undefined."""
    mae, mse = (absolute_sum / weight, squared_sum / weight) if weight else (math.nan, math.nan)
    errors = {"mae": mae, "rmse": math.sqrt(mse)}
    if variance is not None:
        errors["r2"] = 1 - mse / variance if variance else math.nan
    return {name: value if np.isfinite(value) else None for name, value in errors.items()}
