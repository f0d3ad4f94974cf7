"""The contingency tables of a plan, and the mapping from rows to their cells.

A number's code is its bin and a category's code is its slot. An axis coarsens one column's codes, and a table is the
product of up to three axes. The cells of all tables are numbered consecutively, so one array stores their counts.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from pusu.features.table.bins import Bins
from pusu.features.table.plan import (
    FINE,
    FIRST_HASHED_SLOT,
    FIRST_KEY_SLOT,
    HASHED_SLOT_COUNT,
    PAIR,
    ColumnPlan,
    TablePlan,
    hash_value,
)
from pusu.native.jit import (
    Floats,
    Floats2,
    Ids,
    Ids2,
    Ints,
    OutFloats,
    OutFloats2,
    OutIds2,
    OutViews,
    Singles2,
    kernel,
)

MIN_CHUNK_SIZE = 256  # rows
_CHUNK_CELL_COUNT = 2**18  # cells located at a time, so that they fit in the CPU cache

type Axis = tuple[int, int]  # a column index and a resolution


class ViewLayout(NamedTuple):
    """The view index of each score component."""

    numbers: np.ndarray  # (bins, smoothed bins, segments, Gaussian) × numbers
    categories: np.ndarray
    groups: np.ndarray
    view_count: int


class NumberAxes(NamedTuple):
    """The coarse axes of the number columns, along which counts are smoothed."""

    first_cells: np.ndarray  # by axis: where its own table starts
    sizes: np.ndarray  # by axis
    table_offsets: np.ndarray
    tables: np.ndarray  # tables × 6: for three dimensions the axis index (−1 if it is none of these), then the sizes


class Grid:
    """The tables, in order: each number's bins, each number's pair axis, the groups, then the groups' marginals."""

    def __init__(self, plan: TablePlan) -> None:
        self.plan = plan
        self.columns: list[ColumnPlan] = [*plan.numbers, *plan.categories]
        self.number_count = number_count = len(plan.numbers)
        self.groups = [tuple((column, len(group) - 1) for column in group) for group in plan.groups]
        univariate = [((column, resolution),) for resolution in (FINE, PAIR) for column in range(number_count)]
        marginals = [marginal for group in self.groups for marginal in (group[:-1], *((axis,) for axis in group))]
        self.tables: list[tuple[Axis, ...]] = list(dict.fromkeys([*univariate, *self.groups, *marginals]))
        self.scored_table_count = len(univariate) + len(self.groups)

        self.slot_maps = {
            (column, resolution): self.columns[column].create_axis(resolution)
            for column, resolution in dict.fromkeys(axis for table in self.tables[number_count:] for axis in table)
        }
        sizes = {axis: int(slots.max()) + 1 for axis, slots in self.slot_maps.items()}
        sizes |= {(column, FINE): len(number.edges) + 2 for column, number in enumerate(plan.numbers)}
        self.shapes = [tuple(sizes[axis] for axis in table) for table in self.tables]
        self.offsets = [0, *accumulate(map(math.prod, self.shapes))]
        self.missing_bins = np.array(self.offsets[1 : number_count + 1], np.intp) - 1
        self.table_indices = {table: index for index, table in enumerate(self.tables)}
        self._key_slots = [
            {key: slot for slot, key in enumerate(category.keys, FIRST_KEY_SLOT)} for category in plan.categories
        ]

    def get_slots(self, category_index: int, values: list[str]) -> list[int]:
        """The slot of the missing value, then of each of `values`."""
        slots = self._key_slots[category_index]
        return [1, *[slots.get(key) or FIRST_HASHED_SLOT + key % HASHED_SLOT_COUNT for key in map(hash_value, values)]]

    def get_cell_slice(self, table_index: int) -> slice:
        return slice(self.offsets[table_index], self.offsets[table_index + 1])

    @cached_property
    def view_layout(self) -> ViewLayout:
        views: dict[tuple[int, int], int] = {}

        def assign_view(component: int, tie_id: int) -> int:
            return views.setdefault((component, tie_id), len(views))

        numbers = [[assign_view(component, number.tie_id) for number in self.plan.numbers] for component in range(4)]
        categories = [assign_view(4, category.tie_id) for category in self.plan.categories]
        groups = [assign_view(5, index) for index in range(len(self.groups))]
        return ViewLayout(
            np.array(numbers, np.int32), np.array(categories, np.int32), np.array(groups, np.int32), len(views)
        )

    @cached_property
    def marginal_cells(self) -> tuple[np.ndarray, np.ndarray]:
        """For each cell of a group: its cell in the table of the leading axes, and in the table of the last axis."""
        leading_cells, last_cells = [np.zeros(0, np.intp)], [np.zeros(0, np.intp)]
        for group in self.groups:
            shape = self.shapes[self.table_indices[group]]
            leading, last = np.divmod(np.arange(math.prod(shape)), shape[-1])
            leading_cells.append(leading + self.offsets[self.table_indices[group[:-1]]])
            last_cells.append(last + self.offsets[self.table_indices[group[-1:]]])
        return np.concatenate(leading_cells, dtype=np.int32), np.concatenate(last_cells, dtype=np.int32)

    @cached_property
    def number_axes(self) -> NumberAxes:
        axes = [axis for axis in self.slot_maps if axis[0] < self.number_count]
        indices, table_axes = {axis: index for index, axis in enumerate(axes)}, []
        for table, shape in zip(self.tables, self.shapes, strict=True):
            padding = 3 - len(table)
            table_axes.append([[indices.get(axis, -1) for axis in table] + [-1] * padding, [*shape] + [1] * padding])
        tables = np.array([self.table_indices[axis,] for axis in axes], np.intp)
        offsets = np.array(self.offsets, np.int32)
        return NumberAxes(
            offsets[tables], np.diff(offsets)[tables], offsets, np.array(table_axes, np.int32).reshape(-1, 6)
        )

    @cached_property
    def bins(self) -> Bins:
        return Bins.create(self.plan.numbers)

    @cached_property
    def _lookup_arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        edges = [number.edges for number in self.plan.numbers]
        map_offsets = accumulate(map(len, self.slot_maps.values()), initial=0)
        axes = [(column, offset) for (column, _), offset in zip(self.slot_maps, map_offsets, strict=False)]
        return (
            np.concatenate([np.zeros(0), *edges]),
            np.cumsum([0, *map(len, edges)], dtype=np.int64),
            np.concatenate([np.zeros(0, np.int32), *self.slot_maps.values()], dtype=np.int32),
            np.array(axes, np.int32).reshape(-1, 2),
        )

    @cached_property
    def descriptors(self) -> np.ndarray:
        """Tables × 7: the table's cell offset, then for each of three axes its row of codes and its stride."""
        code_rows = {axis: row for row, axis in enumerate(self.slot_maps, len(self.columns))}
        descriptors = []
        for table, shape, offset in zip(self.tables, self.shapes, self.offsets, strict=False):
            descriptor = [offset]
            for dimension, axis in enumerate(table):
                descriptor += [code_rows.get(axis, axis[0]), math.prod(shape[dimension + 1 :])]
            descriptors.append(descriptor + [0] * (7 - len(descriptor)))
        return np.array(descriptors, np.int32).reshape(-1, 7)

    def encode_codes(self, numbers: np.ndarray | None, slots: np.ndarray) -> np.ndarray:
        """Rows × columns: each number's bin, then `slots` (categories × rows)."""
        codes = np.empty((slots.shape[1], len(self.columns)), np.int32)
        codes[:, self.number_count :] = slots.T
        descriptors = self.descriptors[: self.number_count]
        for rows, cells in self.locate_cells(numbers, np.zeros_like(slots), descriptors):
            codes[rows, : self.number_count] = cells.T - descriptors[:, 0]
        return codes

    def locate_cells(
        self, numbers: np.ndarray | None, slots: np.ndarray, descriptors: np.ndarray, first_row: int = 0
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Chunks of rows, numbered from `first_row`, with their cells (tables × rows). `slots` is categories × rows."""
        row_count = slots.shape[1]
        if numbers is None:
            numbers = np.zeros((row_count, 0))
        if numbers.shape != (row_count, self.number_count):
            raise ValueError(f"expected {row_count} rows of {self.number_count} numbers, not {numbers.shape}")
        chunk_size = max(MIN_CHUNK_SIZE, _CHUNK_CELL_COUNT // (len(descriptors) + 1))
        for start in range(0, row_count, chunk_size):
            stop = min(start + chunk_size, row_count)
            codes = np.empty((len(self.columns) + len(self.slot_maps), stop - start), np.int32)
            codes[self.number_count : len(self.columns)] = slots[:, start:stop]
            cells = np.empty((len(descriptors), stop - start), np.int32)
            _locate_cells(numbers[start:stop], *self._lookup_arrays, descriptors, np.empty(stop - start), codes, cells)
            yield slice(first_row + start, first_row + stop), cells


@kernel
def _locate_cells(
    numbers: Floats2,
    edges: Floats,
    edge_offsets: Ints,
    slot_maps: Ids,
    axes: Ids2,
    descriptors: Ids2,
    values: OutFloats,
    codes: OutIds2,
    cells: OutIds2,
) -> None:
    row_count = codes.shape[1]
    for column in range(numbers.shape[1]):
        offset = edge_offsets[column]
        remaining = edge_count = edge_offsets[column + 1] - offset
        for row in range(row_count):
            values[row], codes[column, row] = numbers[row, column], 0
        # A branchless binary search. Each step runs over all rows, so that their loads are independent.
        while remaining > 0:
            half = (remaining + 1) >> 1
            for row in range(row_count):
                codes[column, row] += half * (edges[np.uint64(offset + half - 1 + codes[column, row])] < values[row])
            remaining -= half
        for row in range(row_count):
            codes[column, row] = codes[column, row] if values[row] == values[row] else edge_count + 1
    for axis in range(len(axes)):
        column, offset, code_row = axes[axis, 0], axes[axis, 1], len(codes) - len(axes) + axis
        for row in range(row_count):
            codes[code_row, row] = slot_maps[np.uint32(offset + codes[column, row])]
    for table in range(len(descriptors)):
        start, a, b, c = descriptors[table, 0], descriptors[table, 1], descriptors[table, 3], descriptors[table, 5]
        a_stride, b_stride, c_stride = descriptors[table, 2], descriptors[table, 4], descriptors[table, 6]
        for row in range(row_count):
            cells[table, row] = start + codes[a, row] * a_stride + codes[b, row] * b_stride + codes[c, row] * c_stride


@kernel
def count_cells(cells: Ids2, class_indices: Ids, weights: Floats, counts: OutFloats2) -> None:
    for table in range(len(cells)):
        for row in range(len(class_indices)):
            counts[np.uint32(cells[table, row]), np.uint32(class_indices[row])] += weights[row]


@kernel
def add_cell_scores(cells: Ids2, cell_scores: Floats2, scores: OutFloats2) -> None:
    for table in range(len(cells)):
        for row in range(len(scores)):
            cell = np.uint32(cells[table, row])
            if scores.shape[1] == 2:  # unrolled: the loop overhead would exceed the two additions
                scores[row, 0] += cell_scores[cell, 0]
                scores[row, 1] += cell_scores[cell, 1]
            else:
                for class_index in range(scores.shape[1]):
                    scores[row, class_index] += cell_scores[cell, class_index]


@kernel
def add_cell_views(
    cells: Ids2,
    cell_scores: Floats2,
    class_indices: Ids,
    true_scores: Singles2,
    view_indices: Ids,
    first_row: int,
    views: OutViews,
) -> None:
    """Add each table's scores to its view from `first_row` on, using `true_scores` for each row's true class."""
    for table in range(len(cells)):
        view = view_indices[table]
        for row in range(len(class_indices)):
            cell, view_row = np.uint32(cells[table, row]), np.uint64(first_row + row)
            previous = views[view, view_row, class_indices[row]]
            if views.shape[2] == 2:  # unrolled, as in add_cell_scores
                views[view, view_row, 0] += cell_scores[cell, 0]
                views[view, view_row, 1] += cell_scores[cell, 1]
            else:
                for class_index in range(views.shape[2]):
                    views[view, view_row, class_index] += cell_scores[cell, class_index]
            views[view, view_row, class_indices[row]] = previous + true_scores[table, row]
