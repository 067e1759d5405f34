"""Evaluate labeled messages through `Classifier`, so that the metrics describe the ONNX export."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from spamsift.arrays import BoolArray, FloatArray
from spamsift.checkpoint.manifest import SourceRole
from spamsift.data.builtin import NOTICE_KINDS, load_builtin_messages
from spamsift.data.dataset import Dataset, exclude_adapted_messages
from spamsift.data.message import BUILTIN_SOURCE, Message, get_spam_mask, prefer_real_messages
from spamsift.data.provenance import SeenIndex
from spamsift.data.sources import (
    BIASED_SAMPLE_WARNING,
    disambiguate_names,
    find_label_file_names,
    find_source_record,
    load_recorded_source,
    load_source,
    merge_messages,
)
from spamsift.data.splits import Split
from spamsift.errors import SpamsiftError
from spamsift.evaluation.metrics import ClassificationMetrics, compute_metrics
from spamsift.inference.classifier import Classifier
from spamsift.inference.decision import Verdict, predict_kinds
from spamsift.labels import Action, Kind, Label
from spamsift.readers.records import ReaderOptions

logger = logging.getLogger(__name__)

NOTICE_SAMPLE_SIZE = 300
INCLUDE_SEEN_WARNING = (
    "--include-seen also scores any rows that the model was trained or validated on, so these "
    "metrics can be better than on new messages"
)


@dataclass(frozen=True)
class EvaluationResult:
    classifier: Classifier
    messages: list[Message]
    log_odds: FloatArray
    verdicts: list[Verdict]
    kinds: list[str]  # the annotated kind, else the most probable kind of the true label
    excluded_count: int = 0  # rows excluded because the model was trained or validated on them
    # The excluded rows that are not in a source of the model, such as its templates in new traffic.
    repeated_messages: list[Message] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # reasons why the metrics are biased

    @property
    def threshold(self) -> float:
        return self.classifier.policy.threshold

    @property
    def is_spam(self) -> BoolArray:
        return get_spam_mask(self.messages)

    @property
    def metrics(self) -> ClassificationMetrics:
        return compute_metrics(self.log_odds, self.is_spam, self.threshold)

    @cached_property
    def notice_result(self) -> EvaluationResult | None:
        """The result on built-in codes and notices, or None if there are none to evaluate.

        A model can be accurate on its own test split, yet classify every login code as spam. If it
        was not trained on the built-in corpus, this evaluates a sample of that corpus.
        """
        if any(source.name == BUILTIN_SOURCE for source in self.classifier.manifest.sources):
            result = self.filter_messages(lambda message: message.kind in NOTICE_KINDS)
            return result if result.messages else None
        notices = [message for message in load_builtin_messages() if message.kind in NOTICE_KINDS]
        return evaluate_messages(self.classifier, notices[:: len(notices) // NOTICE_SAMPLE_SIZE])

    def filter_messages(self, predicate: Callable[[Message], bool]) -> EvaluationResult:
        indices = [index for index, message in enumerate(self.messages) if predicate(message)]
        return EvaluationResult(
            self.classifier,
            [self.messages[index] for index in indices],
            self.log_odds[indices],
            [self.verdicts[index] for index in indices],
            [self.kinds[index] for index in indices],
        )

    def add_messages(self, messages: list[Message]) -> EvaluationResult:
        """Evaluate `messages` too, and return the result on the rows of both."""
        added_result = evaluate_messages(self.classifier, messages)
        return EvaluationResult(
            self.classifier,
            self.messages + messages,
            np.concatenate([self.log_odds, added_result.log_odds]),
            self.verdicts + added_result.verdicts,
            self.kinds + added_result.kinds,
        )

    def select_primary_rows(self) -> EvaluationResult:
        """Return the real rows if there are any, else the model-written ones."""
        has_real_messages = prefer_real_messages(self.messages)[0].is_real
        return self.filter_messages(lambda message: message.is_real == has_real_messages)

    def compute_metrics_by_source(self) -> dict[str, ClassificationMetrics]:
        def compute_source_metrics(name: str) -> ClassificationMetrics:
            return self.filter_messages(lambda message: message.source == name).metrics

        source_names = dict.fromkeys(message.source for message in self.messages)
        return {name: compute_source_metrics(name) for name in source_names}

    def count_verdicts(self, field_name: str, values: Iterable[str]) -> dict[str, dict[str, int]]:
        """Count the verdicts by true label, then by each of `values` in the field `field_name`."""
        counts = Counter(
            (message.label, getattr(verdict, field_name))
            for message, verdict in zip(self.messages, self.verdicts, strict=True)
        )
        keys = [str(value) for value in values]
        return {label.value: {key: counts[label, key] for key in keys} for label in Label}

    def compute_fpr_by_kind(self) -> dict[str, dict[str, float]]:
        """Return the row count and the false-positive rate of each kind of ham."""
        is_predicted_spam = np.array([verdict.label == Label.SPAM for verdict in self.verdicts])
        kinds, is_ham = np.array(self.kinds, str), ~self.is_spam
        errors_by_kind = {
            kind.value: is_predicted_spam[(kinds == kind.value) & is_ham] for kind in Kind
        }
        return {
            kind: {"rows": len(errors), "false_alarm_rate": float(errors.mean())}
            for kind, errors in errors_by_kind.items()
            if len(errors)
        }

    def to_json(self) -> dict[str, Any]:
        primary_result = self.select_primary_rows()
        metrics_by_source = self.compute_metrics_by_source()
        return {
            "model": self.classifier.name,
            **primary_result.metrics.to_json(),
            "seen": self.excluded_count,
            "threshold": self.threshold,
            "by_source": {name: metrics.to_json() for name, metrics in metrics_by_source.items()},
            "actions": primary_result.count_verdicts("action", Action),
            "kinds": primary_result.count_verdicts("kind", Kind) if self.verdicts[0].kind else None,
            "by_kind": primary_result.compute_fpr_by_kind(),
        }


def evaluate_messages(classifier: Classifier, messages: list[Message]) -> EvaluationResult:
    texts = [message.text for message in messages]
    output = classifier.run_model(texts)
    predicted_kinds = predict_kinds(
        output.logits, get_spam_mask(messages), classifier.manifest.classes
    )
    return EvaluationResult(
        classifier=classifier,
        messages=messages,
        log_odds=classifier.policy.compute_log_odds(output.margins),
        verdicts=classifier.build_verdicts(texts, output),
        kinds=[
            message.kind or predicted_kind or message.label
            for message, predicted_kind in zip(messages, predicted_kinds, strict=True)
        ],
    )


def evaluate_sources(
    classifier: Classifier,
    locations: list[str],
    reader_options: ReaderOptions,
    include_seen: bool = False,
    baseline: Classifier | None = None,
) -> EvaluationResult:
    """Evaluate `locations`, or the checkpoint's sources if that is empty.

    Unless `include_seen` is set, this uses only the test split of the checkpoint's sources, and
    also excludes the rows that `baseline` has seen, so that the two models are comparable.
    """
    recorded_sources, new_sources, validation_messages = [], [], []
    warnings = [INCLUDE_SEEN_WARNING] if include_seen else []
    for location in locations:
        record = find_source_record(location, classifier.manifest.sources)
        if record is None:
            new_sources.append(load_source(location, reader_options))
        elif record.role == SourceRole.VALIDATION:
            warnings.append(
                f"{record.name} selected this model's epoch and threshold, so metrics are biased"
            )
            validation_messages += load_recorded_source(record, location, reader_options).messages
        else:
            recorded_sources.append(load_recorded_source(record, location, reader_options))
    dataset = Dataset.from_checkpoint(classifier.directory, recorded_sources if locations else None)
    new_messages = merge_messages(disambiguate_names(new_sources))
    if include_seen:
        messages = dataset.merged_messages + validation_messages + new_messages
        excluded_count = 0
    else:
        messages, excluded_count = _exclude_seen_messages(
            classifier, baseline, dataset, validation_messages, new_messages
        )
    sources = dataset.sources + new_sources
    if not messages:
        source_names = ", ".join(source.name for source in sources)
        models_description = f"both it and {baseline.name}" if baseline else "it"
        raise SpamsiftError(
            f"{source_names} has no row left to evaluate: none is in this model's test split or "
            f"unseen by {models_description}; pass other --data, or add --include-seen"
        )
    for name in find_label_file_names(sources, messages):
        warnings.append(f"{name} {BIASED_SAMPLE_WARNING}")
    for warning in warnings:
        logger.warning(warning)
    included_messages = set(messages)
    return replace(
        evaluate_messages(classifier, messages),
        excluded_count=excluded_count,
        repeated_messages=[message for message in new_messages if message not in included_messages],
        warnings=warnings,
    )


def _exclude_seen_messages(
    classifier: Classifier,
    baseline: Classifier | None,
    dataset: Dataset,
    validation_messages: list[Message],
    new_messages: list[Message],
) -> tuple[list[Message], int]:
    """Return the messages to evaluate, and the count of those excluded as seen."""
    messages = list(dataset.test)
    if baseline is None:  # in a comparison, validation rows would favor `classifier`
        held_out_messages = [
            message
            for message in validation_messages
            if dataset.assignment.get(message.fingerprint) != Split.TRAIN
        ]
        messages += exclude_adapted_messages(held_out_messages, classifier.adapter)
    messages += SeenIndex.from_checkpoint(classifier.directory).filter_unseen(new_messages)
    if baseline:
        messages = SeenIndex.from_checkpoint(baseline.directory).filter_unseen(messages)
    # Exact duplicates within the test split are merged, and do not count as excluded.
    total_count = len(dataset.get_split(Split.TEST)) + len(validation_messages) + len(new_messages)
    total_count += sum(
        dataset.assignment.get(message.fingerprint) != Split.TEST
        for message in dataset.merged_messages
    )
    return messages, total_count - len(messages)
