"""A table's scores, with its views combined by their weights.

Under `auto` a missing value is evidence. The exception is a text-only row, in which all table columns are missing: if
some column was never missing in training, the row's cells were not supplied, which says nothing about its class.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.features.base import Scorer
from pusu.features.drift.rates import DriftReference
from pusu.features.importance import compute_margin, discount_counts
from pusu.features.reasons import ClassPairs, ReasonColumn
from pusu.features.summaries import Contribution, ValueCounts, select_most_frequent
from pusu.features.table.counts import CellEstimators, TableCounts
from pusu.features.table.drift import create_table_references
from pusu.features.table.grid import add_cell_scores
from pusu.features.table.joint import JointEstimator
from pusu.features.table.lift import Lift
from pusu.features.table.ranges import summarize_bins
from pusu.features.typical_ranges import Range, estimate_range_from_bins

_ENTRIES_PER_PARTIAL_CALL = 30_000  # cells × classes that cost as much to derive as one call with partial estimators


class _WeightedTables(NamedTuple):
    table_indices: list[int]  # each number's bins, and the other tables with a nonzero weight
    descriptors: np.ndarray
    table_weights: np.ndarray
    category_weights: np.ndarray


class TableScorer(Scorer):
    def __init__(self, table: TableCounts, class_counts: np.ndarray, view_weights: np.ndarray) -> None:
        self.table, self.class_counts, self.view_weights = table, class_counts, view_weights
        # After an update, another may follow soon. All cells are derived only once that would have been cheaper.
        self._partial_call_budget = table.is_updated * table.cell_counts.size // _ENTRIES_PER_PARTIAL_CALL

    @cached_property
    def _weighted(self) -> _WeightedTables:
        grid, layout = self.table.grid, self.table.grid.view_layout
        weights = np.concatenate([*self.view_weights[layout.numbers[:2]], self.view_weights[layout.groups]])
        indices = np.flatnonzero((weights != 0) | (np.arange(len(weights)) < grid.number_count))
        return _WeightedTables(
            indices.tolist(), grid.descriptors[indices], weights, self.view_weights[layout.categories]
        )

    @cached_property
    def _cell_scores(self) -> np.ndarray:
        self._partial_call_budget = 0
        return self._combine_scores(self.table.fit_estimators(self.class_counts))

    def _combine_scores(self, estimators: CellEstimators) -> np.ndarray:
        """The estimators' cells × classes."""
        grid, sizes = self.table.grid, np.diff(estimators.table_offsets)
        scores = np.concatenate([estimators.univariate.scores, estimators.groups.scores])
        scores *= np.repeat(self._weighted.table_weights, sizes)[:, None]
        if grid.number_count:
            weights = self.view_weights[grid.view_layout.numbers[2:]].repeat(sizes[: grid.number_count], 1)[:, :, None]
            scores[: grid.bins.size] += estimators.segments.scores * weights[0]
            scores[: grid.bins.size] += estimators.gaussian.scores * weights[1]
        return scores

    def _iterate_cells(
        self, batch: FeatureBatch, is_partial: bool = False
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Rows, their cells, and the scores that those cells index: for the categories, then for the tables."""
        _, descriptors, _, category_weights = self._weighted
        for chunk in self.table.iterate_chunks(batch, len(self.class_counts)):
            slots = chunk.codes
            if len(category_weights):
                lift = Lift(chunk.value_counts, self.class_counts, self.table.grid.plan.smoothing)
                lift.scores *= category_weights.repeat([len(column.values) + 1 for column in chunk.columns])[:, None]
                yield chunk.rows, chunk.codes, lift.scores
                slots = (chunk.value_slots * (lift.totals > 0)).take(chunk.codes)
            for rows, cells in self.table.grid.locate_cells(chunk.numbers, slots, descriptors, chunk.rows.start):
                if is_partial:
                    estimators = self.table.fit_partial_estimators(self.class_counts, cells)
                    yield rows, estimators.map_cells(cells), self._combine_scores(estimators)
                else:
                    yield rows, cells, self._cell_scores

    @cached_property
    def _joint_estimators(self) -> list[tuple[JointEstimator, np.ndarray]]:
        """Each with the weights of its two views."""
        weights = self.view_weights[self.table.grid.view_layout.view_count :].reshape(-1, 2)
        return list(zip(self.table.joint.iterate_estimators(self.class_counts), weights, strict=True))

    def _iterate_joint_inputs(
        self, batch: FeatureBatch
    ) -> Iterator[tuple[slice, JointEstimator, np.ndarray, np.ndarray]]:
        """Rows, an estimator with a nonzero weight, its weights and its input."""
        if not any(weights.any() for _, weights in self._joint_estimators):
            return
        for chunk in self.table.iterate_chunks(batch, len(self.class_counts)):
            slots = np.where(chunk.value_counts.any(1), chunk.value_slots, -chunk.value_slots).take(chunk.codes)
            inputs = self.table.joint.encode_rows(chunk.numbers, slots, self._is_complete_number)
            for (estimator, weights), encoded in zip(self._joint_estimators, inputs, strict=True):
                if weights.any():
                    yield chunk.rows, estimator, weights, encoded

    def _attribute_joint_scores(self, batch: FeatureBatch, pairs: ClassPairs) -> np.ndarray:
        """Rows × columns: each column's share of the log odds from the joint views."""
        log_odds = np.zeros((batch.size, len(self.table.grid.columns)))
        for rows, estimator, weights, encoded in self._iterate_joint_inputs(batch):
            first, second = (estimator.attribute_scores(encoded, classes, weights) for classes in pairs.take(rows))
            log_odds[rows, : first.shape[1]] += first - second
        return log_odds

    @cached_property
    def _has_complete_column(self) -> bool:
        """Whether some column had no missing value in training."""
        categories = self.table.categories
        category_counts = categories.get_counts([[]] * len(categories.names), len(self.class_counts))
        return not category_counts.any(axis=1).all() or bool(self._is_complete_number.any())

    @cached_property
    def _is_complete_number(self) -> np.ndarray:
        return self.table.find_complete_numbers()

    def find_text_only_rows(self, batch: FeatureBatch) -> np.ndarray:
        rows = np.arange(batch.size)
        for name in self.table.categories.names:
            if not len(rows := rows[batch.categories[name].codes[rows] < 0]):
                return rows
        if batch.numbers is not None:
            rows = rows[np.isnan(batch.numbers[rows, 0])]  # a cheap filter before all columns are read
            rows = rows[np.isnan(batch.numbers[rows]).all(axis=1)]
        return rows if len(rows) and self._has_complete_column else rows[:0]

    def add_scores(self, batch: FeatureBatch, scores: np.ndarray) -> None:
        text_only = self.find_text_only_rows(batch) if batch.texts else ()
        if len(text_only) == batch.size:
            return
        previous = scores[text_only] if len(text_only) else None
        is_partial = self._partial_call_budget > 0 and self.table.is_sparse_batch(batch.size)
        self._partial_call_budget -= is_partial * (1 + batch.size // 8)
        for rows, cells, cell_scores in self._iterate_cells(batch, is_partial):
            add_cell_scores(cells, cell_scores, scores[rows])
        for rows, estimator, weights, encoded in self._iterate_joint_inputs(batch):
            views = estimator.compute_views(encoded, None)
            scores[rows] += weights[0] * views[0] + weights[1] * views[1]
        if previous is not None:
            scores[text_only] = previous

    def explain_row(self, row: FeatureBatch, class_index: int, other_index: int) -> list[Contribution]:
        grid, names = self.table.grid, self.table.column_names
        if row.texts and len(self.find_text_only_rows(row)):
            return [Contribution((name,), None, None, "blank") for name in names]
        values: list[Any] = [] if row.numbers is None else [x if x == x else None for x in row.numbers[0].tolist()]
        for codes, categories in self.table.get_category_columns(row):
            values.append(categories[codes[0]] if codes[0] >= 0 else None)
        groups: list[tuple[int, ...]] = [(column,) for column in range(grid.number_count, len(names))]
        groups += [tuple(column for column, _ in grid.tables[index]) for index in self._weighted.table_indices]
        components = np.concatenate([scores[cells[:, 0]] for _, cells, scores in self._iterate_cells(row)])
        totals: dict[tuple[int, ...], Any] = {(column,): 0 for column in range(len(names))}
        for group, scores in zip(groups, components, strict=True):
            totals[group] = totals.get(group, 0) + scores

        contributions, pairs = [], ClassPairs(np.array([class_index]), np.array([other_index]))
        joint_log_odds = self._attribute_joint_scores(row, pairs)[0].tolist()
        for group, scores in totals.items():
            share = joint_log_odds[group[0]] if len(group) == 1 else 0.0
            log_odds = float(scores[class_index] - scores[other_index]) + share if share or scores.any() else None
            if len(group) == 1:
                name, value = names[group[0]], values[group[0]]
                kind = "value" if log_odds is not None else self._get_unused_reason(name, value)
                contributions.append(Contribution((name,), value, log_odds, kind))
            elif log_odds is not None:
                group_names, group_values = tuple(names[i] for i in group), tuple(values[i] for i in group)
                contributions.append(Contribution(group_names, group_values, log_odds, "combination"))
        return contributions

    def iterate_reasons(self, batch: FeatureBatch, pairs: ClassPairs, limit: int) -> Iterator[ReasonColumn]:
        grid, names = self.table.grid, self.table.column_names
        category_groups = [(name,) for name in names[grid.number_count :]]
        table_groups = [tuple(names[column] for column, _ in grid.tables[i]) for i in self._weighted.table_indices]
        totals = {group: np.zeros(batch.size) for group in category_groups + table_groups}
        for rows, cells, scores in self._iterate_cells(batch):
            groups = table_groups if scores is self._cell_scores else category_groups
            for group, group_cells in zip(groups, cells, strict=True):
                totals[group][rows] += pairs.take(rows).compute_log_odds(scores, group_cells)
        for name, shares in zip(names, self._attribute_joint_scores(batch, pairs).T, strict=True):
            totals[name,] += shares
        text_only = self.find_text_only_rows(batch) if batch.texts else slice(0)
        for group, log_odds in totals.items():
            log_odds[text_only] = 0
            yield ReasonColumn(group, log_odds)

    def _get_unused_reason(self, name: str, value: str | float | None) -> str:
        if value is None:
            return "blank"
        is_unseen = isinstance(value, str) and not self.table.categories.has_value(name, value)
        return "unseen category" if is_unseen else "no effect"

    def compute_importances(self) -> dict[str, float]:
        """A group's margin is divided equally among its columns."""
        grid, categories, class_counts = self.table.grid, self.table.categories, self.class_counts
        (table_indices, _, _, category_weights), cell_scores = self._weighted, self._cell_scores
        importances = dict.fromkeys(self.table.column_names, 0.0)
        for index in table_indices:
            cell_slice = grid.get_cell_slice(index)
            table = self.table.cell_counts[cell_slice]
            cells, classes = np.nonzero(table)
            cells, classes, counts = discount_counts(cells, classes, table[cells, classes], len(class_counts))
            margin = compute_margin(cell_scores[cell_slice][cells], classes, counts, class_counts)
            for column, _ in grid.tables[index]:
                importances[grid.columns[column].name] += margin / len(grid.tables[index])
        for (name, entries), weight in zip(categories.iterate_columns(), category_weights.tolist(), strict=True):
            ids, classes, counts = discount_counts(*entries, len(class_counts))
            scores = (
                Lift(categories.counts.to_dense(ids, len(class_counts)), class_counts, grid.plan.smoothing).scores
                * weight
            )
            importances[name] += compute_margin(scores, classes, counts, class_counts)
        for estimator, weights in self._joint_estimators:
            for name, margin in zip(importances, estimator.compute_importances(weights).tolist(), strict=False):
                importances[name] += margin
        return importances

    def create_drift_references(self, class_factors: np.ndarray) -> list[DriftReference]:
        return create_table_references(self.table, self.class_counts.sum(), class_factors)

    def estimate_range(self, name: str) -> Range | None:
        grid = self.table.grid
        if (index := self.table.column_names.index(name)) >= grid.number_count:
            return None
        bin_counts = self.table.cell_counts[grid.get_cell_slice(index)][:-1].sum(1)
        return estimate_range_from_bins(grid.plan.numbers[index].edges, bin_counts)

    def summarize_column(self, name: str, limit: int) -> ValueCounts:
        grid, categories, class_count = self.table.grid, self.table.categories, len(self.class_counts)
        index = self.table.column_names.index(name)
        if index < grid.number_count:
            bin_counts = self.table.pad_counts(class_count)[grid.get_cell_slice(index)]
            return summarize_bins(grid.plan.numbers[index], bin_counts)
        entries = categories.counts.list_entries()
        column_ids = np.flatnonzero(categories.get_column_indices() == index - grid.number_count)
        ids, omitted_count = select_most_frequent(entries.ids, entries.counts, column_ids, limit)
        counts = categories.counts.to_dense(ids, class_count)
        return ValueCounts(categories.get_values(ids), counts, self.class_counts, omitted_count)
