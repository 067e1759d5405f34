"""Parse CSV and TSV files, with any delimiter and quoting, and fastText's line format."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from spamsift.errors import SpamsiftError
from spamsift.readers.columns import KNOWN_LABELS, normalize_cell
from spamsift.readers.decoding import MAX_LINE_LENGTH, TextStream
from spamsift.readers.header import SAMPLE_ROW_COUNT, find_header_by_name, infer_cell_type
from spamsift.readers.records import NumberedCells, NumberedRecord, ReaderOptions

DELIMITERS = "\t,;|"
NO_DELIMITER = "\x1f"  # sentinel for a single-column table


def detect_delimiter(text_stream: TextStream, options: ReaderOptions) -> str:
    non_blank_lines = filter(str.strip, text_stream.iter_lines())
    sample = [line[:5000] for line in islice(non_blank_lines, SAMPLE_ROW_COUNT)]
    return max(
        DELIMITERS + NO_DELIMITER,
        key=lambda delimiter: _score_delimiter(sample, delimiter, options),
    )


def read_cells(text_stream: TextStream, delimiter: str) -> Iterator[NumberedCells]:
    # A TSV file either quotes every cell that contains a quote character, or uses no quoting.
    if delimiter == "\t" and any(
        not source_lines or _spans_multiple_rows(cells, source_lines, delimiter)
        for _, cells, source_lines in _parse_rows(text_stream.iter_lines(), delimiter)
    ):
        yield from enumerate((line.split(delimiter) for line in text_stream.iter_lines()), 1)
        return
    for line_number, cells, source_lines in _parse_rows(text_stream.iter_lines(), delimiter):
        if _spans_multiple_rows(cells, source_lines, delimiter):
            raise SpamsiftError(
                f"line {line_number} opens a quote that ends on line "
                f"{line_number + len(source_lines) - 1}, which is either one message or several "
                "rows; remove the unmatched quote, or save the file as .xlsx"
            )
        yield line_number, cells


def read_fasttext_records(lines: Iterable[str]) -> Iterator[NumberedRecord]:
    for line_number, line in enumerate(lines, 1):
        if match := re.fullmatch(r"\s*__label__(\S++)\s*+(?!__label__)(?:, )?(.*)", line):
            yield line_number, {"label": match[1], "text": match[2]}
        elif line.strip():
            raise SpamsiftError(
                f"line {line_number} must start with exactly one __label__ prefix; fix the line"
            )


def _score_delimiter(
    sample: list[str], delimiter: str, options: ReaderOptions
) -> tuple[float, ...]:
    """Return a sort key whose criteria are in descending order of priority."""
    rows = [cells for _, cells, _ in _parse_rows(sample, delimiter) if cells] or [[]]
    header_index = find_header_by_name(rows, options)
    column_count, matching_row_count = Counter(map(len, rows)).most_common(1)[0]
    is_rectangular = matching_row_count > 1 and matching_row_count >= 0.9 * (len(rows) - 1)
    labeled_row_count = sum(
        len(row) > 1 and any(normalize_cell(cell) in KNOWN_LABELS for cell in row) for row in rows
    )
    return (
        header_index is not None and len(rows[header_index]) > 1,
        labeled_row_count / len(rows) if labeled_row_count > len(rows) / 2 else 0,
        header_index is not None and delimiter == NO_DELIMITER,
        column_count > 1 and is_rectangular and not _is_prose(rows),
        delimiter == NO_DELIMITER,
    )


def _is_prose(rows: list[list[str]]) -> bool:
    """Return whether each delimiter is punctuation: followed by a space, between non-numbers."""
    return all(
        all(cell.startswith(" ") for cell in row[1:])
        and not any(cell.strip().isdigit() for cell in row)
        for row in rows
    )


def _parse_rows(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str], list[str]]]:
    """Yield (first line number, cells, source lines) for each row.

    After a quoting error, each consumed line is split without quote handling and yielded with an
    empty list of source lines.
    """
    csv.field_size_limit(MAX_LINE_LENGTH)
    remaining_lines, line_number = iter(lines), 1
    buffered_lines: list[str] = []

    def iter_continuation_lines() -> Iterator[str]:
        for line in remaining_lines:
            buffered_lines.append(line)
            yield line + "\n"

    while buffered_lines := buffered_lines or list(islice(remaining_lines, 1)):
        line = buffered_lines[0]
        try:
            reader = csv.reader(
                chain([line + "\n"], iter_continuation_lines()),
                delimiter=delimiter,
                strict=True,
                skipinitialspace=f'{delimiter} "' in line and f'{delimiter}"' not in line,
            )
            cells = next(reader) if '"' in line else line.split(delimiter)
        except csv.Error:
            # The line that caused the error may start a valid quoted cell, so it is parsed again.
            consumed_lines = buffered_lines[:-1] or buffered_lines
            for offset, raw_line in enumerate(consumed_lines):
                yield line_number + offset, raw_line.split(delimiter), []
        else:
            consumed_lines = buffered_lines
            yield line_number, cells, consumed_lines
        line_number += len(consumed_lines)
        buffered_lines = buffered_lines[len(consumed_lines) :]


def _spans_multiple_rows(cells: list[str], source_lines: list[str], delimiter: str) -> bool:
    """Return whether most `source_lines`, parsed separately, have the cell types of `cells`."""
    if len(source_lines) < 2 or len(cells) == 1:
        return False
    multiline_index = next(index for index, cell in enumerate(cells) if "\n" in cell)
    other_cells = cells[:multiline_index] + cells[multiline_index + 1 :]
    expected_types = list(map(infer_cell_type, other_cells))

    def has_expected_types(line_cells: list[str]) -> bool:
        end_index = len(line_cells) - len(cells) + multiline_index + 1
        if end_index <= multiline_index:
            return False
        # The commas in "no, thanks" and "1,500 left" are not delimiters.
        follows_comma = multiline_index > 0 and delimiter == ","
        if follows_comma and re.match(r" |\d{3}\b", line_cells[multiline_index]):
            return False
        outer_cells = line_cells[:multiline_index] + line_cells[end_index:]
        return list(map(infer_cell_type, outer_cells)) == expected_types

    split_lines = [line.split(delimiter) for line in source_lines if line.strip()]
    # Free text on both sides of a comma is weak evidence, so it requires one more match.
    min_match_count = 2 if any(expected_types) or delimiter == "\t" else 3
    return sum(map(has_expected_types, split_lines)) >= max(min_match_count, len(split_lines) * 0.6)
