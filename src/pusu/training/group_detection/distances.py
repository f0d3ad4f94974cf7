"""Distances between table rows, and each row's nearest neighbours.

A distance is a sum over columns: 1 for unequal categories, and for numbers their difference as a fraction of the
column's range, up to 1. A vector's coordinates are numbers.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.schema import Schema
from pusu.native.jit import OutInts, OutSingles2, kernel

_MAX_COLUMNS = 24  # of categories, of numbers, and of each vector's coordinates
_RANGE_ROWS = 512
_CHUNK_DISTANCES = 1 << 17  # computed at a time, so that they stay in the CPU cache
_MISSING = -1e4
_ROW_BITS, _KEY_SCALE, _INFINITY = 24, 2.0**26, 4096.0  # a sort key is a fixed-point distance, then a row index

type NumberIndices = dict[str | None, np.ndarray]
"""Column indices into `batch.numbers`, under None, and into each of `batch.arrays`."""


class Neighbours(NamedTuple):
    """Rows × neighbours, nearest first."""

    distances: np.ndarray
    rows: np.ndarray


class RowDistances(NamedTuple):
    columns: np.ndarray  # float32, columns × rows: the scaled numbers, and then the category codes
    number_indices: NumberIndices
    category_names: list[str]
    skips_equal: bool  # every column is compared, so rows at distance 0 differ in their label alone

    @classmethod
    def from_batch(cls, batch: FeatureBatch, schema: Schema, excluded_column: str | None = None) -> Self | None:
        """None if there is no column to compare."""
        # The rows of one case are usually from different dates, so the parts of a date are not compared.
        names = [name for name in batch.categories if schema.get_source_column(name) == name != excluded_column]
        candidates: NumberIndices = {
            name: np.arange(array[:1].size) for name, array in batch.arrays.items() if name not in batch.texts
        }
        if batch.numbers is not None:
            candidates[None] = np.flatnonzero([name != excluded_column for name in schema.number_columns])
        indices = {name: each[:: len(each) // _MAX_COLUMNS or 1][:_MAX_COLUMNS] for name, each in candidates.items()}
        numbers, names = select_numbers(batch, indices), names[:_MAX_COLUMNS]
        columns = np.empty((numbers.shape[1] + len(names), batch.size), np.float32)
        columns[: numbers.shape[1]] = _scale_numbers(numbers).T
        for column, name in zip(columns[numbers.shape[1] :], names, strict=True):
            column[:] = batch.categories[name].codes
        return cls(columns, indices, names, len(columns) == len(schema.used_columns)) if len(columns) else None

    def compute_distances(self, first_rows: np.ndarray, second_rows: np.ndarray) -> np.ndarray:
        return np.minimum(np.abs(self.columns[:, first_rows] - self.columns[:, second_rows]), 1).sum(axis=0)

    def find_neighbours(self, probe_count: int, neighbour_count: int) -> Neighbours:
        """Of the first `probe_count` rows, among all rows."""
        row_count = self.columns.shape[1]
        probe_count, chunk_size = min(probe_count, row_count), max(1, _CHUNK_DISTANCES // row_count)
        nearest = np.empty((probe_count, neighbour_count), np.int64)
        keys = np.empty((min(chunk_size, probe_count), row_count), np.int64)
        for start in range(0, probe_count, chunk_size):
            chunk = keys[: probe_count - start]
            _fill_keys(self.columns, start, self.skips_equal, np.empty((1, row_count), np.float32), chunk.ravel())
            chunk.partition(neighbour_count, axis=1)
            nearest[start : start + chunk_size] = chunk[:, :neighbour_count]
        nearest.sort(axis=1)
        distances = (nearest >> _ROW_BITS) / _KEY_SCALE
        return Neighbours(np.where(distances < _INFINITY, distances, np.inf), nearest & (1 << _ROW_BITS) - 1)


def select_numbers(batch: FeatureBatch, indices: NumberIndices) -> np.ndarray:
    """A new float64 array of rows × the selected columns."""
    arrays: dict[Any, Any] = {None: batch.numbers, **batch.arrays}
    parts = [np.reshape(arrays[name], (batch.size, -1)).take(each, axis=1) for name, each in indices.items()]
    return np.hstack([np.empty((batch.size, 0)), *parts])


def _scale_numbers(numbers: np.ndarray) -> np.ndarray:
    """Scaled by the central range of the first rows, widened for long tails, or by their full range if that is 0."""
    head = np.sort(numbers[:_RANGE_ROWS], axis=0)  # NaN sorts last
    last_indices = np.maximum(np.count_nonzero(~np.isnan(head), axis=0) - 1, 0)
    levels = np.outer([0, 0.01, 0.05, 0.95, 0.99, 1], last_indices).round().astype(int)
    quantiles = np.take_along_axis(head, levels, 0)
    with np.errstate(all="ignore"):
        full, wide, central = quantiles[:2:-1] - quantiles[:3]
        ranges = np.max([central, wide / 1.5, np.minimum(full / 3, 20 * wide)], axis=0)
        ranges = np.where(wide > 0, ranges, np.where(full > 0, full, 1))
        return np.fmax(np.minimum((numbers - quantiles[2]) / ranges, -_MISSING), _MISSING)


@kernel
def _fill_keys(columns: OutSingles2, start: int, skip_equal: bool, scratch: OutSingles2, keys: OutInts) -> None:
    """For each probe from `start` and each row: the sort key.

    The distance is infinite from a row to itself and, with `skip_equal`, to equal rows.
    """
    one, infinity, sums = np.float32(1), np.float32(_INFINITY), scratch[0]
    for probe in range(len(keys) // len(sums)):
        for row in range(len(sums)):
            sums[row] = 0
        for column in range(len(columns)):
            values, probe_value = columns[column], columns[column, start + probe]
            for row in range(len(sums)):
                difference = abs(np.float32(values[row] - probe_value))
                sums[row] += difference if difference < one else one
        for row in range(len(sums) * skip_equal):
            sums[row] = sums[row] if sums[row] > 0 else infinity
        sums[start + probe] = infinity
        for row in range(len(sums)):
            keys[np.uint64(probe * len(sums) + row)] = int(sums[row] * _KEY_SCALE) << _ROW_BITS | row
