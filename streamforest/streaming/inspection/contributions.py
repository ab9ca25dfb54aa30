"""Each column's and token's effect on a prediction, by occlusion, which needs only `predict`.

A column's contribution is the prediction minus its mean when that column alone is replaced by
values from stored rows. A token's is the mean of its effects when it is added last and first:
removal alone shows nothing if the other tokens already saturate the prediction.
"""

from collections.abc import Iterator, Mapping
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from streamforest.data import Rows
from streamforest.data.column_encoding import EncodingReport
from streamforest.data.encoder import Encoder
from streamforest.data.flattening import flatten_rows
from streamforest.data.schema import Column
from streamforest.data.table import get_column_names
from streamforest.models import EncodedRows, tokenize_columns
from streamforest.models.numerics.arrays import Float64Array, Int32Array
from streamforest.models.numerics.sparse import SparseRows
from streamforest.models.preprocessing.keys import get_input_index
from streamforest.models.preprocessing.tokenizer import split_words
from streamforest.schemas import TokenContribution
from streamforest.streaming.predictor import Predictor

type Texts = Mapping[int, list[Any]]  # By summary index: each row's text or tags, or "".

# A variant is a copy of a row with one column replaced, or with a subset of its tokens.
VARIANTS_PER_REQUEST = 100_000
MIN_VARIANTS_PER_ROW, MAX_VARIANTS_PER_ROW = 32, 1024
MIN_REPLACEMENTS, MAX_REPLACEMENTS = 4, 16  # Per column.
MAX_TESTED_TOKENS = 100  # Per row.
MAX_REPORTED_TOKENS = 10  # Per column.
MAX_TOKEN_LENGTH = 100
CHUNK_CELLS = 2_000_000


class Contributions(NamedTuple):
    columns: dict[str, float]
    tokens: dict[str, list[TokenContribution]]


class OcclusionExplainer:
    def __init__(self, predictor: Predictor, stored_rows: Float64Array) -> None:
        self._predictor, self._stored_rows = predictor, stored_rows
        encoder = predictor.encoder
        self._columns = list(encoder.get_plan(encoder.features_by_column).columns.values())
        self._token_columns = {
            c.summary_indices.start: c for c in self._columns if c.summary_indices
        }

    def compute_contributions(self, rows: EncodedRows, texts: Texts) -> list[Contributions]:
        variant_count = VARIANTS_PER_REQUEST // max(1, len(rows))
        variant_count = min(max(variant_count, MIN_VARIANTS_PER_ROW), MAX_VARIANTS_PER_ROW)
        columns = self._select_columns(variant_count // MIN_REPLACEMENTS)
        if not (columns and len(rows)):
            return [Contributions({}, {}) for _ in range(len(rows))]
        replacement_count = min(MAX_REPLACEMENTS, variant_count // len(columns))
        replacements = [self._select_replacements(column, replacement_count) for column in columns]
        token_count = min(MAX_TESTED_TOKENS, variant_count // 2) // max(1, len(texts))
        token_entries = 0 if rows.tokens is None else int(np.diff(rows.tokens.offsets).max())
        row_cells = rows.dense.shape[1] + token_entries + self._predictor.model.n_classes
        chunk_size = max(1, CHUNK_CELLS // (row_cells * len(columns) * replacement_count))
        results = []
        for indices in batched(range(len(rows)), chunk_size, strict=False):
            chunk = rows[indices[0] : indices[-1] + 1]
            classes, _ = self._predictor.predict_scores(chunk)
            variants, sources = _replace_columns(chunk, columns, replacements)
            scores = self._predict_scores(chunk, classes)
            effects = scores[sources] - self._predict_scores(variants, classes[sources])
            means = self._round_effects(effects.reshape(len(columns), len(chunk), -1).mean(axis=2))
            for offset, index in enumerate(indices):
                pairs = zip((c.name for c in columns), means[:, offset].tolist(), strict=True)
                values = {key: column[index] for key, column in texts.items() if column[index]}
                row = slice(offset, offset + 1)
                tokens = self._rank_tokens(chunk[row], classes[row], values, token_count)
                results.append(Contributions(dict(sorted(pairs, key=_rank_by_magnitude)), tokens))
        return results

    def _predict_scores(self, rows: EncodedRows, classes: Int32Array) -> Float64Array:
        """The quantity that is explained: the value, or the probability of each row's class."""
        return self._predictor.predict_scores(rows)[1][np.arange(len(rows)), classes]

    def _round_effects(self, effects: Float64Array) -> Float64Array:
        """A target can have any scale, so only probabilities are rounded."""
        return (effects if self._predictor.model.task == "regression" else effects.round(6)) + 0.0

    def _select_columns(self, max_count: int) -> list[Column]:
        """Of a wide table, the columns with tokens and then those most relevant to the model."""
        if len(self._columns) <= max_count:
            return self._columns
        relevance = np.zeros(self._stored_rows.shape[1])
        known = self._predictor.model.describe()["relevance"]
        relevance[: len(known)] = known
        return sorted(
            self._columns,
            key=lambda c: (not c.summary_indices, -relevance[c.all_feature_indices].sum()),
        )[:max_count]

    def _select_replacements(self, column: Column, count: int) -> Float64Array:
        """Stratified by value, which gives a far more precise mean than a random sample."""
        values = self._stored_rows[:, column.all_feature_indices]
        key = column.summary_indices.start if column.summary_indices else None
        order = np.argsort(values[:, 0] if key is None else self._stored_rows[:, key], stable=True)
        return values[order[(2 * np.arange(count) + 1) * len(order) // (2 * count)]]

    def _rank_tokens(
        self, row: EncodedRows, classes: Int32Array, values: dict[int, Any], max_count: int
    ) -> dict[str, list[TokenContribution]]:
        ranking = {}
        for key, value in values.items():
            column, remainders = self._token_columns[key], dict(_remove_tokens(value, max_count))
            is_tag_set = isinstance(value, list)
            alone = [[token] if is_tag_set else token for token in remainders]
            # The first variant is unchanged, so that no column of the batch is entirely empty.
            subsets = [value, value[:0], *remainders.values(), *alone]
            texts = {index: [text] * len(subsets) for index, text in values.items()}
            dense = row.dense.repeat(len(subsets), axis=0)
            if is_tag_set:
                dense[:, column.feature_indices["tags"]] = list(map(len, subsets))
                for tag in column.tag_indices.keys() & set(value):
                    dense[:, column.tag_indices[tag]] = [tag in subset for subset in subsets]
            variants = EncodedRows(dense, tokenize_columns(texts | {key: subsets}))
            scores = self._predict_scores(variants, classes.repeat(len(subsets)))
            full, empty, (without, only) = scores[0], scores[1], scores[2:].reshape(2, -1)
            effects = self._round_effects((full - without + only - empty) / 2).tolist()
            pairs = sorted(zip(remainders, effects, strict=True), key=_rank_by_magnitude)
            ranking[column.name] = [
                TokenContribution(token=token[:MAX_TOKEN_LENGTH], contribution=effect)
                for token, effect in pairs[:MAX_REPORTED_TOKENS]
                if effect
            ]
        return ranking


def extract_texts(encoder: Encoder, rows: Rows) -> Texts:
    """Return the texts and tags of rows that `encoder` accepts. Encoded rows hold only hashes."""
    report = EncodingReport()
    if encoder.summary_features:
        rows = flatten_rows(rows)
        encoder.get_plan(get_column_names(rows)).encode(rows, report)
    return {key: values for key, values in report.tokens.items() if isinstance(values, list)}


def _replace_columns(
    rows: EncodedRows, columns: list[Column], replacements: list[Float64Array]
) -> tuple[EncodedRows, Int32Array]:
    """Return variants by [column, row, replacement], and the index in `rows` of each.

    A replacement has a stored row's summary in place of tokens.
    """
    sources = np.arange(len(rows), dtype=np.int32).repeat(len(replacements[0]))
    repeated, parts = rows[sources], []
    for column, values in zip(columns, replacements, strict=True):
        dense, tokens = repeated.dense.copy(), repeated.tokens
        dense[:, column.all_feature_indices] = np.tile(values, (len(rows), 1))
        if tokens is not None and column.summary_indices:
            tokens = _drop_tokens(tokens, column.summary_indices.start)
        parts.append(EncodedRows(dense, tokens))
    return EncodedRows.concatenate(parts), np.tile(sources, len(columns))


def _drop_tokens(tokens: SparseRows, input_index: int) -> SparseRows:
    is_kept = get_input_index.py_func(tokens.keys) != input_index  # type: ignore[attr-defined]
    offsets = np.concatenate([[0], is_kept.cumsum()])[tokens.offsets]
    return SparseRows(offsets, tokens.keys[is_kept], tokens.values[is_kept])


def _remove_tokens(value: str | list[str], max_count: int) -> Iterator[tuple[str, Any]]:
    """Yield each of the first distinct words or tags, with `value` without its occurrences."""
    if isinstance(value, list):
        for tag in value[:max_count]:
            yield tag, [other for other in value if other != tag]
        return
    words, separators = split_words(value)
    for word in list(dict.fromkeys(words))[:max_count]:
        kept = (" " if other == word else other for other in words)
        yield word, "".join(map(str.__add__, separators, kept, strict=True))


def _rank_by_magnitude(pair: tuple[str, float]) -> float:
    return -abs(pair[1])
