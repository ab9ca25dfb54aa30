"""Reads bytes as tables. The format is detected from the content, not from a name or media type."""

import codecs
import gzip
import io
import re
import shutil
import tempfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import nullcontext
from dataclasses import replace
from email.message import Message
from itertools import filterfalse
from typing import IO

from streamforest.data.concat import concat_with_limits
from streamforest.data.limits import MAX_CELLS, MAX_DECOMPRESSED_BYTES, check_decompressed_size
from streamforest.data.readers.arff_reader import read_arff
from streamforest.data.readers.csv_reader import read_csv
from streamforest.data.readers.json_events import is_event_log, read_event_log
from streamforest.data.readers.json_reader import read_json
from streamforest.data.readers.line_buffer import LineBuffer, LineReader
from streamforest.data.readers.live_stream import LiveStream, LiveTextReader
from streamforest.data.readers.options import TextOptions
from streamforest.data.table import Table
from streamforest.errors import InvalidInputError, Remedy

PARQUET_MAGIC, _GZIP_MAGIC = b"PAR1", b"\x1f\x8b"
_ARROW_FILE_MAGIC, _ARROW_STREAM_MAGIC = b"ARROW1", b"\xff\xff\xff\xff"
_XLSX_MAGIC, _XLS_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_ARROW_MAGICS = (_ARROW_FILE_MAGIC, _ARROW_STREAM_MAGIC)
_UNSUPPORTED_COMPRESSIONS = {b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"BZh91AY&": "bzip2"}
_HEAD_BYTES = 2**16
_GZIP_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error)
_COMMENT_PREFIXES = ("```", "//", "/*", "#")
_JSON_START = re.compile(r'\s*(\{\s*(["}]|$)|\[\s*([\[\]{]|$))')


class NoRowsError(InvalidInputError):
    """The source ended before its first usable row."""


def read_body(
    body: bytes,
    content_type: str | None = None,
    options: TextOptions | None = None,
    max_bytes: int = MAX_DECOMPRESSED_BYTES,
    max_rows: int = MAX_CELLS,
) -> Table:
    """Read a request body as one table. `max_bytes` limits its decompressed size."""
    options = options or TextOptions()
    if content_type and ("=" in content_type or content_type.startswith("multipart/")):
        options = _apply_content_type(options, content_type)
    file = io.BytesIO(decompress_body(body, max_bytes))
    return concat_with_limits(read_tables(file, options, max_bytes), max_rows)


def decompress_body(body: bytes, max_bytes: int = MAX_DECOMPRESSED_BYTES) -> bytes:
    """Return `body`, decompressed if it is gzipped."""
    if body.startswith(_GZIP_MAGIC):
        try:
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(max_bytes + 1)
        except _GZIP_ERRORS as error:
            raise _build_gzip_error(error) from None
        check_decompressed_size(len(body), max_bytes)
    return body


def read_tables(
    file: IO[bytes], options: TextOptions, max_bytes: int | None = None
) -> Generator[Table]:
    """Yield the rows of `file` in chunks of bounded size. It need not be seekable."""
    is_seekable = not isinstance(file, gzip.GzipFile) and file.seekable()
    try:
        with io.BufferedReader(file) as buffered:  # type: ignore[type-var]
            head = buffered.peek(8)
            for magic, name in _UNSUPPORTED_COMPRESSIONS.items():
                if head.startswith(magic):
                    raise InvalidInputError(
                        f"The data is compressed with {name}. Decompress it, or use gzip."
                    )
            if head.startswith(_GZIP_MAGIC) and max_bytes is None:
                yield from read_tables(gzip.GzipFile(fileobj=buffered), options)  # type: ignore[arg-type]
            elif head.startswith((PARQUET_MAGIC, *_ARROW_MAGICS, _XLSX_MAGIC, _XLS_MAGIC)):
                if isinstance(file, LiveStream) and file.is_endless:
                    raise _build_follow_error("a binary format")
                # All but Arrow streams keep their metadata in a footer, which requires seeking.
                if max_bytes is not None:
                    yield from _read_binary(buffered.read(), head, options, max_bytes)
                elif is_seekable or head.startswith(_ARROW_STREAM_MAGIC):
                    yield from _read_binary(buffered, head, options, None)
                else:
                    with tempfile.TemporaryFile() as copy:
                        shutil.copyfileobj(buffered, copy)
                        copy.seek(0)
                        yield from _read_binary(copy, head, options, None)
            else:
                yield from _read_text(buffered, head, options)
    except _GZIP_ERRORS as error:
        raise _build_gzip_error(error) from None


def _read_binary(
    source: IO[bytes] | bytes, head: bytes, options: TextOptions, max_bytes: int | None
) -> Iterator[Table]:
    """The libraries are slow to import, so each is imported on first use."""
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    if head.startswith((_XLSX_MAGIC, _XLS_MAGIC)):
        from streamforest.data.readers.excel_reader import read_excel

        yield from read_excel(file, options, max_bytes, is_xls=head.startswith(_XLS_MAGIC))
        return

    from streamforest.data.readers.arrow_reader import read_arrow, read_parquet

    is_stream = head.startswith(_ARROW_STREAM_MAGIC)
    try:
        if head.startswith(PARQUET_MAGIC):
            yield from read_parquet(source, max_bytes)
        else:
            yield from read_arrow(source, max_bytes, is_stream)
    except InvalidInputError:
        # A column name can start with PAR1 or ARROW1. PyArrow rejects such a file on opening it.
        if is_stream or not _is_text(file):
            raise
        yield from _read_text(file, head, options)


def _is_text(file: IO[bytes]) -> bool:
    """Distinguishes text from a corrupt binary file. Rewinds `file`."""
    file.seek(0)
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    return b"\0" not in head and len(head.splitlines()) > 1


def _read_text(file: IO[bytes], head: bytes, options: TextOptions) -> Iterator[Table]:
    charset = "utf-8-sig" if codecs.lookup(options.charset).name == "utf-8" else options.charset
    # Universal newline detection is three times slower, which matters for JSON's long lines.
    newline = "\n" if head.startswith((b'{"', b"[{", b"[[")) and b"\r" not in head else ""
    errors = "surrogateescape" if options.reject_line else "strict"
    is_endless = False
    text_file: io.TextIOWrapper | nullcontext[LineReader]
    if isinstance(file, io.BufferedReader) and isinstance(file.raw, LiveStream):
        text_file = nullcontext(LiveTextReader(file, charset, errors, newline))
        is_endless = file.raw.is_endless
    else:
        text_file = io.TextIOWrapper(file, charset, errors, newline)
    with text_file as line_reader:
        try:
            lines = LineBuffer(line_reader)
            nonblank = filterfalse(str.isspace, lines.peek_chunk())
            if (first_line := next(nonblank, None)) is None:
                raise NoRowsError("The data is empty. Send a table with at least one row.")
            if "\0" in first_line:
                raise UnicodeError("it contains NUL bytes")
            is_comment = first_line.lstrip().startswith(_COMMENT_PREFIXES)
            if is_comment and _JSON_START.match(next(nonblank, "")):
                raise InvalidInputError(
                    f"JSON does not allow comments. Remove the line {first_line.strip()[:20]!r}."
                )
            is_json = _JSON_START.match(first_line)
            if is_json and is_endless and first_line.lstrip().startswith("["):
                raise _build_follow_error("a JSON array")
            if (is_json and is_endless) or (
                options.reject_line and is_event_log(lines.peek_chunk())
            ):
                yield from read_event_log(lines, options)
            elif is_json:
                yield from read_json(lines)
            elif _is_arff(lines.peek_chunk()):
                yield from read_arff(lines)
            else:
                yield from read_csv(lines, options)
        except UnicodeError as error:
            raise InvalidInputError(
                f"The data is not {options.charset} text ({getattr(error, 'reason', error)})."
                " Save it as UTF-8, or specify its charset.",
                remedy=Remedy("set_option", "charset", ("cp1252", "utf-16")),
            ) from None


def _is_arff(lines: list[str]) -> bool:
    statements = (line for line in map(str.strip, lines) if line and not line.startswith("%"))
    return next(statements, "").lower().startswith("@relation")


def _apply_content_type(options: TextOptions, content_type: str) -> TextOptions:
    headers = Message()
    headers["Content-Type"] = content_type
    if headers.get_content_maintype() == "multipart":
        raise InvalidInputError(
            "Send the file as the body, not as a multipart form. With curl: --data-binary @FILE."
        )
    return replace(options, charset=headers.get_content_charset(options.charset))


def _build_follow_error(found: str) -> InvalidInputError:
    return InvalidInputError(f"A followed file must be NDJSON, CSV or ARFF, but it is {found}.")


def _build_gzip_error(error: Exception) -> InvalidInputError:
    return InvalidInputError(f"The gzip data is corrupt or truncated: {error}")
