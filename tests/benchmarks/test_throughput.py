"""The throughput benchmark gives both sides the same input, and reports unequal row counts."""

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from benchmarks.measurement import ResourceUsage
from benchmarks.peers.block_learner import run_learner
from benchmarks.peers.runs import BenchmarkRun
from benchmarks.peers.streams import Stream
from benchmarks.peers.vowpal_wabbit import create_sparse_line_builder
from benchmarks.throughput import Comparison, EstimatorLearner, Timing, format_comparisons


def test_sparse_lines_are_equal_for_matrix_and_frames():
    values = np.array([[9, 9, 9], [0, 1.5, 0], [0, 0, 0], [-2, 0, 3]])
    frame = pl.DataFrame(values, orient="row")
    for features in (csr_array(values), frame, frame.to_pandas()):
        build_lines = create_sparse_line_builder(Stream(features, np.zeros(4, int)))
        assert build_lines(slice(1, 4)) == ["|f 1:1.5", "|f ", "|f 0:-2 2:3"]


def test_estimator_predicts_each_block_before_learning_it():
    targets = np.random.default_rng(0).integers(0, 2, 300)
    stream = Stream(pl.DataFrame({"x": targets * 1.5}).to_pandas(), targets)
    output = run_learner(EstimatorLearner, stream, BenchmarkRun("toy", 100, 0, None, "auto", 0, 1))
    assert not output.predictions[:100].any()
    assert (output.predictions[100:].argmax(axis=1) == targets[100:]).all()


def test_table_compares_rates_and_states_the_row_limit_of_the_peer():
    timing, peer_timing = Timing(8000, ResourceUsage(2, 4)), Timing(1000, ResourceUsage(1, 1))
    table = format_comparisons([Comparison("work", timing, "ARF", peer_timing)])
    assert table.endswith(
        "| work | 8,000 | 4,000 | 4.00 | ARF, rate from the first 1,000 rows "
        "| 1,000 | 1,000 | 1.00 | 4.00 | 2.00 |"
    )
