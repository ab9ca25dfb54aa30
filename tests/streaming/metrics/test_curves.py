import numpy as np
import pytest
from sklearn import metrics

from streamforest.streaming.metrics.curves import MAX_POINTS, compute_curves


def make_scored_rows(seed, n_rows, decimals):
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet([0.6, 0.4, 0.1], n_rows)
    labels = rng.multinomial(1, probabilities).argmax(axis=1)
    return labels, probabilities.round(decimals), rng.uniform(0.1, 3, n_rows)


@pytest.mark.parametrize("class_index", range(3))
@pytest.mark.parametrize(("n_rows", "decimals"), [(60, 9), (3000, 1), (3000, 9)])
def test_areas_and_points_match_scikit_learn(class_index, n_rows, decimals):
    labels, probabilities, weights = make_scored_rows(class_index, n_rows, decimals)
    curves = compute_curves(labels, probabilities, class_index, weights)
    y_true, y_score = labels == class_index, probabilities[:, class_index]

    expected = metrics.roc_auc_score(y_true, y_score, sample_weight=weights)
    assert curves["roc_auc"] == pytest.approx(expected)
    expected = metrics.average_precision_score(y_true, y_score, sample_weight=weights)
    assert curves["average_precision"] == pytest.approx(expected)

    false_positive_rates, recalls, thresholds = metrics.roc_curve(
        y_true, y_score, sample_weight=weights, drop_intermediate=False
    )
    precisions = metrics.precision_recall_curve(y_true, y_score, sample_weight=weights)[0][::-1]
    mask = np.isin(thresholds, curves["threshold"])
    assert curves["false_positive_rate"] == pytest.approx(false_positive_rates[mask])
    assert curves["recall"] == pytest.approx(recalls[mask])
    assert curves["precision"] == pytest.approx(precisions[mask])


@pytest.mark.parametrize("class_index", range(3))
def test_downsampling_preserves_area(class_index):
    curves = compute_curves(*make_scored_rows(0, 50_000, 9)[:2], class_index)
    recall, false_positive_rate = curves["recall"], curves["false_positive_rate"]
    assert len(recall) <= MAX_POINTS
    assert (recall[-1], false_positive_rate[-1]) == (1, 1)
    area = np.trapezoid([0, *recall], [0, *false_positive_rate])
    assert area == pytest.approx(curves["roc_auc"], abs=0.003)


@pytest.mark.parametrize("labels", [[], [0, 0], [1, 1]])
def test_curves_require_positive_and_negative_rows(labels):
    assert compute_curves(np.array(labels, int), np.full((len(labels), 2), 0.5), 0) is None
