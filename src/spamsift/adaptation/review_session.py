"""What both modes of `review` share: answers, undo, and the list of labels.

The label file is the only store of labels. It is read again whenever it changes, so a session also
reflects the rows that another process writes.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from spamsift.adaptation.label_file import LabelFile, LabelRow, build_label_file_message
from spamsift.errors import SpamsiftError
from spamsift.escaping import escape_csv_cell
from spamsift.evaluation.metrics import compute_binomial_interval
from spamsift.labels import Label


class Candidate(NamedTuple):
    key: Hashable  # equal to `_get_row_key` of the row that labels it
    text: str
    fields: dict[str, int]  # the other columns of that row


class Answer(NamedTuple):
    candidate_index: int
    row_offset: int | None  # among the rows with the candidate's key; None if it was skipped


@contextmanager
def lock_label_file(label_file: LabelFile) -> Iterator[None]:
    """Create or validate `label_file`, and exclude other sessions, but not `POST /feedback`."""
    lock = FileLock(label_file.get_sidecar_path("review.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise SpamsiftError(
            f"another spamsift review is using {label_file.path}; finish it, or pass another "
            "--labels"
        ) from error
    try:
        label_file.create()
        yield
    finally:
        lock.release()


@cache
def compute_fingerprint(text: str) -> str:
    return build_label_file_message(text).fingerprint


def format_rate(count: int, total: int) -> str:
    if (interval := compute_binomial_interval(count, total)) is None:
        return "unknown, because the sample has none"
    return (
        f"{count:,} of {total:,} ({count / total:.1%}; 95% interval {interval[0]:.1%} to "
        f"{interval[1]:.1%})"
    )


class ReviewSession(ABC):
    """Not thread-safe: callers must serialize access."""

    def __init__(self, label_file: LabelFile, candidates: list[Candidate]) -> None:
        self.label_file, self.candidates = label_file, candidates
        self.answers: list[Answer] = []
        self.current_index: int | None = None
        self._rows: list[LabelRow] = []
        self._file_version: tuple[int, ...] = ()

    @abstractmethod
    def finish(self) -> None:
        """Produce the result of the session, which `get_state` then describes."""

    @abstractmethod
    def _get_row_key(self, row: LabelRow) -> Hashable: ...

    @abstractmethod
    def _rank_candidates(self) -> Iterator[int]:
        """Yield candidate indices, best first. Answered candidates may be included."""

    @abstractmethod
    def _get_mode_state(self) -> dict[str, Any]:
        """Return `title`, `finish_caption`, `summary` (a list of sentences) and any other keys."""

    def get_rows(self) -> list[LabelRow]:
        status = self.label_file.path.stat()
        version = (status.st_ino, status.st_mtime_ns, status.st_size)
        if version != self._file_version:
            self._rows, self._file_version = self.label_file.read_rows(), version
        return self._rows

    def record_answer(self, candidate_index: int, label: Label | None) -> None:
        """Label the current candidate, or skip it if `label` is None."""
        if candidate_index != self.current_index:
            raise SpamsiftError(
                "this tab was out of date, so that answer was not saved; it now shows the current "
                "message"
            )
        key, text, fields = self.candidates[candidate_index]
        row_offset = None
        if label:
            row_offset = len(self._filter_rows(self.get_rows(), key))
            self.label_file.append_label(text, label, **fields)
        self.answers.append(Answer(candidate_index, row_offset))
        self.current_index = None

    def undo_answer(self, candidate_index: int) -> None:
        """Revert the last answer of this session, which must be for `candidate_index`."""
        if not self.answers or self.answers[-1].candidate_index != candidate_index:
            raise SpamsiftError(
                "this tab was out of date, so nothing was undone; it now shows the current message"
            )
        key, offset = self.candidates[candidate_index].key, self.answers[-1].row_offset
        if offset is not None:
            self.label_file.update_rows(
                lambda rows: self._filter_rows(rows, key)[offset : offset + 1], None
            )
            self._file_version = ()
        self.answers.pop()
        self.current_index = candidate_index

    def change_label(self, text_id: str, label: Label) -> None:
        """Set `label` on every row whose text has `text_id`, from any session."""
        self.label_file.update_rows(
            lambda rows: [row for row in rows if _compute_text_id(row.text) == text_id], label
        )
        self._file_version = ()

    def list_labels(self) -> list[dict[str, str]]:
        """Return every labelled row, newest first."""
        return [
            {"id": _compute_text_id(row.text), "text": _unescape_text(row.text), "label": row.label}
            for row in reversed(self.get_rows())
        ]

    def get_state(self) -> dict[str, Any]:
        """Return the JSON object that the review page renders."""
        rows = self.get_rows()
        if self.current_index is None:
            self.current_index = self._select_next_index()
        message = None
        if self.current_index is not None:
            _, text, fields = self.candidates[self.current_index]
            message = {"id": self.current_index, "text": text, **fields}
        return {
            "message": message,
            "label_path": str(self.label_file.path),
            "ham_count": sum(row.label == Label.HAM for row in rows),
            "spam_count": sum(row.label == Label.SPAM for row in rows),
            "last_answer": self._describe_last_answer(),
            **self._get_mode_state(),
        }

    def _describe_last_answer(self) -> dict[str, object] | None:
        if not self.answers:
            return None
        index, offset = self.answers[-1]
        rows = self._filter_rows(self.get_rows(), self.candidates[index].key)
        is_labeled = offset is not None and offset < len(rows)
        return {"id": index, "label": rows[offset or 0].label if is_labeled else "skip"}

    def _filter_rows(self, rows: list[LabelRow], key: Hashable) -> list[LabelRow]:
        return [row for row in rows if self._get_row_key(row) == key]

    def _get_answered_indices(self) -> set[int]:
        labeled_keys = set(map(self._get_row_key, self.get_rows()))
        return {answer.candidate_index for answer in self.answers} | {
            index
            for index, candidate in enumerate(self.candidates)
            if candidate.key in labeled_keys
        }

    def _select_next_index(self) -> int | None:
        answered_indices = self._get_answered_indices()
        return next(
            (index for index in self._rank_candidates() if index not in answered_indices), None
        )


def _compute_text_id(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _unescape_text(text: str) -> str:
    """Remove the apostrophe that `escape_csv_cell` adds before a formula character."""
    return text[1:] if escape_csv_cell(text[1:]) == text else text
