"""Tabular input: reads files and Python objects, and encodes their rows as float features.

`readers` builds tables from bytes, `conversion` from Python objects, and `flattening` removes their
nesting. An `Encoder` matches their column names to a `Schema`, encodes them (`column_encoding`),
and extends the schema with what it learns (`schema_update`). Only `scalar_parsers`, `datetimes` and
`tags` define how a single value is parsed.
"""

from streamforest.data.column_names import find_column
from streamforest.data.column_types import COLUMN_TYPES
from streamforest.data.conversion import (
    as_table,
    table_from_rows,
    to_record_or_table,
    to_rows,
)
from streamforest.data.encoder import Encoder
from streamforest.data.flattening import flatten_record
from streamforest.data.readers.detect import decompress_body, read_body
from streamforest.data.readers.options import TextOptions
from streamforest.data.scalar_parsers import to_canonical_string
from streamforest.data.table import Record, Rows, Table, get_row_count, split_target

__all__ = [
    "COLUMN_TYPES",
    "Encoder",
    "Record",
    "Rows",
    "Table",
    "TextOptions",
    "as_table",
    "decompress_body",
    "find_column",
    "flatten_record",
    "get_row_count",
    "read_body",
    "split_target",
    "table_from_rows",
    "to_canonical_string",
    "to_record_or_table",
    "to_rows",
]
