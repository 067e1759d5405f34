"""The label file: the CSV file that `pick`, `review` and `POST /feedback` write.

Each modification replaces the file atomically under a lock. Concurrent writers therefore lose no
row, and neither a reader, which takes no lock, nor a killed writer can observe a partial row.
"""

import csv
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from spamsift.data.message import Message
from spamsift.errors import SpamsiftError
from spamsift.escaping import escape_csv_cell
from spamsift.filesystem import write_atomically
from spamsift.labels import Label
from spamsift.readers.columns import KNOWN_LABELS
from spamsift.readers.decoding import TextStream
from spamsift.readers.delimited import DELIMITERS, read_cells
from spamsift.readers.grid import build_records
from spamsift.readers.label_detection import normalize_label
from spamsift.readers.labels import LABEL_FILE_COLUMNS
from spamsift.readers.records import ReaderOptions, ReadStatistics, Record, format_cell
from spamsift.text.tokenizer import get_length_error

LABEL_FILE_OPTIONS = ReaderOptions(text_column="text", label_column="label")
SAMPLE_FILE_COLUMNS = ("label", "text", "row")  # `row` is the message's position in the input
BYTE_ORDER_MARK = "\ufeff"  # Excel needs it to detect UTF-8


class LabelRow(NamedTuple):
    text: str
    label: Label
    record: Record  # every column of the row
    line_range: slice


class _Content(NamedTuple):
    byte_order_mark: str
    lines: list[str]  # with their line terminators
    delimiter: str
    column_names: list[str]

    def format_record(self, record: Mapping[str, object]) -> str:
        return format_rows([[record.get(name) or "" for name in self.column_names]], self.delimiter)


@dataclass(frozen=True)
class LabelFile:
    """Modifications keep the delimiter, the other columns and the other rows of the file."""

    path: Path
    default_columns: Sequence[str] = LABEL_FILE_COLUMNS  # the header of a new file

    def create(self) -> None:
        """Create the file if it is missing or empty, and validate it otherwise."""
        with self._make_write_lock():
            content = self._read_content()
            self._parse_rows(content)
            if self._is_empty():
                self._write_content(content)
            elif ("row" in content.column_names) != ("row" in self.default_columns):
                raise SpamsiftError(
                    f"{self.path} has the columns {','.join(content.column_names)}, expected "
                    f"{','.join(self.default_columns)}: a random sample and corrections cannot "
                    "share a file; pass another path"
                )

    def read_rows(self) -> list[LabelRow]:
        """Return the rows that have a label and a text, oldest first."""
        return self._parse_rows(self._read_content())

    def append_label(self, text: str, label: Label, **other_fields: object) -> None:
        """Append one row, and return once it is on disk."""
        if not text.strip():
            raise SpamsiftError("text is blank; pass the message that the label applies to")
        if length_error := get_length_error(escape_csv_cell(text)):
            raise SpamsiftError(length_error)
        with self._make_write_lock():
            content = self._read_content()
            if not content.lines[-1].endswith(("\r", "\n")):
                content.lines[-1] += "\r\n"
            record = {"count": 1, **other_fields, "label": label.value, "text": text}
            line = content.format_record(record)
            # Raises for a text that the parser rejects, which would make the whole file unreadable.
            self._parse_rows(content._replace(lines=[content.lines[0], line]))
            content.lines.append(line)
            self._write_content(content)

    def update_rows(
        self, select_rows: Callable[[list[LabelRow]], list[LabelRow]], label: Label | None
    ) -> None:
        """Set `label` on the selected rows, or delete them if it is None."""
        with self._make_write_lock():
            content = self._read_content()
            if not (rows := select_rows(self._parse_rows(content))):
                raise SpamsiftError(f"that label is no longer in {self.path}; nothing was changed")
            for row in reversed(rows):
                new_lines = [content.format_record(row.record | {"label": label})] if label else []
                content.lines[row.line_range] = new_lines
            self._write_content(content)

    def write_unlabeled_rows(self, rows: Iterable[Sequence[object]]) -> None:
        """Replace the file with `rows`, unless it contains a label."""
        with self._make_write_lock():
            self.require_no_labels()
            self._write_text(BYTE_ORDER_MARK + format_label_file(rows))

    def require_no_labels(self) -> None:
        if self.read_rows():
            raise SpamsiftError(
                f"{self.path} contains labels, which would be overwritten; pass another --output"
            )

    def get_sidecar_path(self, suffix: str) -> Path:
        """Return a hidden path beside the file, the same through any symbolic link to the file."""
        path = self.path.resolve()
        return path.with_name(f".{path.name}.{suffix}")

    def _make_write_lock(self) -> FileLock:
        return FileLock(self.get_sidecar_path("lock"), poll_interval=0.005)

    def _is_empty(self) -> bool:
        return not self.path.exists() or self.path.stat().st_size == 0

    def _read_content(self) -> _Content:
        if self._is_empty():
            header = ",".join(self.default_columns) + "\r\n"
            return _Content(BYTE_ORDER_MARK, [header], ",", list(self.default_columns))
        raw_content = self.path.read_bytes()
        try:  # a spreadsheet may have saved the file in another encoding
            text = raw_content.decode(TextStream(io.BytesIO(raw_content), None).encoding)
        except (SpamsiftError, UnicodeDecodeError) as error:
            raise SpamsiftError(f"{self.path} cannot be decoded; save it as UTF-8 CSV") from error
        lines = io.StringIO(text.removeprefix(BYTE_ORDER_MARK), newline="").readlines()
        is_plain_utf8 = not text.startswith(BYTE_ORDER_MARK) and text.encode() == raw_content
        for delimiter in DELIMITERS:
            names = [name.strip('"') for name in "".join(lines[:1]).rstrip().split(delimiter)]
            if {"label", "text"} <= set(names):
                return _Content("" if is_plain_utf8 else BYTE_ORDER_MARK, lines, delimiter, names)
        raise SpamsiftError(
            f"{self.path} exists and is not a CSV file with the columns label,text; pass another "
            "path"
        )

    def _parse_rows(self, content: _Content) -> list[LabelRow]:
        """Use the parser of `train --data`, so that both read the same rows."""
        stream = TextStream(io.BytesIO("".join(content.lines).encode()), "utf-8")
        try:
            cells = list(read_cells(stream, content.delimiter))
            records = list(
                build_records(iter(cells), LABEL_FILE_OPTIONS, ReadStatistics(), content.delimiter)
            )
        except SpamsiftError as error:
            raise SpamsiftError(f"{self.path}: {error}") from error
        next_line_numbers = dict(pairwise([*dict(cells), len(content.lines) + 1]))
        rows = []
        for line_number, record in records:
            text, value = format_cell(record.get("text")), normalize_label(record.get("label"))
            if value and value not in KNOWN_LABELS:
                raise SpamsiftError(
                    f"{self.path}, line {line_number}: the label '{value[:20]}' is neither ham nor "
                    "spam; fix the label"
                )
            if value and text.strip():
                label = Label.SPAM if KNOWN_LABELS[value] else Label.HAM
                line_range = slice(line_number - 1, next_line_numbers[line_number] - 1)
                rows.append(LabelRow(text, label, record, line_range))
        return rows

    def _write_content(self, content: _Content) -> None:
        self._write_text(content.byte_order_mark + "".join(content.lines))

    def _write_text(self, text: str) -> None:
        write_atomically(self.path, text.encode(), private=True)


def build_label_file_message(text: str, is_spam: bool = False) -> Message:
    """Return the message as it is read back from a label file, where `text` is escaped."""
    return Message(_escape_text(text), is_spam, "")


def format_rows(rows: Iterable[Sequence[object]], delimiter: str = ",") -> str:
    """All strings are quoted, because some spreadsheet locales split cells at semicolons."""
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [_escape_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return buffer.getvalue()


def format_label_file(rows: Iterable[Sequence[object]]) -> str:
    return ",".join(LABEL_FILE_COLUMNS) + "\r\n" + format_rows(rows)


def _escape_text(text: str) -> str:
    """Escape `text` for a spreadsheet, and replace lone surrogates, which UTF-8 cannot encode."""
    return escape_csv_cell(text).encode(errors="replace").decode()
