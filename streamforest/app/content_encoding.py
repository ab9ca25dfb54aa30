"""Decoding of request bodies by their Content-Encoding, within a size limit."""

import io
import zlib
from collections.abc import Callable, Sequence
from compression import zstd

from fastapi import HTTPException
from starlette.datastructures import Headers

from streamforest.data import decompress_body
from streamforest.data.limits import check_decompressed_size
from streamforest.errors import InvalidInputError

MAX_ENCODINGS = 2  # Each may expand the body to its size limit.


def parse_content_encodings(headers: Headers) -> list[str]:
    """Return the encodings in the order in which they were applied."""
    if not (values := headers.getlist("content-encoding")):
        return []
    names = ",".join(values).lower().replace(",", " ").split()
    encodings = [name for name in names if name != "identity"]
    if len(encodings) > MAX_ENCODINGS or not _DECODERS.keys() >= set(encodings):
        raise HTTPException(
            415,
            f"Content-Encoding must be gzip, deflate or zstd, got {', '.join(values)!r:.40}.",
            {"Accept-Encoding": "gzip, deflate, zstd"},
        )
    return encodings


def decode_body(body: bytes, encodings: Sequence[str], max_bytes: int) -> bytes:
    """Undo `encodings`, and then any compression that the content itself shows."""
    for encoding in reversed(encodings):
        try:
            body = _DECODERS[encoding](body, max_bytes)
        except (zlib.error, zstd.ZstdError, EOFError) as error:
            raise InvalidInputError(
                f"The body is not valid for Content-Encoding: {encoding} ({error})."
            ) from None
        check_decompressed_size(len(body), max_bytes)
    return decompress_body(body, max_bytes)


def _decode_deflate(body: bytes, max_bytes: int) -> bytes:
    # HTTP specifies the zlib format, but some clients, such as .NET's, omit its header.
    has_header = len(body) > 1 and body[0] & 0x0F == 8 and int.from_bytes(body[:2]) % 31 == 0
    decompressor = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
    content = decompressor.decompress(body, max_bytes + 1)
    if len(content) <= max_bytes and (not decompressor.eof or decompressor.unused_data):
        raise zlib.error("the stream does not end where the body does")
    return content


def _decode_zstd(body: bytes, max_bytes: int) -> bytes:
    with zstd.ZstdFile(io.BytesIO(body)) as file:
        return file.read(max_bytes + 1)


_DECODERS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": decompress_body,
    "x-gzip": decompress_body,
    "deflate": _decode_deflate,
    "zstd": _decode_zstd,
}
