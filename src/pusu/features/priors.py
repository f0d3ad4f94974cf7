"""A prior for stacking weights whose defaults were fitted across many data sets."""

import numpy as np

_SCALE_DEVIATION = 0.15


def compute_scale_precision(
    mean: np.ndarray, max_variance: float, prior_rows: float, total_weight: float
) -> np.ndarray:
    """A small sample cannot improve the ratios between the weights in `mean`, but can determine their scale.

    Each weight's own variance is half of `max_variance` at a `total_weight` of `prior_rows`.
    """
    variance = max_variance / (1 + prior_rows / max(total_weight, 1))
    return np.linalg.inv(variance * np.eye(len(mean)) + _SCALE_DEVIATION**2 * np.outer(mean, mean))
