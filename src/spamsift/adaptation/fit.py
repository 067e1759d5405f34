"""Fit an `NgramAdapter`: a logistic regression on character n-grams, added to the model's margin.

Each n-gram has a shift and a slope. The slope scales the base margin, which reduces the model's
influence on traffic that it misclassifies. A penalty keeps the adapter's output near zero on a
sample of built-in messages (the anchors), which prevents forgetting.
"""

from collections import defaultdict
from functools import cache
from random import Random
from statistics import fmean

import numpy as np
from scipy import optimize, sparse, special

from spamsift.arrays import FloatArray
from spamsift.checkpoint.manifest import DecisionPolicy
from spamsift.data.builtin import load_builtin_messages
from spamsift.data.message import Message, get_spam_mask
from spamsift.inference.adapter import HASH_BITS, NgramAdapter, hash_ngrams
from spamsift.text.near_duplicates import SKETCH_DTYPE, compute_sketches

# Standard deviations of the Gaussian priors on an n-gram's shift (in log-odds) and slope.
PRIOR_STDS = np.array([40, 12])
# Log-odds by which an example should exceed the threshold. A new message shares only some of the
# example's n-grams, so it receives a smaller adjustment.
TARGET_MARGIN = 3
ANCHOR_COUNT = 4000
# Penalty on an anchor's (shift, slope), relative to the L2 penalty on the weights. A positive
# shift has the largest penalty, because it causes false positives.
POSITIVE_DRIFT_PENALTY = (2.0, 0.5)
NEGATIVE_DRIFT_PENALTY = (0.4, 0.5)
# The field names are stored in the adapter file.
EXAMPLE_DTYPE = np.dtype([("fingerprint", "S16"), ("spam", bool), ("sketch", SKETCH_DTYPE)])


def build_feature_matrix(texts: list[str]) -> sparse.csr_array:
    """Return one unit-norm row per text, over the columns that `adjust_margins` sums."""
    ngram_counts, column_indices = map(np.concatenate, zip(*hash_ngrams(texts), strict=True))
    values = np.repeat(ngram_counts**-0.5, ngram_counts)
    row_offsets = np.append(0, ngram_counts.cumsum())
    return sparse.csr_array((values, column_indices, row_offsets), shape=(len(texts), 2**HASH_BITS))


def compute_threshold_log_odds(policy: DecisionPolicy) -> float:
    return float(special.logit(np.clip(policy.threshold, 1e-9, 1 - 1e-9)))


def fit_adapter(
    training_examples: list[Message],
    base_margins: FloatArray,
    policy: DecisionPolicy,
    previous_adapter: NgramAdapter | None = None,
) -> NgramAdapter:
    """`base_margins` exclude any adapter. The fitted weights are added to `previous_adapter`'s."""
    training_examples, base_margins = _merge_examples(training_examples, base_margins)
    texts = [message.text for message in training_examples]
    margins = (
        previous_adapter.adjust_margins(texts, base_margins) if previous_adapter else base_margins
    )
    initial_distances = policy.compute_log_odds(margins) - compute_threshold_log_odds(policy)
    label_signs = np.where(get_spam_mask(training_examples), 1, -1)
    # The change in an example's log-odds per unit of standardized (shift, slope).
    output_scales = PRIOR_STDS * np.stack(
        [np.ones(len(texts)), policy.scale * base_margins], axis=1
    )
    features = build_feature_matrix(texts)
    active_columns = np.unique(features.indices)
    features = features[:, active_columns]
    anchor_features = _build_anchor_features()[:, active_columns].astype(np.float32)

    def compute_loss_and_gradient(parameters: FloatArray) -> tuple[float, FloatArray]:
        weights = parameters.reshape(-1, 2)
        distances = initial_distances + (output_scales * (features @ weights)).sum(axis=1)
        excess_margins = label_signs * distances - TARGET_MARGIN
        drift = anchor_features @ weights
        drift_gradient = drift * np.where(drift > 0, POSITIVE_DRIFT_PENALTY, NEGATIVE_DRIFT_PENALTY)
        penalty = ((drift_gradient * drift).sum() + parameters @ parameters) / 2
        residuals = output_scales * (label_signs * special.expit(-excess_margins))[:, None]
        gradient = weights + anchor_features.T @ drift_gradient - features.T @ residuals
        return np.logaddexp(0, -excess_margins).sum() + penalty, gradient.ravel()

    result = optimize.minimize(
        compute_loss_and_gradient,
        np.zeros(2 * len(active_columns)),
        method="L-BFGS-B",
        jac=True,
        options={"ftol": 1e-5, "maxcor": 5},
    )
    weights = np.zeros((2**HASH_BITS, 2), np.float32)
    if previous_adapter:
        weights[:] = previous_adapter.weights
    weights[active_columns] += result.x.reshape(-1, 2) * PRIOR_STDS / [policy.scale, 1]

    examples = np.empty(len(training_examples), EXAMPLE_DTYPE)
    examples["fingerprint"] = [message.fingerprint for message in training_examples]
    examples["spam"] = label_signs > 0
    examples["sketch"] = compute_sketches([message.canonical_text for message in training_examples])
    if previous_adapter:
        is_replaced = np.isin(previous_adapter.examples["fingerprint"], examples["fingerprint"])
        examples = np.concatenate([previous_adapter.examples[~is_replaced], examples])
    return NgramAdapter(weights, examples, policy.threshold)


def _merge_examples(
    messages: list[Message], base_margins: FloatArray
) -> tuple[list[Message], FloatArray]:
    """Keep one message per fingerprint and label, with the mean margin of its fingerprint.

    With separate margins, the slope would separate opposite labels by amplifying noise.
    """
    margins_by_fingerprint = defaultdict(list)
    for message, margin in zip(messages, np.nan_to_num(base_margins, neginf=0), strict=True):
        margins_by_fingerprint[message.fingerprint].append(margin)
    examples = list({(row.fingerprint, row.is_spam): row for row in messages}.values())
    return examples, np.array([fmean(margins_by_fingerprint[row.fingerprint]) for row in examples])


@cache
def _build_anchor_features() -> sparse.csr_array:
    anchors = Random(0).sample(load_builtin_messages(), ANCHOR_COUNT)
    return build_feature_matrix([message.text for message in anchors])
