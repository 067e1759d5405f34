"""Classification metrics, their 95% confidence intervals, and curves for the report."""

from typing import Any

import msgspec
import numpy as np
from scipy import special

from spamsift.arrays import BoolArray, FloatArray, compute_probabilities

type Interval = tuple[float, float]

MAX_ABS_LOGIT = 30.0  # replaces the -inf log-odds of a blank text, to keep the mean loss finite
CONFIDENT_ERROR_LOSS = 8.0  # the loss when the true label has a probability of 1/3,000
POSTERIOR_SAMPLE_COUNT = 4000


class ClassificationMetrics(msgspec.Struct, frozen=True):
    """Spam is the positive class. A metric with a zero denominator is None."""

    row_count: int = msgspec.field(name="rows")
    loss: float
    accuracy: float
    precision: float | None
    recall: float | None
    f1: float | None
    mcc: float | None
    false_positive_rate: float | None = msgspec.field(name="false_alarm_rate")
    calibration_error: float
    confusion: dict[str, int]
    intervals: dict[str, Interval | None]  # by the metric's JSON key

    def to_json(self) -> dict[str, Any]:
        content: dict[str, Any] = msgspec.to_builtins(self)
        return content


def compute_metrics(
    log_odds: FloatArray, is_spam: BoolArray, threshold: float
) -> ClassificationMetrics:
    probabilities = compute_probabilities(log_odds)
    is_predicted_spam = probabilities > threshold
    confusion = {
        "tp": int((is_predicted_spam & is_spam).sum()),
        "fp": int((is_predicted_spam & ~is_spam).sum()),
        "fn": int((~is_predicted_spam & is_spam).sum()),
        "tn": int((~is_predicted_spam & ~is_spam).sum()),
    }
    tp, fp, fn, tn = counts = list(confusion.values())
    row_count = len(is_spam)
    losses = compute_losses(log_odds, is_spam)
    ratios = {
        "accuracy": (tp + tn, row_count),
        "precision": (tp, tp + fp),
        "recall": (tp, tp + fn),
        "false_alarm_rate": (fp, fp + tn),
    }
    values = {name: count / total if total else None for name, (count, total) in ratios.items()}
    intervals = {name: compute_binomial_interval(*ratio) for name, ratio in ratios.items()}
    intervals["loss"] = compute_loss_interval(losses)
    # F1 and MCC have no exact interval, so sample confusion matrices from the Jeffreys posterior.
    matrices = np.random.default_rng(0).dirichlet(np.add(counts, 0.5), POSTERIOR_SAMPLE_COUNT)
    samples = _compute_f1_and_mcc(matrices.T)
    for name, value in _compute_f1_and_mcc(np.array(counts, float)).items():
        values[name], intervals[name] = None, None
        if not np.isnan(value):
            lower, upper = np.quantile(samples[name], [0.025, 0.975])
            values[name] = float(value)
            intervals[name] = min(float(lower), float(value)), max(float(upper), float(value))
    total_calibration_error = sum(
        count * abs(mean_probability - spam_fraction)
        for count, mean_probability, spam_fraction in compute_calibration_bins(
            probabilities, is_spam
        )
    )
    return ClassificationMetrics(
        row_count=row_count,
        loss=float(losses.mean()),
        accuracy=(tp + tn) / row_count,
        precision=values["precision"],
        recall=values["recall"],
        f1=values["f1"],
        mcc=values["mcc"],
        false_positive_rate=values["false_alarm_rate"],
        calibration_error=total_calibration_error / row_count,
        confusion=confusion,
        intervals=intervals,
    )


def compute_losses(log_odds: FloatArray, is_spam: BoolArray) -> FloatArray:
    """Return the binary cross-entropy of each row."""
    log_odds = np.nan_to_num(log_odds, neginf=-MAX_ABS_LOGIT)
    return np.logaddexp(0, np.where(is_spam, -log_odds, log_odds))


def compute_binomial_interval(count: int, total: int) -> Interval | None:
    """Return the exact (Clopper-Pearson) interval of `count / total`."""
    if total == 0:
        return None
    lower = special.betaincinv(count, total - count + 1, 0.025) if count else 0
    upper = special.betaincinv(count + 1, total - count, 0.975) if count < total else 1
    return float(lower), float(upper)


def compute_loss_interval(losses: FloatArray) -> Interval:
    """Return an interval for the mean of `losses`, based on the Fay-Feuer gamma interval.

    Rare confident errors dominate the loss, and a sample without them underestimates both the mean
    and the variance. The upper bound therefore assumes one more such error than was observed.
    """

    def compute_gamma_quantile(values: FloatArray, level: float) -> float:
        mean, variance = values.mean(), values.var() / len(values)
        if variance == 0:
            return float(mean)
        return float(special.gammaincinv(mean**2 / variance, level) * variance / mean)

    max_loss = max(CONFIDENT_ERROR_LOSS, losses.max())
    return (
        compute_gamma_quantile(np.append(losses, 0), 0.025),
        compute_gamma_quantile(np.append(losses, max_loss), 0.975),
    )


def compute_calibration_bins(
    probabilities: FloatArray, is_spam: BoolArray
) -> list[tuple[int, float, float]]:
    """Return (row count, mean probability, spam fraction) for each nonempty bin of width 0.1."""
    bin_indices = np.minimum((probabilities * 10).astype(int), 9)
    masks = [bin_indices == index for index in np.unique(bin_indices)]
    return [
        (int(mask.sum()), float(probabilities[mask].mean()), float(is_spam[mask].mean()))
        for mask in masks
    ]


def compute_precision_recall_curve(
    log_odds: FloatArray, is_spam: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return precision and recall by ascending threshold, ending at precision 1 and recall 0."""
    thresholds = np.unique(log_odds)
    predicted_counts, true_positive_counts = (
        len(values) - np.searchsorted(np.sort(values), thresholds)
        for values in (log_odds, log_odds[is_spam])
    )
    precision = np.append(true_positive_counts / predicted_counts, 1)
    recall = np.append(true_positive_counts / max(int(is_spam.sum()), 1), 0)
    return precision, recall


def compute_mcnemar_p_value(fixed_count: int, broken_count: int) -> float:
    """Return the two-sided p-value of McNemar's exact test, given the discordant row counts."""
    discordant_count = fixed_count + broken_count
    return min(1.0, 2 * float(special.bdtr(min(fixed_count, broken_count), discordant_count, 0.5)))


def _compute_f1_and_mcc(counts: FloatArray) -> dict[str, FloatArray]:
    tp, fp, fn, tn = counts
    with np.errstate(invalid="ignore"):
        mcc_denominator = np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
        return {"f1": 2 * tp / (2 * tp + fp + fn), "mcc": (tp * tn - fp * fn) / mcc_denominator}
