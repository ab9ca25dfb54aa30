"""Ranking and selection options, in a module that can be imported without loading Numba."""

from typing import Literal

# Not `type` statements, which `get_args` does not resolve.
RankingMethod = Literal["mutual_information", "correlation", "accuracy", "permutation", "splits"]
SelectionMethod = Literal["filter", "wrapper", "embedded"]
RankingOrder = Literal["score", "shift"]

DEFAULT_RANKING_ROWS = 1000
MAX_RANKING_ROWS = 10_000
