"""Coverage and width of prediction intervals. They do not depend on the kind."""

from dataclasses import replace

import numpy as np
import pytest

from streamforest.errors import InvalidInputError
from streamforest.models import Model
from tests.models.streams import compute_signal, make_blobs, make_regression_batch

LEVELS = (0.5, 0.9, 0.99)


@pytest.mark.parametrize("delay_blocks", [0, 8])
def test_coverage_holds_at_every_level_while_the_noise_drifts(delay_blocks):
    generator, n_rows = np.random.default_rng(0), 20_000
    rows = generator.random((n_rows, 3))
    noise = np.where(rows[:, 2] > 0.5, 3, 1) * np.exp(np.sin(np.arange(n_rows) / 1500) / 2)
    batch = make_regression_batch(
        rows, compute_signal(rows) + noise * generator.normal(size=n_rows)
    )
    model, pending, bounds = Model("linear", task="regression"), [], []
    for block in batch.iter_blocks(100):
        output = model.predict(block.rows, with_votes=True)
        bounds.append([model.compute_intervals(output, level) for level in LEVELS])
        pending.append(replace(block, votes=output.votes))
        if len(pending) > delay_blocks:
            model.learn(pending.pop(0))
    lower, upper = np.moveaxis(np.concatenate(bounds, axis=1)[:, 4000:], 2, 0)
    is_covered = (lower <= batch.labels[4000:]) & (batch.labels[4000:] <= upper)
    assert is_covered.mean(axis=1) == pytest.approx(LEVELS, abs=0.025)
    widths, is_noisy = upper - lower, rows[4000:, 2] > 0.5
    assert (np.diff(widths, axis=0) > 0).all()
    assert widths[1, is_noisy].mean() > 2 * widths[1, ~is_noisy].mean()


def compute_prequential_intervals(batch, delay_blocks=0):
    model, pending, bounds = Model("linear", task="regression"), [], []
    for block in batch.iter_blocks(100):
        output = model.predict(block.rows, with_votes=True)
        bounds.append(model.compute_intervals(output))
        pending.append(replace(block, votes=output.votes))
        if len(pending) > delay_blocks:
            model.learn(pending.pop(0))
    return np.concatenate(bounds).T


@pytest.mark.parametrize("delay_blocks", [15, 20])
def test_coverage_holds_with_labels_thousands_of_rows_late(delay_blocks):
    generator, n_rows = np.random.default_rng(1), 20_000
    rows, noise = generator.random((n_rows, 3)), np.exp(np.arange(n_rows) / 10_000)
    targets = compute_signal(rows) + noise * generator.normal(size=n_rows)
    lower, upper = compute_prequential_intervals(make_regression_batch(rows, targets), delay_blocks)
    is_covered = ((lower <= targets) & (targets <= upper))[~np.isnan(lower)]
    assert is_covered.mean() == pytest.approx(0.9, abs=0.02)


def test_intervals_are_narrower_than_a_level_shift_soon_after_it():
    generator, shift = np.random.default_rng(0), 1e6
    rows = generator.random((4000, 3))
    targets = compute_signal(rows) + generator.normal(size=4000) + shift * (np.arange(4000) >= 2000)
    lower, upper = compute_prequential_intervals(make_regression_batch(rows, targets))
    assert (upper - lower)[3000:].mean() < shift


def test_intervals_are_finite_and_nested_with_few_rows():
    model, batch = Model("linear", task="regression"), make_blobs(12)
    for row in batch.iter_blocks(1):
        model.learn(row)
    output = model.predict(batch.rows[:1])
    levels = [1e-9, *np.linspace(0.05, 0.95, 19), 0.999, 1 - 1e-12]
    widths = [np.diff(model.compute_intervals(output, level)).item() for level in levels]
    assert widths == sorted(widths)
    assert widths[-2] < widths[-1] < np.inf


@pytest.mark.parametrize("level", [0, 1, 90, np.nan])
def test_invalid_level_is_refused(level):
    model = Model("linear", task="regression")
    with pytest.raises(InvalidInputError, match=f"level must be .*, got {level}"):
        model.compute_intervals(model.predict(make_blobs(1).rows), level)
