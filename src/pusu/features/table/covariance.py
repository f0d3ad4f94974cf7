"""Discriminant analysis of a table's numbers, from each class's sum of outer products of (1, z).

The first view is a Gaussian with the pooled covariance. The second is a Student's t with the class's own covariance,
shrunk toward the pooled one. Leaving a row out is a rank-one update. A NaN in z is marginalized out.
"""

from functools import cached_property

import numpy as np

from pusu.counts.sparse_counts import ROUNDING_TOLERANCE
from pusu.features.importance import MAX_LOG_ODDS
from pusu.features.table.lift import ExcludedRows
from pusu.features.table.plan import NumberPlan
from pusu.native.threads import limit_blas_threads

DEGREES_OF_FREEDOM = 8.0
DIAGONAL_PRIOR = 0.5  # pseudo-rows for each column, which shrink the pooled covariance toward the total variances
POOLED_PRIOR = 1.0  # pseudo-rows for each column, which shrink a class's covariance toward the pooled one
_MIN_VARIANCE, _RIDGE = 0.01, 1e-3
_MAX_Z_SCORE = 1e3
_MIN_EIGENVALUE = 1e-12
_CHUNK_VALUES = 2**15  # fit in the CPU cache
_MIN_DETERMINANT_RATIO = 1e-3  # reached only by a synthetic row, which is not in the sums


def standardize_numbers(numbers: np.ndarray, plans: list[NumberPlan]) -> np.ndarray:
    """z = x / √(1 + |x| / 2) for the standardized value x, which shortens heavy tails. A missing value is 0."""
    centers, scales = np.array([(plan.center, plan.scale) for plan in plans]).T
    with np.errstate(over="ignore"):
        z = np.clip((numbers - centers) / scales, -_MAX_Z_SCORE, _MAX_Z_SCORE)
    z[np.isnan(z)] = 0
    z /= np.sqrt(1 + 0.5 * np.abs(z))
    return z


@limit_blas_threads
def add_outer_products(z: np.ndarray, class_indices: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    """`sums` is (1 + columns)² × classes."""
    order = np.argsort(class_indices, kind="stable")
    rows = np.column_stack([np.ones(len(z)), z[order]])
    classes, starts = np.unique(class_indices[order], return_index=True)
    for class_index, start, stop in zip(classes, starts, [*starts[1:], len(z)], strict=True):
        sums[:, class_index] += ((rows[start:stop].T * weights[order[start:stop]]) @ rows[start:stop]).ravel()


class CovarianceEstimator:
    def __init__(self, sums: np.ndarray, column_count: int, unit_weight: float) -> None:
        products = sums.T.reshape(-1, 1 + column_count, 1 + column_count) / unit_weight
        self.column_count, self.unit_weight, self.counts = column_count, unit_weight, products[:, 0, 0]
        total = max(self.counts.sum(), 1e-300)
        self.means = products[:, 0, 1:] / np.where(self.counts > 0, self.counts, np.inf)[:, None]
        self._scatters = products[:, 1:, 1:] - products[:, 1:, :1] * self.means[:, None]
        self.pooled_mean = self.counts @ self.means / total
        variances = products.sum(0).diagonal()[1:] / total - self.pooled_mean**2
        prior_size = DIAGONAL_PRIOR * column_count + _RIDGE * total
        self.pooled_size = total + prior_size
        prior_scatter = np.diag(prior_size * (np.maximum(variances, 0) + _MIN_VARIANCE))
        self._pooled_covariance = (self._scatters.sum(0) + prior_scatter) / self.pooled_size
        self._pooled_whitening = _compute_whitening(self._pooled_covariance)[0]

    @cached_property
    def _class_parameters(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By class: the covariance's denominator, its whitening matrix and its log determinant."""
        prior_size = POOLED_PRIOR * self.column_count
        sizes = self.counts + prior_size
        return sizes, *_compute_whitening(
            (self._scatters + prior_size * self._pooled_covariance) / sizes[:, None, None]
        )

    @cached_property
    def _class_transforms(self) -> tuple[np.ndarray, np.ndarray]:
        """The whitening matrices side by side, and the whitened means."""
        whitenings = self._class_parameters[1]
        return np.hstack(list(whitenings)), np.einsum("kd,kde->ke", self.means, whitenings).ravel()

    def _compute_class_distances(self, z: np.ndarray) -> np.ndarray:
        """Rows × classes: squared Mahalanobis distances under each class's covariance."""
        (whitenings, means), distances = self._class_transforms, np.empty((len(z), len(self.means)))
        chunk_size = max(32, _CHUNK_VALUES // len(means))
        for start in range(0, len(z), chunk_size):
            residuals = z[start : start + chunk_size] @ whitenings
            residuals -= means
            residuals = residuals.reshape(len(residuals), -1, self.column_count)
            np.einsum("nkd,nkd->nk", residuals, residuals, out=distances[start : start + chunk_size])
        return distances

    def _compute_t_scores(self, distances: np.ndarray, missing_counts: np.ndarray | int = 0) -> np.ndarray:
        exponent = -0.5 * (DEGREES_OF_FREEDOM + self.column_count - missing_counts)
        return exponent * np.log1p(distances / DEGREES_OF_FREEDOM)

    @limit_blas_threads
    def compute_views(self, encoded: np.ndarray, excluded: ExcludedRows | None) -> np.ndarray:
        """A row with a NaN is not in the sums, so `excluded` does not apply to it."""
        if not (is_missing := np.isnan(encoded)).any():
            return self._compute_complete_views(encoded, excluded)
        views = self._compute_complete_views(np.where(is_missing, 0, encoded), excluded)
        rows = np.flatnonzero(is_missing.any(1))
        for class_index in range(len(self.means)):
            views[:, rows, class_index] = self._attribute_views(encoded[rows], class_index).sum(2)
        return views

    def _compute_complete_views(self, encoded: np.ndarray, excluded: ExcludedRows | None) -> np.ndarray:
        points, means = encoded @ self._pooled_whitening, self.means @ self._pooled_whitening
        views = np.empty((2, len(encoded), len(means)))
        views[0] = points @ means.T - 0.5 * np.einsum("kd,kd->k", means, means)  # −½ distance², up to a row's constant
        sizes, _, log_determinants = self._class_parameters
        distances = self._compute_class_distances(encoded)
        views[1] = self._compute_t_scores(distances) - 0.5 * log_determinants
        if excluded is not None:
            rows, classes = np.arange(len(encoded)), excluded.class_indices
            counts, weights = self.counts[classes], excluded.weights / self.unit_weight
            weights = np.where(counts - weights > ROUNDING_TOLERANCE * counts, weights, 0)
            # Without the row, its residual grows by this factor, and the scatter loses weight × factor × residual².
            factors = 1 + weights / np.maximum(counts - weights, 1e-300)
            residuals, losses = points - means[classes], weights * factors / self.pooled_size
            norms = np.einsum("nd,nd->n", residuals, residuals)
            products = np.einsum("nd,nd->n", residuals, points)[:, None] - residuals @ means.T
            products[rows, classes] *= factors
            views[0, rows, classes] -= 0.5 * (factors**2 - 1) * norms
            views[0] -= 0.5 * products**2 * (losses / np.maximum(1 - losses * norms, _MIN_DETERMINANT_RATIO))[:, None]

            own_distances, own_sizes = distances[rows, classes], sizes[classes]
            losses = weights * factors * (1 + POOLED_PRIOR * self.column_count / self.pooled_size) / own_sizes
            ratios, shrinkage = np.maximum(1 - losses * own_distances, _MIN_DETERMINANT_RATIO), 1 - weights / own_sizes
            own_determinants = log_determinants[classes] + np.log(ratios) - self.column_count * np.log(shrinkage)
            own_scores = self._compute_t_scores(factors**2 * own_distances / ratios * shrinkage)
            views[1, rows, classes] = own_scores - 0.5 * own_determinants
        return views

    @limit_blas_threads
    def attribute_scores(self, encoded: np.ndarray, class_indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        shares = np.empty_like(encoded)
        for class_index in np.unique(class_indices):
            rows = class_indices == class_index
            shares[rows] = np.tensordot(weights, self._attribute_views(encoded[rows], class_index), 1)
        return shares

    def _attribute_views(self, z: np.ndarray, class_index: int) -> np.ndarray:
        """2 × rows × columns. rᵀPr is divided as r_j (Pr)_j, and a log determinant as the log variances are."""
        (sizes, whitenings, log_determinants), mean = self._class_parameters, self.means[class_index]
        is_present = ~np.isnan(z)
        means, residuals = mean * is_present, np.where(is_present, z - mean, 0)
        slopes = _multiply_by_marginal_precision(means, is_present, self._pooled_precision)[0]

        precision = whitenings[class_index] @ whitenings[class_index].T
        products, determinant_changes = _multiply_by_marginal_precision(residuals, is_present, precision)
        terms, present_counts = residuals * products, is_present.sum(1, keepdims=True)
        distances = np.maximum(terms.sum(1, keepdims=True), 1e-300)
        terms *= self._compute_t_scores(distances, self.column_count - present_counts) / distances
        prior_scatter = POOLED_PRIOR * self.column_count * self._pooled_covariance
        variances = (self._scatters[class_index] + prior_scatter).diagonal() / sizes[class_index]
        log_variances = np.log(np.maximum(variances, _MIN_EIGENVALUE)) * is_present
        remainders = log_determinants[class_index] + determinant_changes - log_variances.sum(1)
        log_variances += is_present * remainders[:, None] / np.maximum(present_counts, 1)
        return np.array([(residuals + 0.5 * means) * slopes, terms - 0.5 * log_variances])

    @cached_property
    def _pooled_precision(self) -> np.ndarray:
        return self._pooled_whitening @ self._pooled_whitening.T

    def compute_importances(self, weights: np.ndarray) -> np.ndarray:
        """Each class's margin at its mean under the pooled covariance, for both views."""
        deviations = self.means - self.pooled_mean
        margins = weights.sum() * deviations * (deviations @ self._pooled_precision)
        margins /= np.maximum(1 - self.counts / max(self.counts.sum(), 1e-300), 1e-9)[:, None]
        return self.unit_weight * (self.counts / np.maximum(margins.sum(1) / MAX_LOG_ODDS, 1)) @ margins


def _multiply_by_marginal_precision(
    vectors: np.ndarray, is_present: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each row v with present columns p and missing columns m: (Σ_pp)⁻¹ v_p, and ln det Σ_pp − ln det Σ.

    With P = Σ⁻¹, these are (P_pp − P_pm (P_mm)⁻¹ P_mp) v_p and ln det P_mm. `vectors` and the product are 0 in m.
    """
    products, determinant_changes = vectors @ precision, np.zeros(len(vectors))
    missing_counts = np.count_nonzero(~is_present, axis=1)
    for count in np.unique(missing_counts[missing_counts > 0]).tolist():
        all_rows = np.flatnonzero(missing_counts == count)
        chunk_size = max(32, _CHUNK_VALUES // (count * len(precision)))
        for start in range(0, len(all_rows), chunk_size):
            rows = all_rows[start : start + chunk_size]
            missing = np.nonzero(~is_present[rows])[1].reshape(-1, count)
            blocks = precision[missing[:, :, None], missing[:, None]]
            solutions = np.linalg.solve(blocks, products[rows[:, None], missing, None])
            products[rows] -= (solutions * precision[missing]).sum(1)
            determinant_changes[rows] = np.linalg.slogdet(blocks)[1]
    return products * is_present, determinant_changes


@limit_blas_threads
def _compute_whitening(covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """W with WWᵀ = covariance⁻¹, and log det covariance. Eigenvalues are floored, as a file's sums are not trusted."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariances)
    eigenvalues = np.maximum(eigenvalues, _MIN_EIGENVALUE)
    return eigenvectors / np.sqrt(eigenvalues)[..., None, :], np.log(eigenvalues).sum(-1)
