"""Vowpal Wabbit through its Python binding. Building each input line, once, is timed."""

import re
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import polars as pl
from scipy.sparse import csr_array, issparse

from benchmarks.peers.block_learner import BlockLearner
from benchmarks.peers.features import encode_for_linear_model, join_text_columns
from benchmarks.peers.runs import BenchmarkRun
from benchmarks.peers.streams import Stream
from streamforest.models.numerics.arrays import Float64Array

HASH_BITS = 22
TOKEN_PATTERN = re.compile(r"\w+|[^\w\s:|]")
RESERVED_PATTERN = r"[\s:|]"  # the separators of the input format

type LineBuilder = Callable[[slice], list[str]]


def create_table_line_builder(stream: Stream) -> LineBuilder:
    """Numbers and categories go to the namespace `f`, and words to `t`."""
    table = encode_for_linear_model(stream).with_columns(
        pl.col(pl.String).str.replace_all(RESERVED_PATTERN, "_")
    )
    template = "|f " + " ".join(
        f"x{index}={{}}" if dtype == pl.String else f"x{index}:{{:.4g}}"
        for index, dtype in enumerate(table.dtypes)
    )
    documents = join_text_columns(stream) if stream.roles.text else None

    def build_lines(rows: slice) -> list[str]:
        records = table[rows].iter_rows() if table.width else [()] * (rows.stop - rows.start)
        lines = [template.format(*record) for record in records]
        if documents is None:
            return lines
        return [
            f"{line} |t {' '.join(TOKEN_PATTERN.findall(document.lower()))}"
            for line, document in zip(lines, documents[rows], strict=True)
        ]

    return build_lines


def create_sparse_line_builder(stream: Stream) -> LineBuilder:
    """Lines list the nonzero cells of a SciPy matrix or a numeric frame."""
    return partial(_build_sparse_lines, stream.features)


def _build_sparse_lines(features: Any, rows: slice) -> list[str]:
    block = features[rows] if issparse(features) else csr_array(features[rows].to_numpy())
    cells = list(map("{}:{:.4g}".format, block.indices.tolist(), block.data.tolist(), strict=True))
    return ["|f " + " ".join(cells[start:stop]) for start, stop in pairwise(block.indptr.tolist())]


class VowpalWabbitLearner(BlockLearner):
    package = "vowpalwabbit"

    def __init__(
        self,
        stream: Stream,
        run: BenchmarkRun,
        create_line_builder: Callable[[Stream], LineBuilder] = create_table_line_builder,
    ) -> None:
        from vowpalwabbit import Workspace

        super().__init__(stream)
        self.build_lines = create_line_builder(stream)
        self.lines: list[str] = []
        self.n_learned = 0
        if stream.task == "regression":
            # The default learning rate assumes targets of unit scale.
            self.offset, self.scale = stream.targets.mean(), stream.targets.std() or 1
            self.labels, options = (stream.targets - self.offset) / self.scale, ""
        elif stream.n_outputs == 2:
            self.labels = 2 * stream.targets - 1
            options = "--loss_function logistic --link logistic"
        else:
            self.labels = stream.targets + 1
            options = f"--loss_function logistic --oaa {stream.n_outputs} --probabilities"
        self.workspace = Workspace(f"--quiet -b {HASH_BITS} --ngram t2 {options}")

    def predict(self, rows: slice, output: Float64Array) -> None:
        with self.usage.track_time():
            predictions = list(map(self.workspace.predict, self._get_lines(rows)))
        if self.stream.task == "regression":
            output[:, 0] = [self.offset + self.scale * value for value in predictions]
        elif self.stream.n_outputs == 2:
            output[:] = [(1 - probability, probability) for probability in predictions]
        else:
            output[:] = predictions

    def learn(self, rows: slice) -> None:
        with self.usage.track_time():
            for label, line in zip(self.labels[rows].tolist(), self._get_lines(rows), strict=True):
                self.workspace.learn(f"{label} {line}")
        del self.lines[: rows.stop - self.n_learned]
        self.n_learned = rows.stop

    def _get_lines(self, rows: slice) -> list[str]:
        """`lines` holds the rows from `n_learned` on, so that learning reuses a predicted line."""
        if (n_built := self.n_learned + len(self.lines)) < rows.stop:
            self.lines += self.build_lines(slice(n_built, rows.stop))
        return self.lines[rows.start - self.n_learned : rows.stop - self.n_learned]
