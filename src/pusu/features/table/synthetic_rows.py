"""Synthetic rows that approximately reproduce a table's counts, for fitting stacking weights without real rows.

A batch of a single class cannot fit the weights, and is no longer available when the other classes arrive. The counts
of pairs and triples still determine much of its joint distribution.
"""

import math

import numpy as np

from pusu.data.batch import DictionaryColumn, FeatureBatch
from pusu.features.table.counts import TableCounts
from pusu.native.jit import Floats2, Ids, Ids2, Ints, OutFloats2, OutIds2, kernel

SWEEP_COUNT = 30
PSEUDOCOUNT = 0.2  # added to the χ² denominators, so that an empty cell has a finite cost


def generate_rows(table: TableCounts, class_counts: np.ndarray, row_count: int) -> tuple[FeatureBatch, np.ndarray]:
    """`row_count` rows and their class indices.

    Each column's values are shuffled within each class. Rows of the same class then swap values wherever that
    reduces the χ² distance between their group counts and the table's.
    """
    grid, rng = table.grid, np.random.default_rng(0)
    # The cumulative sum is rounded, so that many small classes do not each add a row.
    cumulative_sizes = np.rint(np.cumsum(class_counts) * (row_count / class_counts.sum()))
    class_sizes = np.diff(cumulative_sizes, prepend=0).astype(np.int64)
    class_indices = np.repeat(np.arange(len(class_sizes), dtype=np.int32), class_sizes)
    class_starts, row_count = (np.cumsum(class_sizes) - class_sizes)[class_indices], len(class_indices)
    quantiles = (np.arange(row_count) - class_starts + 0.5) / class_sizes[class_indices]

    def sample_ids(ids: np.ndarray, classes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        order = np.argsort(classes, kind="stable")
        cumulative = np.cumsum((counts / np.bincount(classes, counts)[classes])[order])
        indices = np.searchsorted(cumulative, (np.cumsum(class_counts > 0) - 1)[class_indices] + quantiles)
        return ids[order][indices.clip(max=len(ids) - 1)][np.argsort(class_indices + rng.random(row_count))]

    numbers = np.zeros((row_count, grid.number_count))
    for column, number in enumerate(grid.plan.numbers):
        counts = table.cell_counts[grid.get_cell_slice(column)]
        bins, classes = np.nonzero(counts)
        numbers[:, column] = np.array([*number.edges, np.inf, np.nan])[sample_ids(bins, classes, counts[bins, classes])]
    categories = {}
    for name, entries in table.categories.iterate_columns():
        ids, inverse = np.unique(sample_ids(*entries), return_inverse=True)
        values = table.categories.get_values(ids)
        is_present = np.array([value is not None for value in values])
        codes = np.where(is_present, is_present.cumsum() - 1, -1).astype(np.int32)[inverse]
        categories[name] = DictionaryColumn(codes, [value for value in values if value is not None])
    batch = FeatureBatch(row_count, {}, categories, numbers)

    sources = np.tile(np.arange(row_count, dtype=np.int32), (len(grid.columns), 1))
    if grid.groups:
        partners = (class_starts + rng.random((SWEEP_COUNT, row_count)) * class_sizes[class_indices]).astype(np.int32)
        expected = table.cell_counts * (class_sizes / np.maximum(class_counts, 1e-300))
        _match_group_counts(table, batch, class_indices, expected, partners, sources)
    numbers[:] = np.take_along_axis(numbers, sources[: grid.number_count].T, 0)
    for category, source_rows in zip(categories.values(), sources[grid.number_count :], strict=True):
        category.codes[:] = category.codes[source_rows]
    return batch, class_indices


def _match_group_counts(
    table: TableCounts,
    batch: FeatureBatch,
    class_indices: np.ndarray,
    expected: np.ndarray,
    partners: np.ndarray,
    sources: np.ndarray,
) -> None:
    """Permute `sources` (columns × rows) so that the group counts approach `expected` (cells × classes)."""
    grid = table.grid
    first_table = grid.scored_table_count - len(grid.groups)
    descriptors = grid.descriptors[first_table : grid.scored_table_count]
    cells = np.hstack([cells for _, cells in table.locate_cells(batch, descriptors)])
    residuals = -expected
    np.add.at(residuals, (cells, class_indices), 1)
    # Each (column, group, dimension), and for each row the term that the column's slot adds to the group's cell index.
    members = sorted((column, i, j) for i, group in enumerate(grid.plan.groups) for j, column in enumerate(group))
    terms = np.empty((batch.size, len(members)), np.int32)
    for member, (_, group, dimension) in enumerate(members):
        shape = grid.shapes[first_table + group]
        stride = math.prod(shape[dimension + 1 :])
        terms[:, member] = (cells[group] - grid.offsets[first_table + group]) // stride % shape[dimension] * stride
    offsets = np.searchsorted([column for column, _, _ in members], np.arange(len(sources) + 1)).astype(np.int64)
    groups = np.array([group for _, group, _ in members], np.int32)
    cell_weights, residuals, cells = map(np.ascontiguousarray, (1 / (expected.T + PSEUDOCOUNT), residuals.T, cells.T))
    for sweep_partners in partners:
        _swap_values(class_indices, sweep_partners, offsets, groups, terms, cell_weights, residuals, cells, sources)


@kernel
def _swap_values(
    class_indices: Ids,
    partners: Ids,
    offsets: Ints,
    groups: Ids,
    terms: Ids2,
    cell_weights: Floats2,
    residuals: OutFloats2,
    cells: OutIds2,
    sources: OutIds2,
) -> None:
    """Swap each column between rows i and partners[i] unless χ² increases. Row i reads terms[sources[column, i]]."""
    for i in range(len(class_indices)):
        j, class_index = partners[i], class_indices[i]
        for column in range(len(sources)):
            source_i, source_j = sources[column, i], sources[column, j]
            cost = 0.0
            for member in range(offsets[column], offsets[column + 1]):
                delta = terms[source_j, member] - terms[source_i, member]
                cell_i, cell_j = cells[i, groups[member]], cells[j, groups[member]]
                if delta != 0 and cell_i + delta != cell_j:
                    for old_cell, new_cell in ((cell_i, cell_i + delta), (cell_j, cell_j - delta)):
                        cost += cell_weights[class_index, old_cell] * (1 - 2 * residuals[class_index, old_cell])
                        cost += cell_weights[class_index, new_cell] * (1 + 2 * residuals[class_index, new_cell])
            if cost > 0:
                continue
            sources[column, i], sources[column, j] = source_j, source_i
            for member in range(offsets[column], offsets[column + 1]):
                delta = terms[source_j, member] - terms[source_i, member]
                for row, row_delta in ((i, delta), (np.int64(j), -delta)):
                    residuals[class_index, cells[row, groups[member]]] -= 1
                    cells[row, groups[member]] += row_delta
                    residuals[class_index, cells[row, groups[member]]] += 1
