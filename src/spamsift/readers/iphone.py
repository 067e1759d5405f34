"""Read received messages from an iOS sms.db or a macOS chat.db."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import IO

from spamsift.errors import SpamsiftError
from spamsift.readers.exports import build_export_record, format_timestamp
from spamsift.readers.records import NumberedRecord, ReadStatistics

APPLE_EPOCH = 978_307_200  # 2001-01-01 as a Unix timestamp
_ATTACHMENT_PLACEHOLDER = "\ufffc"
_TABLE_NAMES_QUERY = "SELECT name FROM sqlite_master WHERE type = 'table'"
_MESSAGES_QUERY = """SELECT message.*, message.ROWID AS row_id, handle.id AS sender,
    message.is_from_me AS is_outgoing, message.text AS plain_text, message.date AS timestamp
    FROM message LEFT JOIN handle ON handle.ROWID = message.handle_id ORDER BY message.ROWID"""
# A serialized NSAttributedString starts with its text: a 1-, 2- or 4-byte length, then UTF-8.
_STRING_HEADER_PATTERN = re.compile(rb"(?s)NSString\x01.\x84\x01\+(?:\x81(..)|\x82(....)|(.))")


def read_database_records(
    stream: IO[bytes], statistics: ReadStatistics
) -> Iterator[NumberedRecord]:
    if not isinstance(stream.name, str) or not Path(stream.name).is_file():
        raise SpamsiftError("a database cannot be read from an archive or a pipe; pass its path")
    path = Path(stream.name).resolve()
    # The newest messages may be in the write-ahead log. If there is none, `immutable` prevents
    # SQLite from creating one.
    uri_query = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    with closing(sqlite3.connect(f"{path.as_uri()}?{uri_query}", uri=True)) as connection:
        connection.text_factory = lambda value: value.decode(errors="replace")
        if not {("message",), ("handle",)} <= set(connection.execute(_TABLE_NAMES_QUERY)):
            raise SpamsiftError(
                "the database lacks the message and handle tables of sms.db or chat.db; "
                "export it as CSV"
            )
        connection.row_factory = sqlite3.Row
        for row in map(dict, connection.execute(_MESSAGES_QUERY)):
            row_id = row["row_id"]
            if row["is_outgoing"]:
                statistics.record_skip("not received", row_id)
                continue
            text = row["plain_text"] or _decode_attributed_body(row.get("attributedBody"), row_id)
            text_parts = [row.get("subject"), text.replace(_ATTACHMENT_PLACEHOLDER, "")]
            date = _format_apple_timestamp(row["timestamp"])
            yield from build_export_record(row_id, row["sender"], date, text_parts, statistics)


def _decode_attributed_body(body: bytes | None, row_id: int) -> str:
    if not body:
        return ""
    if not (header := _STRING_HEADER_PATTERN.search(body)):
        raise SpamsiftError(
            f"message {row_id} has an unsupported attributedBody format; export the messages as CSV"
        )
    byte_count = int.from_bytes(b"".join(header.groups(b"")), "little")
    return body[header.end() :][:byte_count].decode(errors="replace")


def _format_apple_timestamp(timestamp: int | None) -> str | None:
    """`timestamp` is in nanoseconds from iOS 11 on, and in seconds in earlier versions."""
    if not timestamp:
        return None
    return format_timestamp(APPLE_EPOCH + (timestamp // 10**9 if timestamp > 10**11 else timestamp))
