"""Ranking of columns by their association with the class, and by their shift over time."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from streamforest.data import Encoder
from streamforest.data.column_types import CategoryStrings
from streamforest.errors import ConflictError
from streamforest.models import Model
from streamforest.models.numerics.arrays import Float64Array, Int32Array
from streamforest.streaming.inspection import forest_importance, univariate_scores
from streamforest.streaming.inspection.methods import RankingMethod, RankingOrder
from streamforest.streaming.inspection.ranking_dataset import RankingDataset, discretize_labels
from streamforest.streaming.inspection.token_ranking import rank_tokens

SCORERS: dict[RankingMethod, Callable[[RankingDataset], Float64Array]] = {
    "mutual_information": univariate_scores.compute_mutual_information,
    "correlation": univariate_scores.compute_correlation,
    "accuracy": univariate_scores.compute_balanced_accuracy,
    "permutation": forest_importance.compute_permutation_importance,
    "splits": forest_importance.compute_impurity_importance,
}
MIN_WINDOW_ROWS = 100  # two windows are compared only if each has this many rows


def score_columns(dataset: RankingDataset, method: RankingMethod) -> Float64Array:
    return SCORERS[method](dataset) if dataset.n_columns else np.zeros(0)


def build_ranking(encoder: Encoder, **metrics: Float64Array | None) -> list[dict[str, Any]]:
    """Return an entry for each column, in descending order of the metric named `score`."""
    types, names = encoder.column_types, encoder.features_by_column
    entries: list[dict[str, Any]] = [{"column": name, "type": types[name]} for name in names]
    for key, values in metrics.items():
        for index, entry in enumerate(entries):
            entry[key] = None if values is None else round(float(values[index]), 6)
    return sorted(entries, key=lambda entry: -entry["score"])


class DriftWindows(NamedTuple):
    """Copies of a model's recent and reference rows, so that ranking needs no lock."""

    encoder: Encoder
    recent: tuple[Float64Array, Int32Array]
    reference: tuple[Float64Array, Int32Array]
    drift_row: int | None

    @classmethod
    def from_model(cls, model: Model, encoder: Encoder, drift_rows: list[int], n_rows: int) -> Self:
        """The reference rows precede the last drift or, if there was none, the recent rows."""
        window = model.reference_window
        if len(window.labels):
            n_since_drift = max(MIN_WINDOW_ROWS, model.rows_seen - window.rows_seen)
            later_drifts = (row for row in drift_rows if row > window.rows_seen)
            recent = model.sample_buffer.get_newest_rows(min(n_rows, n_since_drift))
            reference = window.rows[:n_rows], window.labels[:n_rows]
            return cls(encoder, recent, reference, next(later_drifts, window.rows_seen))
        rows, labels = model.sample_buffer.get_newest_rows(2 * n_rows)
        split = -(-len(labels) // 2) if len(labels) >= 2 * MIN_WINDOW_ROWS else n_rows
        return cls(encoder, (rows[:split], labels[:split]), (rows[split:], labels[split:]), None)

    def _compute_shifts(
        self, reference: RankingDataset, recent: RankingDataset
    ) -> tuple[Float64Array, Float64Array]:
        """In regression, the two windows must share their bins."""
        labels, _ = discretize_labels(self.encoder, np.append(self.reference[1], self.recent[1]))
        earlier, later = np.split(labels, [len(reference.labels)])
        return univariate_scores.compute_shifts(
            reference._replace(labels=earlier), recent._replace(labels=later)
        )

    def rank_columns(
        self,
        method: RankingMethod,
        order: RankingOrder,
        limit: int | None,
        strings: CategoryStrings,
    ) -> dict[str, Any]:
        """`strings` has the texts of the rows."""
        recent = RankingDataset.from_encoded(self.encoder, *self.recent)
        reference = RankingDataset.from_encoded(self.encoder, *self.reference)
        if not len(recent.labels):
            raise ConflictError("The model stores no rows to rank columns on. Increase memory_mb.")
        can_compare = min(len(recent.labels), len(reference.labels)) >= MIN_WINDOW_ROWS
        shifts = self._compute_shifts(reference, recent) if can_compare else None
        shift, rule_shift = shifts or (None, None)
        entries = build_ranking(
            self.encoder,
            score=score_columns(recent, method),
            earlier_score=score_columns(reference, method) if can_compare else None,
            shift=shift,
            rule_shift=rule_shift,
        )
        tokens = rank_tokens(self.encoder, strings, *self.recent)
        for entry in entries:
            if entry["column"] in tokens:
                entry["tokens"] = tokens[entry["column"]]
        if order == "shift" and can_compare:
            entries.sort(key=lambda entry: -max(entry["shift"], entry["rule_shift"]))
        return {
            "method": method,
            "rows": len(recent.labels),
            "earlier_rows": len(reference.labels) if can_compare else 0,
            "drift_row": self.drift_row if can_compare else None,
            "columns_ranked": len(entries),
            "features": entries[:limit],
        }
