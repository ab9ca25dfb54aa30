"""Explanations, prototypes and imputation, from proximities to a model's stored rows."""

import threading
from typing import Any

import numpy as np
import orjson

from streamforest.data.decoder import DecodedValue
from streamforest.data.vocabulary import CategoryVocabulary
from streamforest.errors import ConflictError, LimitExceededError
from streamforest.models import EncodedRows
from streamforest.models.numerics.arrays import pad_features
from streamforest.models.window import NO_ROW
from streamforest.schemas import Explanation, Label, SimilarRow
from streamforest.streaming.inspection.contributions import OcclusionExplainer, Texts
from streamforest.streaming.predictor import Predictor

MAX_SIMILAR_ROWS = 10_000  # per response
MAX_RESPONSE_BYTES = 64_000_000


class SimilarityExplainer:
    """Searches the stored rows that can be fully decoded. Valid until the model changes."""

    def __init__(self, predictor: Predictor, vocabulary: CategoryVocabulary) -> None:
        model, encoder = predictor.model, predictor.encoder
        rows, labels = model.sample_buffer.get_window_rows()
        is_decodable = vocabulary.get_decodable_mask(rows[:, model.transformer.categorical])
        if not is_decodable.any():
            raise ConflictError(
                f"With memory_mb={model.params.memory_mb:g}, the model stores no complete row. "
                "If its rows contain long texts, ignore those columns or increase memory_mb."
            )
        # The encoder gains a batch's new columns before the model learns the batch.
        rows = pad_features(rows[is_decodable], len(encoder.feature_names))
        self.search = model.build_proximity_search(rows, labels[is_decodable])
        self._summarize_rows = model.summarizer.summarize_rows
        self.decoder, self.classes = encoder.create_decoder(vocabulary.strings), encoder.classes
        self._decode_labels = encoder.decode_labels
        self._occlusion = OcclusionExplainer(predictor, rows)

    def explain(
        self, rows: EncodedRows, n_similar: int, texts: Texts | None = None
    ) -> list[Explanation]:
        """Tokens are named only with `texts`, from `extract_texts`."""
        neighbors, scores = self.search.find_similar(
            self._summarize_rows(rows).dense, min(n_similar, len(self.search.rows))
        )
        distinct = np.unique(neighbors.rows[neighbors.rows != NO_ROW]).tolist()
        records = dict(
            zip(distinct, self.decoder.decode_rows(self.search.rows[distinct]), strict=True)
        )
        labels = dict(zip(distinct, self._decode_labels(self.search.labels[distinct]), strict=True))
        proximities = neighbors.similarities.astype(np.float64).round(6)
        return [
            Explanation(
                similar_rows=[
                    SimilarRow(row=records[index], label=labels[index], proximity=proximity)
                    for index, proximity in zip(indices, row_proximities, strict=True)
                    if index != NO_ROW
                ],
                outlier_score=score,
                contributions=contributions.columns,
                tokens=contributions.tokens,
            )
            for indices, row_proximities, score, contributions in zip(
                neighbors.rows.tolist(),
                proximities.tolist(),
                scores.tolist(),
                self._occlusion.compute_contributions(rows, texts or {}),
                strict=True,
            )
        ]

    def find_prototypes(self, n_per_class: int) -> dict[Label, list[dict[str, DecodedValue]]]:
        discrete = self.decoder.is_discrete
        return {
            label: self.decoder.decode_rows(
                self.search.compute_prototypes(index, n_per_class, discrete)
            )
            for index, label in enumerate(self.classes)
            if index in self.search.labels
        }

    def impute_values(self, rows: EncodedRows) -> list[dict[str, DecodedValue]]:
        """Return a record for each row, with imputed values for its missing columns only."""
        imputed = self.search.impute(self._summarize_rows(rows).dense, self.decoder.is_discrete)
        return self.decoder.decode_imputed_values(rows.dense, imputed)


class ExplainerCache:
    """Builds the explainer on first use and shares it between threads until it is invalidated."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._explainer: SimilarityExplainer | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ExplainerCache, ()

    def get_explainer(
        self, predictor: Predictor, vocabulary: CategoryVocabulary
    ) -> SimilarityExplainer:
        with self._lock:
            self._explainer = self._explainer or SimilarityExplainer(predictor, vocabulary)
            return self._explainer

    def invalidate(self) -> None:
        self._explainer = None


def check_similar_row_count(n_rows: int, n_similar: int) -> None:
    if n_rows * n_similar > MAX_SIMILAR_ROWS:
        raise LimitExceededError(
            f"explain={n_similar} for {n_rows:,} rows exceeds the limit of {MAX_SIMILAR_ROWS:,} "
            "similar rows per response. Send fewer rows per request."
        )


def check_response_size(explanations: list[Explanation]) -> None:
    """Limit the size: one long row can be every row's neighbor, and is serialized for each."""
    n_bytes = 0
    for explanation in explanations:
        n_bytes += len(orjson.dumps(explanation))
        if n_bytes > MAX_RESPONSE_BYTES:
            raise LimitExceededError(
                f"The similar rows exceed the limit of {MAX_RESPONSE_BYTES:,} bytes per response. "
                "Reduce explain, or send fewer rows per request."
            )
