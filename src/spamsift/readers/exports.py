"""The record schema that all phone and chat exports share: `sender`, `date` and `text`."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from spamsift.readers.records import NumberedRecord, ReadStatistics, format_cell

MILLISECONDS_PER_SECOND = 1000


def build_export_record(
    line_number: int,
    sender: str | None,
    date: str | None,
    text_parts: list[Any],
    statistics: ReadStatistics,
) -> Iterator[NumberedRecord]:
    """Yield one record, or record a skipped row if all `text_parts` are blank."""
    text = "\n".join(filter(None, map(format_cell, text_parts)))
    if text.strip():
        yield line_number, {"sender": sender, "date": date, "text": text}
    else:
        statistics.record_skip("with no text", line_number)


def format_timestamp(timestamp: Any, ticks_per_second: int = 1) -> str | None:
    """Format a Unix timestamp as ISO 8601 in UTC. An invalid value is returned as text."""
    try:
        return datetime.fromtimestamp(int(timestamp) // ticks_per_second, UTC).isoformat()
    except TypeError, ValueError, OverflowError, OSError:
        return format_cell(timestamp) or None
