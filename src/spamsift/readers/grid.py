"""Convert rows of cells, from a delimited file or a worksheet, into records."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat

from spamsift.errors import SpamsiftError
from spamsift.readers.columns import (
    find_text_column,
    make_default_column_name,
    validate_column_count,
)
from spamsift.readers.header import (
    SAMPLE_ROW_COUNT,
    find_table_start,
    infer_cell_type,
    is_ambiguous_header,
    trim_row,
)
from spamsift.readers.records import NumberedCells, NumberedRecord, ReaderOptions, ReadStatistics


def build_records(
    rows: Iterable[NumberedCells],
    options: ReaderOptions,
    statistics: ReadStatistics,
    delimiter: str | None = None,
) -> Iterator[NumberedRecord]:
    """`delimiter` is None for a worksheet, whose rows have equal length and no split texts."""
    non_blank_rows = _skip_blank_rows(rows, statistics)
    sample = list(islice(non_blank_rows, SAMPLE_ROW_COUNT))
    if not sample:
        return
    sample_cells = [cells for _, cells in sample]
    start_index, has_header = find_table_start(sample_cells, options)
    follows_blank_row = statistics.first_skipped_lines.get("blank") == sample[start_index][0] - 1
    if (
        has_header
        and not follows_blank_row
        and is_ambiguous_header(sample_cells, start_index, options)
    ):
        raise SpamsiftError(
            f"line {sample[start_index][0]} is either the header or a message; delete the lines "
            "above it if it is the header, or else add a header as line 1"
        )
    for line_number, _ in sample[:start_index]:
        statistics.record_skip("above the table", line_number)
    header = trim_row(sample_cells[start_index]) if has_header else []
    data_start_index = start_index + has_header
    data_cells = sample_cells[data_start_index:]
    if not data_cells:
        return
    if delimiter is None:
        column_count = len(data_cells[0])
    else:
        column_count = len(header) or _infer_column_count(data_cells)
    column_names = _build_column_names(header, column_count)
    sample_records = [dict(zip(column_names, cells, strict=False)) for cells in data_cells]
    text_index = column_names.index(find_text_column(sample_records, options.text_column))
    has_space_after_delimiter = len(header) > 1 and all(name.startswith(" ") for name in header[1:])

    # The first row that ends before the text column starts the footer. No data row may follow it.
    footer_line_number = 0
    for line_number, cells in chain(sample[data_start_index:], non_blank_rows):
        if header and cells[: len(header)] == header:
            statistics.record_skip("repeating the header", line_number)
        elif len(cells) <= text_index and not all(map(infer_cell_type, cells)):
            footer_line_number = footer_line_number or line_number
            statistics.record_skip("below the table", footer_line_number)
        elif footer_line_number:
            raise SpamsiftError(
                f"line {footer_line_number} has too few cells for {column_count} columns; quote "
                "the message if it continues the previous line, or else remove the line"
            )
        else:
            if delimiter and len(cells) > column_count and len(trim_row(cells)) > column_count:
                cells = _merge_text_cells(
                    trim_row(cells), text_index, column_count, delimiter, line_number
                )
                statistics.merged_row_count += 1
            if has_space_after_delimiter:
                cells = [cell.removeprefix(" ") for cell in cells]
            yield line_number, dict(zip(column_names, chain(cells, repeat("")), strict=False))


def _merge_text_cells(
    cells: list[str], text_index: int, column_count: int, delimiter: str, line_number: int
) -> list[str]:
    """Rejoin a text that unquoted delimiters have split into several cells."""
    end_index = text_index + 1 + len(cells) - column_count
    is_punctuation = all(cell.startswith(" ") for cell in cells[text_index + 1 : end_index])
    if not is_punctuation and not all(map(infer_cell_type, cells[end_index:])):
        raise SpamsiftError(
            f"line {line_number} has {len(cells)} cells, expected {column_count}: the text or a "
            f"later cell contains the delimiter {delimiter!r}; quote that cell"
        )
    return [*cells[:text_index], delimiter.join(cells[text_index:end_index]), *cells[end_index:]]


def _infer_column_count(rows: list[list[str]]) -> int:
    """Return the largest cell count that 95% of rows reach; extra cells are split texts."""
    cell_counts = sorted(len(trim_row(cells)) for cells in rows)
    if len(set(map(len, rows))) == 1:  # padded rows: only a rarely used column is overflow
        return cell_counts[len(cell_counts) * 19 // 20]
    min_count = min(2, cell_counts[-1])
    return min(count for count in cell_counts[len(cell_counts) // 20 :] if count >= min_count)


def _build_column_names(header: list[str], column_count: int) -> list[str]:
    """Return `column_count` unique, non-empty names."""
    validate_column_count(column_count)
    unique_names: dict[str, None] = {}
    for column_index, cell in enumerate(header + [""] * (column_count - len(header))):
        name = cell.strip() or make_default_column_name(column_index)
        while name in unique_names:
            name = f"{name}_{column_index + 1}"
        unique_names[name] = None
    return list(unique_names)


def _skip_blank_rows(
    rows: Iterable[NumberedCells], statistics: ReadStatistics
) -> Iterator[NumberedCells]:
    for line_number, cells in rows:
        if any(map(str.strip, cells)):
            yield line_number, cells
        else:
            statistics.record_skip("blank", line_number)
