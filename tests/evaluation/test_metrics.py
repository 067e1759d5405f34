import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as sklearn_metrics

from spamsift.arrays import compute_probabilities
from spamsift.evaluation.fpr_limit import compute_min_ham_count, select_threshold
from spamsift.evaluation.metrics import (
    compute_binomial_interval,
    compute_loss_interval,
    compute_metrics,
    compute_precision_recall_curve,
)
from spamsift.evaluation.thresholds import fit_logit_scale

SEEDS = st.integers(0, 10**6)


def sample_calibrated_scores(seed, row_count):
    """Return random log-odds, and labels sampled from them."""
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(-1, 3, row_count)
    return log_odds, rng.random(row_count) < compute_probabilities(log_odds)


@given(SEEDS)
def test_metrics_match_scikit_learn_and_are_within_intervals(seed):
    log_odds, is_spam = sample_calibrated_scores(seed, 200)
    metrics, predictions = compute_metrics(log_odds, is_spam, 0.5).to_json(), log_odds > 0
    expected = {
        "loss": sklearn_metrics.log_loss(is_spam, compute_probabilities(log_odds)),
        "accuracy": sklearn_metrics.accuracy_score(is_spam, predictions),
        "precision": sklearn_metrics.precision_score(is_spam, predictions),
        "recall": sklearn_metrics.recall_score(is_spam, predictions),
        "f1": sklearn_metrics.f1_score(is_spam, predictions),
        "mcc": sklearn_metrics.matthews_corrcoef(is_spam, predictions),
        "false_alarm_rate": predictions[~is_spam].mean(),
    }
    for name, value in expected.items():
        assert metrics[name] == pytest.approx(value)
        lower, upper = metrics["intervals"][name]
        assert lower <= value <= upper


def test_undefined_metrics_are_none():
    metrics = compute_metrics(np.array([-2, -np.inf]), np.array([False, False]), 0.5)
    assert (metrics.precision, metrics.recall, metrics.f1, metrics.mcc) == (None,) * 4
    assert (metrics.accuracy, metrics.false_positive_rate) == (1, 0)


def test_binomial_interval_matches_scipy():
    assert compute_binomial_interval(3, 40) == pytest.approx(stats.binomtest(3, 40).proportion_ci())


@pytest.mark.parametrize("row_count", [100, 518, 5000])
@pytest.mark.parametrize(("error_rate", "error_margin"), [(0.002, 7), (0.01, 5), (0.05, 2)])
def test_loss_interval_covers_population_mean(row_count, error_rate, error_margin):
    rng = np.random.default_rng(0)
    margins = np.where(rng.random(10**6) < error_rate, -error_margin, 6) + rng.normal(0, 2, 10**6)
    losses = np.logaddexp(0, -margins)
    intervals = [compute_loss_interval(rng.choice(losses, row_count)) for _ in range(1000)]
    lower, upper = np.transpose(intervals)
    assert np.mean((lower <= losses.mean()) & (losses.mean() <= upper)) >= 0.94
    assert row_count < 5000 or np.median(upper / lower) < 3


def test_logit_scale_corrects_overconfidence():
    log_odds, is_spam = sample_calibrated_scores(0, 20_000)
    assert fit_logit_scale(2 * log_odds, is_spam) == pytest.approx(0.5, abs=0.03)


@given(SEEDS, st.floats(0.01, 0.2))
def test_threshold_maximizes_recall_within_fpr_limit(seed, max_fpr):
    log_odds, is_spam = sample_calibrated_scores(seed, 1000)
    probabilities = compute_probabilities(log_odds)

    def compute_fpr_upper_bound(threshold):
        false_positive_count = (probabilities[~is_spam] > threshold).sum()
        result = stats.binomtest(false_positive_count, (~is_spam).sum(), alternative="less")
        return result.proportion_ci().high

    threshold = select_threshold(probabilities, is_spam, max_fpr)
    assert compute_fpr_upper_bound(threshold) <= max_fpr
    false_negative_probabilities = probabilities[is_spam & (probabilities <= threshold)]
    assert compute_fpr_upper_bound(false_negative_probabilities.max() - 1e-12) > max_fpr


def test_one_percent_fpr_requires_299_ham_rows():
    assert compute_min_ham_count(0.01) == 299


@given(SEEDS)
def test_precision_recall_curve_matches_scikit_learn(seed):
    log_odds, is_spam = sample_calibrated_scores(seed, 200)
    tied_log_odds = log_odds.round()
    expected = sklearn_metrics.precision_recall_curve(is_spam, tied_log_odds)[:2]
    np.testing.assert_allclose(compute_precision_recall_curve(tied_log_odds, is_spam), expected)
