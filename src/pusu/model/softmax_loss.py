"""The multinomial log loss of a weighted sum of views, with its gradient and Hessian."""

from typing import Self

import numpy as np

from pusu.native.jit import Floats, Ints, OutSingles2, Singles2, kernel

# A Hessian is estimated from about this many rows for each view, but from at least this many (row, class) pairs.
HESSIAN_ROWS_PER_VIEW = 8
MIN_HESSIAN_PAIRS = 6000
MAX_HESSIAN_PAIRS = 600_000  # bounds its memory when there are thousands of classes
# The classes omitted from a row's Hessian have at most this fraction of its variance.
MAX_OMITTED_VARIANCE = 0.02
# Probabilities below e^-40 change no sum, and their float32 products would be slow subnormals.
MIN_LOG_PROBABILITY = -40.0
EXCLUDED_SCORE = -1e30
"""The finite replacement for a base score of −inf."""


class SoftmaxLoss:
    """A row's scores are base_scores + Σ_v x_v views[v] + offsets.

    `views` is finite float32, views × rows × classes. `base_scores` is by class, or by row and class; −inf excludes
    a class. Scores and probabilities in the methods are classes × rows, the order that NumPy reduces fastest.
    """

    def __init__(
        self, views: np.ndarray, labels: np.ndarray, weights: np.ndarray, base_scores: np.ndarray, fit_offsets: bool
    ) -> None:
        self.base_scores = np.broadcast_to(
            np.maximum(base_scores, EXCLUDED_SCORE), (len(labels), base_scores.shape[-1])
        )
        self.view_count, self.row_count, self.class_count = len(views), *self.base_scores.shape
        self._all_views = views
        if views.shape[2] == 2:  # two classes need one logit: the first class's views are taken as 0
            views = (views[:, :, 1] - views[:, :, 0])[:, :, None]
        self.views = np.ascontiguousarray(views, np.float32)
        self.flat_views = self.views.reshape(self.view_count, self.row_count * views.shape[2])
        self.size = self.flat_views.size
        self.first_class = self.class_count - views.shape[2]
        self.labels, self.weights, self.fit_offsets = labels, np.asarray(weights, np.float64), fit_offsets
        self.label_positions = labels.astype(np.intp) * self.row_count + np.arange(self.row_count)

    def subsample_rows(self, stride: int) -> Self:
        weights = self.weights[::stride]
        weights = weights * (self.weights.sum() / max(weights.sum(), 1e-300))
        views, labels, base_scores = self.views[:, ::stride], self.labels[::stride], self.base_scores[::stride]
        return type(self)(views, labels, weights, base_scores, self.fit_offsets)

    def compute_row_scores(self, parameters: np.ndarray) -> np.ndarray:
        """Rows × classes, as float64."""
        scores = self.base_scores + np.tensordot(parameters[: self.view_count].astype(np.float32), self._all_views, 1)
        if self.fit_offsets:
            scores += parameters[self.view_count :]
        return np.where(self.base_scores > EXCLUDED_SCORE, scores, -np.inf)

    def compute_score_change(self, step: np.ndarray) -> np.ndarray:
        change = np.zeros((self.class_count, self.row_count), np.float32)
        view_sums = step[: self.view_count].astype(np.float32) @ self.flat_views
        change[self.first_class :] = view_sums.reshape(self.views.shape[1:]).T
        if self.fit_offsets:
            change += step[self.view_count :, None].astype(np.float32)
        return change

    def compute_value(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        shifted = scores - scores.max(axis=0)
        label_scores = shifted.take(self.label_positions)
        probabilities = np.exp(np.maximum(shifted, MIN_LOG_PROBABILITY, out=shifted), out=shifted)
        totals = probabilities.sum(axis=0)
        probabilities /= totals
        # The loss of a row whose class is excluded does not depend on the parameters.
        losses = np.where(label_scores > EXCLUDED_SCORE / 10, np.log(totals) - label_scores, 0)
        return float(self.weights @ losses), probabilities

    def compute_gradient(self, probabilities: np.ndarray) -> np.ndarray:
        residuals = probabilities.copy()
        residuals.ravel()[self.label_positions] -= 1
        is_included = self.base_scores[np.arange(self.row_count), self.labels] > EXCLUDED_SCORE / 10
        residuals *= np.where(is_included, self.weights, 0)
        gradient = self.flat_views @ residuals[self.first_class :].T.ravel()
        if self.fit_offsets:
            gradient = np.concatenate([gradient, residuals.sum(axis=1)])
        return gradient.astype(np.float64)

    def compute_hessian(self, probabilities: np.ndarray, is_active: np.ndarray) -> np.ndarray:
        """Σ weight × the covariance of a row's views under its probabilities."""
        variances = probabilities * (1 - probabilities)
        row_variances = variances.sum(axis=0)
        view_indices = np.flatnonzero(is_active[: self.view_count])
        sample_size = max(HESSIAN_ROWS_PER_VIEW * len(view_indices), MIN_HESSIAN_PAIRS // self.views.shape[2])
        sample_size = min(sample_size, max(1, MAX_HESSIAN_PAIRS // self.class_count))
        rows, inverse_inclusions = _sample_by_importance(self.weights * row_variances, sample_size)
        weights = (self.weights[rows] * inverse_inclusions).astype(np.float32)
        p = np.ascontiguousarray(probabilities[:, rows].T)
        if self.first_class:
            root_weights = np.sqrt(weights * p[:, 0] * p[:, 1])
            views = self._gather_views(view_indices, rows) * root_weights[:, None]
            cross_block = np.outer([-1, 1], root_weights @ views)
        else:
            # Most classes of a row have a negligible probability, and are omitted.
            pair_rows, pair_classes = np.nonzero(
                p > MAX_OMITTED_VARIANCE / self.class_count * row_variances[rows, None]
            )
            row_starts = np.flatnonzero(np.diff(pair_rows, prepend=-1))
            pair_probabilities = p[pair_rows, pair_classes]
            pair_probabilities /= np.add.reduceat(pair_probabilities, row_starts)[pair_rows]
            root_weights = np.sqrt(weights[pair_rows] * pair_probabilities, dtype=np.float64)
            positions, bounds = rows[pair_rows] * self.class_count + pair_classes, np.append(row_starts, len(pair_rows))
            centered = np.empty((len(view_indices), len(positions)), np.float32)
            coefficients = pair_probabilities.astype(np.float64), root_weights
            _gather_centered_views(self.flat_views, view_indices, positions, bounds, *coefficients, centered)
            views = centered.T
            if self.fit_offsets:
                class_indicators = np.zeros((self.class_count, len(pair_rows)), np.float32)
                class_indicators[pair_classes, np.arange(len(pair_rows))] = root_weights
                cross_block = class_indicators @ views
                p = np.zeros_like(p)
                p[pair_rows, pair_classes] = pair_probabilities
        view_block = (views.T @ views).astype(np.float64)
        if not self.fit_offsets:
            return view_block
        offset_block = -((weights[:, None] * p).T @ p).astype(np.float64)
        np.fill_diagonal(offset_block, 0)
        # The sample may miss a rare class, whose offset would then have no curvature.
        np.fill_diagonal(offset_block, np.maximum(-offset_block.sum(axis=1), variances @ self.weights))
        active = is_active[self.view_count :]
        return np.block([[view_block, cross_block[active].T], [cross_block[active], offset_block[active][:, active]]])

    def _gather_views(self, view_indices: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Positions × views."""
        gathered = np.empty((len(view_indices), len(positions)), np.float32)
        for view_index, out in zip(view_indices.tolist(), gathered, strict=True):
            self.flat_views[view_index].take(positions, out=out, mode="clip")
        return gathered.T


@kernel
def _gather_centered_views(
    flat_views: Singles2,
    view_indices: Ints,
    positions: Ints,
    bounds: Ints,
    probabilities: Floats,
    scales: Floats,
    centered: OutSingles2,
) -> None:
    """scale × (view − its mean under the probabilities of the row), where row r has the pairs from bounds[r]."""
    for index in range(len(view_indices)):
        view = np.uint64(view_indices[index])
        for pair in range(len(positions)):  # a loop of its own, so that its cache misses overlap
            centered[index, pair] = flat_views[view, np.uint64(positions[pair])]
        for row in range(len(bounds) - 1):
            mean = 0.0
            for pair in range(bounds[row], bounds[row + 1]):
                mean += probabilities[np.uint64(pair)] * centered[index, np.uint64(pair)]
            for pair in range(bounds[row], bounds[row + 1]):
                centered[index, np.uint64(pair)] = (centered[index, np.uint64(pair)] - mean) * scales[np.uint64(pair)]


def _sample_by_importance(importances: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """A systematic sample of about `size` rows, and the inverse of each one's inclusion probability."""
    total = importances.sum()
    if len(importances) <= size or total <= 0:
        return np.arange(len(importances)), np.ones(len(importances))
    inclusions = np.minimum(importances * (size / total), 1)
    inclusions = np.minimum(inclusions * (size / inclusions.sum()), 1)
    rows = np.flatnonzero(np.diff(np.floor(np.cumsum(inclusions) + 0.5), prepend=0))
    return rows, 1 / inclusions[rows]
