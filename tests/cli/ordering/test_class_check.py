from itertools import count, islice

import numpy as np
import polars as pl
import pytest

from streamforest.cli.ordering import class_check
from streamforest.cli.ordering.class_check import ClassOrderCheck
from streamforest.errors import InvalidInputError


def build_chunks(runs, chunk_size=64):
    labels = [label for label, length in runs for _ in range(length)]
    return list(pl.DataFrame({"y": labels}).iter_slices(chunk_size))


@pytest.mark.parametrize("chunk_size", [7, 10_000])
@pytest.mark.parametrize(
    "runs",
    [
        [("ok", 2000), ("fraud", 10)],
        [("fraud", 10), ("ok", 2000)],
        [(label, 10) for label in range(40)],
        [("a", 300), ("b", 200), ("a", 100), ("b", 50)],
        [("1", 50), ("1.0", 50), (None, 5), ("1", 50), ("?", 5), (" 1", 50), ("2", 50)],
    ],
)
def test_sorted_labels_are_refused(runs, chunk_size):
    chunks = build_chunks(runs, chunk_size)
    with pytest.raises(InvalidInputError, match="sorted by class"):
        ClassOrderCheck("y").check_file(chunks)
    with pytest.raises(InvalidInputError, match="sorted by class"):
        next(ClassOrderCheck("y").check_pipe(chunks))


@pytest.mark.parametrize(
    "runs",
    [
        [("normal", 744), ("scan", 200), ("normal", 3303), ("flood", 5000), ("normal", 60)],
        [("a", 500)],
        [("a", 500), ("b", 2), ("a", 500)],
        [(label, 1) for label in range(300)],
        [(label, 10) for label in np.random.default_rng(0).integers(0, 40, 400).tolist()],
    ],
)
def test_streams_with_long_runs_pass_unchanged(runs):
    chunks, check = build_chunks(runs), ClassOrderCheck("y")
    ClassOrderCheck("y").check_file(chunks)
    assert pl.concat(check.check_pipe(chunks)).equals(pl.concat(chunks))
    assert check.build_warnings() == []


def test_check_stops_reading_once_classes_interleave():
    chunks = (pl.DataFrame({"y": [index % 2] * 100, "chunk": index}) for index in count())
    ClassOrderCheck("y").check_file(chunks)
    assert next(chunks)["chunk"][0] == 5
    assert len(next(ClassOrderCheck("y").check_pipe(chunks))) == 100
    assert next(chunks)["chunk"][0] == 11


def test_slow_pipe_is_learned_after_timeout_and_reported_at_end(monkeypatch, capsys):
    monkeypatch.setattr(class_check, "PIPE_LOOKAHEAD_SECONDS", 0)
    check = ClassOrderCheck("y")
    assert sum(map(len, check.check_pipe(build_chunks([("a", 200), ("b", 200)])))) == 400
    assert "The first 64 rows may be sorted by class" in capsys.readouterr().err
    assert [(w["code"], w["count"]) for w in check.build_warnings()] == [("sorted_by_class", 400)]


def test_read_error_follows_the_rows_before_it():
    def read_chunks():
        yield from build_chunks([("a", 128)])
        raise InvalidInputError("Unreadable.")

    ClassOrderCheck("y").check_file(read_chunks())
    chunks = ClassOrderCheck("y").check_pipe(read_chunks())
    assert sum(map(len, islice(chunks, 2))) == 128
    with pytest.raises(InvalidInputError, match="Unreadable"):
        next(chunks)
