"""The types that all readers share: options, records, rows and statistics."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import msgspec

BATCH_SIZE = 4096  # maximum rows per batch

type Record = dict[str, Any]
type NumberedRecord = tuple[int, Record]  # (first line number, record)
type NumberedCells = tuple[int, list[str]]  # (first line number, cells)


class ReaderOptions(msgspec.Struct, frozen=True, kw_only=True):
    """Overrides for auto-detection. A column or sheet is given by name or by 1-based index."""

    text_column: str | None = msgspec.field(default=None, name="text")
    label_column: str | None = msgspec.field(default=None, name="label")
    spam_labels: tuple[str, ...] = ()
    encoding: str | None = None
    sheet: str | None = None
    sender_column: str | None = msgspec.field(default=None, name="sender")

    @classmethod
    def from_json(cls, stored_options: dict[str, Any]) -> Self:
        return msgspec.convert(stored_options, cls)

    def to_json(self) -> dict[str, Any]:
        stored_options: dict[str, Any] = msgspec.to_builtins(self)
        return stored_options

    def with_overrides(self, overrides: Self) -> Self:
        """Return a copy in which every field that is set in `overrides` has that value."""
        values = msgspec.structs.asdict(overrides)
        changes = {name: value for name, value in values.items() if value}
        return msgspec.structs.replace(self, **changes)


class Row(NamedTuple):
    line_number: int
    text: str
    other_fields: Record  # every input column except the text column
    sender: str | None = None


@dataclass
class ReadStatistics:
    """Counts of skipped rows by reason, and of rows whose text was merged from several cells."""

    skipped_counts: Counter[str] = field(default_factory=Counter)
    first_skipped_lines: dict[str, int] = field(default_factory=dict)
    merged_row_count: int = 0

    def record_skip(self, reason: str, line_number: int, row_count: int = 1) -> None:
        self.skipped_counts[reason] += row_count
        self.first_skipped_lines.setdefault(reason, line_number)

    def format_skipped_rows(self) -> str:
        return ", ".join(
            f"{row_count:,} {reason} (from line {self.first_skipped_lines[reason]})"
            for reason, row_count in self.skipped_counts.items()
        )


def format_cell(cell: object) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return "" if cell is None else str(cell)
