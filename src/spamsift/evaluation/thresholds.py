"""Fit a `DecisionPolicy` on held-out messages: logit scale, action thresholds and OOV limit."""

import math
from collections.abc import Iterable
from copy import replace
from typing import Literal, Protocol

import numpy as np
from scipy import optimize

from spamsift.arrays import BoolArray, FloatArray, compute_probabilities
from spamsift.checkpoint.manifest import DecisionPolicy
from spamsift.data.message import Message, get_spam_mask, prefer_real_messages
from spamsift.evaluation.fpr_limit import fit_fpr_threshold
from spamsift.evaluation.metrics import compute_losses
from spamsift.text.oov import compute_oov_rate

type QuantileMethod = Literal["linear", "lower", "higher"]

LOG_SCALE_PRIOR_STD = 0.5

# The limits of `recalibrate_policy`. Training takes its own from `PolicyConfig`.
CALIBRATION_THRESHOLD_BOUNDS = (0.2, 0.8)
CALIBRATION_MAX_SPAM_ALLOW_RATE = 0.02
CALIBRATION_MAX_HAM_BLOCK_RATE = 0.005


class PolicyConfig(Protocol):
    """The fields of `TrainingConfig` that `fit_decision_policy` reads."""

    @property
    def action_threshold_bounds(self) -> tuple[float, float]: ...
    @property
    def max_spam_allow_rate(self) -> float: ...
    @property
    def max_ham_block_rate(self) -> float: ...
    @property
    def min_oov_threshold(self) -> float: ...
    @property
    def max_oov_review_rate(self) -> float: ...


def fit_decision_policy(
    margins: FloatArray, messages: list[Message], known_words: frozenset[int], config: PolicyConfig
) -> DecisionPolicy:
    """Fit the policy of a new model, given its `margins` on the validation `messages`."""
    is_spam = get_spam_mask(messages)
    has_real_messages = prefer_real_messages(messages)[0].is_real
    is_primary = np.array([message.is_real == has_real_messages for message in messages])
    # Prefer real rows for the scale, but it can only be fitted on rows of both labels.
    selection = is_primary if len(set(is_spam[is_primary])) == 2 else slice(None)
    has_both_labels = len(set(is_spam)) == 2
    scale = fit_logit_scale(margins[selection], is_spam[selection]) if has_both_labels else 1.0
    probabilities = compute_probabilities(scale * margins)

    # The limits apply to all rows of a label, and to each kind with enough rows to measure them.
    kinds = np.array([message.kind for message in messages])
    masks = [np.ones(len(messages), bool), *(kinds == kind for kind in set(kinds))]
    spam_groups = [probabilities[mask & is_spam] for mask in masks]
    ham_groups = [probabilities[mask & ~is_spam] for mask in masks]
    spam_groups = [group for group in spam_groups if len(group) >= 1 / config.max_spam_allow_rate]
    ham_groups = [group for group in ham_groups if len(group) >= 1 / config.max_ham_block_rate]
    # An action whose error rate cannot be measured is disabled, so its messages go to `review`.
    max_allow_below, min_block_above = config.action_threshold_bounds
    allow_below, block_above = fit_action_thresholds(
        spam_groups,
        ham_groups,
        bounds=(max_allow_below if spam_groups else 0.0, min_block_above if ham_groups else 1.0),
        max_spam_allow_rate=config.max_spam_allow_rate,
        max_ham_block_rate=config.max_ham_block_rate,
        quantile_methods=("linear", "linear"),
    )

    oov_rates = [compute_oov_rate(message.text, known_words) for message in messages]
    oov_quantile = float(np.quantile(oov_rates, 1 - config.max_oov_review_rate))
    return DecisionPolicy(
        scale=scale,
        allow_below=allow_below,
        block_above=block_above,
        max_oov_rate=max(config.min_oov_threshold, oov_quantile),
    )


def recalibrate_policy(
    policy: DecisionPolicy, messages: list[Message], probabilities: FloatArray, max_fpr: float
) -> DecisionPolicy:
    """Refit the spam and action thresholds of `policy` on a random sample of the user's traffic."""
    is_spam = get_spam_mask(messages)
    # With too few rows for its limit, a threshold can only become stricter than in `policy`.
    max_allow_below, min_block_above = CALIBRATION_THRESHOLD_BOUNDS
    if is_spam.sum() < 1 / CALIBRATION_MAX_SPAM_ALLOW_RATE:
        max_allow_below = policy.allow_below
    if (~is_spam).sum() < 1 / CALIBRATION_MAX_HAM_BLOCK_RATE:
        min_block_above = policy.block_above
    allow_below, block_above = fit_action_thresholds(
        [probabilities[is_spam]] if is_spam.any() else [],
        [probabilities[~is_spam]],
        bounds=(max_allow_below, min_block_above),
        max_spam_allow_rate=CALIBRATION_MAX_SPAM_ALLOW_RATE,
        max_ham_block_rate=CALIBRATION_MAX_HAM_BLOCK_RATE,
        quantile_methods=("lower", "higher"),
    )
    threshold = fit_fpr_threshold(messages, probabilities, max_fpr)
    return replace(policy, threshold=threshold, allow_below=allow_below, block_above=block_above)


def fit_action_thresholds(
    spam_groups: Iterable[FloatArray],
    ham_groups: Iterable[FloatArray],
    *,
    bounds: tuple[float, float],
    max_spam_allow_rate: float,
    max_ham_block_rate: float,
    quantile_methods: tuple[QuantileMethod, QuantileMethod],
) -> tuple[float, float]:
    """Return (allow_below, block_above) that meet the rate limits in every group of probabilities.

    `bounds` are the maximum `allow_below` and the minimum `block_above`. `quantile_methods` are the
    `np.quantile` methods for the same two values.
    """
    allow_below, block_above = bounds
    allow_method, block_method = quantile_methods
    for probabilities in spam_groups:
        quantile = np.quantile(probabilities, max_spam_allow_rate, method=allow_method)
        allow_below = min(allow_below, float(quantile))
    for probabilities in ham_groups:
        quantile = np.quantile(probabilities, 1 - max_ham_block_rate, method=block_method)
        block_above = max(block_above, float(quantile))
    return allow_below, block_above


def fit_logit_scale(margins: FloatArray, is_spam: BoolArray) -> float:
    """Fit the scale of `margins`, with a log-normal prior at 1 because errors are rare."""
    is_finite = np.isfinite(margins)
    margins, is_spam = margins[is_finite], is_spam[is_finite]

    def compute_objective(log_scale: float) -> float:
        total_loss = compute_losses(np.exp(log_scale) * margins, is_spam).sum()
        return float(total_loss + (log_scale / LOG_SCALE_PRIOR_STD) ** 2 / 2)

    return math.exp(optimize.minimize_scalar(compute_objective, bounds=(-5, 5)).x)
