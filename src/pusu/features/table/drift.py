"""The drift references of a table, from its bin and category counts."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from pusu.features.drift.categories import CategoryReference
from pusu.features.drift.numbers import NumberReference, Tails
from pusu.features.drift.rates import DriftReference
from pusu.features.table.category_counts import CategoryCounts
from pusu.features.table.counts import TableCounts


def create_table_references(table: TableCounts, total_weight: float, class_factors: np.ndarray) -> list[DriftReference]:
    references: list[DriftReference] = [*_create_category_references(table.categories, total_weight, class_factors)]
    if table.grid.number_count:
        references.append(_create_number_reference(table, total_weight, class_factors))
    return references


def _create_number_reference(table: TableCounts, total_weight: float, class_factors: np.ndarray) -> NumberReference:
    """A column with E edges has E + 1 bins, and then one for missing values."""
    numbers = table.grid.plan.numbers
    bin_offsets = np.array(table.grid.offsets[: len(numbers) + 1])
    counts = table.pad_counts(len(class_factors))[: bin_offsets[-1], : len(class_factors)]
    cumulative = np.concatenate([[0], (counts @ class_factors).cumsum()])
    starts, edge_counts = cumulative[bin_offsets[:-1]], np.diff(bin_offsets) - 2
    present_weights, columns = cumulative[bin_offsets[1:] - 1] - starts, np.arange(len(numbers)).repeat(edge_counts)
    below = cumulative[np.arange(len(columns)) + 2 * columns + 1] - starts[columns]
    below /= np.where(present_weights > 0, present_weights, 1)[columns]
    edges = np.concatenate([np.zeros(0), *(number.edges for number in numbers)])
    tails = Tails(bin_offsets - 2 * np.arange(len(bin_offsets)), edges, below, 1 - below)
    return NumberReference([number.name for number in numbers], tails, present_weights, total_weight)


def _create_category_references(
    categories: CategoryCounts, total_weight: float, class_factors: np.ndarray
) -> list[CategoryReference]:
    if not categories.names:
        return []
    entries, column_indices = categories.counts.list_entries(), categories.get_column_indices()
    counts = entries.counts * class_factors[entries.classes]
    totals = np.bincount(entries.ids, counts, len(column_indices) + 1)  # the last is 0, for the unknown id −1
    totals[categories.encode_values([[]] * len(categories.names))] = 0  # the missing values

    def get_value_counts(index: int, values: Sequence[str]) -> np.ndarray:
        return totals[categories.encode_column(index, values)]

    return [
        CategoryReference(name, partial(get_value_counts, index), totals[:-1][column_indices == index], total_weight)
        for index, name in enumerate(categories.names)
    ]
