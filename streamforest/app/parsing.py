"""Parsing of request bodies and query strings into tables and commands."""

import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import cached_property
from typing import Any
from urllib.parse import unquote_plus

import msgspec
import numpy as np
from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, TypeAdapter, ValidationError

from streamforest import data
from streamforest.app import requests
from streamforest.app.content_encoding import decode_body, parse_content_encodings
from streamforest.app.dependencies import get_resources
from streamforest.app.requests import validate_request
from streamforest.data import Record, Table
from streamforest.data.column_encoding import series_to_list
from streamforest.data.column_names import format_names
from streamforest.data.concat import concat_with_limits
from streamforest.data.limits import check_row_count
from streamforest.data.readers.json_reader import parse_envelope, parse_json, read_json_rows
from streamforest.errors import InvalidInputError, LimitExceededError
from streamforest.settings import MB
from streamforest.storage.commands import ImportCommand, LabelsCommand, LearnCommand, PredictCommand
from streamforest.storage.idempotency import compute_fingerprint
from streamforest.storage.source_offsets import OffsetRanges

MAX_INLINE_BYTES = 8192
MAX_CONFIG_MB = 4
MAX_JSON_VALUES = 10_000_000
MAX_JSON_CONTAINERS = 2_000_000  # arrays and objects: the rows, and whatever they nest

_ROW_IDS = TypeAdapter(requests.RowIds)
_EXPLAIN_COUNT: TypeAdapter[int] = TypeAdapter(requests.ExplainCount)
_LEVEL: TypeAdapter[float] = TypeAdapter(requests.Level)
_OFFSETS: TypeAdapter[OffsetRanges] = TypeAdapter(requests.Offsets)
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*((?P<object>\{)|\[)")
_ENVELOPE_LISTS = ("rows", "labels", "weights", "ids")
_NON_DELIMITERS = bytes(byte for byte in range(256) if byte not in b"=&")


@asynccontextmanager
async def read_payload(
    request: Request, max_mb: float | None = None
) -> AsyncIterator[RequestPayload]:
    """Yield the unparsed body, which counts against the admission limits until the block exits."""
    resources = await get_resources(request)
    resources.service.check_ready()
    settings = resources.service.settings
    max_mb = max_mb or settings.max_body_mb
    encodings = parse_content_encodings(request.headers)
    async with resources.admission.read_body(request, max_mb) as body:
        payload = RequestPayload(request, body, encodings, max_mb, settings.max_rows)
        if payload.is_small:
            yield payload
        else:
            async with resources.admission.get_parse_semaphore(request):
                yield payload


async def read_config[T: BaseModel](request: Request, request_type: type[T]) -> T:
    async with read_payload(request, MAX_CONFIG_MB) as payload:
        return await payload.run(payload.parse_json, request_type)


class RequestPayload:
    """A received body with its query string. Call the `parse_*` methods through `run`."""

    def __init__(
        self, request: Request, body: bytes, encodings: Sequence[str], max_mb: float, max_rows: int
    ) -> None:
        self.body = body
        self.max_rows = max_rows
        is_plain_json = not encodings and body.startswith(b"{")
        self.is_small = is_plain_json and len(body) < MAX_INLINE_BYTES
        self._encodings = encodings
        self._query_string: bytes = request.scope["query_string"]
        self._query = dict(request.query_params) if self._query_string else {}
        self._content_type = request.headers.get("content-type")
        self._max_bytes = int(max_mb * MB)

    async def run[T, *Ts](self, function: Callable[[*Ts], T], *args: *Ts) -> T:
        """Call `function` inline for a small body, and otherwise on a thread."""
        return function(*args) if self.is_small else await run_in_threadpool(function, *args)

    def parse_learn_command(self, idempotency_key: str | None) -> LearnCommand:
        query = validate_request(requests.LearnQuery, self._query)
        offsets = _parse_offsets(query.offsets)
        is_file = query.target is not None or query.weight is not None
        if not is_file and (envelope := self._parse_envelope(requests.LearnRequest)):
            labeled: tuple[Any, ...] = self._parse_rows(envelope), envelope.labels, envelope.weights
        else:
            table = self._parse_file(query)
            if query.target is None:
                raise _build_column_error("label column with ?target=COLUMN", table)
            labeled = data.split_target(table, query.target, query.weight)
        rows, labels, weights = labeled
        fingerprint = compute_fingerprint(idempotency_key, self._query_string, self._content)
        return LearnCommand(
            rows, labels, weights, query.block, fingerprint, query.keep_order, offsets
        )

    def parse_labels_command(self, idempotency_key: str | None) -> LabelsCommand:
        query = validate_request(requests.LabelsQuery, self._query)
        offsets = _parse_offsets(query.offsets)
        fingerprint = compute_fingerprint(idempotency_key, self._query_string, self._content)
        is_file = query.id is not None or query.target is not None
        if not is_file and (envelope := self._parse_envelope(requests.LabelsRequest)):
            return LabelsCommand(envelope.ids, envelope.labels, fingerprint, offsets)
        table = self._parse_file(query)
        if query.id is None or query.target is None:
            raise _build_column_error("id and label columns with ?id=COLUMN&target=COLUMN", table)
        ids = _pop_ids(table, query.id)
        labels = table.drop_in_place(data.find_column(table.columns, query.target, "target"))
        return LabelsCommand(ids, series_to_list(labels), fingerprint, offsets)

    def parse_predict_command(self) -> PredictCommand:
        query = validate_request(requests.PredictQuery, self._query)
        explain, offsets = _parse_explain_count(query.explain), _parse_offsets(query.offsets)
        if query.id is None and (envelope := self._parse_envelope(requests.PredictRequest)):
            explain = explain or _parse_explain_count(envelope.explain)
            rows, ids, level = (
                self._parse_rows(envelope),
                envelope.ids,
                query.level or envelope.level,
            )
        else:
            rows, level = self._parse_file(query), query.level
            ids = None if query.id is None else _pop_ids(rows, query.id)
        if offsets and ids is None:
            raise InvalidInputError(
                "offsets requires ids, because a prediction without ids stores nothing. "
                "To store only an offset, use POST /sources."
            )
        return PredictCommand(rows, ids, explain, offsets, level)

    def parse_import_command(self, replace: bool, idempotency_key: str | None) -> ImportCommand:
        content = self._decode()
        return ImportCommand(content, replace, compute_fingerprint(idempotency_key, content))

    def parse_json[T: BaseModel](self, request_type: type[T]) -> T:
        return validate_request(request_type, parse_json(self._content.removeprefix(BOM_UTF8)))

    def parse_json_prefix[T: BaseModel](
        self, request_type: type[T], length: int | None
    ) -> tuple[T, memoryview]:
        """Parse the first `length` bytes, or all if it is None. Also return the remaining bytes."""
        content = self._decode()
        self._check_json_size(prefix := content[:length])
        document = parse_json(prefix.removeprefix(BOM_UTF8))
        return validate_request(request_type, document), memoryview(content)[len(prefix) :]

    @cached_property
    def _content(self) -> bytes:
        self._check_json_size(content := self._decode())
        return content

    def _decode(self) -> bytes:
        return decode_body(self.body, self._encodings, self._max_bytes)

    def _check_json_size(self, content: bytes) -> None:
        """Count values before parsing, since a parsed value may take 20 times its text."""
        if len(content) > self.max_rows and _JSON_START.match(content):
            text = np.frombuffer(content, np.uint8)  # NumPy releases the GIL.
            arrays, objects, commas = (np.count_nonzero(text == byte) for byte in b"[{,")
            max_containers = max(MAX_JSON_CONTAINERS, 2 * self.max_rows)
            if arrays + objects > max_containers or commas > MAX_JSON_VALUES:
                raise LimitExceededError(
                    f"A JSON body may hold {MAX_JSON_VALUES:,} values in {max_containers:,} "
                    "arrays and objects. Send fewer rows per request."
                )

    def _parse_envelope[T: BaseModel](self, request_type: type[T]) -> T | None:
        """Parse a body such as {"rows": ...}. Return None for a file, which may be JSON too."""
        content_type, start = self._content_type or "", _JSON_START.match(self._content)
        if "ndjson" in content_type or "jsonl" in content_type or not (start and start["object"]):
            return None
        try:
            document = parse_envelope(self._content.removeprefix(BOM_UTF8))
        except InvalidInputError:  # It may be NDJSON. If not, the file reader reports the error.
            return None
        return validate_request(request_type, document) if _is_envelope(document) else None

    def _parse_rows(self, envelope: requests.RowsRequest) -> Table | Record:
        if envelope.rows and not isinstance(envelope.rows[0], msgspec.Raw):  # no record or array
            return data.table_from_rows(envelope.rows, envelope.columns)
        if len(envelope.rows) == 1:
            return data.to_record_or_table([parse_json(envelope.rows[0])], envelope.columns)
        check_row_count(len(envelope.rows), self.max_rows)
        return concat_with_limits(read_json_rows(envelope.rows, envelope.columns), self.max_rows)

    def _parse_file(self, query: requests.FileQuery) -> Table:
        options = query.to_text_options()
        return data.read_body(self._content, self._content_type, options, max_rows=self.max_rows)


def _is_envelope(document: dict[str, Any]) -> bool:
    """A single record is a file, and so is {"data": ...} with none of a request's fields."""
    if not document or ("explain" in document and "data" in document):
        return True
    return any(isinstance(document.get(key), list) for key in _ENVELOPE_LISTS)


def _pop_ids(table: Table, column: str) -> list[Any]:
    ids = table.drop_in_place(data.find_column(table.columns, column, "id"))
    return _validate_ids(ids.to_list())


def _build_column_error(expected: str, table: Table) -> InvalidInputError:
    columns = format_names(table.columns)
    return InvalidInputError(f"Name the {expected}. The columns are: {columns}.")


def parse_predict_query(query_string: bytes) -> PredictCommand:
    """Parse the row and the options of `GET /predict`."""
    parts = _split_query(query_string)
    names = parts[::2]
    record = dict(zip(names, parts[1::2], strict=True))
    if len(record) < len(names):
        [(name, count)] = Counter(names).most_common(1)
        raise InvalidInputError(f"Column {name!r} occurs {count} times in the query.", column=name)
    if "&_" not in "&" + "&".join(names):  # No name starts with an underscore.
        return PredictCommand(record)
    ids = _validate_ids([record.pop("_id")]) if "_id" in record else None
    explain = _parse_explain_count(record.pop("_explain", None))
    level = _parse_level(record.pop("_level")) if "_level" in record else None
    if unknown := [name for name in record if name.startswith("_")]:
        raise InvalidInputError(
            f"Unknown query parameter {unknown[0]!r}. Expected _id, _explain or _level. "
            "For a column whose name starts with an underscore, use POST /predict."
        )
    return PredictCommand(record, ids, explain, level=level)


def _split_query(query_string: bytes) -> list[str]:
    """Return alternating names and values. `parse_qsl` would take longer than the prediction."""
    delimiters = query_string.translate(None, _NON_DELIMITERS)
    try:
        text = query_string.decode()
        if delimiters == b"=" + b"&=" * (len(delimiters) // 2):  # One "=" in each field.
            parts = text.replace("=", "&").split("&")
        else:
            fields = filter(None, text.split("&"))
            parts = [part for field in fields for part in field.partition("=")[::2]]
        if "%" in text or "+" in text:
            return [unquote_plus(p, errors="strict") if "%" in p or "+" in p else p for p in parts]
    except UnicodeDecodeError:
        raise InvalidInputError("The query string is not valid UTF-8.") from None
    return parts


def _parse_explain_count(value: str | int | None) -> int:
    if not value and value != "":
        return 0
    try:
        count = _EXPLAIN_COUNT.validate_python(value or True)
    except ValidationError:
        raise InvalidInputError(
            f"explain must be true or a number of similar rows up to 100, got {value!r:.40}."
        ) from None
    return requests.DEFAULT_EXPLAIN_COUNT if count is True else int(count)


def _parse_level(value: str) -> float:
    try:
        return _LEVEL.validate_python(value)
    except ValidationError:
        raise InvalidInputError(f"_level must be above 0 and below 1, got {value!r:.40}.") from None


def _parse_offsets(value: str | None) -> OffsetRanges | None:
    try:
        return None if value is None else _OFFSETS.validate_json(value)
    except ValidationError as error:
        issue = error.errors()[0]
        location = ".".join(map(str, ("offsets", *issue["loc"])))
        raise InvalidInputError(f"{issue['msg']}, at {location:.600}.") from None


def _validate_ids(ids: list[Any]) -> list[Any]:
    try:
        return _ROW_IDS.validate_python(ids)
    except ValidationError as error:
        raise InvalidInputError(
            "An id must be an integer, or a string of 1 to 256 characters.",
            row=requests.convert_validation_error(error.errors()[0]).row,
        ) from None
