"""Limit open connections, header size, pipelining and buffered bytes.

uvicorn's only limit rejects every new connection. These limits evict the oldest or the largest
connection instead, so a new client is still served. uvicorn has no public hook for this:
`LimitedHttpProtocol` extends its internal protocol, so pyproject.toml bounds its version.
"""

import asyncio
import json
import os
from http import HTTPStatus
from typing import Any, override

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from spamsift.server.metrics import DROPPED_CONNECTIONS, OPEN_CONNECTIONS

MAX_CONNECTIONS = 2048
MAX_BUFFERED_BYTES = 16_000_000  # incomplete requests and unread responses, over all connections
MAX_HEADER_BYTES = 32_768
MAX_HEADER_COUNT = 100
MAX_PIPELINED_REQUESTS = 32


def compute_connection_limit() -> int:
    """Stay below the file descriptor limit, at which `accept` fails before any eviction."""
    descriptor_limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    if descriptor_limit <= 0:
        return MAX_CONNECTIONS
    return min(MAX_CONNECTIONS, descriptor_limit * 3 // 4)


class ConnectionLimiter:
    """Enforces the limits that apply to all of a server's connections together."""

    def __init__(self) -> None:
        self._buffered_bytes: dict[LimitedHttpProtocol, int] = {}  # oldest request first
        self._total_buffered_bytes = 0
        self._connection_limit = compute_connection_limit()
        OPEN_CONNECTIONS.set_function(lambda: len(self._buffered_bytes))

    def add_connection(self, connection: LimitedHttpProtocol) -> None:
        self._buffered_bytes[connection] = 0
        if len(self._buffered_bytes) > self._connection_limit:
            oldest_idle_connection = next(
                other for other in self._buffered_bytes if not other.is_awaiting_response()
            )
            oldest_idle_connection.drop_connection("connections")

    def remove_connection(self, connection: LimitedHttpProtocol) -> None:
        self._total_buffered_bytes -= self._buffered_bytes.pop(connection, 0)

    def add_buffered_bytes(self, connection: LimitedHttpProtocol, byte_count: int) -> None:
        if connection in self._buffered_bytes:
            self._buffered_bytes[connection] += byte_count
            self._total_buffered_bytes += byte_count
        while self._total_buffered_bytes > MAX_BUFFERED_BYTES:
            largest_connection = max(self._buffered_bytes, key=self._buffered_bytes.__getitem__)
            largest_connection.drop_connection("bytes")

    def reset_buffered_bytes(self, connection: LimitedHttpProtocol) -> None:
        """Set the byte count of `connection` to zero, and move it last in the eviction order."""
        if connection in self._buffered_bytes:
            self.remove_connection(connection)
            self._buffered_bytes[connection] = 0


class LimitedHttpProtocol(HttpToolsProtocol):
    def __init__(self, limiter: ConnectionLimiter, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._limiter = limiter
        self._header_byte_count = 0  # since the last body byte, so it also counts trailers
        self._is_reading_body = False

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._limiter.add_connection(self)

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        self._limiter.remove_connection(self)
        super().connection_lost(exc)

    @override
    def data_received(self, data: bytes | memoryview) -> None:
        # The parser cannot be interrupted, so the limits are checked between chunks.
        for offset in range(0, len(data), MAX_HEADER_BYTES):
            chunk = data[offset : offset + MAX_HEADER_BYTES]
            if not self._is_discarding_body():
                self._limiter.add_buffered_bytes(self, len(chunk))
            if self.transport.is_closing():
                return
            self._header_byte_count += len(chunk)
            self._parse_chunk(chunk)
            header_count = len(self.headers or ())
            if self._header_byte_count >= MAX_HEADER_BYTES or header_count > MAX_HEADER_COUNT:
                self.drop_connection(
                    "headers",
                    HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE,
                    f"the headers exceed {MAX_HEADER_BYTES:,} bytes or {MAX_HEADER_COUNT} fields; "
                    "send fewer or shorter headers",
                )
            elif len(self.pipeline) > MAX_PIPELINED_REQUESTS:
                self.drop_connection("pipelining")

    def _parse_chunk(self, chunk: bytes | memoryview) -> None:
        """httptools skips the body of an upgrade request, so parse it again without `Upgrade`."""
        self._unset_keepalive_if_required()
        while True:
            try:
                self.parser.feed_data(chunk)
                return
            except httptools.HttpParserUpgrade as upgrade:
                if self.parser.get_method() == b"CONNECT":
                    break
                chunk = self._serialize_headers_without_upgrade() + chunk[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
            except httptools.HttpParserError:
                break
        self.send_400_response("Invalid HTTP request received.")

    def _serialize_headers_without_upgrade(self) -> bytes:
        version = self.parser.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)]
        lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join([*lines, b"", b""])

    @override
    def _should_upgrade(self) -> bool:
        """Make the base class ignore an upgrade request until it is parsed again."""
        return True

    @override
    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._is_reading_body = True

    @override
    def on_body(self, body: bytes) -> None:
        self._header_byte_count = 0
        super().on_body(body)

    @override
    def on_message_complete(self) -> None:
        self._header_byte_count, self._is_reading_body = 0, False
        self._limiter.reset_buffered_bytes(self)  # the application's limits apply from here
        super().on_message_complete()

    @override
    def pause_writing(self) -> None:
        super().pause_writing()
        self._limiter.add_buffered_bytes(self, self.transport.get_write_buffer_size())

    def is_awaiting_response(self) -> bool:
        """Return whether the connection is blocked on the server rather than on the client."""
        cycle = self.cycle
        return bool(cycle) and not (
            cycle.more_body or cycle.response_complete or self.flow.write_paused
        )

    def _is_discarding_body(self) -> bool:
        """uvicorn drains a rejected body: most clients read the response only after sending it."""
        return self._is_reading_body and self.cycle.response_complete

    def drop_connection(
        self,
        limit_name: str,
        status: HTTPStatus = HTTPStatus.SERVICE_UNAVAILABLE,
        detail: str = "the service is overloaded; retry the request",
    ) -> None:
        """Send an error response if possible, close the connection, and count `limit_name`."""
        DROPPED_CONNECTIONS.labels(limit_name).inc()
        self._limiter.remove_connection(self)
        if self.cycle:  # free the body now: 1,000 other connections may be read before its task
            self.cycle.disconnected = True
            self.cycle.body.clear()
        if self.pipeline or self.transport.is_closing() or self.transport.get_write_buffer_size():
            self.transport.abort()  # the client would match a response to an earlier request
            return
        body = json.dumps({"detail": detail}).encode()
        headers = b"content-type: application/json\r\nconnection: close\r\n"
        headers += b"content-length: %d\r\n" % len(body)
        if status == HTTPStatus.SERVICE_UNAVAILABLE:
            headers += b"retry-after: 1\r\n"
        self.transport.write(STATUS_LINE[status] + headers + b"\r\n" + body)
        self.transport.close()
