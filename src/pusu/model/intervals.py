"""Confidence intervals of a proportion."""

from typing import Any

import numpy as np

TWO_SIDED_Z, ONE_SIDED_Z = 1.959964, 1.644854  # normal quantiles for 95%


def compute_wilson_interval(proportion: Any, sample_size: Any, z: float = TWO_SIDED_Z) -> tuple[Any, Any]:
    """The lower and upper bounds: floats from floats, and arrays from arrays."""
    variance = z**2 / sample_size
    center, radius = proportion + variance / 2, np.sqrt(variance * proportion * (1 - proportion) + variance**2 / 4)
    bounds = np.clip(np.array([center - radius, center + radius]) / (1 + variance), 0, 1)
    low, high = bounds.tolist() if bounds.ndim == 1 else bounds
    return low, high
