"""Type aliases for NumPy arrays, and the logistic function."""

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type BoolArray = NDArray[np.bool_]
type IndexArray = NDArray[np.intp]


def compute_probabilities(log_odds: FloatArray) -> FloatArray:
    """Apply the logistic function without overflow, and without the import time of SciPy."""
    return np.exp(-np.logaddexp(0, -log_odds))
