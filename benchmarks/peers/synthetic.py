"""Streams with known drift, from river's generators."""

import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import polars as pl
from river.datasets import synth

N_ROWS = 20_000
type Concept = Iterable[tuple[dict[Any, Any], Any]]


def _chain_concepts(concepts: Sequence[Concept], cycles: int = 1, overlap: int = 0) -> pl.DataFrame:
    """Give each concept an equal segment, with a gradual drift over `overlap` rows."""
    rng = random.Random(0)
    sources = [iter(concept) for concept in concepts] * cycles
    rows = []
    for row in range(N_ROWS):
        position = min(max(row + overlap * (rng.random() - 0.5), 0), N_ROWS - 1)
        features, label = next(sources[int(position * len(sources) / N_ROWS)])
        values = {str(name): float(value) for name, value in features.items()}
        rows.append({**values, "class": int(label)})
    return pl.DataFrame(rows)


def _make_agrawal_concepts() -> list[Concept]:
    return [synth.Agrawal(i, seed=i, perturbation=0.05) for i in (1, 3, 4, 6)]


def _make_led_concepts() -> list[Concept]:
    return [
        synth.LEDDrift(seed, noise_percentage=0.1, irrelevant_features=True, n_drift_features=n)
        for seed, n in enumerate((0, 3, 7))
    ]


def _make_tree_concepts() -> list[Concept]:
    return [synth.RandomTree(seed, seed, n_classes=4) for seed in (1, 2, 3)]


SYNTHETIC: dict[str, Callable[[], pl.DataFrame]] = {
    "sea-abrupt": lambda: _chain_concepts([synth.SEA(i, 0.1, seed=i) for i in range(4)]),
    "agrawal-abrupt": lambda: _chain_concepts(_make_agrawal_concepts()),
    "agrawal-gradual": lambda: _chain_concepts(_make_agrawal_concepts(), overlap=3000),
    "led-gradual": lambda: _chain_concepts(_make_led_concepts(), overlap=3000),
    "hyperplane-gradual": lambda: _chain_concepts(
        [synth.Hyperplane(seed=1, n_drift_features=10, mag_change=0.001)]
    ),
    "rbf-gradual": lambda: _chain_concepts(
        [synth.RandomRBFDrift(1, 1, n_classes=5, change_speed=0.001)]
    ),
    "sine-recurring": lambda: _chain_concepts(
        [synth.Sine(i, seed=i, has_noise=True) for i in range(3)], cycles=3
    ),
    "tree-recurring": lambda: _chain_concepts(_make_tree_concepts(), cycles=3),
}
