"""The base class of the scikit-learn classifiers."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted, check_scalar

from streamforest.data import Rows
from streamforest.data.decoder import DecodedValue
from streamforest.estimators.base import StreamEstimator
from streamforest.estimators.label_map import NO_CLASS, LabelMap
from streamforest.estimators.validation import as_labels, as_weights
from streamforest.schemas import Explanation, InputWarning
from streamforest.streaming.stream import StreamingModel


class StreamClassifier(ClassifierMixin, StreamEstimator):  # type: ignore[misc]
    """Subclass it with `kind=` to define the classifier of a model kind."""

    task = "classification"
    classes_: NDArray[Any]

    def partial_fit(
        self,
        X: Any,
        y: Any,
        classes: Any = None,
        sample_weight: Any = None,
        keep_order: bool = False,
    ) -> Self:
        """Score the rows and then learn them, as the service does.

        New classes may appear at any time. `classes` adds them to `classes_` in advance, and
        permits those that look like variants of each other, such as "a" and "A". Rows that
        are sorted by class are shuffled, unless `keep_order` is true.
        """
        stream, rows, first_schema = self._prepare_partial_fit(X)
        label_map = LabelMap() if first_schema else self._label_map
        if classes is not None:
            label_map = label_map.declare(as_labels(classes))
        config, warnings = stream.config, list[InputWarning]()
        labels, label_map = label_map.encode(as_labels(y), warnings)
        warnings += stream.learn(rows, labels, as_weights(sample_weight), keep_order).warnings
        if first_schema:
            self._set_fitted_attributes(stream, first_schema, label_map)
        elif (
            label_map is not self._label_map
            or stream.config is not config  # a removed class was learned again
            or stream.model.n_classes > len(self._class_indices)
        ):
            self._set_label_map(label_map)
        self._warning_emitter.emit(warnings)
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the probabilities, with one column for each of `classes_`."""
        unsorted = self._predict_unsorted(X)
        probabilities = np.zeros((len(unsorted), len(self.classes_)))
        indices = self._class_indices[: unsorted.shape[1]]
        if self.stream_.config.removed_classes:
            indices, unsorted = indices[indices != NO_CLASS], unsorted[:, indices != NO_CLASS]
        probabilities[:, indices] = unsorted
        return probabilities

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the most probable classes, subject to a loaded model's thresholds and costs."""
        check_is_fitted(self)
        rule, removed = self.stream_.rule, self.stream_.config.removed_classes
        if not (rule.thresholds or rule.costs):
            # scikit-learn requires this argmax. The service breaks ties in arrival order instead.
            return self.classes_[self.predict_proba(X).argmax(axis=1)]
        indices = rule.select_classes(
            self._predict_unsorted(X), self.stream_.encoder.classes, removed
        )
        return self.classes_[self._class_indices[indices]]

    def prototypes(self, n_per_class: int = 1) -> dict[Any, list[dict[str, DecodedValue]]]:
        """Return records that summarize each class's densest regions, the most typical first."""
        check_scalar(n_per_class, "n_per_class", (int, np.integer), min_val=1)
        prototypes = self._get_explainer().find_prototypes(n_per_class)
        names = self.stream_.config.get_classes(self.stream_.encoder.classes)
        return {self._label_map.get_value(n): prototypes[n] for n in names if n in prototypes}

    def _fit_stream(
        self, stream: StreamingModel, rows: Rows, y: Any, sample_weight: Any
    ) -> tuple[LabelMap, list[InputWarning]]:
        warnings: list[InputWarning] = []
        labels, label_map = LabelMap().encode(as_labels(y), warnings)
        return label_map, [*warnings, *stream.fit(rows, labels, as_weights(sample_weight))]

    def _restore_labels(self, explanation: Explanation) -> None:
        for similar in explanation["similar_rows"]:
            similar["label"] = self._label_map.get_value(similar["label"])

    def _set_label_map(self, label_map: LabelMap) -> None:
        """`_class_indices` maps the model's classes, in order of arrival, into `classes_`."""
        names, removed = self.stream_.encoder.classes, self.stream_.config.removed_classes
        self._label_map = label_map.synchronize(names)
        self.classes_, self._class_indices = self._label_map.sort_classes(names, removed)

    def _predict_unsorted(self, X: Any) -> NDArray[np.float64]:
        rows, config = self._encode_rows(X), self.stream_.config
        probabilities = self.stream_.model.predict(rows).probabilities
        return config.mask_probabilities(probabilities) if config.removed_classes else probabilities
