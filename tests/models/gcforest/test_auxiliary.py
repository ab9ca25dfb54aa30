"""gcForest's auxiliary estimators, against NumPy and SciPy reference implementations."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_t

from streamforest.errors import DamagedStateError
from streamforest.models.forest.sampling import draw_fold_bags
from streamforest.models.gcforest.discriminant_analysis import (
    DEGREES_OF_FREEDOM,
    INVERSE_TEMPERATURE,
    RIDGE,
    SHRINKAGE_ROWS,
    DiscriminantAnalysis,
)
from streamforest.models.gcforest.gradient_boosting import N_ITER_NO_CHANGE, BoostedTrees
from streamforest.models.gcforest.pca import fit_components
from streamforest.models.numerics.parallel import ParallelExecutor
from tests.models.training_data import LARGE_BUDGET, make_noisy_data, make_training_data


@pytest.fixture(params=[BoostedTrees.NAME, DiscriminantAnalysis.NAME])
def estimator(request):
    if request.param == BoostedTrees.NAME:
        return BoostedTrees(40, ParallelExecutor())
    return DiscriminantAnalysis(ParallelExecutor())


@pytest.mark.parametrize("seed", range(3))
def test_boosting_matches_naive_newton_steps(seed):
    data, booster = make_noisy_data(seed=seed), BoostedTrees(5, ParallelExecutor())
    (features, labels, weights), n_classes = data.samples, data.n_classes
    out_of_fold = booster.fit(data, LARGE_BUDGET, seed)
    leaves = booster.forest.apply(features, ParallelExecutor()).T.reshape(3, 5, -1)
    bags, scores = draw_fold_bags(3, 300, seed), np.zeros((3, len(labels), n_classes))
    for bag, fold_leaves, fold_scores in zip(bags, leaves, scores, strict=True):
        for tree_leaves in fold_leaves:
            probabilities = softmax(fold_scores, axis=1)
            leaf_weights = (tree_leaves[:, None] == tree_leaves) * weights * bag
            residuals = leaf_weights @ (np.eye(n_classes)[labels] - probabilities)
            hessians = 1 + leaf_weights @ (probabilities * (1 - probabilities))
            fold_scores += (0.3 * residuals / hessians).clip(-1, 1)
        expected = softmax(fold_scores[bag == 0], axis=1)
        np.testing.assert_allclose(out_of_fold[bag == 0, :n_classes], expected, atol=1e-4)
    probabilities = booster.predict_proba(features, n_classes)[:, :n_classes]
    np.testing.assert_allclose(probabilities, softmax(scores.mean(axis=0), axis=1), atol=1e-4)


def test_boosting_stops_early_only_without_held_out_improvement():
    rng = np.random.default_rng(0)
    features, booster = rng.normal(size=(900, 8)), BoostedTrees(200, ParallelExecutor())
    booster.fit(make_training_data(features, rng.integers(2, size=900)), LARGE_BUDGET, 0)
    assert booster.forest.n_trees < 3 * (N_ITER_NO_CHANGE + 10)
    labels = features.sum(axis=1) > 0
    out_of_fold = booster.fit(make_training_data(features, labels), LARGE_BUDGET, 0)
    assert booster.forest.n_trees > 3 * 100
    assert np.mean(out_of_fold.argmax(axis=1) == labels) > 0.88


@pytest.mark.parametrize("seed", range(3))
def test_discriminant_analysis_matches_scipy_densities(seed):
    data, analysis = make_noisy_data(seed=seed), DiscriminantAnalysis(ParallelExecutor())
    analysis.fit(data, LARGE_BUDGET, seed)
    (features, labels, weights), classes = data.samples, np.unique(data.samples.labels)
    by_class = [(features[labels == label, :6], weights[labels == label]) for label in classes]
    scatters = [
        np.cov(class_features.T, aweights=class_weights, bias=True) * class_weights.sum()
        for class_features, class_weights in by_class
    ]
    pooled, scores = sum(scatters) / weights.sum(), []
    for (class_features, class_weights), scatter in zip(by_class, scatters, strict=True):
        covariance = (scatter + SHRINKAGE_ROWS * pooled) / (class_weights.sum() + SHRINKAGE_ROWS)
        covariance += np.eye(6) * RIDGE * pooled.trace() / 6
        mean = np.average(class_features, 0, class_weights)
        density = multivariate_t(mean, covariance, DEGREES_OF_FREEDOM)
        scores.append(np.log(class_weights.sum()) + density.logpdf(features[:, :6]))
    expected = softmax(INVERSE_TEMPERATURE * np.transpose(scores), axis=1)
    probabilities = analysis.predict_proba(features, data.n_classes)
    np.testing.assert_allclose(probabilities[:, classes], expected, atol=1e-4)


def test_pca_explains_same_variance_as_svd():
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(70, 70)))[0]
    features = 5 + rng.normal(size=(500, 70)) * 0.9 ** np.arange(70) @ rotation
    components = fit_components(make_training_data(features, [0] * 500), 10, seed=0)[:, :70]
    expected = np.sum(np.linalg.svdvals(features - features.mean(axis=0))[:10] ** 2 / 500)
    np.testing.assert_allclose(components @ components.T, np.eye(10), atol=1e-4)
    assert (features @ components.T).var(axis=0).sum() == pytest.approx(expected, rel=0.01)


def test_pca_returns_zero_components_beyond_rank():
    features = np.random.default_rng(0).normal(size=(6, 300))
    components = fit_components(make_training_data(features, [0] * 6), 48, seed=0)
    np.testing.assert_allclose(components @ components.T, np.diag(np.arange(48) < 5), atol=1e-4)


def test_out_of_fold_probabilities_do_not_leak_labels(estimator):
    rng = np.random.default_rng(0)
    data = make_training_data(rng.normal(size=(600, 40)), rng.integers(2, size=600))
    out_of_fold = estimator.fit(data, LARGE_BUDGET, 0)
    in_sample = estimator.predict_proba(data.samples.features, 2)
    assert not estimator.is_memory_limited
    assert np.mean(in_sample.argmax(axis=1) == data.samples.labels) > 0.85
    assert np.mean(out_of_fold.argmax(axis=1) == data.samples.labels) < 0.56


@pytest.mark.parametrize("n_rows", [1, 2, 3, 90])
@pytest.mark.parametrize("width", [0, 1, 60])
@pytest.mark.parametrize("scale", [0, 1e-20, 31])
def test_collinear_or_constant_data_gives_valid_probabilities(estimator, n_rows, width, scale):
    labels = 2 * (np.arange(n_rows) % 2)
    data = make_training_data(np.outer((labels - 1) * scale, np.ones(width)), labels)
    assert np.isfinite(estimator.fit(data, LARGE_BUDGET, 0)).all()
    estimator.validate_fit(data.samples.features.shape[1], data.n_classes)
    probabilities = estimator.predict_proba(data.samples.features, data.n_classes)
    np.testing.assert_allclose(probabilities[:, : data.n_classes].sum(axis=1), 1, rtol=1e-5)
    if width and scale > 1:
        assert probabilities.argmax(axis=1)[0] == 0


@pytest.mark.parametrize("n_classes", [2, 100])
@pytest.mark.parametrize("budget", [5000, 50_000])
def test_estimator_stays_within_budget(estimator, n_classes, budget):
    rng = np.random.default_rng(0)
    data = make_training_data(rng.normal(size=(900, 300)), rng.integers(n_classes, size=900))
    estimator.fit(data, budget, 0)
    estimator.validate_fit(304, n_classes)
    assert estimator.memory_bytes <= budget
    assert estimator.is_memory_limited


def test_discriminant_analysis_uses_as_many_components_as_budget_allows():
    rng, analysis = np.random.default_rng(0), DiscriminantAnalysis(ParallelExecutor())
    data = make_training_data(rng.normal(size=(900, 60)), rng.integers(100, size=900))
    analysis.fit(data, 50_000, 0)
    size, n_components = analysis.memory_bytes, len(analysis.components)
    assert size <= 50_000 < size * (n_components + 1) / n_components


@pytest.mark.parametrize("value", [np.nan, 1e30])
@pytest.mark.parametrize("name", ["components", "means", "precision_cholesky", "log_normalizers"])
def test_discriminant_analysis_rejects_parameters_that_predict_nan(name, value):
    data, analysis = make_noisy_data(), DiscriminantAnalysis(ParallelExecutor())
    analysis.fit(data, LARGE_BUDGET, 0)
    getattr(analysis if name == "components" else analysis.densities, name).flat[0] = value
    with pytest.raises(DamagedStateError, match=name):
        analysis.validate_fit(16, data.n_classes)
