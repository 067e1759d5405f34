"""Fit adapters on labeled rows in memory, and find wrong labels by cross-validation."""

from collections import Counter
from copy import replace
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from spamsift.adaptation.fit import fit_adapter
from spamsift.arrays import BoolArray, FloatArray, compute_probabilities
from spamsift.data.message import Message, get_spam_mask
from spamsift.errors import SpamsiftError
from spamsift.evaluation.metrics import compute_losses
from spamsift.inference.classifier import Classifier
from spamsift.labels import Label
from spamsift.text.oov import compute_oov_rate

FOLD_COUNT = 5


@dataclass(frozen=True)
class LabelError:
    message: Message
    spam_probability: float  # from an adapter that was fitted without `message`

    def to_json(self) -> dict[str, Any]:
        return {
            "source": self.message.source,
            "row": self.message.line_number or None,
            "label": self.message.label,
            "spam_probability": self.spam_probability,
            "text": self.message.text,
        }


def find_supported_rows(classifier: Classifier, texts: list[str]) -> BoolArray:
    """Return whether each text is within `max_oov_rate`, or may be covered by an adapter."""
    max_oov_rate = classifier.policy.max_oov_rate
    if max_oov_rate is None or classifier.adapter:
        return np.ones(len(texts), bool)
    oov_rates = np.array([compute_oov_rate(text, classifier.known_words) for text in texts])
    return oov_rates <= max_oov_rate


def compute_prior_margins(classifier: Classifier, texts: list[str]) -> FloatArray:
    """Return the margins for a new adapter to adjust, with 0 for an unsupported text.

    The GPT's margin for such a text is unreliable, and is the slowest to compute, because an
    unknown script takes about one token per byte.
    """
    is_supported, margins = find_supported_rows(classifier, texts), np.zeros(len(texts))
    margins[is_supported] = classifier.run_model(compress(texts, is_supported)).margins
    return margins


def compute_out_of_fold_log_odds(classifier: Classifier, messages: list[Message]) -> FloatArray:
    """Score each message with an adapter that is fitted on the other folds."""
    texts = [message.text for message in messages]
    # The checkpoint's own adapter may have been fitted on these labels.
    margins = compute_prior_margins(classifier.with_adapter(None), texts)
    # Stratify: shuffle within each label, then assign the folds round-robin.
    random_keys = np.random.default_rng(0).random(len(messages))
    fold_indices = np.lexsort([random_keys, get_spam_mask(messages)]).argsort() % FOLD_COUNT
    adjusted_margins = np.empty(len(messages))
    for fold_index in range(FOLD_COUNT):
        is_held_out = fold_indices == fold_index
        examples = list(compress(messages, ~is_held_out))
        adapter = fit_adapter(examples, margins[~is_held_out], classifier.policy)
        held_out_texts = list(compress(texts, is_held_out))
        adjusted_margins[is_held_out] = adapter.adjust_margins(held_out_texts, margins[is_held_out])
    return classifier.policy.compute_log_odds(adjusted_margins)


def find_label_errors(classifier: Classifier, messages: list[Message]) -> list[LabelError]:
    """Return the rows whose out-of-fold prediction differs from their label, highest loss first."""
    label_counts = Counter(message.label for message in messages)
    for label in Label:
        if label_counts[label] < FOLD_COUNT:
            raise SpamsiftError(
                f"--label-errors requires at least {FOLD_COUNT} {label} rows, found "
                f"{label_counts[label]}; add rows with --data"
            )
    # A threshold that limits false positives would bias the list towards spam rows.
    classifier = classifier.with_policy(replace(classifier.policy, threshold=0.5))
    log_odds, is_spam = compute_out_of_fold_log_odds(classifier, messages), get_spam_mask(messages)
    probabilities = compute_probabilities(log_odds)
    return [
        LabelError(messages[index], float(probabilities[index]))
        for index in np.argsort(-compute_losses(log_odds, is_spam), kind="stable")
        if (log_odds[index] > 0) != is_spam[index]
    ]
