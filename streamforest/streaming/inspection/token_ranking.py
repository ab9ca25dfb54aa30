"""The words and tags that are most informative about the class."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from streamforest.data import Encoder
from streamforest.data.schema import Column
from streamforest.models.numerics.arrays import Float64Array, Int32Array, pad_features
from streamforest.models.preprocessing.tokenizer import split_words
from streamforest.schemas import Label, RankedToken
from streamforest.streaming.inspection.contributions import MAX_REPORTED_TOKENS, MAX_TOKEN_LENGTH
from streamforest.streaming.inspection.ranking_dataset import discretize_labels
from streamforest.streaming.inspection.univariate_scores import compute_information

MAX_TEXT_LENGTH = 2000
MAX_CANDIDATES = 1000  # The most frequent tokens.
MIN_ROW_COUNT = 3


def rank_tokens(
    encoder: Encoder, strings: Mapping[float, str], rows: Float64Array, labels: Int32Array
) -> dict[str, list[RankedToken]]:
    """Rank each text or tags column's tokens, on the rows whose text is still in `strings`."""
    if not encoder.summary_features:
        return {}
    labels, classes = discretize_labels(encoder, labels)
    rows, ranking = pad_features(rows, len(encoder.categorical)), {}
    for name, column in encoder.get_plan(encoder.summary_features).columns.items():
        if column.value_indices:  # The entries of a sparse matrix have no names.
            token_sets = _list_tokens(column, strings, rows)
            ranking[name] = _rank_by_information(token_sets, labels, classes)
    return ranking


def _list_tokens(
    column: Column, strings: Mapping[float, str], rows: Float64Array
) -> Mapping[int, Collection[str]]:
    """By row index."""
    if column.type != "text":
        tags = np.array(list(column.tag_indices), object)
        return dict(enumerate(tags[row == 1] for row in rows[:, column.tag_feature_indices]))
    texts = map(strings.get, rows[:, column.feature_indices["category"]].tolist())
    return {
        index: dict.fromkeys(split_words(text[:MAX_TEXT_LENGTH])[0])
        for index, text in enumerate(texts)
        if text is not None
    }


def _rank_by_information(
    token_sets: Mapping[int, Collection[str]], labels: Int32Array, classes: Sequence[Label]
) -> list[RankedToken]:
    frequencies = Counter(token for tokens in token_sets.values() for token in tokens)
    candidates = [
        t for t, count in frequencies.most_common(MAX_CANDIDATES) if count >= MIN_ROW_COUNT
    ]
    if not candidates:
        return []
    indices = {token: index for index, token in enumerate(candidates)}
    totals = np.bincount(labels[list(token_sets)])
    present = np.zeros((len(candidates), len(totals)))
    for row, tokens in token_sets.items():
        present[[indices[token] for token in tokens if token in indices], labels[row]] += 1
    scores = compute_information(np.stack([present, totals - present], axis=1)).round(6)
    excess = present - present.sum(axis=1, keepdims=True) * totals / totals.sum()
    return [
        RankedToken(
            token=candidates[index][:MAX_TOKEN_LENGTH],
            label=classes[excess[index].argmax()],
            score=float(scores[index]),
        )
        for index in np.argsort(-scores, stable=True)[:MAX_REPORTED_TOKENS]
        if scores[index] > 0
    ]
