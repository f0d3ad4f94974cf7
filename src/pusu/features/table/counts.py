"""A table's counts, and the lookups that leave-one-out views, scoring and row generation share."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pusu.data.batch import DictionaryColumn, FeatureBatch
from pusu.features.table.bins import BinnedGaussian
from pusu.features.table.category_counts import CategoryCounts, concatenate_codes
from pusu.features.table.grid import MIN_CHUNK_SIZE, Grid
from pusu.features.table.joint import JointCounts, JointPlan, pad_classes
from pusu.features.table.lift import JointLift, Lift
from pusu.features.table.smoothing import smooth_cells, smooth_counts

_MAX_DENSE_SIZE = 2**22  # values × classes in one chunk
_MIN_CELLS_PER_LOOKUP = 4  # a batch is sparse if the grid has this many cells for each that it reads


class TableChunk(NamedTuple):
    """Consecutive rows, with the counts of their category values."""

    rows: slice
    numbers: np.ndarray | None
    columns: list[DictionaryColumn]
    value_counts: np.ndarray  # values × classes
    codes: np.ndarray  # categories × rows: indices into the values
    value_slots: np.ndarray


class CellEstimators:
    """The estimators that score the cells, one for each type of view.

    Given `used_cells`, they cover only those and the numbers' bins, and are indexed through `map_cells`.
    """

    def __init__(
        self, grid: Grid, counts: np.ndarray, class_counts: np.ndarray, used_cells: np.ndarray | None = None
    ) -> None:
        counts, total_weight = np.ascontiguousarray(counts[:, : len(class_counts)]), class_counts.sum()
        self.class_counts, self._cells = class_counts, None
        self.table_offsets = np.array(grid.offsets[: grid.scored_table_count + 1])
        leading, last = grid.marginal_cells
        if used_cells is None:
            counts = smooth_counts(grid, counts, total_weight)
        else:
            bin_count, group_offset = self.table_offsets[[grid.number_count, 2 * grid.number_count]]
            self._cells = np.concatenate([np.arange(bin_count), np.unique(used_cells[used_cells >= bin_count])])
            group_cells = self._cells[self._cells >= group_offset] - group_offset
            marginals, inverse = np.unique([leading[group_cells], last[group_cells]], return_inverse=True)
            leading, last = (inverse + len(self._cells)).astype(np.int32)
            counts = smooth_cells(grid, counts, total_weight, np.concatenate([self._cells, marginals], dtype=np.int32))
            self.table_offsets = self.map_cells(self.table_offsets)
        group_offset, smoothing = int(self.table_offsets[2 * grid.number_count]), grid.plan.smoothing
        self.univariate = Lift(counts[:group_offset], class_counts, smoothing)
        self.groups = JointLift(counts, class_counts, smoothing, group_offset, leading, last)
        if grid.number_count:
            bins, bin_counts = grid.bins, counts[: grid.bins.size]
            self.segments = Lift(bins.sum_segments(bin_counts, grid.plan.unit_weight), class_counts, smoothing)
            self.gaussian = BinnedGaussian(bins, bin_counts)

    def map_cells(self, cells: np.ndarray) -> np.ndarray:
        return cells if self._cells is None else self._cells.searchsorted(cells).astype(np.int32)


class TableCounts:
    def __init__(self, grid: Grid, joint_plan: JointPlan) -> None:
        self.grid, self.joint = grid, JointCounts(grid, joint_plan)
        self.cell_counts = np.zeros((grid.offsets[-1], 0))  # cells × classes
        self.categories = CategoryCounts([category.name for category in grid.plan.categories])
        self._cached_estimators: CellEstimators | None = None  # from compute_views, for the scorer that follows it
        self.is_updated = False  # whether the last change added or removed only a few rows
        # While the counts are those of one sparse batch: the cells and the leaves that are not zero.
        self._nonzero_indices: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def column_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.grid.columns)

    def pad_counts(self, class_count: int) -> np.ndarray:
        return pad_classes(self.cell_counts, class_count)

    def find_complete_numbers(self) -> np.ndarray:
        """For each number column, whether no counted row had a missing value."""
        return ~self.cell_counts[self.grid.missing_bins].any(axis=1)

    def get_category_columns(self, batch: FeatureBatch) -> list[DictionaryColumn]:
        return [batch.categories[name] for name in self.categories.names]

    def _get_slots(self, columns: list[DictionaryColumn]) -> np.ndarray:
        slots: list[int] = []
        for index, column in enumerate(columns):
            slots += self.grid.get_slots(index, column.values)
        return np.array(slots, np.int32)

    def encode_slots(self, batch: FeatureBatch) -> np.ndarray:
        """Categories × rows, treating every value as seen."""
        columns = self.get_category_columns(batch)
        return self._get_slots(columns).take(concatenate_codes(columns, batch.size))

    def locate_cells(self, batch: FeatureBatch, descriptors: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        return self.grid.locate_cells(batch.numbers, self.encode_slots(batch), descriptors)

    def iterate_chunks(self, batch: FeatureBatch, class_count: int) -> Iterator[TableChunk]:
        """One chunk, or several if the dense counts of the batch's values would exceed _MAX_DENSE_SIZE."""
        columns = all_columns = self.get_category_columns(batch)
        is_split = (len(columns) + sum([len(column.values) for column in columns])) * class_count > _MAX_DENSE_SIZE
        chunk_size = max(1, _MAX_DENSE_SIZE // (class_count * len(columns)) if is_split else batch.size)
        for start in range(0, batch.size, chunk_size):
            rows = slice(start, min(start + chunk_size, batch.size))
            if is_split:
                columns = [column.take(np.arange(start, rows.stop)) for column in all_columns]
            counts = self.categories.get_counts([column.values for column in columns], class_count)
            numbers = None if batch.numbers is None else batch.numbers[rows]
            codes = concatenate_codes(columns, rows.stop - start)
            yield TableChunk(rows, numbers, columns, counts, codes, self._get_slots(columns))

    def is_sparse_batch(self, row_count: int) -> bool:
        """Whether so many rows read few of the cells, and are located in one chunk."""
        lookup_count = row_count * len(self.grid.tables)
        return row_count <= MIN_CHUNK_SIZE and lookup_count * _MIN_CELLS_PER_LOOKUP <= len(self.cell_counts)

    def fit_partial_estimators(self, class_counts: np.ndarray, cells: np.ndarray) -> CellEstimators:
        return CellEstimators(self.grid, self.pad_counts(len(class_counts)), class_counts, cells)

    def fit_estimators(self, class_counts: np.ndarray) -> CellEstimators:
        """Reuses the cached estimators if they were fitted to this `class_counts`, and empties the cache."""
        cached, self._cached_estimators = self._cached_estimators, None
        if cached is not None and cached.class_counts is class_counts:
            return cached
        return CellEstimators(self.grid, self.pad_counts(len(class_counts)), class_counts)
