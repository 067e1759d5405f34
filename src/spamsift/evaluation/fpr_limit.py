"""Fit the spam threshold to a false-positive rate (FPR) limit, with 95% confidence.

The bound applies only to traffic from the same distribution as the calibration messages.
"""

import math
from collections import Counter
from copy import replace
from random import Random

import numpy as np
from scipy import special

from spamsift.arrays import BoolArray, FloatArray
from spamsift.checkpoint.manifest import SourceRole
from spamsift.data.builtin import load_builtin_messages
from spamsift.data.dataset import Dataset
from spamsift.data.message import UCI_SOURCE, Message, get_spam_mask, prefer_real_messages
from spamsift.data.sources import BIASED_SAMPLE_WARNING, find_label_file_names
from spamsift.errors import SpamsiftError
from spamsift.inference.classifier import Classifier

SIGNIFICANCE_LEVEL = 0.05
# Added to the log-odds of ham, to keep near-duplicates of the limiting row below the threshold.
HAM_LOGIT_OFFSET = 0.1


def compute_min_ham_count(max_fpr: float) -> int:
    """Return the ham count at which zero false positives bound the FPR by `max_fpr`."""
    if not 1e-9 <= max_fpr < 1:
        raise SpamsiftError(
            f"--max-false-alarms must be between 1e-9 and 1, found {max_fpr:g}; pass 0.01 for 1%"
        )
    return math.ceil(math.log(SIGNIFICANCE_LEVEL) / math.log1p(-max_fpr))


def compute_min_provable_fpr(ham_count: int) -> float:
    """Return the lowest FPR bound that `ham_count` rows support, rounded up to 0.001."""
    bound = 1 - math.pow(SIGNIFICANCE_LEVEL, 1 / max(ham_count, 1))
    return math.ceil(1000 * bound + 1e-9) / 1000


def get_sample_size_error(dataset: Dataset, messages: list[Message], max_fpr: float) -> str | None:
    """Return an error message if `messages` are too few or too biased for `max_fpr`, else None."""
    min_ham_count = compute_min_ham_count(max_fpr)
    if label_file_names := find_label_file_names(dataset.sources, messages):
        return f"{label_file_names[0]} {BIASED_SAMPLE_WARNING}"
    ham_count = sum(not message.is_spam for message in prefer_real_messages(messages))
    if ham_count >= min_ham_count:
        return None
    return (
        f"--max-false-alarms {max_fpr:.4g} requires at least {min_ham_count:,} ham validation "
        f"rows, found {ham_count:,}; add rows with --val-data or increase --max-false-alarms"
    )


def require_sample_size(dataset: Dataset, messages: list[Message], max_fpr: float) -> None:
    if error_message := get_sample_size_error(dataset, messages, max_fpr):
        raise SpamsiftError(error_message)


def select_calibration_messages(
    dataset: Dataset, messages: list[Message], max_fpr: float
) -> list[Message]:
    """Return the user's rows in `messages` if there are enough, else include built-in ham."""
    if any(source.role == SourceRole.VALIDATION and source.messages for source in dataset.sources):
        # Restore duplicates: each occurrence of a message counts towards the FPR.
        unique_messages = set(messages)
        return [
            message
            for source in dataset.sources
            for message in source.messages
            if message in unique_messages
        ]
    min_ham_count = compute_min_ham_count(max_fpr)
    user_messages = [
        message for message in messages if message.is_real and message.source != UCI_SOURCE
    ]
    if sum(not message.is_spam for message in user_messages) >= min_ham_count:
        return user_messages
    if not all(message.is_real for message in messages):
        return messages
    builtin_ham = [message for message in load_builtin_messages() if not message.is_spam]
    for kind in sorted({message.kind for message in builtin_ham}):
        candidates = [message for message in builtin_ham if message.kind == kind]
        messages = messages + Random(0).sample(candidates, min(len(candidates), min_ham_count))
    return messages


def apply_fpr_limit(classifier: Classifier, messages: list[Message], max_fpr: float) -> Classifier:
    """Return a copy of `classifier` whose threshold meets `max_fpr` on `messages`."""
    probabilities = classifier.compute_probabilities(message.text for message in messages)
    threshold = fit_fpr_threshold(messages, probabilities, max_fpr)
    return classifier.with_policy(replace(classifier.policy, threshold=threshold))


def fit_fpr_threshold(messages: list[Message], probabilities: FloatArray, max_fpr: float) -> float:
    """Return a threshold that meets `max_fpr` for every traffic category in `messages`."""
    is_spam = get_spam_mask(messages)
    categories = np.array([_get_traffic_category(message) for message in messages])
    masks = [is_spam | (categories == category) for category in set(categories[~is_spam])]
    offset_probabilities = special.expit(special.logit(probabilities) + HAM_LOGIT_OFFSET)
    probabilities = np.where(is_spam, probabilities, offset_probabilities)
    return max(select_threshold(probabilities[mask], is_spam[mask], max_fpr) for mask in masks)


def select_threshold(probabilities: FloatArray, is_spam: BoolArray, max_fpr: float) -> float:
    """Maximize recall while the one-sided upper bound on the FPR is at most `max_fpr`."""
    ham_probabilities = np.sort(probabilities[~is_spam])[::-1]
    ham_count = len(ham_probabilities)
    error_counts = np.arange(ham_count)
    upper_bounds = special.betaincinv(
        error_counts + 1, ham_count - error_counts, 1 - SIGNIFICANCE_LEVEL
    )
    max_error_count = (upper_bounds <= max_fpr).sum() - 1
    min_threshold = ham_probabilities[max(max_error_count, 0)]
    # Raise the threshold towards 0.5 as far as recall stays the same.
    true_positive_probabilities = probabilities[is_spam & (probabilities > min_threshold)]
    return float(max(min_threshold, min(0.5, 0.99 * true_positive_probabilities.min(initial=1))))


def format_fpr_bound(messages: list[Message], max_fpr: float, threshold: float) -> str:
    """Describe `threshold` and the traffic categories for which `max_fpr` is verified."""
    ham_counts = Counter(
        _get_traffic_category(message) for message in messages if not message.is_spam
    )
    min_ham_count = compute_min_ham_count(max_fpr)
    verified_categories: list[str] = []
    unverified_categories: list[str] = []
    for category, count in ham_counts.items():
        categories = verified_categories if count >= min_ham_count else unverified_categories
        categories.append(f"{category}, {count:,} ham")
    sentences = [f"To keep false alarms within {max_fpr:.4g}, its threshold is {threshold:.4f}."]
    if verified_categories:
        sentences.append(
            f"That holds, with 95% confidence, for traffic like: {'; '.join(verified_categories)}."
        )
    if unverified_categories:
        sentences.append(
            "These have no false alarms, but too few rows to verify the limit: "
            f"{'; '.join(unverified_categories)}."
        )
    sentences.append("For other traffic, run spamsift calibrate on a random sample of it.")
    return " ".join(sentences)


def _get_traffic_category(message: Message) -> str:
    if not message.is_real:
        return f"built-in {message.kind} messages (model-written)"
    return "uci (SMS of 2011)" if message.source == UCI_SOURCE else "your own messages"
