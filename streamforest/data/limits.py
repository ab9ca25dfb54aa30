"""The documented limits on input size, all set above realistic use."""

from streamforest.errors import LimitExceededError
from streamforest.utils import target_limit

MAX_COLUMNS = 10_000
MAX_CLASSES = 1_000
MAX_INFERRED_CLASSES = 100  # that are whole numbers, in a model without a declared task
MAX_IGNORED_COLUMNS = 100_000  # they do not count against `MAX_COLUMNS`
MAX_FEATURES = 50_000
MAX_NAME_LENGTH = 256  # characters in a label
MAX_COLUMN_NAME_LENGTH = 4096
MAX_NESTING_DEPTH = 8  # levels of objects in one column
MAX_NESTED_COLUMNS = 1_000  # that the objects in one column of a batch flatten to
MAX_TAGS = 128  # with a dense feature, in one column
MAX_TRACKED_CATEGORIES = 1_000  # in one column, for resolving variants of their spelling
MAX_TRACKED_CATEGORIES_PER_MODEL = 10_000
MAX_TRACKED_CATEGORY_LENGTH = 100
MAX_TEXT_LENGTH = 65_536  # characters in a value
MAX_LINE_LENGTH = 4_000_000  # characters in a CSV line
MAX_WEIGHT = 1e12
MAX_TARGET = target_limit.MAX_TARGET  # the absolute value of a regression target
MAX_CELLS = 32_000_000  # rows times columns in one request
MAX_DECOMPRESSED_BYTES = 256 * 2**20  # in one request
CHUNK_CELLS = 1_000_000  # values that are read or encoded at a time


def check_column_count(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise LimitExceededError(f"There are {n_columns:,} columns; the limit is {MAX_COLUMNS:,}.")


def check_row_count(n_rows: int, max_rows: int) -> None:
    if n_rows > max_rows:
        raise LimitExceededError(f"A request can have at most {max_rows:,} rows.")


def check_cell_count(n_rows: int, n_columns: int) -> None:
    if n_rows * n_columns > MAX_CELLS:
        raise LimitExceededError(
            f"{n_rows:,} rows of {n_columns:,} columns exceed the limit of {MAX_CELLS:,} values"
            " per batch. Send fewer rows at a time."
        )


def check_decompressed_size(n_bytes: int, max_bytes: int) -> None:
    if n_bytes > max_bytes:
        raise LimitExceededError(
            f"The decompressed data exceeds {max_bytes:,} bytes. Send fewer rows at a time."
        )
