"""Uvicorn's httptools protocol, with bounded headers and without protocol upgrades.

Uvicorn's other protocols need neither change. But h11 parses more slowly than a model predicts,
and zttp is experimental and limits a URL to 16 KiB.
"""

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from streamforest.app.request_log import RequestFailure, RequestLog

MAX_HEADER_BYTES = 2**20

_request_log = RequestLog()


class HttpProtocol(HttpToolsProtocol):
    """httptools buffers headers without limit, and drops the body of a request with `Upgrade`.

    Java's `HttpClient` and `curl --http2` send `Upgrade: h2c`, which a server may ignore.
    """

    _header_bytes = 0  # Received since the last complete head, body chunk or message.

    def data_received(self, data: bytes | memoryview) -> None:
        self._unset_keepalive_if_required()
        if self._header_bytes > MAX_HEADER_BYTES:
            return self._reject_request("The request headers exceed the limit of 1 MiB.")
        self._header_bytes += len(data)
        unparsed = [data]
        while unparsed:
            try:
                self.parser.feed_data(data := unparsed.pop())
            except httptools.HttpParserError:
                return self._reject_request("Invalid HTTP request received.")
            except httptools.HttpParserUpgrade as upgrade:
                if b"upgrade" not in dict(self.headers):
                    return self._reject_request("The method CONNECT is not supported.")
                unparsed += [memoryview(data)[upgrade.args[0] :], self._build_plain_head()]
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As Uvicorn.
        return None

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _build_plain_head(self) -> bytes:
        """Return the parsed request line and headers, without `Upgrade`, to be parsed again."""
        version = self.parser.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)]
        lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join(lines) + b"\r\n\r\n"

    def _reject_request(self, reason: str) -> None:
        _request_log.record(RequestFailure(status=400, code="bad_request"))
        self.send_400_response(reason)
