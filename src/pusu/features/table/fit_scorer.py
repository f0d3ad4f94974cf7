"""A table's goodness of fit: the surprisal of each category's value, and of each number's tail probability."""

import math
from collections.abc import Callable

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.features.fit_scores import EventFrequencies, Exclusion, FitScorer, compute_category_offsets
from pusu.features.table.counts import TableCounts
from pusu.features.table.grid import add_cell_scores

_SURPRISAL_PER_EMPTY_BIN = 0.7  # beyond the training range, where the tail probability no longer decreases


def _count_tails(counts: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From bins × classes: the counts of each bin's shorter tail, which includes it, and its surprisal offset.

    Column i has the bins offsets[i] to offsets[i + 1], of which the last is for missing values and is its own tail.
    """
    sizes, missing_bins = np.diff(offsets), offsets[1:] - 1

    def sum_both_sides(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cumulative = np.concatenate([np.zeros_like(values[:1]), values.cumsum(0)])
        lower = cumulative[1:] - cumulative[offsets[:-1]].repeat(sizes, 0)
        return lower, cumulative[missing_bins].repeat(sizes, 0) - cumulative[:-1]

    tails = np.maximum(np.minimum(*sum_both_sides(counts)), 0)
    lower_occupied, upper_occupied = sum_both_sides(counts.any(1).astype(int))
    distances = (
        sum_both_sides((upper_occupied == 0).astype(int))[0] + sum_both_sides((lower_occupied == 0).astype(int))[1]
    )
    surprisal_offsets = _SURPRISAL_PER_EMPTY_BIN * distances - math.log(2)  # the test is two-sided
    tails[missing_bins], surprisal_offsets[missing_bins] = counts[missing_bins], 0
    return tails, surprisal_offsets


class TableFitScorer(FitScorer):
    statistic_name = "table"

    def __init__(
        self, table: TableCounts, class_counts: np.ndarray, find_text_only_rows: Callable[[FeatureBatch], np.ndarray]
    ) -> None:
        self.table, self.class_counts, self._find_text_only_rows = table, class_counts, find_text_only_rows
        grid, categories = table.grid, table.categories
        offsets = np.array(grid.offsets[: grid.number_count + 1])
        tails = _count_tails(table.pad_counts(len(class_counts))[: offsets[-1], : len(class_counts)], offsets)
        self._tails = EventFrequencies(*tails, class_counts, grid.plan.unit_weight)
        self._tail_scores = self._tails.score_events()
        if categories.names:
            entries, column_indices = categories.counts.list_entries(), categories.get_column_indices()
            value_counts = np.bincount(entries.ids, entries.counts, len(column_indices))
            self._category_offsets = compute_category_offsets(value_counts, column_indices, len(categories.names))

    def score_fit(self, batch: FeatureBatch, exclusion: Exclusion | None) -> np.ndarray:
        grid, scores = self.table.grid, np.zeros((batch.size, len(self.class_counts)))
        true_scores = np.zeros(batch.size)

        def add_events(
            frequencies: EventFrequencies, event_scores: np.ndarray, events: np.ndarray, rows: slice
        ) -> None:
            add_cell_scores(events, event_scores, scores[rows])
            if exclusion:
                true_scores[rows] += frequencies.score_true_classes(events, Exclusion(*(a[rows] for a in exclusion)))

        if self.table.categories.names:
            for chunk in self.table.iterate_chunks(batch, len(self.class_counts)):
                offsets = self._category_offsets.repeat([len(column.values) + 1 for column in chunk.columns])
                values = EventFrequencies(chunk.value_counts, offsets, self.class_counts, grid.plan.unit_weight)
                add_events(values, values.score_events(), chunk.codes, chunk.rows)
        if grid.number_count:
            slots = np.zeros((len(self.table.categories.names), batch.size), np.int32)
            for rows, bins in grid.locate_cells(batch.numbers, slots, grid.descriptors[: grid.number_count]):
                add_events(self._tails, self._tail_scores, bins, rows)
        if exclusion:
            scores[np.arange(batch.size), exclusion.class_indices] = true_scores
        if batch.texts:
            scores[self._find_text_only_rows(batch)] = np.nan
        return scores
