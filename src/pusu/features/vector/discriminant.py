"""The views of a vector, derived from class sums and the sum of outer products.

With W the within-class scatter and N the total weight, the covariance is (W + λ v I) / (N + λ), where v is the mean
variance of a coordinate and λ a number of pseudo-rows. Each λ gives two views: the Gaussian log likelihood, and the
cosine between the whitened row and class mean, both centered on the mean of all rows.

Excluding a row changes W by a rank-one term, so the leave-one-out views need only inner products (Sherman-Morrison).
"""

import math
from typing import NamedTuple

import numpy as np

from pusu.counts.sparse_counts import ROUNDING_TOLERANCE
from pusu.features.fit_scores import Exclusion

PSEUDO_ROWS_PER_DIMENSION = (0.5, 20.0)  # λ / d
VIEW_COUNT = 2 * len(PSEUDO_ROWS_PER_DIMENSION)
_COMPRESSION_SCALE = 8.0  # a log likelihood ratio r becomes s·asinh(r / s), which limits the influence of an outlier
_COSINE_SCALE = 10.0


class _Products(NamedTuple):
    """Inner products of a centered row z and the centered class means m. Each broadcasts to rows × classes."""

    zz: np.ndarray
    zm: np.ndarray
    mm: np.ndarray
    counts: np.ndarray  # the weight behind each mean
    center_shift: np.ndarray | float  # β, where the mean of the remaining rows is −β z


class Discriminant:
    def __init__(self, counts: np.ndarray, sums: np.ndarray, products: np.ndarray) -> None:
        """`counts` (classes), `sums` (classes × d) and `products` (d × d) are weighted sums of 1, x and x xᵀ."""
        self.counts, self.total, width = counts, float(counts.sum()), sums.shape[1]
        self.center = sums.sum(0) / (self.total or 1)
        means = np.divide(sums, counts[:, None], out=np.tile(self.center, (len(counts), 1)), where=counts[:, None] > 0)
        self.class_means, scatter = means, products - sums.T @ means
        total_variance = products.trace() - self.total * (self.center @ self.center)
        self.is_informative = total_variance > 1e-12 * products.trace()
        variance = total_variance / (self.total * width) if self.is_informative else 1.0
        eigenvalues, rotation = np.linalg.eigh(scatter)
        eigenvalues = np.maximum(eigenvalues, 0)
        self._rotation = rotation / math.sqrt(variance)
        self.means = (means - self.center) @ self._rotation
        pseudo_rows = width * np.array(PSEUDO_ROWS_PER_DIMENSION)[:, None]
        self._denominators = self.total + pseudo_rows[:, 0]
        self._precisions = self._denominators[:, None] / (eigenvalues / variance + pseudo_rows)  # diagonal, by λ
        self._mean_norms = self._precisions @ np.square(self.means).T
        # The expected squared error of a whitened mean of one row.
        self._noises = self._precisions @ eigenvalues / variance / max(self.total - np.count_nonzero(counts), 1)
        self.log_normalizer = (np.log(self._precisions[0]).sum() - width * math.log(2 * math.pi * variance)) / 2

    def project_rows(self, vectors: np.ndarray) -> np.ndarray:
        return (vectors - self.center) @ self._rotation

    def _compute_products(self, rows: np.ndarray, level: int, exclusion: Exclusion | None) -> _Products:
        scaled_means = self.means * self._precisions[level]
        zz, zm, mm = (
            (np.square(rows) @ self._precisions[level])[:, None],
            rows @ scaled_means.T,
            self._mean_norms[level],
        )
        if exclusion is None or not exclusion.weights.any():
            return _Products(zz, zm, mm, self.counts, 0.0)
        own, weights = (np.arange(len(rows)), exclusion.class_indices), exclusion.weights
        class_counts = self.counts[exclusion.class_indices]
        remaining = np.where(class_counts - weights > ROUNDING_TOLERANCE * class_counts, class_counts - weights, 0)
        ratios = np.divide(weights, remaining, out=np.zeros(len(rows)), where=remaining > 0)
        # W loses κ r rᵀ, where r = z − m_own and κ = n w / (n − w).
        distinct_classes, inverse = np.unique(exclusion.class_indices, return_inverse=True)
        rm, rz = zm - (self.means[distinct_classes] @ scaled_means.T)[inverse], zz - zm[own][:, None]
        kappas = (class_counts * ratios / self._denominators[level])[:, None]
        gains = kappas / np.maximum(1 - kappas * (rz - rm[own][:, None]), 1e-9)
        zz, zm, mm = zz + gains * rz * rz, zm + gains * rz * rm, mm + gains * rm * rm
        # m_own becomes a m − b z. With no other row in the class, it becomes the mean of the remaining rows.
        shifts = weights / np.maximum(self.total - weights, 1e-9 * self.total)
        a, b = np.where(remaining > 0, 1 + ratios, 0), np.where(remaining > 0, ratios, shifts)
        mm[own] = a * a * mm[own] - 2 * a * b * zm[own] + b * b * zz[:, 0]
        zm[own] = a * zm[own] - b * zz[:, 0]
        counts = np.tile(self.counts, (len(rows), 1))
        counts[own] = remaining
        return _Products(zz, zm, mm, counts, shifts[:, None])

    def compute_distances(self, rows: np.ndarray, exclusion: Exclusion | None = None) -> np.ndarray:
        """Rows × classes: squared Mahalanobis distances under the smallest λ. `rows` are from `project_rows`."""
        zz, zm, mm, _, _ = self._compute_products(rows, 0, exclusion)
        return zz - 2 * zm + mm

    def compute_views(self, rows: np.ndarray, exclusion: Exclusion | None = None) -> np.ndarray:
        """Views × rows × classes."""
        views = np.empty((len(PSEUDO_ROWS_PER_DIMENSION), 2, len(rows), len(self.counts)))
        for level, (likelihoods, cosines) in enumerate(views):
            zz, zm, mm, counts, shift = self._compute_products(rows, level, exclusion)
            # The sampling error of a mean adds to every distance from it, which would penalize small classes.
            biases = np.where(counts > 0, self._noises[level] / np.maximum(counts, 1), 0)
            log_ratios = zm - (mm - biases) / 2
            log_ratios -= log_ratios.max(1, keepdims=True)
            likelihoods[:] = _COMPRESSION_SCALE * np.arcsinh(log_ratios / _COMPRESSION_SCALE)
            squared_norms = zz * (mm + 2 * shift * zm + shift * shift * zz)
            cosines[:] = _COSINE_SCALE * (zm + shift * zz) / np.sqrt(np.maximum(squared_norms, 1e-12))
        return views.reshape(VIEW_COUNT, len(rows), len(self.counts))
