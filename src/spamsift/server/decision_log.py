"""The decision log: one JSON object per classified message."""

import json
import logging
import mmap
import os
import threading
from collections.abc import Iterable
from datetime import UTC, datetime
from io import FileIO
from pathlib import Path
from typing import Any

from spamsift.filesystem import open_private
from spamsift.server.metrics import LOG_ERRORS

logger = logging.getLogger(__name__)

FIELDS = ("id", "label", "spam_probability", "kind", "action", "rule", "model")
PRIVATE_FIELDS = ("text", "sender")
_RECORD_PREFIX = b'{"time": '


class DecisionLog:
    """A thread-safe, unbuffered JSON Lines file. A failed write is counted, and never raised."""

    def __init__(self, path: Path, include_text: bool) -> None:
        self._path = path
        self._fields = FIELDS + PRIVATE_FIELDS if include_text else FIELDS
        self._lock = threading.Lock()
        self._has_failed = False
        self._file = self._open_file()

    def reopen_file(self) -> None:
        with self._lock:
            previous_file, self._file = self._file, self._open_file()
            previous_file.close()

    def write_records(self, records: Iterable[dict[str, Any]]) -> None:
        timestamp = datetime.now(UTC).isoformat(timespec="milliseconds")
        lines = [
            json.dumps({"time": timestamp} | {name: record[name] for name in self._fields}) + "\n"
            for record in records
        ]
        content = "".join(lines).encode()
        with self._lock:
            try:
                self._append_bytes(content)
                self._has_failed = False
            except OSError as error:
                LOG_ERRORS.inc(len(lines))
                if not self._has_failed:
                    logger.warning(f"Cannot write to {self._path} ({error}); continuing to serve")
                self._has_failed = True

    def _append_bytes(self, content: bytes) -> None:
        if (byte_count := self._file.write(content)) < len(content):
            self._file.truncate(self._file.tell() - byte_count)
            raise OSError("incomplete write; check the free space")

    def _open_file(self) -> FileIO:
        if self._path.is_file() and self._path.stat().st_size:
            _repair_last_line(self._path)
        return FileIO(self._path, "a", opener=open_private)


def _repair_last_line(path: Path) -> None:
    """Remove a record that a crash truncated. Terminate any other incomplete line."""
    with path.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0) as content:
            offset = content.rfind(b"\n") + 1
            line_start = content[offset : offset + len(_RECORD_PREFIX)]
        if not _RECORD_PREFIX.startswith(line_start):
            file.seek(0, os.SEEK_END)
            file.write(b"\n")
        elif line_start:
            file.truncate(offset)
