"""A projected Newton solver for the stacking parameters."""

from typing import NamedTuple, Protocol, Self

import numpy as np

from pusu.features.base import WeightPrior

MAX_STEPS = 50
WARM_START_SIZE = 4_000_000
"""A loss over more view values than this starts from the solution for every fourth row."""


class Loss(Protocol):
    """The data term of the objective. Scores and probabilities are classes × rows unless stated."""

    size: int  # the number of view values
    weights: np.ndarray  # by row
    base_scores: np.ndarray  # rows × classes

    def subsample_rows(self, stride: int) -> Self:
        """Every `stride`-th row, with the same total weight."""

    def compute_row_scores(self, parameters: np.ndarray) -> np.ndarray:
        """Rows × classes."""

    def compute_score_change(self, step: np.ndarray) -> np.ndarray:
        """What a step in the parameters adds to the scores."""

    def compute_value(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss, and the probabilities."""

    def compute_gradient(self, probabilities: np.ndarray) -> np.ndarray: ...

    def compute_hessian(self, probabilities: np.ndarray, is_active: np.ndarray) -> np.ndarray:
        """Over the parameters for which `is_active` is true."""


class Solution(NamedTuple):
    parameters: np.ndarray  # a weight for each view, then an offset for each class if offsets were fitted
    information: np.ndarray  # the Hessian of the loss; a large problem estimates it from a sample of rows
    scores: np.ndarray  # rows × classes


def minimize_loss(loss: Loss, prior: WeightPrior, start: np.ndarray, tolerance: float = 1e-4) -> Solution:
    """Minimize loss + ½ (x − mean)ᵀ precision (x − mean) + l1·x over x ≥ lower_bounds.

    `prior.precision` is a matrix. The search ends when the predicted decrease of a step is under `tolerance` nats
    for each unit of row weight.
    """
    parameters, probabilities = _descend(
        loss, prior, np.maximum(start, prior.lower_bounds, dtype=np.float64), tolerance
    )
    information = loss.compute_hessian(probabilities, np.ones(len(start), bool))
    return Solution(parameters, information, loss.compute_row_scores(parameters))


def _compute_penalty(prior: WeightPrior, x: np.ndarray) -> float:
    return float(0.5 * (x - prior.mean) @ prior.precision @ (x - prior.mean) + prior.l1 @ x)


def _descend(loss: Loss, prior: WeightPrior, x: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    if loss.size > WARM_START_SIZE and len(loss.weights) > 16 * len(x):
        x, _ = _descend(loss.subsample_rows(4), prior, x, 30 * tolerance)
    # An overconfident start saturates the probabilities and has no curvature: 0 is then a better one.
    base_scores, lower_bounds = np.ascontiguousarray(loss.base_scores.T, np.float32), prior.lower_bounds
    starts = []
    for point in (x, np.maximum(lower_bounds, 0.0)):
        scores = base_scores + loss.compute_score_change(point) if point.any() else base_scores
        value, probabilities = loss.compute_value(scores)
        starts.append((value + _compute_penalty(prior, point), point, scores, probabilities))
    value, x, scores, probabilities = min(starts, key=lambda start: start[0])
    min_decrease = tolerance * loss.weights.sum()
    for _ in range(MAX_STEPS):
        gradient = loss.compute_gradient(probabilities) + (prior.precision @ (x - prior.mean) + prior.l1)
        is_active = (x > lower_bounds) | (gradient < 0)
        hessian = loss.compute_hessian(probabilities, is_active) + prior.precision[is_active][:, is_active]
        step = np.zeros(len(x))
        step[is_active] = _solve_bounded_step(hessian, gradient[is_active], (lower_bounds - x)[is_active])
        slope = gradient @ step
        if not slope < 0:
            break
        change = loss.compute_score_change(step)
        # Where probabilities are saturated the Hessian vanishes, and the full step is far too long.
        step_size = min(1.0, 1e3 / max(float(np.abs(change).max(initial=0)), 1e-30))
        for _ in range(20):
            new_scores = scores + np.float32(step_size) * change
            new_value, new_probabilities = loss.compute_value(new_scores)
            new_value += _compute_penalty(prior, x + step_size * step)
            if new_value <= value + 0.1 * step_size * slope:
                break
            # Backtrack to the minimum of the interpolating parabola, within safeguards.
            excess = new_value - value - step_size * slope
            step_size *= min(0.6, max(0.1, -0.5 * step_size * slope / excess))
        else:
            break
        x = x + step_size * step
        x = np.where(x < lower_bounds + 1e-12, lower_bounds, x)
        scores, value, probabilities = new_scores, new_value, new_probabilities
        if -0.5 * slope < min_decrease:
            break
    return x, probabilities


def _solve_bounded_step(hessian: np.ndarray, gradient: np.ndarray, lower_bounds: np.ndarray) -> np.ndarray:
    """The step ≥ lower_bounds that minimizes gradient·step + ½ stepᵀ hessian step.

    Block pivoting: solve for the free parameters, clamp those that cross their bound, and free those whose gradient
    points away from it. That can cycle, so later iterations only clamp.
    """
    # Duplicate views make the Hessian singular, and float32 sums can leave it slightly indefinite.
    hessian = hessian + np.diag(1e-5 * hessian.diagonal() + 1e-9)
    is_clamped = np.zeros(len(gradient), bool)
    for iteration in range(len(gradient) + 10):
        free = np.flatnonzero(~is_clamped)
        step = np.where(is_clamped, lower_bounds, 0)
        step[free] = np.linalg.solve(hessian[free][:, free], -(gradient + hessian @ step)[free])
        next_clamped = (step < lower_bounds) | (is_clamped & ((gradient + hessian @ step > 0) | (iteration >= 8)))
        if (next_clamped == is_clamped).all():
            break
        is_clamped = next_clamped
    if gradient @ step >= 0:
        step = np.maximum(-gradient / hessian.diagonal(), lower_bounds)
    return step
