"""Classify the rows of a table, for both the `classify` command and the Dask job."""

from collections.abc import Collection
from typing import NamedTuple

from spamsift.inference.attribution import Word
from spamsift.inference.classifier import Classifier
from spamsift.inference.decision import Verdict
from spamsift.readers.records import Row
from spamsift.text.tokenizer import get_length_error


class RowResult(NamedTuple):
    row: Row
    verdict: Verdict | None  # None if and only if `error` is set
    error: str | None
    explanation: list[Word] | None


def classify_rows(
    classifier: Classifier, rows: list[Row], *, explain: bool = False
) -> list[RowResult]:
    """Return one result per row. A row that exceeds the length limit gets an error."""
    errors = [get_length_error(row.text) for row in rows]
    texts = ["" if error else row.text for row, error in zip(rows, errors, strict=True)]
    verdicts = classifier.examine_many(texts, [row.sender for row in rows])
    return [
        RowResult(row, None, error, None)
        if error
        else RowResult(row, verdict, None, classifier.explain(row.text) if explain else None)
        for row, error, verdict in zip(rows, errors, verdicts, strict=True)
    ]


def rename_conflicting_columns(
    column_names: Collection[str], reserved_names: Collection[str]
) -> list[str]:
    """Prefix each name that is in `reserved_names` with `input_`, repeatedly until it is unique."""
    output_names = []
    for name in column_names:
        if name in reserved_names:
            while name in column_names:
                name = f"input_{name}"
        output_names.append(name)
    return output_names
