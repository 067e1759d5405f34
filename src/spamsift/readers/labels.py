"""Read a file of labelled messages."""

import logging
import re
from pathlib import Path
from typing import NamedTuple

from spamsift.errors import SpamsiftError
from spamsift.readers.columns import KNOWN_LABELS, format_names
from spamsift.readers.label_detection import normalize_label, resolve_spam_labels
from spamsift.readers.records import ReaderOptions
from spamsift.readers.table import TableReader
from spamsift.text.tokenizer import get_length_error

logger = logging.getLogger(__name__)

LABEL_FILE_COLUMNS = ("label", "text", "count")  # the header that `pick` and `review` write


class LabeledText(NamedTuple):
    text: str
    is_spam: bool
    line_number: int


def read_labeled_texts(
    path: Path, options: ReaderOptions, fixed_label: str | None = None
) -> list[LabeledText]:
    """If `fixed_label` is "ham" or "spam", it is the label of every row."""
    reader = TableReader(path, options, labeled=not fixed_label)
    rows = []
    first_line_by_label: dict[str, int] = {}
    for batch in reader:
        for line_number, text, other_fields, _ in batch:
            label_cell = fixed_label or other_fields.pop(reader.label_column, None)
            if isinstance(label_cell, list):
                raise SpamsiftError(
                    f"{path}, line {line_number}: found {len(label_cell)} labels, expected 1; "
                    "delete the others"
                )
            label = normalize_label(label_cell)
            # Prodigy stores its proposed label, and the annotator's decision in `answer`.
            prodigy_answer = None if fixed_label else other_fields.get("answer")
            if length_error := get_length_error(text):
                raise SpamsiftError(f"{path}, line {line_number}: {length_error}")
            if not text.strip():
                reader.statistics.record_skip("with no text", line_number)
            elif not label or prodigy_answer == "ignore":
                reader.statistics.record_skip("with no label", line_number)
            else:
                rows.append((text, label, prodigy_answer == "reject", line_number))
                first_line_by_label.setdefault(label, line_number)
    reader.log_statistics()
    if not rows:
        raise SpamsiftError(
            f"{path} contains no labelled message; add rows with a text and a label"
        )
    try:
        spam_labels = resolve_spam_labels(
            first_line_by_label, reader.label_column, () if fixed_label else options.spam_labels
        )
    except SpamsiftError as error:
        raise SpamsiftError(f"{path}, {error}") from error
    if any(KNOWN_LABELS.get(label) != (label in spam_labels) for label in first_line_by_label):
        ham_labels = sorted(first_line_by_label.keys() - spam_labels)
        logger.info(f"{path}: labels read as ham: {format_names(ham_labels) or 'none'}")
    return [
        LabeledText(text, (label in spam_labels) != is_rejected, line_number)
        for text, label, is_rejected, line_number in rows
    ]


def is_label_file(path: Path) -> bool:
    """Return whether the header of `path` is `LABEL_FILE_COLUMNS`, with any delimiter."""
    with path.open("rb") as file:
        column_names = re.findall(rb"[a-z]+", file.readline(100))
    return column_names == [name.encode() for name in LABEL_FILE_COLUMNS]
