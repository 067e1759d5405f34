"""Normalize column names, and detect the text column and the sender column."""

import re
import unicodedata
from collections.abc import Container

from spamsift.errors import SpamsiftError
from spamsift.readers.hexadecimal import is_hexadecimal
from spamsift.readers.records import Record, format_cell

MAX_COLUMN_COUNT = 1000
# Matches a single word or a compound name, such as sms_content.
TEXT_COLUMN_PATTERN = re.compile(
    r"(?:text[eos]?|messages?|body|content|sms|msg|v2|teks|mensaje|mensagem|nachricht|pesan){1,3}"
    r"(?:decoded)?"
)
_METADATA_COLUMN_PATTERN = re.compile(
    r"(?:sender|from|to|recipient|contact|address|author|user|phone|number|name|id|date|time|stamp"
    r"|status|type){1,3}"
)
# Each maps a normalized label to whether it denotes spam.
WORD_LABELS = {
    **dict.fromkeys(["spam", "smishing", "phishing", "scam", "fraud", "junk"], True),
    **dict.fromkeys(["ham", "notspam", "nonspam", "legit", "legitimate", "normal"], False),
}
BOOLEAN_LABELS = {
    **dict.fromkeys(["1", "1.0", "true", "yes"], True),
    **dict.fromkeys(["0", "0.0", "false", "no"], False),
}
KNOWN_LABELS = WORD_LABELS | BOOLEAN_LABELS


def normalize_cell(cell: object) -> str:
    """Normalize a column name or label for comparison: remove case, separators and quotes."""
    text = unicodedata.normalize("NFKC", format_cell(cell)[:100])
    return re.sub(r"[\s_'\"\ufeff]+|\b-|\.$", "", text).casefold()


def is_text_column_name(name: str) -> bool:
    return bool(TEXT_COLUMN_PATTERN.fullmatch(normalize_cell(name)))


def find_text_column(sample: list[Record], requested_column: str | None) -> str:
    """Return `requested_column` if given, else the candidate with by far the most letters."""
    column_names = get_column_names(sample)
    if requested_column:
        return resolve_name(column_names, requested_column, "--text-column")
    letter_counts = {name: _count_letters(sample, name) for name in column_names}
    free_text_columns = _find_free_text_columns(sample, column_names)
    # A conventional name is ignored if its column is nearly empty.
    min_letter_count = max((letter_counts[name] for name in free_text_columns), default=0) / 10
    conventional_columns = [
        name
        for name in filter(is_text_column_name, column_names)
        if letter_counts[name] >= min_letter_count or normalize_cell(name) == "text"
    ]
    candidates = conventional_columns or free_text_columns
    if not candidates:
        raise SpamsiftError(
            f"found no messages in the first {len(sample)} rows (columns: "
            f"{format_names(column_names)}); add a text column, or specify it with --text-column"
        )
    best_column, *other_columns = sorted(candidates, key=lambda name: -letter_counts[name])
    if other_columns and letter_counts[best_column] <= 2 * letter_counts[other_columns[0]]:
        raise make_ambiguous_column_error("text", column_names)
    return best_column


def find_sender_column(sample: list[Record], requested_column: str | None) -> str | None:
    """Return `requested_column` if given, else `sender`, the name that export readers emit."""
    column_names = get_column_names(sample)
    if requested_column:
        return resolve_name(column_names, requested_column, "--sender-column")
    return next((name for name in column_names if normalize_cell(name) == "sender"), None)


def get_column_names(sample: list[Record]) -> list[str]:
    column_names = list(dict.fromkeys(name for record in sample for name in record))
    validate_column_count(len(column_names))
    return column_names


def validate_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMN_COUNT:
        raise SpamsiftError(
            f"found {column_count:,} columns, above the limit of {MAX_COLUMN_COUNT:,}; "
            "delete the extra columns"
        )


def make_default_column_name(column_index: int) -> str:
    return f"column{column_index + 1}"


def is_default_column_name(name: str) -> bool:
    return bool(re.fullmatch(r"column\d+", name))


def compute_match_fraction(sample: list[Record], column: str, values: Container[str]) -> float:
    """Return the fraction of the non-empty cells of `column` that are in `values`."""
    cells = list(filter(None, (normalize_cell(record.get(column)) for record in sample)))
    return sum(cell in values for cell in cells) / max(1, len(cells))


def resolve_name(names: list[str], requested_name: str, option: str) -> str:
    """Match `requested_name` exactly, then after normalization, then as a 1-based index."""
    matches = [name for name in names if name == requested_name]
    matches += [name for name in names if normalize_cell(name) == normalize_cell(requested_name)]
    matches += [name for index, name in enumerate(names, 1) if str(index) == requested_name]
    if not matches:
        raise SpamsiftError(
            f"{option} '{requested_name}' not found; pass one of: {format_names(names)}"
        )
    return matches[0]


def make_ambiguous_column_error(role: str, column_names: list[str]) -> SpamsiftError:
    return SpamsiftError(
        f"cannot detect the {role} column (columns: {format_names(column_names)}); "
        f"specify it with --{role}-column"
    )


def format_names(names: list[str]) -> str:
    return ", ".join(name[:40] for name in names[:30])


def _find_free_text_columns(sample: list[Record], column_names: list[str]) -> list[str]:
    """Return the columns that may contain messages, judging by their names and values."""
    non_label_columns = [
        name for name in column_names if compute_match_fraction(sample, name, WORD_LABELS) < 0.5
    ]
    columns = [
        name
        for name in non_label_columns
        if not _METADATA_COLUMN_PATTERN.fullmatch(normalize_cell(name))
    ]
    # A single column, or a column of labels, implies that the table contains messages.
    if len(column_names) == 1 or non_label_columns != column_names:
        return columns
    return [name for name in columns if any(map(_is_phrase, _get_text_prefixes(sample, name)))]


def _is_phrase(text: str) -> bool:
    """Return false for an ID, a date or a personal name."""
    words = [word for word in text.split() if any(map(str.isalpha, word))]
    has_lowercase_word = len(words) > 1 and any(map(str.islower, words))
    caseless_letter_count = sum(unicodedata.category(character) == "Lo" for character in text)
    return len(words) > 3 or has_lowercase_word or caseless_letter_count > 5


def _count_letters(sample: list[Record], column: str) -> int:
    prefixes = _get_text_prefixes(sample, column)
    return sum(len(re.findall(r"[^\W\d]", prefix)) for prefix in prefixes)


def _get_text_prefixes(sample: list[Record], column: str) -> list[str]:
    """Return the start of each cell of `column` that is neither nested nor hexadecimal."""
    cells = (record.get(column) for record in sample)
    prefixes = (format_cell(cell)[:500] for cell in cells if not isinstance(cell, list | dict))
    return [prefix for prefix in prefixes if not is_hexadecimal(prefix)]
