"""Parse JSON and JSON Lines."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from spamsift.errors import SpamsiftError
from spamsift.readers.columns import is_text_column_name, make_default_column_name
from spamsift.readers.decoding import TextStream
from spamsift.readers.header import SAMPLE_ROW_COUNT
from spamsift.readers.records import NumberedRecord, ReadStatistics, Record


def read_json_lines_batches(
    line_batches: Iterable[list[str]], statistics: ReadStatistics
) -> Iterator[list[NumberedRecord]]:
    line_number = 0
    for lines in line_batches:
        records = []
        for line in lines:
            line_number += 1
            if line.strip():
                records.append((line_number, _convert_to_record(parse_json(line, line_number))))
            else:
                statistics.record_skip("blank", line_number)
        yield records


def is_json_lines(text_stream: TextStream) -> bool:
    # `iter_lines` limits the line length, and a whole JSON document may be on one line.
    prefix = "".join(islice(text_stream.iter_blocks(), 32))
    first_line, _, remainder = prefix.lstrip().partition("\n")
    try:
        json.loads(first_line, strict=False)
    except ValueError, RecursionError:
        return False
    return bool(remainder.strip())


def extract_json_records(document: Any) -> Iterator[NumberedRecord]:
    """Extract records from an array, an array inside an object, or any pandas `orient`."""
    rows = document
    if isinstance(document, dict) and not _is_single_message(document):
        arrays = [value for value in document.values() if isinstance(value, list)]
        message_arrays = list(filter(_has_text_field, arrays))
        if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
            column_names = list(map(str, document["columns"]))
            rows = [
                dict(zip(column_names, _convert_to_record(row).values(), strict=False))
                for row in document["data"]
            ]
        elif len(message_arrays or arrays) == 1:
            [rows] = message_arrays or arrays
        elif document and all(isinstance(value, list | dict) for value in document.values()):
            rows = _convert_table_to_rows(document)
    return enumerate(map(_convert_to_record, rows if isinstance(rows, list) else [rows]), 1)


def parse_json(text: str, first_line_number: int = 1) -> Any:
    try:
        return json.loads(text, strict=False, parse_constant=lambda _: None)
    except json.JSONDecodeError as error:
        line_number = first_line_number + error.lineno - 1
        raise SpamsiftError(
            f"line {line_number} is not JSON ({error.msg}); fix or remove the line"
        ) from error


def _has_text_field(array: list[Any]) -> bool:
    records = (item for item in array[:SAMPLE_ROW_COUNT] if isinstance(item, dict))
    return any(map(is_text_column_name, {name for record in records for name in record}))


def _is_single_message(document: Record) -> bool:
    array_items = [item for value in document.values() if isinstance(value, list) for item in value]
    has_text = any(
        is_text_column_name(key) and isinstance(value, str) for key, value in document.items()
    )
    return has_text and not any(isinstance(item, dict) for item in array_items)


def _convert_table_to_rows(table: dict[str, Any]) -> list[Record]:
    """`table` is keyed either by row index or by column name."""
    if all(key.isdigit() for key in table):
        return list(table.values())
    rows_by_key: dict[Any, Record] = {}
    for column_name, column in table.items():
        for row_key, cell in column.items() if isinstance(column, dict) else enumerate(column):
            rows_by_key.setdefault(row_key, {})[column_name] = cell
    return list(rows_by_key.values())


def _convert_to_record(value: Any) -> Record:
    if isinstance(value, list):
        return {make_default_column_name(index): cell for index, cell in enumerate(value)}
    return value if isinstance(value, dict) else {"text": value}
