"""Rows of an update whose labels contradict the model far more often than its estimate allows.

They are counted like any others, but are excluded from the stacking fit: its quadratic has almost no curvature where
the model is nearly always correct, so a few such rows would move the weights arbitrarily far.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from pusu.model.estimate import Estimate
from pusu.model.link import compute_log_losses

_PRIOR_NOISY_ROWS, _PRIOR_CLEAN_ROWS = 0.1, 5.0  # the Beta prior on a batch's noise rate
_ITERATION_COUNT = 30
_MAX_EXCESS_ERROR_RATE = 0.4
"""Above this the whole batch is excluded: its wrong labels are so many that they predict each other."""


class LabelNoise(NamedTuple):
    """Weighted sums over the excluded rows. Unlike the other rows' part in the estimate, they do not decay."""

    weight: float = 0.0
    correct_weight: float = 0.0
    log_loss_sum: float = 0.0

    @classmethod
    def from_rows(cls, true_probabilities: np.ndarray, is_correct: np.ndarray, weights: np.ndarray) -> Self:
        losses = compute_log_losses(true_probabilities)
        return cls(float(weights.sum()), float(weights @ is_correct), float(weights @ losses))

    def add_noise(self, other: Self, factor: float = 1.0) -> Self:
        return type(self)(*(own + factor * added for own, added in zip(self, other, strict=True)))

    def include_in(self, estimate: Estimate | None, total_weight: float) -> Estimate | None:
        """From the estimate on the other rows, that on all rows of a model of `total_weight`."""
        if estimate is None or not self.weight:
            return estimate
        clean_fraction = max(0.0, 1 - self.weight / total_weight)
        return _transform(
            estimate, clean_fraction, self.correct_weight / total_weight, self.log_loss_sum / total_weight
        )

    def exclude_from(self, estimate: Estimate | None, total_weight: float) -> Estimate | None:
        """The inverse of `include_in`."""
        if estimate is None or not self.weight:
            return estimate
        if (clean_weight := total_weight - self.weight) <= 0:
            return None
        shifts = -self.correct_weight / clean_weight, -self.log_loss_sum / clean_weight
        return _transform(estimate, total_weight / clean_weight, *shifts)


def _transform(estimate: Estimate, scale: float, accuracy_shift: float, log_loss_shift: float) -> Estimate:
    accuracy = min(1.0, max(0.0, scale * estimate.accuracy + accuracy_shift))
    return replace(estimate, accuracy=accuracy, log_loss=max(0.0, scale * estimate.log_loss + log_loss_shift))


def compute_noise_fractions(
    true_probabilities: np.ndarray, is_correct: np.ndarray, weights: np.ndarray, class_count: int, estimate: Estimate
) -> np.ndarray:
    """The fraction of each row's weight to exclude.

    A label is modeled as uniformly random with probability ε, which is fitted by expectation-maximization. The
    posteriors are then scaled down so that only errors beyond the rate of `estimate` are excluded; otherwise an
    overconfident model would exclude the rows that could correct it.
    """
    noise_rate, prior_size = 0.5, _PRIOR_NOISY_ROWS + _PRIOR_CLEAN_ROWS
    for _ in range(_ITERATION_COUNT):
        posteriors = noise_rate / (noise_rate + (1 - noise_rate) * class_count * true_probabilities)
        noise_rate = (weights @ posteriors + _PRIOR_NOISY_ROWS) / (weights.sum() + prior_size)
    max_error_rate = 1 - estimate.accuracy + 3 / max(estimate.rows, 1)  # the rule of three
    error_weights = weights * ~is_correct
    excess_errors = error_weights.sum() - max_error_rate * (weights @ (1 - posteriors))
    if excess_errors <= 0:
        return np.zeros(len(weights))
    if excess_errors > _MAX_EXCESS_ERROR_RATE * (weights.sum() + prior_size):
        return np.ones(len(weights))
    return posteriors * min(1.0, excess_errors / (error_weights @ posteriors))
