"""Estimates that use the order of a number's bins: supervised segments and a Gaussian."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from pusu.features.table.lift import ExcludedRows
from pusu.features.table.plan import NumberPlan
from pusu.native.jit import Bytes, Floats, Floats3, Ids, Ids2, OutSingles2, inline, kernel

MAX_SPLIT_DEPTH = 5
SPLIT_PENALTY = 2.0  # times the description length of a cut, in nats
MAX_Z_SCORE = 3.0
MAX_LOG_RATIO = 3.5  # nats below the most likely class, plus log(class count)
VARIANCE_FLOOR = 0.01  # relative to the column's variance


class Bins(NamedTuple):
    """The concatenated bins of all number columns."""

    offsets: np.ndarray  # by column
    column_indices: np.ndarray
    is_numeric: np.ndarray  # False for each column's missing-value bin
    midpoints: np.ndarray

    @classmethod
    def create(cls, numbers: list[NumberPlan]) -> Self:
        edge_counts = np.array([len(number.edges) for number in numbers])
        stops, indices = np.cumsum(edge_counts + 2), np.arange(len(numbers), dtype=np.int32)
        is_numeric = np.ones(stops[-1], bool)
        is_numeric[stops - 1] = False
        # Edges are clipped, so that one outlier does not determine the column's variance.
        centers, limits = np.array([(n.center, 20 * n.scale) for n in numbers]).T.repeat(edge_counts, 1)
        edges = np.concatenate([number.edges for number in numbers]).clip(centers - limits, centers + limits)
        edges = (edges - centers) / limits
        # Each edge is half the midpoint of the bins beside it, and all that of a first or last bin.
        lower_bins, midpoints = np.arange(len(edges)) + 2 * indices.repeat(edge_counts), np.zeros(stops[-1])
        midpoints[lower_bins] = edges / 2
        midpoints[lower_bins + 1] += edges / 2
        offsets = stops - edge_counts - 2
        midpoints[np.concatenate([offsets, stops - 2])] *= 2
        return cls(offsets, indices.repeat(edge_counts + 2), is_numeric, midpoints)

    @property
    def size(self) -> int:
        return len(self.midpoints)

    def sum_segments(self, counts: np.ndarray, unit_weight: float) -> np.ndarray:
        """Each bin's counts summed over its segment: adjacent bins with nearly equal class proportions.

        A segment is split at the largest information gain, while that exceeds the description length of the cut.
        """
        nonempty = np.flatnonzero(counts.any(axis=1) & self.is_numeric)
        is_start = np.zeros(self.size, bool)
        is_start[self.offsets] = is_start[~self.is_numeric] = True
        if len(nonempty):
            is_column_start = np.diff(self.column_indices[nonempty], prepend=-1) > 0
            cuts = np.flatnonzero(_split_segments(counts[nonempty] / unit_weight, is_column_start) & ~is_column_start)
            is_start[(nonempty[cuts - 1] + nonempty[cuts] + 1) // 2] = True  # the midpoint of any empty bins
        return np.add.reduceat(counts, np.flatnonzero(is_start))[np.cumsum(is_start) - 1]


def _split_segments(counts: np.ndarray, is_start: np.ndarray) -> np.ndarray:
    is_start = is_start.copy()
    active = np.arange(len(counts))
    for _ in range(MAX_SPLIT_DEPTH):
        starts = np.flatnonzero(is_start[active])
        segments = np.cumsum(is_start[active]) - 1
        active_counts = counts[active]
        prefix_sums = np.cumsum(active_counts, axis=0) - active_counts
        totals = np.add.reduceat(active_counts, starts)
        left = prefix_sums - prefix_sums[starts][segments]
        gains = compute_entropy(totals)[segments] - compute_entropy(left) - compute_entropy(totals[segments] - left)
        gains[starts] = 0
        max_gains = np.maximum.reduceat(gains, starts)
        cut_counts = np.maximum(np.diff(starts, append=len(active)) - 1, 1)
        should_split = max_gains > SPLIT_PENALTY * (np.log(cut_counts) + 1.5 * (totals > 0).sum(axis=1) - 0.5).clip(1)
        if not should_split.any():
            break
        # The first of the cuts whose gains are equal up to rounding error.
        best_cuts = np.where(gains >= max_gains[segments] * (1 - 1e-9), active, len(counts))
        is_start[np.minimum.reduceat(best_cuts, starts)[should_split]] = True
        active = active[should_split[segments]]
    return is_start


def compute_entropy(counts: np.ndarray) -> np.ndarray:
    """The total count × the class entropy in nats, over the last axis."""
    totals = np.einsum("...k->...", counts)
    log_sums = np.einsum("...k,...k->...", counts, np.log(np.maximum(counts, 1e-300)))
    return totals * np.log(np.maximum(totals, 1e-300)) - log_sums


class BinnedGaussian:
    """Gaussian log densities of the standardized bin midpoints.

    Each class has a prior of one observation from the column's marginal distribution.
    """

    def __init__(self, bins: Bins, counts: np.ndarray) -> None:
        columns, offsets = bins.column_indices, bins.offsets
        counts = counts * bins.is_numeric[:, None]
        proportions = counts.sum(axis=1)
        proportions /= np.maximum(np.add.reduceat(proportions, offsets), 1e-300)[columns]
        centered = bins.midpoints - np.add.reduceat(proportions * bins.midpoints, offsets)[columns]
        deviations = np.sqrt(np.add.reduceat(proportions * centered * centered, offsets))[columns]
        self.column_indices, self.is_scored = columns, bins.is_numeric & (deviations > 1e-12)
        self.z_scores = np.clip(centered / np.maximum(deviations, 1e-12), -MAX_Z_SCORE, MAX_Z_SCORE)
        z = self.z_scores[:, None]
        self.moments = np.array([np.add.reduceat(counts * power, offsets) for power in (1, z, z * z)])
        means, variances = _fit_gaussian.py_func(*self.moments)  # type: ignore[attr-defined]
        densities = -0.5 * (np.log(variances)[columns] + np.square(z - means[columns]) / variances[columns])
        self.max_densities, self.min_score = densities.max(axis=1), -MAX_LOG_RATIO - math.log(counts.shape[1])
        self.scores = np.maximum(densities - self.max_densities[:, None], self.min_score) * self.is_scored[:, None]

    def score_true_classes(self, cells: np.ndarray, excluded: ExcludedRows) -> np.ndarray:
        scores, bins = (
            np.empty(cells.shape, np.float32),
            (self.column_indices, self.z_scores, self.max_densities, self.is_scored.view(np.uint8)),
        )
        _score_gaussians(cells, *bins, self.moments, self.min_score, excluded.class_indices, excluded.weights, scores)
        return scores


@inline
def _fit_gaussian(count: Any, total: Any, squares: Any) -> tuple[Any, Any]:
    """The mean and variance, of scalars or of arrays. (x + |x|) / 2 is max(x, 0) for both."""
    count = (count + abs(count)) / 2 + 1
    mean = total / count
    variance = (squares + 1) / count - mean * mean
    return mean, (variance + abs(variance)) / 2 + VARIANCE_FLOOR


@kernel
def _score_gaussians(
    cells: Ids2,
    column_indices: Ids,
    z_scores: Floats,
    max_densities: Floats,
    is_scored: Bytes,
    moments: Floats3,
    min_score: float,
    class_indices: Ids,
    weights: Floats,
    scores: OutSingles2,
) -> None:
    for table in range(len(cells)):
        for row in range(len(class_indices)):
            cell, class_index, weight = np.uint32(cells[table, row]), np.uint32(class_indices[row]), weights[row]
            column, z = np.uint32(column_indices[cell]), z_scores[cell]
            mean, variance = _fit_gaussian(
                moments[0, column, class_index] - weight,
                moments[1, column, class_index] - weight * z,
                moments[2, column, class_index] - weight * z * z,
            )
            density = -0.5 * (math.log(variance) + (z - mean) * (z - mean) / variance)
            scores[table, row] = max(density - max_densities[cell], min_score) * is_scored[cell]
