"""The default mode of `review`: label informative messages, and save an adapted checkpoint.

Every fit runs the code of `train --from` on the label file, so the page describes the checkpoint
that `finish` writes.
"""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from copy import replace
from dataclasses import dataclass
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spamsift.adaptation.active_learning import RANDOM_SAMPLE_SIZE, CandidatePool
from spamsift.adaptation.derive import DerivedCheckpoint, fit_adaptation
from spamsift.adaptation.fit import fit_adapter
from spamsift.adaptation.label_file import LABEL_FILE_OPTIONS, LabelFile, LabelRow
from spamsift.adaptation.review_output import write_review_checkpoint
from spamsift.adaptation.review_session import (
    Candidate,
    ReviewSession,
    compute_fingerprint,
    format_rate,
)
from spamsift.arrays import BoolArray
from spamsift.data.corrections import collect_adapter_examples
from spamsift.data.dataset import DatasetSpec
from spamsift.filesystem import write_atomically
from spamsift.inference.classifier import Classifier
from spamsift.labels import Label

LABELS_PER_ROUND = 10  # the adapter is refitted after each round
RANDOM_SAMPLE_INTERVAL = 4  # every nth message is a random sample, used for the error estimate
QUEUE_LENGTH = 60  # long enough to continue labelling during a refit
# A round is stable if it changes at most this fraction of the minority class's predictions.
MAX_STABLE_CHANGE_FRACTION = 0.03
FIT_THREAD_NAME = "review-fit"

type Labels = list[tuple[str, bool]]  # (fingerprint, is_spam) of each row, in file order


class Snapshot(NamedTuple):
    labels: Labels
    is_spam: BoolArray  # the prediction for each candidate, after a fit to `labels`

    def is_prefix_of(self, labels: Labels) -> bool:
        """False once any of the snapshot's labels has been undone or changed."""
        return labels[: len(self.labels)] == self.labels


class ErrorEstimate(NamedTuple):
    sample_size: int
    base_error_count: int  # without any adapter
    error_count: int


@dataclass(frozen=True)
class FitResult:
    derived: DerivedCheckpoint | None  # None without labels
    snapshot: Snapshot
    round_snapshots: list[Snapshot]  # the boundaries of the rounds, at least one
    candidate_queue: list[int]
    error_estimate: ErrorEstimate | None


class CorrectionSession(ReviewSession):
    """Refits run on a background thread."""

    def __init__(
        self,
        parent: Classifier,
        pool: CandidatePool,
        label_file: LabelFile,
        output_directory: Path,
    ) -> None:
        self.fingerprints = list(map(compute_fingerprint, pool.texts))
        counts = [{"count": count} for count in pool.message_counts.tolist()]
        candidates = map(Candidate, self.fingerprints, pool.texts, counts, strict=True)
        super().__init__(label_file, list(candidates))
        self.parent, self.pool, self.output_directory = parent, pool, output_directory
        self.saved_checkpoint: DerivedCheckpoint | None = None
        self.parent_is_spam = pool.compute_threshold_distances(parent) > 0
        answered_indices = self._get_answered_indices()
        self.sample_indices = [
            index
            for index, is_adapted in enumerate(pool.is_adapted[:RANDOM_SAMPLE_SIZE])
            if index in answered_indices or not is_adapted
        ]
        # A skip leaves no row, but the estimate of a later session must know where the gaps are.
        self.skip_path = label_file.get_sidecar_path("skipped")
        has_skips = answered_indices and self.skip_path.exists()
        self.skipped_fingerprints = self.skip_path.read_text().split() if has_skips else []
        self.executor = ThreadPoolExecutor(1, FIT_THREAD_NAME)
        self.submitted_labels = self._get_labels()
        self.fit_result = self._compute_fit_result([], answered_indices)
        self.fit_future: Future[FitResult] | None = None

    def record_answer(self, candidate_index: int, label: Label | None) -> None:
        if label is None and candidate_index == self.current_index:
            self.skipped_fingerprints.append(self.fingerprints[candidate_index])
            write_atomically(self.skip_path, "\n".join(self.skipped_fingerprints).encode())
        super().record_answer(candidate_index, label)

    def finish(self) -> None:
        snapshots = self.fit_result.round_snapshots
        result = self._compute_fit_result(snapshots, self._get_answered_indices())
        assert result.derived is not None
        self.saved_checkpoint = write_review_checkpoint(result.derived, self.output_directory)
        self.fit_result, self.fit_future = result, None

    def _get_row_key(self, row: LabelRow) -> str:
        return compute_fingerprint(row.text)

    def _get_labels(self) -> Labels:
        return [(self._get_row_key(row), row.label == Label.SPAM) for row in self.get_rows()]

    def _rank_candidates(self) -> Iterator[int]:
        if (len(self.answers) + 1) % RANDOM_SAMPLE_INTERVAL == 0:
            yield from self.sample_indices
        yield from self.fit_result.candidate_queue
        yield from np.flatnonzero(~self.pool.is_adapted).tolist()

    def _get_mode_state(self) -> dict[str, Any]:
        labels = self._get_labels()
        self._update_fit_result(labels)
        result = self.fit_result
        snapshots = [item for item in result.round_snapshots if item.is_prefix_of(labels)]
        rounds = [
            self._compare_predictions(before.is_spam, after.is_spam)
            | {"label_count": len(after.labels)}
            for before, after in pairwise(snapshots)
        ]
        return {
            "title": "What your labels change",
            "finish_caption": "Finish and save",
            "summary": self._describe_fit(labels),
            "is_fitting": self.fit_future is not None,
            "rounds": rounds,
            "has_converged": len(rounds) >= 2 and all(item["is_stable"] for item in rounds[-2:]),
        }

    def _update_fit_result(self, labels: Labels) -> None:
        """Collect a finished fit. Start another after a round, an undo or a changed label."""
        if (future := self.fit_future) and future.done():
            self.fit_future = None
            self.fit_result = future.result()
        if self.fit_future or self.saved_checkpoint or labels == self.submitted_labels:
            return
        new_label_count = len(labels) - len(self.fit_result.round_snapshots[-1].labels)
        if new_label_count >= LABELS_PER_ROUND or not self.fit_result.snapshot.is_prefix_of(labels):
            self.submitted_labels = labels
            self.fit_future = self.executor.submit(
                self._compute_fit_result,
                self.fit_result.round_snapshots,
                self._get_answered_indices(),
            )

    def _compute_fit_result(
        self, round_snapshots: list[Snapshot], answered_indices: set[int]
    ) -> FitResult:
        derived, labels, path = None, [], self.label_file.path.resolve()
        if self.label_file.read_rows():
            spec = DatasetSpec(
                [str(self.label_file.path)], None, LABEL_FILE_OPTIONS, self.parent.directory
            )
            derived = fit_adaptation(self.parent, spec)
            # The file may change during the fit, so record the rows that the fit has read.
            sources = derived.dataset.sources
            source = next(item for item in sources if item.path and item.path.resolve() == path)
            labels = [(message.fingerprint, message.is_spam) for message in source.messages]
        classifier = derived.classifier if derived else self.parent
        distances = self.pool.compute_threshold_distances(classifier)
        snapshot = Snapshot(labels, distances > 0)
        round_snapshots = [item for item in round_snapshots if item.is_prefix_of(labels)]
        if not round_snapshots or len(labels) - len(round_snapshots[-1].labels) >= LABELS_PER_ROUND:
            round_snapshots.append(snapshot)
        return FitResult(
            derived,
            snapshot,
            round_snapshots,
            self.pool.select_candidates(distances, QUEUE_LENGTH, answered_indices),
            self._estimate_error_rate(derived, dict(labels)) if derived else None,
        )

    def _estimate_error_rate(
        self, derived: DerivedCheckpoint, labels: dict[str, bool]
    ) -> ErrorEstimate | None:
        """Count errors on the random sample, using an adapter fitted without that sample.

        Only the answered prefix of the sample is unbiased: a labelled candidate after it was
        selected by active learning.
        """
        answered_fingerprints = {*labels, *self.skipped_fingerprints}
        answered_prefix = takewhile(
            lambda index: self.fingerprints[index] in answered_fingerprints, self.sample_indices
        )
        indices = [index for index in answered_prefix if self.fingerprints[index] in labels]
        if not indices:
            return None
        sample_labels = {
            self.fingerprints[index]: labels[self.fingerprints[index]] for index in indices
        }
        classifier, adapter = derived.classifier, derived.classifier.adapter
        assert adapter is not None
        held_out_adapter = None
        if examples := [
            message
            for message in collect_adapter_examples(derived.dataset)
            if message.fingerprint not in sample_labels
        ]:
            base_margins = classifier.compute_base_margins([message.text for message in examples])
            policy = replace(classifier.policy, threshold=adapter.threshold)
            held_out_adapter = fit_adapter(examples, base_margins, policy)

        def count_errors(classifier: Classifier) -> int:
            texts = [self.pool.texts[index] for index in indices]
            is_spam = classifier.score_margins(texts, self.pool.base_margins[indices]).is_spam
            return int((is_spam != list(sample_labels.values())).sum())

        return ErrorEstimate(
            len(indices),
            count_errors(classifier.with_adapter(None)),
            count_errors(classifier.with_adapter(held_out_adapter)),
        )

    def _compare_predictions(self, was_spam: BoolArray, is_spam: BoolArray) -> dict[str, int]:
        counts = self.pool.message_counts
        minority_count = min(counts[is_spam].sum(), counts[~is_spam].sum())
        changed_count = counts[is_spam != was_spam].sum()
        return {
            "changed_to_spam": int(counts[is_spam & ~was_spam].sum()),
            "changed_to_ham": int(counts[~is_spam & was_spam].sum()),
            "is_stable": bool(changed_count <= MAX_STABLE_CHANGE_FRACTION * minority_count),
        }

    def _describe_fit(self, labels: Labels) -> list[str]:
        snapshot, sentences = self.fit_result.snapshot, []
        if self.saved_checkpoint:
            sentences.append(f"The checkpoint is saved in {self.output_directory}.")
        if snapshot.labels:
            changes = self._compare_predictions(self.parent_is_spam, snapshot.is_spam)
            sentences.append(
                f"Labels in the fit: {len(snapshot.labels):,}. Of "
                f"{self.pool.message_counts.sum():,} verdicts, the model changes "
                f"{changes['changed_to_spam']:,} to spam and {changes['changed_to_ham']:,} to ham, "
                f"compared with {self.parent.name} at the start of this session."
            )
        if estimate := self.fit_result.error_estimate:
            sentences.append(
                "On randomly drawn messages that are held out from the fit, it misclassifies "
                f"{format_rate(estimate.error_count, estimate.sample_size)}. Without any "
                f"corrections, it misclassifies {estimate.base_error_count:,}."
            )
        if not self.saved_checkpoint and (labels != snapshot.labels or not labels):
            sentences.append(
                f"The model is refitted after every {LABELS_PER_ROUND} labels, and to all labels "
                "when you finish."
            )
        return sentences
