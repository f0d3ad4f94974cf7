"""The stacking model: a weight for each view and an offset for each class.

No row is stored. The loss of earlier rows is kept as a quadratic (its gradient and Hessian at the parameters), which
adds across batches and shards as counts do.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from pusu.features.base import State, WeightPrior
from pusu.model.link import Link
from pusu.model.solver import Solution, minimize_loss
from pusu.native.arrays import validate_array

MAX_OFFSET_COUNT = 200
"""With more classes than this there are no offsets, since a Newton step is cubic in their number."""

INFLUENCE_FACTOR = 2
"""A row influences the weights twice: through its own loss, and through its counts in the views of other rows."""

DECAY_EXPONENT = 2.0
"""The estimate and the loss of rows learned at total weight n are scaled by (n / N) ** this at total weight N."""

TABLE_DECAY_EXPONENT = 0.5  # for their loss in a table, whose best weights change little as its counts grow

OFFSET_PRECISION = 10.0
_CHUNK_VALUES = 2**18  # view values that fit in the CPU cache


class LeaveOneOutScores(NamedTuple):
    """The views of rows, each computed with the row's own counts excluded."""

    views: np.ndarray  # float32: views × rows × classes
    class_indices: np.ndarray
    weights: np.ndarray
    is_singleton: np.ndarray  # the row is all of its class, so no parameters can classify it correctly
    excluded_fractions: np.ndarray | float = 1.0  # of each row's weight; the remainder recurs by chance
    fits: dict[str, np.ndarray] | None = None  # goodness of fit of the first rows; None if the rows are synthetic
    class_factors: np.ndarray = np.ones(1)  # by class, or 1 for all: the part of `weights` that undoes stratification
    group_indices: np.ndarray | None = None  # equal for related rows

    def remove_class_factors(self) -> Self:
        factors = np.broadcast_to(self.class_factors, self.views.shape[2])
        return self._replace(weights=self.weights / factors[self.class_indices], class_factors=np.ones(1))


@dataclass
class StackingModel:
    weights: np.ndarray
    offsets: np.ndarray
    gradient: np.ndarray  # over the weights, then the offsets if there are any
    information: np.ndarray
    fitted_weight: float = 0.0  # the model's total weight when the quadratic was last updated
    decay_exponent: float = DECAY_EXPONENT  # of the loss

    @classmethod
    def from_priors(cls, priors: Sequence[WeightPrior], class_count: int) -> Self:
        weights = np.concatenate([np.maximum(prior.mean, prior.lower_bounds) for prior in priors])
        size = len(weights) + _count_offsets(class_count)
        return cls(weights, np.zeros(class_count), np.zeros(size), np.zeros((size, size)))

    @property
    def parameters(self) -> np.ndarray:
        return np.concatenate([self.weights, self.offsets])[: len(self.gradient)]

    @property
    def has_offsets(self) -> bool:
        return len(self.gradient) > len(self.weights)

    def _move_to(self, parameters: np.ndarray) -> Self:
        """The same quadratic, expanded at other parameters."""
        offsets = np.zeros_like(self.offsets)
        offsets[: len(parameters) - len(self.weights)] = parameters[len(self.weights) :]
        gradient = self.gradient + self.information @ (parameters - self.parameters)
        return replace(self, weights=parameters[: len(self.weights)].copy(), offsets=offsets, gradient=gradient)

    def map_classes(self, class_map: np.ndarray, class_count: int, view_order: np.ndarray | None = None) -> Self:
        """A copy in which class c is class_map[c] (−1 drops it), and view v is this model's view_order[v]."""
        view_count, kept_classes = len(self.weights), np.flatnonzero(class_map >= 0)
        old = np.arange(view_count) if view_order is None else view_order
        new, size = np.arange(view_count), view_count + _count_offsets(class_count)
        weights, offsets = self.weights[old], np.zeros(class_count)
        if size > view_count and self.has_offsets:
            old = np.concatenate([old, view_count + kept_classes])
            new = np.concatenate([new, view_count + class_map[kept_classes]])
            offsets[class_map[kept_classes]] = self.offsets[kept_classes]
        gradient, information = np.zeros(size), np.zeros((size, size))
        gradient[new], information[np.ix_(new, new)] = self.gradient[old], self.information[np.ix_(old, old)]
        return replace(self, weights=weights, offsets=offsets, gradient=gradient, information=information)

    def shift_parameters(self, changes: np.ndarray, prior_precision: np.ndarray) -> Self:
        """Move the parameters and the quadratic together, so that the new parameters are still the minimum."""
        return replace(self._move_to(self.parameters + changes), gradient=self.gradient - prior_precision @ changes)

    def shift_offsets(self, changes: np.ndarray) -> Self:
        changes = np.concatenate([np.zeros_like(self.weights), changes])
        return self.shift_parameters(changes, OFFSET_PRECISION * np.eye(len(changes)))

    def scale_loss(self, factor: float) -> Self:
        """As if it had been fitted to this fraction of its rows."""
        scaled = replace(self, gradient=factor * self.gradient, information=factor * self.information)
        return scaled.scale_fitted_weight(factor)

    def scale_fitted_weight(self, factor: float) -> Self:
        """For a model whose total weight changes by `factor` without any decay."""
        return replace(self, fitted_weight=self.fitted_weight * factor)

    def compute_decay(self, total_weight: float, exponent: float = DECAY_EXPONENT) -> float:
        return min(1.0, self.fitted_weight / total_weight) ** exponent

    def _solve(
        self, rows: LeaveOneOutScores, prior: WeightPrior, link: Link, base_scores: np.ndarray
    ) -> tuple[Solution, np.ndarray]:
        """The minimum of the rows' loss, the quadratic and the prior together; and the precision of the last two."""
        start, mean, precision = self.parameters, prior.mean, prior.precision + _regularize(self.information)
        if self.information.any():
            mean = start - np.linalg.solve(precision, prior.precision @ (start - mean) + self.gradient)
        weights = rows.weights * ~rows.is_singleton
        loss = link.create_loss(rows.views, rows.class_indices, weights, base_scores, self.has_offsets)
        return minimize_loss(loss, prior._replace(mean=mean, precision=precision), start), precision

    def fit_rows(
        self,
        rows: LeaveOneOutScores,
        priors: Sequence[WeightPrior],
        link: Link,
        base_scores: np.ndarray,
        total_weight: float,
    ) -> tuple[Self, np.ndarray]:
        """The stacking model for these rows and the earlier ones, and each row's scores without its own influence."""
        is_synthetic = rows.fits is None  # such rows are weighted to replace what decays under DECAY_EXPONENT
        decay = self.compute_decay(total_weight, DECAY_EXPONENT if is_synthetic else self.decay_exponent)
        prior = concatenate_priors(priors, len(self.gradient))
        earlier = replace(
            self, gradient=decay * self.gradient, information=decay * self.information, fitted_weight=total_weight
        )
        solution, precision = earlier._solve(rows, prior, link, base_scores)
        gradient, residuals = self._compute_gradient(rows, solution.scores, link)
        fitted = earlier._move_to(solution.parameters)
        fitted.gradient += gradient
        fitted.information = earlier.information + solution.information

        free = np.flatnonzero(solution.parameters > prior.lower_bounds)
        covariance = np.linalg.inv((precision + _regularize(solution.information))[np.ix_(free, free)])
        corrections = _compute_influence_corrections(rows.views, residuals, free, covariance)
        scores = solution.scores + corrections * np.c_[rows.excluded_fractions]
        if len(base_scores) > 1:
            scores[rows.is_singleton, rows.class_indices[rows.is_singleton]] = -np.inf
        return fitted, scores

    def remove_rows(
        self, rows: LeaveOneOutScores, priors: Sequence[WeightPrior], link: Link, base_scores: np.ndarray
    ) -> Self:
        """One Newton step that removes the rows' gradient. Their curvature is kept, so the step is conservative."""
        scores = base_scores + self.offsets + np.tensordot(self.weights.astype(np.float32), rows.views, 1)
        gradient = self.gradient - self._compute_gradient(rows, scores, link)[0]
        return replace(self, gradient=gradient)._minimize_quadratic(priors, link)

    def _compute_gradient(
        self, rows: LeaveOneOutScores, scores: np.ndarray, link: Link
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of the rows' loss at `scores`, and their weighted residuals (rows × classes)."""
        residuals = link.compute_probabilities(np.array(scores, np.float64, order="C")).astype(np.float32)
        residuals[np.arange(len(residuals)), rows.class_indices] -= 1
        residuals *= (rows.weights * ~rows.is_singleton)[:, None]
        gradient = rows.views.reshape(len(self.weights), -1) @ residuals.ravel()
        return np.concatenate([gradient, residuals.sum(0)])[: len(self.gradient)], residuals

    def _minimize_quadratic(self, priors: Sequence[WeightPrior], link: Link) -> Self:
        views = np.zeros((len(self.weights), 0, len(self.offsets)), np.float32)
        no_rows = LeaveOneOutScores(views, np.zeros(0, np.int32), np.zeros(0), np.zeros(0, bool))
        prior = concatenate_priors(priors, len(self.gradient))
        return self._move_to(self._solve(no_rows, prior, link, np.zeros(len(self.offsets)))[0].parameters)

    @classmethod
    def merge_models(
        cls, models: Sequence[Self], total_weights: np.ndarray, priors: Sequence[WeightPrior], link: Link
    ) -> Self:
        """The minimum of the summed quadratics and the prior. The models have the same views and classes.

        The mean of their parameters would be wrong: the prior has shrunk each of them, and must count only once.
        """
        shares = total_weights * [model.information.any() for model in models]
        parameters = np.average([model.parameters for model in models], 0, shares if shares.any() else None)
        moved = [model._move_to(parameters) for model in models]
        merged = replace(
            moved[0],
            gradient=np.sum([model.gradient for model in moved], 0),
            information=np.sum([model.information for model in moved], 0),
            fitted_weight=sum(model.fitted_weight for model in models),
        )
        return merged if np.count_nonzero(shares) < 2 else merged._minimize_quadratic(priors, link)

    def export_state(self) -> State:
        triangle = self.information[np.triu_indices(len(self.gradient))]
        arrays = {"weights": self.weights, "offsets": self.offsets, "gradient": self.gradient, "information": triangle}
        return State({"rows": self.fitted_weight, "decay": self.decay_exponent}, arrays)

    @classmethod
    def import_state(cls, state: State, view_count: int, class_count: int) -> Self:
        def read_array(name: str, length: int) -> np.ndarray:
            return validate_array(state.arrays[name], "stacking weights", np.float64, (length,), -1e100, 1e100)

        size = view_count + _count_offsets(class_count)
        information, triangle = np.zeros((size, size)), np.triu_indices(size)
        information[triangle] = information.T[triangle] = read_array("information", len(triangle[0]))
        weights, offsets = read_array("weights", view_count), read_array("offsets", class_count)
        scalars = np.array([state.settings["rows"], state.settings["decay"]])
        scalars = validate_array(scalars, "stacking weights", np.float64, (2,), 0)
        return cls(weights, offsets, read_array("gradient", size), information, *scalars.tolist())


def _compute_influence_corrections(
    views: np.ndarray, residuals: np.ndarray, free: np.ndarray, covariance: np.ndarray
) -> np.ndarray:
    """For each row, the change in its scores from one Newton step that removes its influence on the parameters.

    `free` lists the parameters that are not at a bound, which includes every offset.
    """
    free_views, covariance = free[free < len(views)], INFLUENCE_FACTOR * covariance.astype(np.float32)
    offset_count, corrections = len(free) - len(free_views), np.empty_like(residuals)
    chunk_rows = max(1, _CHUNK_VALUES // (residuals.shape[1] * max(len(free_views), 1)))
    for start in range(0, len(residuals), chunk_rows):
        chunk = slice(start, start + chunk_rows)
        row_views = views[free_views, chunk].transpose(1, 0, 2)
        gradients = np.hstack([(row_views @ residuals[chunk, :, None])[:, :, 0], residuals[chunk, :offset_count]])
        steps = gradients @ covariance
        corrections[chunk] = (steps[:, None, : len(free_views)] @ row_views)[:, 0]
        corrections[chunk, :offset_count] += steps[:, len(free_views) :]
    return corrections


def _regularize(information: np.ndarray) -> np.ndarray:
    """Duplicate views make `information` singular, and with very large row weights rounding cancels the prior."""
    return information + np.diag(1e-5 * information.diagonal())


def _count_offsets(class_count: int) -> int:
    return class_count if class_count <= MAX_OFFSET_COUNT else 0


def concatenate_priors(priors: Sequence[WeightPrior], size: int) -> WeightPrior:
    """One prior over every feature's weights, and then the offsets."""
    joint = WeightPrior(np.zeros(size), OFFSET_PRECISION * np.eye(size), np.full(size, -np.inf), np.zeros(size))
    end = 0
    for mean, precision, lower_bounds, l1 in priors:
        block = slice(end, end := end + len(mean))
        joint.mean[block], joint.lower_bounds[block], joint.l1[block] = mean, lower_bounds, l1
        joint.precision[block, block] = np.diag(precision) if precision.ndim == 1 else precision
    return joint
