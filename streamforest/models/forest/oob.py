"""Out-of-bag estimates and outlier scores of a random forest's training rows, computed lazily."""

from functools import cached_property

import numpy as np

from streamforest.models.forest.permutation_importance import PermutationImportance
from streamforest.models.forest.random_forest import RandomForest
from streamforest.models.numerics.arrays import Float32Array, Float64Array, Int32Array
from streamforest.models.numerics.rng import derive_seed
from streamforest.models.preprocessing.scaling import NO_INDEX
from streamforest.models.preprocessing.transformer import FeatureTransformer
from streamforest.models.proximity import outliers
from streamforest.models.proximity.index import LeafIndex
from streamforest.models.regression.target_scaler import TargetScaler
from streamforest.models.task import MEAN, TOTAL_WEIGHT, LabelArray, get_classes, is_numeric


class OutOfBagDiagnostics:
    """Valid until the forest learns again. Rows are in the order of the forest's window.

    `columns` maps each input feature to the column that it is permuted with, or to `NO_INDEX`.
    """

    def __init__(
        self,
        learner: RandomForest,
        transformer: FeatureTransformer,
        columns: Int32Array,
        n_columns: int,
    ) -> None:
        self._learner, self._n_columns = learner, n_columns
        feature_indices, input_features = transformer.get_output_mapping()
        self._feature_columns = np.full(learner.shape[0], NO_INDEX, np.int32)
        self._feature_columns[feature_indices] = columns[input_features]

    @property
    def labels(self) -> LabelArray:
        """In regression, the targets are scaled."""
        return self._learner.window.get_samples().labels

    @cached_property
    def probabilities(self) -> Float64Array:
        """Out-of-bag probabilities by row and class; NaN for a row that is in every bag."""
        probabilities = self._predictions[:, : self._learner.shape[1]].astype(np.float64)
        totals = probabilities.sum(axis=1, keepdims=True)
        return np.asarray(probabilities / np.where(totals > 0, totals, np.nan))

    def compute_accuracy(self, class_order: Int32Array) -> float:
        """Weighted accuracy on rows with a prediction. Ties go to the first in `class_order`."""
        _, labels, weights = self._learner.window.get_samples()
        is_scored = ~np.isnan(self.probabilities[:, 0])
        predictions = class_order[self.probabilities[is_scored][:, class_order].argmax(axis=1)]
        is_correct, weights = predictions == labels[is_scored], weights[is_scored]
        return float(np.average(is_correct, weights=weights)) if is_scored.any() else np.nan

    def compute_values(self, target_scaler: TargetScaler) -> Float64Array:
        """Out-of-bag predictions of a regression forest; NaN for a row that is in every bag."""
        values = target_scaler.unscale_values(self._predictions[:, MEAN])
        return np.where(self._predictions[:, TOTAL_WEIGHT] > 0, values, np.nan)

    def compute_r2(self) -> float:
        """The weighted coefficient of determination, on the rows that have a prediction."""
        _, targets, weights = self._learner.window.get_samples()
        weights = weights * self._predictions[:, TOTAL_WEIGHT]
        if not weights.any():
            return np.nan
        squared_errors = (self._predictions[:, MEAN] - targets) ** 2
        return 1 - float(np.average(squared_errors, weights=weights)) / self._score_unit

    @cached_property
    def importances(self) -> tuple[Float64Array, Float64Array]:
        """Each column's mean decrease in accuracy or R^2 over the trees, and its standard error."""
        decreases = self._permutation.compute_importances(self._feature_columns, self._n_columns)
        decreases, n_trees = decreases / self._score_unit, max(1, len(decreases))
        means = decreases.sum(axis=0) / n_trees
        squared_deviations = ((decreases - means) ** 2).sum(axis=0)
        return means, np.sqrt(squared_deviations / (n_trees * max(1, n_trees - 1)))

    def compute_interactions(self, columns: Int32Array) -> Float64Array:
        """Return the interaction of each pair of `columns`, which must be distinct."""
        renumbered = np.full(
            self._n_columns + 1, NO_INDEX, np.int32
        )  # `NO_INDEX` indexes the last one.
        renumbered[columns] = np.arange(len(columns))
        feature_columns = renumbered[self._feature_columns]
        return (
            self._permutation.compute_interactions(feature_columns, len(columns)) / self._score_unit
        )

    @cached_property
    def outlier_scores(self) -> Float64Array:
        features, labels = self._learner.window.get_samples().features, get_classes(self.labels)
        index = LeafIndex.from_leaves(self._learner.find_leaves(features))
        support = outliers.compute_class_support(index, labels, self._learner.executor)
        return outliers.compute_outlier_scores(support, labels)

    @cached_property
    def _predictions(self) -> Float32Array:
        learner = self._learner
        return learner.predict_rows(learner.window.get_samples().features, learner.draw_bags())

    @cached_property
    def _score_unit(self) -> float:
        """The variance of the targets, which converts squared errors to R^2. 1 for classes."""
        _, labels, weights = self._learner.window.get_samples()
        if not is_numeric(labels):
            return 1
        deviations = labels - np.average(labels, weights=weights)
        return float(np.average(deviations**2, weights=weights)) or 1

    @property
    def _permutation(self) -> PermutationImportance:
        learner = self._learner
        samples, bags = learner.window.get_samples(), learner.draw_bags()
        seed = derive_seed(learner.fit_seed, 2)
        return PermutationImportance(learner.forest, samples, bags, seed, learner.executor)
