"""Feature engineering for the peers.

Ranges, means, cardinalities and frequent words come from the whole stream. That lookahead uses
no targets, and favors the peer.
"""

import numpy as np
import polars as pl
import polars.selectors as cs
from sklearn.feature_extraction.text import CountVectorizer

from benchmarks.peers.streams import Stream, index_values
from streamforest.models.numerics.arrays import Float64Array

MAX_ONE_HOT_VALUES = 100
MAX_SKEWNESS = 5  # a linear model gets the clipped logarithm of a more skewed column
MAX_Z_SCORE = 4
WORD_INDICATORS = 100


def prepare_columns(stream: Stream, cyclic_dtype: type[pl.DataType] = pl.Int64) -> pl.DataFrame:
    """Return numbers and categorical strings, without the text. Dates become calendar fields."""
    roles, dates = stream.roles, cs.datetime() | cs.date()
    timestamps = dates.cast(pl.Datetime).dt
    table = stream.features.with_columns(
        pl.col(roles.ids).cast(pl.String),
        pl.col(roles.cyclic).cast(cyclic_dtype),
        timestamps.hour().cast(cyclic_dtype).name.suffix(".hour"),
        timestamps.weekday().cast(cyclic_dtype).name.suffix(".weekday"),
        timestamps.month().cast(cyclic_dtype).name.suffix(".month"),
    )
    return table.drop(dates, *roles.text)


def join_text_columns(stream: Stream) -> list[str]:
    """Return one document per row."""
    documents = pl.concat_str(stream.roles.text, separator=" ", ignore_nulls=True)
    return stream.features.select(documents).to_series().to_list()


def encode_for_linear_model(stream: Stream) -> pl.DataFrame:
    """Return standardized numbers and categorical strings, without nulls or the text."""
    table = prepare_columns(stream, cyclic_dtype=pl.String)
    numbers = [_standardize_column(column) for column in table.select(~cs.string())]
    return table.with_columns(*numbers, cs.string().fill_null("null"))


def _standardize_column(column: pl.Series) -> pl.Series:
    values = column.cast(pl.Float64)
    if is_skewed := abs(values.skew() or 0) > MAX_SKEWNESS:
        values = values.sign() * values.abs().log1p()
    z_scores = ((values - values.mean()) / (values.std() or 1)).fill_null(0)
    return z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE) if is_skewed else z_scores


def encode_ordinal(stream: Stream) -> tuple[Float64Array, list[int]]:
    """Return a matrix, with NaN for nulls and no text, and its categorical column indices."""
    table = prepare_columns(stream)
    categorical = [index for index, dtype in enumerate(table.dtypes) if dtype == pl.String]
    codes = [index_values(column) for column in table.select(cs.string())]
    return _to_matrix(table.with_columns(codes)), categorical


def encode_dense(stream: Stream, scaled: bool = False) -> Float64Array:
    """Return finite numbers, for learners that support neither categories nor missing values.

    Categories are one-hot, or ordinal if they have many values. Text becomes indicators of its most
    frequent words. `scaled` applies min-max scaling.
    """
    table = prepare_columns(stream)
    strings = table.select(cs.string())
    codes = [index_values(column) for column in strings if column.n_unique() > MAX_ONE_HOT_VALUES]
    table = table.with_columns(codes).to_dummies(cs.string()).cast(pl.Float64)
    blocks = [_to_matrix(table.fill_null(strategy="mean").fill_null(0))] if table.width else []
    if stream.roles.text:
        vectorizer = CountVectorizer(binary=True, max_features=WORD_INDICATORS, dtype=np.float64)
        blocks.append(vectorizer.fit_transform(join_text_columns(stream)).toarray())
    rows = np.hstack(blocks)
    if not scaled:
        return rows
    value_range = np.ptp(rows, axis=0)
    return (rows - rows.min(axis=0)) / np.where(value_range > 0, value_range, 1)


def _to_matrix(table: pl.DataFrame) -> Float64Array:
    return table.cast(pl.Float64).to_numpy(order="c")
