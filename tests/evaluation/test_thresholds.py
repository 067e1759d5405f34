import numpy as np
import pytest

from spamsift.data.message import BUILTIN_SOURCE, Message
from spamsift.evaluation.thresholds import fit_decision_policy
from spamsift.labels import KIND_LABELS
from spamsift.training.config import TrainingConfig

CONFIG = TrainingConfig()


def sample_margins(seed, std_by_kind):
    """Return 1,000 messages per kind, and normal margins with mean 5 for spam and -5 for ham."""
    rng, messages, margins = np.random.default_rng(seed), [], []
    for kind, std in std_by_kind.items():
        is_spam = KIND_LABELS[kind] == "spam"
        messages += [Message(kind, is_spam, BUILTIN_SOURCE, kind)] * 1000
        margins += list(rng.normal(5 if is_spam else -5, std, 1000))
    return messages, np.array(margins)


@pytest.mark.parametrize("seed", range(5))
def test_action_thresholds_meet_limits_for_highest_variance_kind(seed):
    std_by_kind = {"personal": 1, "code": 1, "notice": 6, "advert": 1, "scam": 6}
    messages, margins = sample_margins(seed, std_by_kind)
    policy = fit_decision_policy(margins, messages, frozenset(), CONFIG)
    probabilities = policy.compute_probabilities(margins)
    kinds = np.array([message.kind for message in messages])
    block_rate = (probabilities[kinds == "notice"] > policy.block_above).mean()
    allow_rate = (probabilities[kinds == "scam"] < policy.allow_below).mean()
    assert block_rate == pytest.approx(CONFIG.max_ham_block_rate, abs=0.001)
    assert allow_rate == pytest.approx(CONFIG.max_spam_allow_rate, abs=0.001)


def test_action_thresholds_equal_bounds_for_separable_rows():
    messages, margins = sample_margins(0, {"personal": 1, "scam": 1})
    policy = fit_decision_policy(margins, messages, frozenset(), CONFIG)
    assert (policy.allow_below, policy.block_above) == CONFIG.action_threshold_bounds


@pytest.mark.parametrize(
    ("ham_count", "spam_count", "expected_thresholds"),
    [(20, 10, (0, 1)), (1000, 10, (0, None)), (20, 1000, (None, 1))],
)
def test_action_is_disabled_without_enough_rows_to_measure_its_error_rate(
    ham_count, spam_count, expected_thresholds
):
    messages, margins = sample_margins(0, {"personal": 1, "scam": 1})
    rows = slice(1000 - ham_count, 1000 + spam_count)
    policy = fit_decision_policy(margins[rows], messages[rows], frozenset(), CONFIG)
    pairs = zip(expected_thresholds, CONFIG.action_threshold_bounds, strict=True)
    expected = tuple(bound if threshold is None else threshold for threshold, bound in pairs)
    assert (policy.allow_below, policy.block_above) == expected
