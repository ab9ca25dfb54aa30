"""Helpers shared by the tests of the data package."""

import io

from hypothesis import settings

from streamforest.data import Encoder, get_row_count, split_target, table_from_rows

deterministic = settings(derandomize=True, database=None, deadline=None)


def encode_rows(encoder, rows, labels=None, weights=None):
    """Return the batch and the updated encoder. `labels` defaults to a single class."""
    table = table_from_rows(rows)
    return encoder.encode_labeled(table, [0] * len(table) if labels is None else labels, weights)


def encode_column(values, type_name=None):
    """Encode `values` as the column "a". Return the features and the updated encoder."""
    encoder = Encoder({"a": type_name} if type_name else None)
    batch, encoder = encode_rows(encoder, [{"a": value} for value in values])
    return batch.rows.dense, encoder


def encode_table(table):
    """Encode a table whose target column is "y"."""
    return Encoder().encode_labeled(*split_target(table, "y"))


def write_to_bytes(write, **options):
    write(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def learn_batches(*batches, columns=None):
    """Return the encoder that has learned `batches`, and the warnings for the last one."""
    encoder = Encoder(columns)
    for rows in batches:
        warnings = []
        _, encoder = encoder.encode_labeled(rows, [0] * get_row_count(rows), warnings=warnings)
    return encoder, warnings


def make_column(values):
    return table_from_rows([{"a": value} for value in values])


def summarize_warnings(warnings):
    return [(warning["code"], warning["column"], warning["count"]) for warning in warnings]
