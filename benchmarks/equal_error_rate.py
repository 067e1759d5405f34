"""The equal error rate (EER) over several sets of ham and spam, with equal weight for each set."""

import numpy as np

from spamsift.arrays import FloatArray

RESAMPLE_COUNT = 1000


def compute_eer(ham_sets: list[FloatArray], spam_sets: list[FloatArray]) -> float:
    """Return the error rate where the mean false positive and false negative rates are closest."""
    thresholds = np.unique(np.concatenate([*ham_sets, *spam_sets]))

    def compute_fraction_below(score_sets: list[FloatArray]) -> FloatArray:
        fractions = [
            np.searchsorted(np.sort(scores), thresholds, side="right") / len(scores)
            for scores in score_sets
        ]
        return np.mean(fractions, axis=0)

    false_positive_rates = 1 - compute_fraction_below(ham_sets)
    false_negative_rates = compute_fraction_below(spam_sets)
    index = np.abs(false_positive_rates - false_negative_rates).argmin()
    return float(false_positive_rates[index] + false_negative_rates[index]) / 2


def compute_eer_interval(
    ham_sets: list[FloatArray], spam_sets: list[FloatArray]
) -> tuple[float, float]:
    """Return the 95% bootstrap interval, with each set resampled separately."""
    rng = np.random.default_rng(0)

    def resample_sets(score_sets: list[FloatArray]) -> list[FloatArray]:
        return [rng.choice(scores, len(scores)) for scores in score_sets]

    rates = [
        compute_eer(resample_sets(ham_sets), resample_sets(spam_sets))
        for _ in range(RESAMPLE_COUNT)
    ]
    lower, upper = np.quantile(rates, [0.025, 0.975])
    return float(lower), float(upper)
