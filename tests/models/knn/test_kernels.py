"""The kNN kernels against NumPy reference implementations."""

import numpy as np
import pytest

from streamforest.models.base import Features
from streamforest.models.knn import kernels
from streamforest.models.knn.kernels import AGE_WEIGHT, EXPONENT, FIRST_FEATURE, TILE_SIZE
from tests.models.auto_members import get_learner, make_queries, train_auto_model


@pytest.fixture(scope="module")
def model():
    return train_auto_model()


def embed_rows(metric, features, ages):
    """Scaled features and ages, between which the metric is the plain L1 distance."""
    age_terms = np.sqrt(np.asarray(ages) / 1000) * metric[AGE_WEIGHT]
    return np.column_stack([features * metric[FIRST_FEATURE:], age_terms])


def compute_distances(learner, metric, query):
    """Return the embedded window, and its distances to `query`."""
    end = learner.window.end
    embedded = embed_rows(metric, learner.window.samples.features[:end], end - np.arange(end))
    distances = np.abs(embedded - embed_rows(metric, query[None], [0])).sum(axis=1)
    return embedded, distances + kernels.DISTANCE_OFFSET


def test_neighbors_and_votes_match_brute_force_search(model):
    learner, features = get_learner(model, "neighbors"), make_queries(model, 20).features
    output, n_kriged = learner.predict(Features(features)), 0
    for query, neighbors, votes in zip(features, output.cache.rows, output.votes, strict=True):
        embedded, distances = compute_distances(learner, learner.metric, query)
        rows = [slot + TILE_SIZE * distances[slot::TILE_SIZE].argmin() for slot in range(TILE_SIZE)]
        assert neighbors.tolist() == rows
        labels, distances = learner.window.samples.labels[rows], distances[rows]
        weighted = np.bincount(labels, distances ** -learner.metric[EXPONENT], 3)
        np.testing.assert_allclose(votes[0, :3], weighted / weighted.sum(), atol=1e-4)
        if votes[0].max() < kernels.KRIGING_THRESHOLD:
            pairwise = np.abs(embedded[rows, None] - embedded[rows]).sum(axis=2)
            pairwise += kernels.DISTANCE_OFFSET * (1 - np.eye(TILE_SIZE))
            gram, targets = ((1 + d / distances.mean() / 4) ** -4 for d in (pairwise, distances))
            weights = np.linalg.solve(gram + kernels.RIDGE * np.eye(TILE_SIZE), targets)
            kriged = np.bincount(labels, weights, 3).clip(0)
            np.testing.assert_allclose(votes[1, :3], kriged / kriged.sum(), atol=2e-3)
            n_kriged += 1
    assert n_kriged > 5


def test_metric_gradient_matches_finite_differences(model):
    learner, queries = get_learner(model, "neighbors"), make_queries(model, 30)
    result, gradient = (
        learner.predict(Features(queries.features)).cache,
        np.zeros_like(learner.metric),
    )
    kernels.add_gradient(learner.get_index(), queries, result, 0, 30, gradient)

    def compute_log_likelihood(metric):
        total, neighbors = 0, result.rows.astype(int)
        for query, label, rows in zip(queries.features, queries.labels, neighbors, strict=True):
            weights = compute_distances(learner, metric, query)[1][rows] ** -metric[EXPONENT]
            has_label = learner.window.samples.labels[rows] == label
            total += np.log(weights[has_label].sum() / weights.sum() + 0.05)
        return total

    baseline = compute_log_likelihood(learner.metric.astype(float))
    for index, step in enumerate(np.eye(6, len(gradient)) * 1e-5):
        expected = (compute_log_likelihood(learner.metric * np.exp(step)) - baseline) / 1e-5
        assert gradient[index] == pytest.approx(expected, abs=0.05)
