"""Adjusting the stacking parameters when the counts grow by relatives of earlier rows.

Such rows raise the counts and add little information, so the parameters that suited the smaller counts no longer do.
They cannot refit them either, as their relatives predict them. Instead the parameters move, by least squares, so
that the rows get the scores that they would have if the counts were scaled back.
"""

from dataclasses import replace

import numpy as np

from pusu.model.merging import add_model
from pusu.model.model import Model
from pusu.model.stacking import concatenate_priors
from pusu.training.deduplication import LeaveOneOutSample
from pusu.training.leave_one_out import compute_model_views

_MIN_GROWTH, _MAX_GROWTH = 1.1, 4.0  # of the total weight, since the parameters were last fitted or adjusted
_MIN_ROWS, _MAX_ROWS, _MAX_VIEW_VALUES = 16, 1_000, 1 << 23
_RIDGE = 1e-3  # relative to each view's sum of squares


def preserve_scores(model: Model, rows: LeaveOneOutSample) -> None:
    """`rows` have been counted. This copies the counts, so it waits until they have grown enough."""
    if (stacking := model.stacking) is None or rows.batch.size < _MIN_ROWS:
        return
    growth = model.total_weight / max(stacking.fitted_weight, model.total_weight / _MAX_GROWTH)
    if growth < _MIN_GROWTH:
        return
    affordable_rows = _MAX_VIEW_VALUES // (len(stacking.weights) * len(model.classes))
    rows = rows.take_first(min(_MAX_ROWS, max(_MIN_ROWS, affordable_rows)))
    batch, class_indices, weights = rows.batch, rows.class_indices, rows.batch.get_weights()
    scaled = replace(model.create_empty(model.target), fingerprints=None)
    add_model(scaled, model, 1 / growth)
    scaled_views = compute_model_views(scaled, batch, class_indices, weights * (1 / growth), 1)
    expected = np.tensordot(stacking.weights, scaled_views, 1)
    model.stacking = replace(stacking, fitted_weight=model.total_weight)
    _match_scores(model, compute_model_views(model, batch, class_indices, weights, 1), expected)


def _match_scores(model: Model, views: np.ndarray, expected: np.ndarray) -> None:
    """All weights are scaled together, and those that have no bound are then fitted separately."""
    stacking, priors = model.stacking, model.get_weight_priors()
    assert stacking is not None
    mean_views = views.mean(1, dtype=np.float64)
    inputs, targets = _center(views).reshape(len(views), -1), _center(expected).ravel()
    scores = stacking.weights.astype(np.float32) @ inputs
    weights = stacking.weights * np.clip((scores @ targets + 1e-9) / (scores @ scores + 1e-9), 0.5, 2)
    prior = concatenate_priors(priors, len(stacking.gradient))
    free = np.flatnonzero(np.isinf(prior.lower_bounds[: len(weights)]))
    products = (inputs[free] @ inputs[free].T).astype(np.float64)
    products += np.diag(_RIDGE * products.diagonal() + 1e-6)
    weights[free] += np.linalg.solve(products, inputs[free] @ (targets - weights.astype(np.float32) @ inputs))
    offset_changes = expected.mean(0) - weights @ mean_views
    changes = np.concatenate([weights - stacking.weights, offset_changes - offset_changes.mean()])
    model.stacking = stacking.shift_parameters(changes[: len(stacking.gradient)], prior.precision)
    model.invalidate_cache()


def _center(values: np.ndarray) -> np.ndarray:
    """Without the mean of each row, which does not affect probabilities, or of each class, which the offsets fit."""
    values = values - values.mean(-1, keepdims=True)
    return values - values.mean(-2, keepdims=True)
