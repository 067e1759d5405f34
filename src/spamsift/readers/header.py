"""Detect the first row of a table, and whether that row is a header or data."""

import re
from difflib import get_close_matches
from enum import Enum, auto

from spamsift.readers.columns import (
    BOOLEAN_LABELS,
    MAX_COLUMN_COUNT,
    WORD_LABELS,
    is_text_column_name,
    normalize_cell,
)
from spamsift.readers.records import ReaderOptions

SAMPLE_ROW_COUNT = 200  # rows used to detect the layout of a table
COMMON_COLUMN_NAMES = {"id", "sender", "from", "address", "date", "label", "comment"}


class CellType(Enum):
    LABEL = auto()
    PHONE_NUMBER = auto()
    NUMBER = auto()  # includes dates and times
    BOOLEAN = auto()


def find_table_start(rows: list[list[str]], options: ReaderOptions) -> tuple[int, bool]:
    """Return the index of the first row after any title rows, and whether it is a header."""
    start_index = find_header_by_name(rows, options)
    if start_index is not None:
        return start_index, True
    has_multiple_cells = [_count_non_empty_cells(cells) > 1 for cells in rows]
    start_index = has_multiple_cells.index(True) if any(has_multiple_cells[:10]) else 0
    if sum(has_multiple_cells[start_index:]) <= len(rows) / 2:
        start_index = 0
    first_row, data_rows = rows[start_index], rows[start_index + 1 :]
    # A header with unknown names is detected by a free-text cell above a column of labels or
    # numbers. Phone numbers are excluded, because a sender column can also contain names.
    for column_index, name in enumerate(first_row):
        cell_types = [
            infer_cell_type(cells[column_index]) for cells in data_rows if column_index < len(cells)
        ]
        typed_count = sum(
            cell_type not in (None, CellType.PHONE_NUMBER) for cell_type in cell_types
        )
        is_typed_column = typed_count > 0.9 * len(data_rows)
        similar_labels = get_close_matches(normalize_cell(name), WORD_LABELS, cutoff=0.65)
        if is_typed_column and name.strip() and not (infer_cell_type(name) or similar_labels):
            has_sentence = any(len(cell.split()) > 3 for cell in first_row)
            return start_index, CellType.LABEL in cell_types or not has_sentence
    return start_index, False


def find_header_by_name(rows: list[list[str]], options: ReaderOptions) -> int | None:
    """Return the index of the widest row before the data with a common or requested name."""
    requested_names = _get_requested_names(options)
    normalized_rows = [list(map(normalize_cell, cells[:MAX_COLUMN_COUNT])) for cells in rows]
    candidate_indices = []
    for row_index, normalized_row in enumerate(normalized_rows[:30]):
        if _is_header(normalized_row, normalized_rows, requested_names):
            candidate_indices.append(row_index)
        elif _has_label(rows[row_index]):
            break
    if not candidate_indices:
        return None
    header_index = max(candidate_indices, key=lambda index: len(trim_row(rows[index])))
    has_single_cell = _count_non_empty_cells(rows[header_index]) == 1
    if has_single_cell and (header_index > 2 or any(map(_has_label, rows))):
        return None  # a title, or a one-word message
    return header_index


def is_ambiguous_header(rows: list[list[str]], header_index: int, options: ReaderOptions) -> bool:
    """Return whether the header may be a message: it has one known name, between similar rows."""
    if not 0 < header_index < len(rows) - 1:
        return False
    names = set(map(normalize_cell, rows[header_index]))
    if names & _get_requested_names(options) or sum(map(_is_known_name, names)) != 1:
        return False
    types_above, types_below = (
        list(map(infer_cell_type, trim_row(rows[header_index + offset]))) for offset in (-1, 1)
    )
    return types_above == types_below


def _get_requested_names(options: ReaderOptions) -> set[str]:
    option_values = (options.text_column, options.label_column, options.sender_column)
    return {normalize_cell(name) for name in option_values if name and not name.isdigit()}


def _is_known_name(normalized_cell: str) -> bool:
    return normalized_cell in COMMON_COLUMN_NAMES or is_text_column_name(normalized_cell)


def _is_header(candidate_row: list[str], rows: list[list[str]], requested_names: set[str]) -> bool:
    def get_column_values(name: str) -> list[str]:
        column_index = candidate_row.index(name)
        return [
            row[column_index] for row in rows if column_index < len(row) and row != candidate_row
        ]

    if any(map(str.isdigit, candidate_row)):
        return False
    # "not_spam" is a column name above booleans, but a value above other word labels.
    label_cells = (WORD_LABELS.keys() - {"spam"}).intersection(candidate_row)
    if any(WORD_LABELS.keys() & get_column_values(cell) for cell in label_cells):
        return False
    names = {cell for cell in candidate_row if cell in requested_names or _is_known_name(cell)}
    if names == {"sms"} - requested_names and max(map(len, candidate_row)) > 20:
        return False  # "sms" is the value of a channel column, next to a message
    # A name that recurs in its own column is a value.
    return any(
        len(candidate_row) == 1 or get_column_values(name).count(name) <= len(rows) / 10
        for name in names
    )


def infer_cell_type(cell: str) -> CellType | None:
    """Return None for free text."""
    normalized_cell = normalize_cell(cell)
    if normalized_cell in WORD_LABELS:
        return CellType.LABEL
    if re.fullmatch(r"\+\d+|\d{5,}", cell.strip().replace(" ", "")):
        return CellType.PHONE_NUMBER
    if re.fullmatch(r"[-+]?\d[\d\s.,:/TZ+-]*", cell.strip()):
        return CellType.NUMBER
    return CellType.BOOLEAN if normalized_cell in BOOLEAN_LABELS else None


def trim_row(cells: list[str]) -> list[str]:
    """Remove trailing empty cells."""
    end_index = len(cells)
    while end_index and not cells[end_index - 1].strip():
        end_index -= 1
    return cells[:end_index]


def _has_label(cells: list[str]) -> bool:
    return _count_non_empty_cells(cells) > 1 and any(
        normalize_cell(cell) in WORD_LABELS for cell in cells
    )


def _count_non_empty_cells(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
