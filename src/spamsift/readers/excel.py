"""Select and read the worksheet that contains the messages, from an .xlsx or .xls workbook."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import IO, Any, NamedTuple

from spamsift.errors import SpamsiftError
from spamsift.readers.columns import format_names, resolve_name, validate_column_count
from spamsift.readers.grid import build_records
from spamsift.readers.header import SAMPLE_ROW_COUNT, find_header_by_name, trim_row
from spamsift.readers.records import (
    NumberedCells,
    NumberedRecord,
    ReaderOptions,
    ReadStatistics,
    format_cell,
)
from spamsift.readers.streams import peek_bytes, validate_uncompressed_size

MAX_ROW_COUNT = 1 << 20  # Excel's limit


class Worksheet(NamedTuple):
    name: str
    is_visible: bool
    rows: Iterator[NumberedCells]  # non-empty rows only


def read_excel_records(
    stream: IO[bytes], options: ReaderOptions, statistics: ReadStatistics
) -> Iterator[NumberedRecord]:
    with warnings.catch_warnings(action="ignore"):  # openpyxl warns about each unsupported feature
        is_xlsx = peek_bytes(stream, 2) == b"PK"
        sheets = list(_load_xlsx_sheets(stream) if is_xlsx else _load_xls_sheets(stream))
        if options.sheet:
            # Visible sheets come first, so that an index matches the tab order in Excel.
            names = [sheet.name for sheet in sorted(sheets, key=lambda sheet: not sheet.is_visible)]
            sheet_name = resolve_name(names, options.sheet, "--sheet")
            rows = next(list(sheet.rows) for sheet in sheets if sheet.name == sheet_name)
        else:
            visible_sheets = [sheet for sheet in sheets if sheet.is_visible]
            rows = _read_message_sheet(visible_sheets, options, statistics)
    column_count = max((len(cells) for _, cells in rows), default=0)
    # Many cells can reference one shared string, so the archive size is not an upper bound.
    validate_uncompressed_size(sum(8 * column_count + sum(map(len, cells)) for _, cells in rows))
    padded_rows = (
        (line_number, cells + [""] * (column_count - len(cells))) for line_number, cells in rows
    )
    return build_records(padded_rows, options, statistics)


def _read_message_sheet(
    sheets: list[Worksheet], options: ReaderOptions, statistics: ReadStatistics
) -> list[NumberedCells]:
    """Return the rows of the only non-empty sheet, or of the only one with a known header."""
    rows_by_sheet = {sheet.name: rows for sheet in sheets if (rows := list(sheet.rows))}
    sheets_with_header = [
        name
        for name, rows in rows_by_sheet.items()
        if find_header_by_name([cells for _, cells in rows[:SAMPLE_ROW_COUNT]], options) is not None
    ]
    if len(rows_by_sheet) > 1 and len(sheets_with_header) != 1:
        raise SpamsiftError(
            f"found {len(rows_by_sheet)} non-empty sheets ({format_names(list(rows_by_sheet))}); "
            "select one with --sheet"
        )
    selected_rows = rows_by_sheet.pop(next(iter(sheets_with_header or rows_by_sheet), ""), [])
    for name, rows in rows_by_sheet.items():
        statistics.record_skip(f"on the sheet '{name}', which --sheet can select", 1, len(rows))
    return selected_rows


def _load_xlsx_sheets(stream: IO[bytes]) -> Iterator[Worksheet]:
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    validate_uncompressed_size(sum(entry.file_size for entry in zipfile.ZipFile(stream).infolist()))

    @cache
    def get_workbook(data_only: bool) -> Any:
        return load_workbook(stream, read_only=True, data_only=data_only, keep_links=False)

    def iter_raw_rows(sheet_name: str, data_only: bool) -> Iterator[tuple[Any, ...]]:
        sheet = get_workbook(data_only)[sheet_name]
        sheet.reset_dimensions()  # otherwise every row is padded to the declared dimensions
        yield from islice(sheet.iter_rows(), MAX_ROW_COUNT)

    def iter_rows(sheet_name: str) -> Iterator[NumberedCells]:
        # openpyxl returns either formulas or their results, so a sheet with formulas is read twice.
        result_rows, result_line_number = iter_raw_rows(sheet_name, data_only=True), 0
        for line_number, row in enumerate(iter_raw_rows(sheet_name, data_only=False), 1):
            values = [cell.value for cell in row]
            if values.count(None) == len(values):
                continue
            if any(cell.data_type == "f" for cell in row):
                result_row = next(islice(result_rows, line_number - result_line_number - 1, None))
                result_line_number = line_number
                values = list(map(_resolve_formula, values, result_row, strict=False))
            cells = trim_row([unescape(format_cell(value)) for value in values])
            validate_column_count(len(cells))
            yield line_number, [cell.replace("\r\n", "\n") for cell in cells]

    for sheet in get_workbook(False).worksheets:
        yield Worksheet(sheet.title, sheet.sheet_state == "visible", iter_rows(sheet.title))


def _resolve_formula(formula: object, result_cell: Any) -> object:
    """Return the cached result. A formula without one is a message that Excel misparsed."""
    data_type, value = result_cell.data_type, result_cell.value
    if data_type == "str" or (data_type != "e" and value is not None):
        return value
    text = format_cell(getattr(formula, "text", formula))
    return text[1:] if text.startswith(("=+", "=-", "=@")) else text


def _load_xls_sheets(stream: IO[bytes]) -> Iterator[Worksheet]:
    import xlrd

    workbook = xlrd.open_workbook(
        file_contents=stream.read(), ragged_rows=True, logfile=io.StringIO()
    )

    def get_cell_value(cell: Any, line_number: int) -> object:
        if cell.ctype == xlrd.XL_CELL_ERROR:
            if (error_text := xlrd.error_text_from_code[cell.value]) == "#NAME?":
                raise SpamsiftError(
                    f"line {line_number} has a text that Excel parsed as a formula (#NAME?); "
                    "save the file as .xlsx"
                )
            return error_text
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, workbook.datemode)
        if cell.ctype == xlrd.XL_CELL_NUMBER and cell.value.is_integer():
            return int(cell.value)
        return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value

    def iter_rows(sheet: Any) -> Iterator[NumberedCells]:
        for line_number, row in enumerate(sheet.get_rows(), 1):
            if cells := trim_row([format_cell(get_cell_value(cell, line_number)) for cell in row]):
                yield line_number, cells

    for sheet in workbook.sheets():
        yield Worksheet(sheet.name, sheet.visibility == 0, iter_rows(sheet))
