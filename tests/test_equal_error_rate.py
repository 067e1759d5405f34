import numpy as np
import pytest
from equal_error_rate import compute_eer, compute_eer_interval
from scipy.stats import norm


def test_eer_of_two_normal_distributions_matches_theory():
    rng = np.random.default_rng(0)
    ham_sets, spam_sets = [rng.normal(-1, 1, 2000)], [rng.normal(1, 1, 2000)]
    lower, upper = compute_eer_interval(ham_sets, spam_sets)
    assert compute_eer(ham_sets, spam_sets) == pytest.approx(norm.cdf(-1), abs=0.01)
    assert lower < norm.cdf(-1) < upper < lower + 0.03


def test_sets_have_equal_weight_regardless_of_size():
    easy_ham, hard_ham = np.full(1000, -9.0), np.array([-9.0, 5.0])
    assert compute_eer([easy_ham, hard_ham], [np.array([-1.0, 9.0, 9.0, 9.0])]) == 0.25
