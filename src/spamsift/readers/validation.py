"""Reject input whose rows are not messages, such as log records or hexadecimal."""

import re

from spamsift.errors import SpamsiftError
from spamsift.readers.columns import is_text_column_name
from spamsift.readers.header import SAMPLE_ROW_COUNT
from spamsift.readers.hexadecimal import is_hexadecimal
from spamsift.readers.records import Row

MAX_PREFIX_LENGTH = 300  # characters of a row that the patterns see
MAX_TITLE_ROW_COUNT = 2
MIN_RECORD_START_FRACTION = 0.1  # the other rows continue a multi-line record

_MONTH = r"[^\W\d]{3,9}\.?"
_DATE = (
    r"\d{1,4}\W{1,2}\d\d?\W{1,2}\d{1,4}"
    rf"|(?:{_MONTH},? )?(?:{_MONTH} +\d\d?|\d\d?[ /-]{_MONTH})(?:,?[ /-]\d{{2,4}})?"
)
_FIELD_NAME = "row|id|from|to|sender|address|number|date|time|sent|received|text|body|message|begin"
# A repeated prefix alone is no evidence: a company starts each of its messages with its name.
_RECORD_PATTERNS = {
    "a timestamp": re.compile(
        rf"\W{{0,3}}(?:(?:{_DATE})(?:T|\W{{1,3}}| at )\d\d?:\d\d|\d\d?:\d\d:\d\d|1\d{{9,12}}[\t\]])"
    ),
    "named fields": re.compile(
        rf'(?i)\s*(?:(?:{_FIELD_NAME})\s*[:=]|\[?\{{\s*"\w+"\s*:|<\w+ \w+="'
        r"|\w+=.*[\s,;]\w+=|.*\[\w+:[^\]]*\] ?\[\w+:)"
    ),
    "a sender or a label": re.compile(r'(?i)"?(?:\+\d{7,15}|\d{10,15}|ham|spam)"?(?:[\t,;|]|: )'),
}


def validate_not_hexadecimal(rows: list[Row]) -> None:
    sample = _select_sample(rows)
    hexadecimal_rows = [row for row in sample if is_hexadecimal(row.text)]
    if len(hexadecimal_rows) > max(1, len(sample) / 2):
        raise SpamsiftError(
            f"line {hexadecimal_rows[0].line_number} is hexadecimal, expected text; decode the "
            "messages first"
        )


def validate_not_records(rows: list[Row], override_advice: str) -> None:
    """Reject `rows` if they are unparsed records. `override_advice` ends the error message."""
    sample = _select_sample(rows)
    if len(sample) > 1 and (text_column := _find_text_column_name(sample[0].text)):
        raise SpamsiftError(
            f"line {sample[0].line_number} is the header of a table, not a message; pass "
            f"--text-column '{text_column}'{override_advice}"
        )
    for description, pattern in _RECORD_PATTERNS.items():
        matches = [row for row in sample if pattern.match(row.text[:MAX_PREFIX_LENGTH])]
        if len(matches) < 2:
            continue
        starts_with_record = matches[0] in sample[: MAX_TITLE_ROW_COUNT + 1]
        if len(matches) / len(sample) > (MIN_RECORD_START_FRACTION if starts_with_record else 0.5):
            raise SpamsiftError(
                f"lines {matches[0].line_number} and {matches[1].line_number} are records with "
                f"{description}, expected one message per line; save the messages as a .csv or "
                f".jsonl file with a column named text{override_advice}"
            )


def _select_sample(rows: list[Row]) -> list[Row]:
    return [row for row in rows[:SAMPLE_ROW_COUNT] if row.text.strip()]


def _find_text_column_name(line: str) -> str | None:
    """Return the name of the text column if `line` is a header of several columns."""
    names = [cell.strip('"') for cell in re.split(r"[\t,;|]", line[:MAX_PREFIX_LENGTH])]
    if len(names) < 2 or not all(re.fullmatch(r"(?:\w[\w .-]{0,30})?", name) for name in names):
        return None
    return next(filter(is_text_column_name, names), None)
