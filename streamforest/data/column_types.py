"""The column types, each with its parser and its number of features."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from streamforest.data.datetimes import parse_time_of_day, parse_timestamp
from streamforest.data.scalar_parsers import parse_boolean, parse_number
from streamforest.utils.summary_width import SUMMARY_WIDTH

type Float64Array = NDArray[np.float64]
type CategoryStrings = dict[float, str]
"""The string behind each category code. Codes are hashes, so encoding records this on request."""

IGNORE_TYPE = "ignore"
INFERRED_TYPE = "inferred"  # withdraws a declaration, so no column ever has this type
MATRIX_TYPE = "sparse"  # the entries of a wide SciPy matrix
UNKNOWN_TYPE = "unsettled"  # every value so far was missing
MAX_FEATURES_PER_COLUMN = 3  # of a datetime: timestamp, time of day and weekday

_SECONDS_PER_DAY = 86_400
_EPOCH_WEEKDAY = 3


@dataclass(frozen=True)
class ColumnType:
    parse: Callable[[object], float] | None = None  # None if the encoding depends on the column
    is_categorical: bool = False
    is_datetime: bool = False
    summary_offset: int | None = None  # of the features that the model fills in from the tokens

    @property
    def n_features(self) -> int:
        if self.summary_offset is not None:
            return self.summary_offset + SUMMARY_WIDTH
        return MAX_FEATURES_PER_COLUMN if self.is_datetime else 1


FEATURE_TYPES = {
    "number": ColumnType(parse_number),
    "boolean": ColumnType(parse_boolean),
    "category": ColumnType(is_categorical=True),
    "datetime": ColumnType(parse_timestamp, is_datetime=True),
    "datetime_dmy": ColumnType(partial(parse_timestamp, order="dmy"), is_datetime=True),
    "datetime_mdy": ColumnType(partial(parse_timestamp, order="mdy"), is_datetime=True),
    "time": ColumnType(parse_time_of_day),
    "tags": ColumnType(summary_offset=1),  # after the number of tags; a frequent tag adds a feature
    "text": ColumnType(summary_offset=0),  # the column also has a category: the text as a whole
    MATRIX_TYPE: ColumnType(summary_offset=0),
}
# Those that a caller can declare:
COLUMN_TYPES = (*(t for t in FEATURE_TYPES if t != MATRIX_TYPE), IGNORE_TYPE, INFERRED_TYPE)


def fill_calendar_features(features: Float64Array, timestamp_indices: NDArray[np.intp]) -> None:
    """Set the two features after each timestamp: time of day, and weekday (Monday is 0)."""
    days, seconds = np.divmod(features[:, timestamp_indices], _SECONDS_PER_DAY)
    features[:, timestamp_indices + 1] = seconds
    features[:, timestamp_indices + 2] = (days + _EPOCH_WEEKDAY) % 7
