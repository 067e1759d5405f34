"""`review --sample`: label a uniform random sample, and measure a checkpoint on it."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from random import Random
from typing import Any

from spamsift.adaptation.derive import DEFAULT_MAX_FPR, fit_calibration
from spamsift.adaptation.label_file import LABEL_FILE_OPTIONS, LabelFile, LabelRow
from spamsift.adaptation.review_session import (
    Candidate,
    ReviewSession,
    compute_fingerprint,
    format_rate,
)
from spamsift.data.dataset import DatasetSpec
from spamsift.errors import SpamsiftError
from spamsift.evaluation.fpr_limit import compute_min_ham_count
from spamsift.inference.classifier import Classifier
from spamsift.labels import Action, Label
from spamsift.text.tokenizer import get_length_error

MAX_SAMPLE_SIZE = 5000


def draw_sample(texts: Iterable[str]) -> list[tuple[int, str]]:
    """Return (1-based position, text) pairs in random order, so that any prefix is a sample.

    Duplicates are kept, because each occurrence counts towards a rate. The order is the same in
    every session.
    """
    rng = Random(0)
    rows = (row for row in enumerate(texts, 1) if row[1].strip() and not get_length_error(row[1]))
    if sample := heapq.nsmallest(MAX_SAMPLE_SIZE, rows, key=lambda _: rng.random()):
        return sample
    raise SpamsiftError("found 0 messages to select from; pass an --input that has messages")


class SampleSession(ReviewSession):
    """Rates are shown only at the end, so that they influence neither labels nor when to stop."""

    def __init__(self, classifier: Classifier, texts: Iterable[str], label_file: LabelFile) -> None:
        candidates = [
            Candidate((str(position), compute_fingerprint(text)), text, {"row": position})
            for position, text in draw_sample(texts)
        ]
        super().__init__(label_file, candidates)
        self.classifier = classifier
        self.result_sentences: list[str] = []

    def finish(self) -> None:
        rows = self.get_rows()
        ham_texts = [row.text for row in rows if row.label == Label.HAM]
        spam_texts = [row.text for row in rows if row.label == Label.SPAM]
        ham_count, spam_count = len(ham_texts), len(spam_texts)
        ham_verdicts = self.classifier.examine_many(ham_texts)
        spam_verdicts = self.classifier.examine_many(spam_texts)
        ham_actions = Counter(verdict.action for verdict in ham_verdicts)

        def describe_threshold(threshold: float) -> str:
            false_positive_count, true_positive_count = (
                sum(verdict.spam_probability > threshold for verdict in verdicts)
                for verdicts in (ham_verdicts, spam_verdicts)
            )
            return (
                "False positive rate (ham classified as spam): "
                f"{format_rate(false_positive_count, ham_count)}. "
                f"Recall (spam classified as spam): {format_rate(true_positive_count, spam_count)}."
            )

        threshold = self.classifier.policy.threshold
        sentences = [
            f"Genuine messages that {self.classifier.name} would block: "
            f"{format_rate(ham_actions[Action.BLOCK], ham_count)}. "
            f"It would send {ham_actions[Action.REVIEW]:,} others to review.",
            f"The current threshold is {threshold:.4f}. {describe_threshold(threshold)}",
        ]
        path, directory = self.label_file.path, self.classifier.directory
        try:
            spec = DatasetSpec([], str(path), LABEL_FILE_OPTIONS, directory)
            derived = fit_calibration(self.classifier, spec)
        except SpamsiftError as error:
            sentences.append(f"This sample supports no threshold: {error}.")
        else:
            threshold = derived.classifier.policy.threshold
            sentences.append(
                f"The threshold {threshold:.4f}, which calibrate sets, keeps the false positive "
                f"rate within {derived.classifier.manifest.max_fpr:.1%} with one-sided 95% "
                f"confidence. {describe_threshold(threshold)}"
            )
            if seen_count := len(rows) - len(derived.calibration_messages):
                sentences.append(
                    f"That limit excludes {seen_count:,} rows that resemble the model's training "
                    "or validation rows. The other figures include them."
                )
        if skipped_count := sum(answer.row_offset is None for answer in self.answers):
            sentences.append(f"Skipped in this session, and in no figure: {skipped_count:,}.")
        self.result_sentences = sentences

    def _get_row_key(self, row: LabelRow) -> tuple[str, str]:
        return row.record["row"], compute_fingerprint(row.text)

    def _rank_candidates(self) -> Iterator[int]:
        return iter(range(len(self.candidates)))

    def _get_mode_state(self) -> dict[str, Any]:
        max_fpr = self.classifier.manifest.max_fpr or DEFAULT_MAX_FPR
        guidance = (
            "Finish to see the false positive rate. More labels narrow its interval: verifying a "
            f"limit of {100 * max_fpr:.3g}% requires at least "
            f"{compute_min_ham_count(max_fpr):,} ham."
        )
        return {
            "title": "How many genuine messages would it block?",
            "finish_caption": "Finish and measure",
            "summary": self.result_sentences or [guidance],
        }
