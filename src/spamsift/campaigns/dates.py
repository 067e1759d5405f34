"""Parse a column of dates whose format is unknown."""

import logging
import re
import warnings
from datetime import UTC, datetime
from enum import StrEnum

from dateutil import parser

logger = logging.getLogger(__name__)

_UNIX_TIMESTAMP_PATTERN = re.compile(r"(\d{10})(?:\d{3}){0,3}(?:\.\d+)?")  # seconds to nanoseconds
_DAY_AND_MONTH_PATTERN = re.compile(r"(\d\d?)[./-] ?(\d\d?)[./-] ?\d{2,4}\b")
_MISSING_FIELDS = datetime.min  # dateutil takes the fields that a value lacks from this date
MAX_DATE_LENGTH = 100


class DateOrder(StrEnum):
    DAY_FIRST = "dmy"
    MONTH_FIRST = "mdy"


def parse_dates(values: list[str], date_order: DateOrder | None) -> list[datetime | None]:
    """Return UTC datetimes, or None for an unparsable value. A value with no offset is in UTC."""
    distinct_values = set(values) - {""}
    date_order = date_order or _infer_date_order(distinct_values)
    with warnings.catch_warnings(action="ignore"):  # dateutil warns about unknown time zone names
        dates = {value: _parse_date(value, date_order) for value in distinct_values}
    if unparsed_values := [value for value in values if value and not dates[value]]:
        example = unparsed_values[0][:MAX_DATE_LENGTH]
        is_ambiguous = not date_order and _DAY_AND_MONTH_PATTERN.match(example)
        advice = "pass --date-order dmy or mdy" if is_ambiguous else "write them as ISO 8601"
        logger.warning(
            f"Ignored {len(unparsed_values):,} ambiguous or invalid dates, such as '{example}'; "
            f"{advice}"
        )
    return list(map(dates.get, values))


def _infer_date_order(values: set[str]) -> DateOrder | None:
    """Return the order if exactly one of the first two fields ever exceeds 12."""
    matches = list(filter(None, map(_DAY_AND_MONTH_PATTERN.match, values)))
    orders = [
        order
        for field_number, order in enumerate(DateOrder, 1)
        if any(int(match[field_number]) > 12 for match in matches)
    ]
    return orders[0] if len(orders) == 1 else None


def _parse_date(value: str, date_order: DateOrder | None) -> datetime | None:
    if timestamp := _UNIX_TIMESTAMP_PATTERN.fullmatch(value):
        return datetime.fromtimestamp(int(timestamp[1]), UTC)
    needs_order = bool(_DAY_AND_MONTH_PATTERN.match(value))
    if len(value) > MAX_DATE_LENGTH or (needs_order and not date_order):
        return None
    try:
        try:
            date = datetime.fromisoformat(value)  # much faster than dateutil
        except ValueError:
            is_day_first = needs_order and date_order == DateOrder.DAY_FIRST
            date = parser.parse(value, default=_MISSING_FIELDS, dayfirst=is_day_first)
        if date.year < 1970 or (value.isdigit() and len(value) < 8):  # a time or a plain number
            return None
        return date.astimezone(UTC) if date.tzinfo else date.replace(tzinfo=UTC)
    except ValueError, ArithmeticError:
        return None
