"""Smoothing a table's counts along each coarse number axis, with a Gaussian kernel over quantiles.

The kernel's diagonal is 1, so a row is still excluded by subtracting its weight.
"""

import math

import numpy as np

from pusu.features.table.grid import Grid
from pusu.native.jit import Floats2, Floats3, Ids, Ids2, OutFloats2, kernel

BANDWIDTH = 0.7  # in quantiles, times total_weight^(−1/3)
_MIN_WEIGHT = 1e-20  # a neighbor with a lower kernel weight is below rounding error


def _compute_kernels(grid: Grid, counts: np.ndarray, total_weight: float) -> np.ndarray:
    """Axes × slots × slots, padded to the longest axis."""
    first_cells, sizes = grid.number_axes[:2]
    slots = np.arange(sizes.max(initial=0))
    is_numeric = slots < sizes[:, None] - 1  # the missing-value slot has no neighbors
    totals = np.einsum("ask->as", counts[first_cells[:, None] + slots * is_numeric]) * is_numeric
    cumulative = totals.cumsum(1)
    positions = (cumulative - totals / 2) / np.where(cumulative[:, -1:] > 0, cumulative[:, -1:], np.inf)
    positions /= BANDWIDTH * max(total_weight, 1) ** (-1 / 3)
    kernels = np.exp(-0.5 * np.minimum(np.square(positions[:, :, None] - positions[:, None]), 200))
    kernels *= is_numeric[:, :, None] & is_numeric[:, None]
    kernels[:, slots, slots] = 1
    return kernels


def smooth_counts(grid: Grid, counts: np.ndarray, total_weight: float) -> np.ndarray:
    """All cells × classes, by one matrix product for each axis of each table."""
    if not grid.number_count:
        return counts
    kernels, smoothed = _compute_kernels(grid, counts, total_weight), counts.copy()
    for index, axes in enumerate(grid.number_axes.tables[grid.number_count :, :3].tolist(), grid.number_count):
        cell_slice, shape = grid.get_cell_slice(index), grid.shapes[index]
        for dimension, (axis, size) in enumerate(zip(axes, shape, strict=False)):
            if axis >= 0:
                table = smoothed[cell_slice].reshape(math.prod(shape[:dimension]), size, -1)
                table[:] = kernels[axis, :size, :size] @ table
    return smoothed


def smooth_cells(grid: Grid, counts: np.ndarray, total_weight: float, cells: np.ndarray) -> np.ndarray:
    """The rows `cells` of `smooth_counts`, from their neighbors alone."""
    axes, smoothed = grid.number_axes, np.zeros((len(cells), counts.shape[1]))
    table_indices = (axes.table_offsets.searchsorted(cells, "right") - 1).astype(np.int32)
    kernels = _compute_kernels(grid, counts, total_weight)
    _smooth_cells(cells, table_indices, axes.table_offsets, axes.tables, kernels, counts, smoothed)
    return smoothed


@kernel
def _smooth_cells(
    cells: Ids, table_indices: Ids, offsets: Ids, tables: Ids2, kernels: Floats3, counts: Floats2, smoothed: OutFloats2
) -> None:
    """The three dimensions of a table are a, b and c. One that has no kernel is not summed over."""
    for index in range(len(cells)):
        table = table_indices[index]
        a_axis, b_axis, c_axis = tables[table, 0], tables[table, 1], tables[table, 2]
        a_size, b_size, c_size = tables[table, 3], tables[table, 4], tables[table, 5]
        position = cells[index] - offsets[table]
        a, b, c = position // (b_size * c_size), position // c_size % b_size, position % c_size
        for i in range(a if a_axis < 0 else 0, a + 1 if a_axis < 0 else a_size):
            a_weight = 1.0 if a_axis < 0 else kernels[a_axis, a, i]
            if a_weight < _MIN_WEIGHT:
                continue
            for j in range(b if b_axis < 0 else 0, b + 1 if b_axis < 0 else b_size):
                b_weight = a_weight * (1.0 if b_axis < 0 else kernels[b_axis, b, j])
                if b_weight < _MIN_WEIGHT:
                    continue
                for k in range(c if c_axis < 0 else 0, c + 1 if c_axis < 0 else c_size):
                    weight = b_weight * (1.0 if c_axis < 0 else kernels[c_axis, c, k])
                    if weight >= _MIN_WEIGHT:
                        neighbor = np.uint32(offsets[table] + (i * b_size + j) * c_size + k)
                        for class_index in range(counts.shape[1]):
                            smoothed[index, class_index] += weight * counts[neighbor, class_index]
