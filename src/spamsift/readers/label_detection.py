"""Detect the label column and the label values that denote spam. Ambiguity is an error."""

import re

from spamsift.errors import SpamsiftError
from spamsift.readers.columns import (
    BOOLEAN_LABELS,
    KNOWN_LABELS,
    WORD_LABELS,
    compute_match_fraction,
    format_names,
    get_column_names,
    is_default_column_name,
    make_ambiguous_column_error,
    normalize_cell,
    resolve_name,
)
from spamsift.readers.records import ReaderOptions, Record, format_cell

SPAM_WORD_LABELS = {label for label, is_spam in WORD_LABELS.items() if is_spam}
LABEL_COLUMN_NAMES = {"label", "labels", "class", "target", "v1", "y"}
LABEL_COLUMN_NAMES |= {prefix + label for prefix in ("", "is") for label in SPAM_WORD_LABELS}
# Names of boolean columns in which true denotes ham.
_HAM_COLUMN_PATTERN = re.compile(
    r"(is|was)?(ham|legit\w*|genuine|safe|real|valid|ok|clean|good|wanted|no[tn]?(spam|scam|junk))"
)


def find_label_column(sample: list[Record], text_column: str, options: ReaderOptions) -> str:
    """Return the requested column, else the one identified by its name or its values."""
    column_names = get_column_names(sample)
    if options.label_column:
        return resolve_name(column_names, options.label_column, "--label-column")
    columns = [name for name in column_names if name != text_column]
    if any(_is_probability_column(sample, column) for column in columns):
        raise SpamsiftError(
            "the file is spamsift output, whose labels are predictions; specify the column of "
            f"true labels with --label-column (columns: {format_names(column_names)})"
        )
    name_matches = [column for column in columns if normalize_cell(column) in LABEL_COLUMN_NAMES]
    # "normal" alone is not evidence: it is equally common as a priority or a size.
    value_matches = [
        column
        for column in columns
        if compute_match_fraction(sample, column, WORD_LABELS.keys() - {"normal"})
        and compute_match_fraction(sample, column, WORD_LABELS) > 0.5
    ]
    requested_labels = set(map(normalize_cell, options.spam_labels))
    is_headerless_pair = len(column_names) == 2 and all(map(is_default_column_name, column_names))
    candidates = (
        [column for column in name_matches if column in value_matches]
        or name_matches + value_matches
        or [column for column in columns if normalize_cell(column) == "category"]
        or [
            column for column in columns if compute_match_fraction(sample, column, requested_labels)
        ]
        or [
            column
            for column in columns
            if is_headerless_pair and compute_match_fraction(sample, column, BOOLEAN_LABELS) == 1
        ]
    )
    # Multiple candidates are accepted only if they agree on every sampled row.
    label_sequences = {
        tuple(_decode_label(record.get(column)) for record in sample) for column in candidates
    }
    if len(label_sequences) != 1:
        raise make_ambiguous_column_error("label", column_names)
    return candidates[0]


def resolve_spam_labels(
    first_line_by_label: dict[str, int], label_column: str, spam_label_options: tuple[str, ...]
) -> set[str]:
    """Return the keys of `first_line_by_label` that denote spam."""
    requested_labels = set(map(normalize_label, spam_label_options))
    found_labels = first_line_by_label.keys()
    spam_labels = requested_labels | (set() if "ham" in requested_labels else SPAM_WORD_LABELS)
    has_requested_label = bool(requested_labels & found_labels)
    if has_requested_label or any(
        label in BOOLEAN_LABELS or label.isdigit() for label in requested_labels
    ):
        # --spam-label applies to these values, so 1 denotes spam only if it was requested.
        spam_values = {BOOLEAN_LABELS.get(label) for label in requested_labels}
        spam_labels |= {label for label, value in BOOLEAN_LABELS.items() if value in spam_values}
    elif found_labels & BOOLEAN_LABELS.keys() and _HAM_COLUMN_PATTERN.fullmatch(
        normalize_cell(label_column)
    ):
        raise SpamsiftError(
            f"in column '{label_column}', yes or 1 may denote ham; specify the spam value with "
            "--spam-label"
        )
    else:
        spam_labels |= {label for label, value in BOOLEAN_LABELS.items() if value}
    unknown_labels = [label for label in found_labels if label not in KNOWN_LABELS]
    if unknown_labels and not has_requested_label:
        label = unknown_labels[0]
        raise SpamsiftError(
            f"line {first_line_by_label[label]}: the label '{label[:20]}' is neither ham nor spam "
            f"(found: {format_names(sorted(found_labels)[:10])}); fix the label, or specify each "
            "spam value with --spam-label"
        )
    return spam_labels & found_labels


def normalize_label(cell: object) -> str:
    return normalize_cell(cell).removesuffix(".0")


def _decode_label(cell: object) -> bool | str:
    """Return whether a known label denotes spam, or else the normalized cell."""
    label = normalize_cell(cell)
    return KNOWN_LABELS.get(label, label)


def _is_probability_column(sample: list[Record], column: str) -> bool:
    if normalize_cell(column) == "spamprobability":
        return True
    return is_default_column_name(column) and all(
        re.fullmatch(r"[01]\.\d{4}|-", format_cell(record.get(column))) for record in sample
    )
