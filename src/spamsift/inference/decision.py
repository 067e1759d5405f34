"""Convert logits to margins, probabilities, labels, kinds and actions."""

from typing import NamedTuple

import numpy as np

from spamsift.arrays import BoolArray, FloatArray, compute_probabilities
from spamsift.checkpoint.manifest import DecisionPolicy
from spamsift.labels import BINARY_CLASSES, Action, ClassMap, Label


# Public results contain plain `str` values, not enum members, so that any library serializes them.
class Prediction(NamedTuple):
    label: str  # "ham" or "spam"
    spam_probability: float


class Verdict(NamedTuple):
    label: str
    spam_probability: float
    kind: str | None  # a kind of `label`; None if the checkpoint has only two classes
    action: str  # "allow", "review" or "block"
    rule: str | None = None  # the name of the matching rule, if any; `kind` is then None


class ModelOutput(NamedTuple):
    """The output for each text, taken from its window with the highest margin."""

    margins: FloatArray  # uncalibrated; -inf for a blank text
    logits: FloatArray  # (texts, classes)


class Scores(NamedTuple):
    log_odds: FloatArray  # calibrated
    probabilities: FloatArray
    is_spam: BoolArray

    @property
    def labels(self) -> list[str]:
        labels: list[str] = np.where(self.is_spam, Label.SPAM.value, Label.HAM.value).tolist()
        return labels


def compute_margins(logits: FloatArray, classes: ClassMap) -> FloatArray:
    """Return the log-sum-exp of the spam classes' logits minus that of the ham classes' logits."""
    spam_mask = classes.spam_mask
    spam_logits = np.logaddexp.reduce(logits[:, spam_mask], axis=1)
    ham_logits = np.logaddexp.reduce(logits[:, ~spam_mask], axis=1)
    return np.asarray(spam_logits - ham_logits)


def pool_windows(
    window_logits: FloatArray, text_indices: list[int], text_count: int, classes: ClassMap
) -> ModelOutput:
    """Select each text's window with the highest margin. Window i is of text `text_indices[i]`."""
    window_margins, indices = (
        compute_margins(window_logits, classes),
        np.array(text_indices, np.intp),
    )
    margins, logits = np.full(text_count, -np.inf), np.zeros((text_count, len(classes)))
    np.maximum.at(margins, indices, window_margins)
    is_maximum = window_margins == margins[indices]
    logits[indices[is_maximum]] = window_logits[is_maximum]
    return ModelOutput(margins, logits)


def apply_policy(margins: FloatArray, policy: DecisionPolicy) -> Scores:
    """Calibrate `margins`, and apply `policy.threshold`."""
    log_odds = policy.compute_log_odds(margins)
    probabilities = compute_probabilities(log_odds)
    return Scores(log_odds, probabilities, probabilities > policy.threshold)


def find_confident_rows(scores: Scores, policy: DecisionPolicy) -> BoolArray:
    """Return whether each probability is beyond the action threshold of its predicted label."""
    return np.where(
        scores.is_spam,
        scores.probabilities > policy.block_above,
        scores.probabilities < policy.allow_below,
    )


def select_actions(is_spam: BoolArray, is_confident: BoolArray) -> list[str]:
    confident_actions = np.where(is_spam, Action.BLOCK.value, Action.ALLOW.value)
    actions: list[str] = np.where(is_confident, confident_actions, Action.REVIEW.value).tolist()
    return actions


def predict_kinds(logits: FloatArray, is_spam: BoolArray, classes: ClassMap) -> list[str | None]:
    """Return each row's most probable kind among those consistent with `is_spam`."""
    if classes == BINARY_CLASSES:
        return [None] * len(logits)
    matches_label, names = is_spam[:, None] == classes.spam_mask, classes.names
    return [names[index] for index in np.where(matches_label, logits, -np.inf).argmax(axis=1)]
