import gzip
import io
import os
import sys
import threading

import polars as pl
import pytest

from streamforest.data.sources import count_rows, read_source
from streamforest.errors import InvalidInputError
from tests.data.helpers import write_to_bytes

TABLE = pl.DataFrame({"n": range(1050), "y": ["a", "b"] * 525})
WRITERS = [
    "write_csv",
    "write_ndjson",
    "write_json",
    "write_parquet",
    "write_ipc",
    "write_ipc_stream",
    "write_excel",
]


def test_covertype_is_bundled():
    assert count_rows("covertype") == 581_012
    first_block = next(read_source("covertype", 500))
    assert (first_block.shape, first_block.columns[-1]) == ((500, 55), "class")


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("is_piped", [False, True])
def test_every_format_is_read_in_blocks(tmp_path, monkeypatch, writer, compress, is_piped):
    path = tmp_path / "no extension"
    path.write_bytes(compress(write_to_bytes(getattr(TABLE, writer))))
    if is_piped:
        read_fd, write_fd = os.pipe()
        os.write(write_fd, path.read_bytes())
        os.close(write_fd)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(os.fdopen(read_fd, "rb")))
    blocks = list(read_source("-" if is_piped else str(path), 500))
    assert [len(block) for block in blocks] == [500, 500, 50]
    assert pl.concat(blocks).cast(TABLE.schema).equals(TABLE)


def test_blocks_are_yielded_before_end_of_input(monkeypatch):
    read_fd, write_fd = os.pipe()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(os.fdopen(read_fd, "rb")))
    first_block_read = threading.Event()

    def write_rows():
        with os.fdopen(write_fd, "wb") as pipe:
            pipe.write(b"a,y\n" + b"12345678,x\n" * 150_000)
            if first_block_read.wait(20):
                pipe.write(b"1,x\n")

    threading.Thread(target=write_rows).start()
    blocks = read_source("-", 700)
    block_sizes = [len(next(blocks))]
    first_block_read.set()
    block_sizes += map(len, blocks)
    assert block_sizes == [700] * 214 + [201]


@pytest.mark.parametrize(
    ("name", "message"), [("absent", "No such file"), (".", "directory"), ("header.csv", "no rows")]
)
def test_unreadable_or_empty_source_is_rejected(tmp_path, name, message):
    (tmp_path / "header.csv").write_text("a,b\n")
    with pytest.raises(InvalidInputError, match=message):
        next(read_source(str(tmp_path / name), 500))


def test_count_rows_is_none_for_csv(tmp_path):
    (tmp_path / "header.csv").write_text("a,b\n")
    assert count_rows(str(tmp_path / "header.csv")) is None


@pytest.mark.parametrize("name", ["PAR1", "ARROW1"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_csv_header_that_starts_with_a_magic_number_is_text(tmp_path, name, compress):
    path = tmp_path / "parameters.csv"
    path.write_bytes(compress(f"{name},PAR2\n1,PAR1".encode()))
    assert count_rows(str(path)) is None
    assert next(read_source(str(path), 500)).to_dicts() == [{name: "1", "PAR2": "PAR1"}]
