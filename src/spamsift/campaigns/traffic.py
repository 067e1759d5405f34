"""Read the text, sender and date of each message of a file."""

import logging
import re
from datetime import datetime
from typing import NamedTuple

from spamsift.campaigns.dates import DateOrder, parse_dates
from spamsift.readers.columns import normalize_cell, resolve_name
from spamsift.readers.records import format_cell
from spamsift.readers.table import TableReader
from spamsift.text.tokenizer import get_length_error

logger = logging.getLogger(__name__)

_SENDER_COLUMN_PATTERN = re.compile(
    r"(?:sender|from|originator)(?:id|name|number|address)?|address|source(?:addr|address)"
)
_DATE_COLUMN_PATTERN = re.compile(
    r"(?:date|time|stamp|sent|received|receiving|created){1,3}(?:at|ms|utc)?|ts"
)


class TrafficMessage(NamedTuple):
    text: str
    sender: str | None
    date: datetime | None


def read_traffic(
    reader: TableReader, date_column: str | None = None, date_order: DateOrder | None = None
) -> list[TrafficMessage]:
    """Blank and oversized messages are skipped, and counted in `reader.statistics`."""
    texts: list[str] = []
    senders: list[str | None] = []
    date_values: list[str] = []
    for batch_index, batch in enumerate(reader):
        if batch_index == 0:
            sender_column, date_column = _find_metadata_columns(reader, date_column)
        for line_number, text, fields, sender in batch:
            if not text.strip() or get_length_error(text):
                reason = "over the length limit" if text.strip() else "with no text"
                reader.statistics.record_skip(reason, line_number)
                continue
            texts.append(text)
            sender = sender or format_cell(fields.get(sender_column))
            senders.append(sender.strip().removeprefix("+") or None)
            date_values.append(format_cell(fields.get(date_column or "")).strip())
    dates = parse_dates(date_values, date_order)
    return list(map(TrafficMessage, texts, senders, dates, strict=True))


def _find_metadata_columns(reader: TableReader, date_column: str | None) -> tuple[str, str]:
    """Return the sender column, unless `reader` supplies senders, and the date column, or ""."""

    def find_column(pattern: re.Pattern[str], role: str) -> str:
        names = [name for name in reader.column_names if pattern.fullmatch(normalize_cell(name))]
        if len(names) > 1:
            names.sort(key=lambda name: normalize_cell(name) == "time")  # it may lack the day
            logger.info(f"Reading each {role} from '{names[0]}'; --{role}-column overrides it")
        return names[0] if names else ""

    sender_column = "" if reader.sender_column else find_column(_SENDER_COLUMN_PATTERN, "sender")
    if date_column:
        return sender_column, resolve_name(reader.column_names, date_column, "--date-column")
    return sender_column, find_column(_DATE_COLUMN_PATTERN, "date")
