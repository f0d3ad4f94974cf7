"""Categories and numbers under `auto`, individually and in pairs and triples: see docs/auto.md."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import ClassVar, Self

import numpy as np

from pusu.counts.sparse_counts import ROUNDING_TOLERANCE
from pusu.data.batch import FeatureBatch
from pusu.data.schema import Schema
from pusu.errors import ModelError
from pusu.features.base import Feature, PlanRequest, State, WeightPrior, create_underflow_error
from pusu.features.table.bins import BinnedGaussian
from pusu.features.table.counts import TableCounts
from pusu.features.table.fit_scorer import TableFitScorer
from pusu.features.table.grid import Grid, add_cell_views, count_cells
from pusu.features.table.joint import JointCounts, JointPlan
from pusu.features.table.joint_planning import plan_joint_views
from pusu.features.table.lift import ExcludedRows, JointLift, Lift
from pusu.features.table.noise import compute_noise_probabilities
from pusu.features.table.plan import TablePlan
from pusu.features.table.planning import plan_table
from pusu.features.table.scorer import TableScorer
from pusu.features.table.synthetic_rows import generate_rows
from pusu.formatting import quote_value
from pusu.messages import Message, Parameter
from pusu.native.arrays import downcast_array, require_valid, validate_array
from pusu.native.threads import OrderedLock

# The prior mean weights sum to 1 for a column, as in the textbook model, and are 0 for a group.
NUMBER_WEIGHTS = (0.0, 0.5, 0.1, 0.4)  # bins, smoothed bins, segments, Gaussian
CATEGORY_WEIGHT = 1.0
COVARIANCE_WEIGHTS, FOREST_WEIGHTS = (0.1, 0.1), (0.5, 0.4)
COLUMN_SHARE_WITH_FOREST = 0.5  # a forest repeats much of the columns' evidence
PRECISION = 4.0
FOREST_PRECISION_FACTOR = 4.0  # a left-out row has few out-of-bag trees, so its forest views are noisy
COLUMN_L1, GROUP_L1 = 3.0, 1.0
NOISE_COLUMN_L1, NOISE_GROUP_L1 = 3.0, 10.0  # added in proportion to the probability of noise
L1_ROW_COUNT = 100  # the L1 penalty is halved at this total weight, so that a small data set keeps its columns
MAX_UNCORRELATED_CLASS_COUNT = 100
MAX_PARTIAL_FRACTION = 0.2  # of all rows; more are a fit, whose scorer reuses the estimators of all cells


class TableFeature(TableCounts, Feature):
    type_name: ClassVar[str] = "table"

    @classmethod
    def plan_features(cls, request: PlanRequest) -> list[Self]:
        if not request.stacked or not (request.schema.number_columns or request.schema.category_columns):
            return []
        grid = Grid(plan_table(request))
        return [cls(grid, plan_joint_views(grid, request))]

    @property
    def view_count(self) -> int:
        return self.grid.view_layout.view_count + self.joint.plan.view_count

    def create_empty(self) -> Self:
        return type(self)(self.grid, self.joint.plan)

    def check_compatible(self, other: Self) -> None:
        if self.grid.plan != other.grid.plan or self.joint.plan != other.joint.plan:
            raise ModelError(
                t"cannot merge these models: each chose its own bins and pairs of columns, so their counts are "
                t"incompatible.\nTrain them under one plan, with {Parameter('like')}."
            )

    def check_schema(self, schema: Schema, stacked: bool) -> None:
        has_numbers = [number.name for number in self.grid.plan.numbers] == schema.number_columns
        require_valid(stacked and has_numbers and set(self.categories.names) == set(schema.category_columns), "columns")

    def count_batch(
        self, batch: FeatureBatch, class_indices: np.ndarray, weights: np.ndarray, class_count: int, lock: OrderedLock
    ) -> None:
        slots = self.encode_slots(batch)
        located = self.joint.locate_rows(batch, slots)

        chunks: Iterable[tuple[slice, np.ndarray]] = self.grid.locate_cells(batch.numbers, slots, self.grid.descriptors)

        def count_into(counts: np.ndarray) -> np.ndarray:
            for rows, cells in chunks:
                count_cells(cells, class_indices[rows], weights[rows], counts)
            return counts

        # A large batch is counted outside the lock. For a small batch, the temporary array would cost more.
        is_large = batch.size * len(self.grid.tables) > len(self.cell_counts) * class_count
        batch_counts = count_into(np.zeros((len(self.cell_counts), class_count))) if is_large else None
        with lock:
            is_sparse, is_first = self.is_sparse_batch(batch.size), not self.cell_counts.shape[1]
            self.is_updated, self._nonzero_indices = is_sparse and not is_first, None
            if is_sparse and is_first and batch.size and not is_large:
                chunks = list(chunks)
                self._nonzero_indices = np.unique(chunks[0][1]), self.joint.list_leaves(located)
            self.joint.count_rows(located, class_indices, weights, class_count)
            self.categories.count_columns(self.get_category_columns(batch), class_indices, weights, class_count)
            self.cell_counts, self._cached_estimators = self.pad_counts(class_count), None
            if batch_counts is None:
                count_into(self.cell_counts)
            else:
                self.cell_counts[:, :class_count] += batch_counts

    def add_counts(self, other: Self, class_map: np.ndarray, class_count: int, sign: float = 1.0) -> None:
        self.is_updated, self._nonzero_indices = False, None
        self.categories.add_counts(other.categories, class_map, class_count, sign)
        previous = self.pad_counts(class_count)
        counts = previous.copy()
        for source, target in enumerate(class_map[: other.cell_counts.shape[1]].tolist()):
            if target >= 0:
                counts[:, target] += sign * other.cell_counts[:, source]
        if sign < 0:
            if len(negative_cells := np.flatnonzero((counts < -ROUNDING_TOLERANCE * previous).any(axis=1))):
                table = self.grid.tables[np.searchsorted(self.grid.offsets, negative_cells[0], "right") - 1]
                names = reduce(
                    lambda left, right: Message(t"{left} and {right}"),
                    (quote_value(self.grid.columns[column].name) for column, _ in table),
                )
                raise create_underflow_error(Message(t"some values of {names}"))
            counts[counts <= ROUNDING_TOLERANCE * previous] = 0
        self.joint.add_counts(other.joint, class_map, class_count, sign)
        self.cell_counts, self._cached_estimators = counts, None

    def can_subtract(self, other: Self, class_map: np.ndarray) -> bool:
        """True only for the counts of one sparse batch."""
        if (
            other._nonzero_indices is None
            or not other.cell_counts.shape[1] == len(class_map) <= self.cell_counts.shape[1]
        ):
            return False
        cells, leaves = other._nonzero_indices
        pairs = (self.cell_counts, other.cell_counts, cells), (self.joint.leaf_counts, other.joint.leaf_counts, leaves)
        return self.categories.can_subtract(other.categories, class_map) and all(
            (removed[rows] <= (1 + ROUNDING_TOLERANCE) * counts[np.ix_(rows, class_map)]).all()
            for counts, removed, rows in pairs
        )

    def subtract_in_place(self, other: Self, class_map: np.ndarray, class_count: int) -> None:
        assert other._nonzero_indices is not None
        cells, leaves = other._nonzero_indices
        self.categories = self.categories.subtract_and_prune(other.categories, class_map, class_count)
        self.joint.add_counts(other.joint, class_map, class_count, -1.0, leaves)
        previous = self.cell_counts[block := np.ix_(cells, class_map)]
        counts = previous - other.cell_counts[cells]
        self.cell_counts[block] = np.where(counts > ROUNDING_TOLERANCE * previous, counts, 0)
        self.is_updated, self._nonzero_indices, self._cached_estimators = True, None, None

    def get_weight_prior(self, total_weight: float) -> WeightPrior:
        layout, number_count = self.grid.view_layout, self.grid.number_count
        mean, joint_views = np.zeros(self.view_count), slice(layout.view_count, None)
        mean[layout.numbers] = np.array(NUMBER_WEIGHTS)[:, None]
        mean[layout.categories] = CATEGORY_WEIGHT
        column_noise = compute_noise_probabilities(self.grid, self.cell_counts)
        view_noise = np.ones(self.view_count)  # the minimum over the columns that share a view
        np.minimum.at(view_noise, layout.numbers.ravel(), np.tile(column_noise[:number_count], len(NUMBER_WEIGHTS)))
        np.minimum.at(view_noise, layout.categories, column_noise[number_count:])
        l1 = (COLUMN_L1 + NOISE_COLUMN_L1 * view_noise) * total_weight / (total_weight + L1_ROW_COUNT)
        column_signal = (1 - column_noise).tolist()
        group_signal = np.array([math.prod(column_signal[i] for i in group) for group in self.grid.plan.groups])
        l1[layout.groups] = GROUP_L1 + NOISE_GROUP_L1 * (1 - group_signal)
        if self.joint.plan.forest:
            mean *= COLUMN_SHARE_WITH_FOREST
        mean[joint_views] = COVARIANCE_WEIGHTS * self.joint.plan.has_covariance + FOREST_WEIGHTS * bool(
            self.joint.plan.forest
        )
        l1[joint_views] = 0
        # With many classes the fit uses few rows, so the prior correlates the weights of views of the same type.
        strength = max(1.0, self.cell_counts.shape[1] / MAX_UNCORRELATED_CLASS_COUNT)
        precision = np.diag(np.full(self.view_count, PRECISION * strength))
        if self.joint.plan.forest:
            precision[-2:, -2:] *= FOREST_PRECISION_FACTOR
        for views in map(np.unique, (*layout.numbers, layout.categories) if strength > 1 else ()):
            precision[np.ix_(views, views)] -= PRECISION * strength * (strength - 1) / (1 + len(views) * (strength - 1))
        return WeightPrior(mean, precision, np.zeros(self.view_count), l1 / strength)

    def compute_views(
        self, batch: FeatureBatch, class_indices: np.ndarray, excluded_weights: np.ndarray, class_counts: np.ndarray
    ) -> np.ndarray:
        grid, layout, number_count = self.grid, self.grid.view_layout, self.grid.number_count
        is_partial = self.is_sparse_batch(batch.size) and batch.size < MAX_PARTIAL_FRACTION * class_counts.sum()
        if not is_partial:
            estimators = self._cached_estimators = self.fit_estimators(class_counts)
        views = np.zeros((self.view_count, batch.size, len(class_counts)), np.float32)

        def add_views(
            estimator: Lift | JointLift | BinnedGaussian, cells: np.ndarray, view_indices: np.ndarray, rows: slice
        ) -> None:
            if len(cells):
                classes = class_indices[rows]
                excluded = ExcludedRows.create(classes, excluded_weights[rows], class_counts)
                true_scores = estimator.score_true_classes(cells, excluded)
                add_cell_views(cells, estimator.scores, classes, true_scores, view_indices.ravel(), rows.start, views)

        joint_estimators = list(self.joint.iterate_estimators(class_counts))
        descriptors, is_complete = grid.descriptors[: grid.scored_table_count], self.find_complete_numbers()
        for chunk in self.iterate_chunks(batch, len(class_counts)):
            lift = Lift(chunk.value_counts, class_counts, grid.plan.smoothing)
            add_views(lift, chunk.codes, layout.categories, chunk.rows)
            # A value that occurs only in the excluded row gets slot 0, unseen.
            is_seen = lift.totals.take(chunk.codes) > excluded_weights[chunk.rows] * (1 + ROUNDING_TOLERANCE)
            slots = chunk.value_slots.take(chunk.codes)
            if joint_estimators:
                excluded = ExcludedRows.create(class_indices[chunk.rows], excluded_weights[chunk.rows], class_counts)
                inputs = self.joint.encode_rows(chunk.numbers, np.where(is_seen, slots, -slots), is_complete)
                for index, (estimator, encoded) in enumerate(zip(joint_estimators, inputs, strict=True)):
                    views[layout.view_count + 2 * index :][:2, chunk.rows] = estimator.compute_views(encoded, excluded)
            for rows, cells in grid.locate_cells(chunk.numbers, slots * is_seen, descriptors, chunk.rows.start):
                if is_partial:
                    estimators = self.fit_partial_estimators(class_counts, cells)
                    cells = estimators.map_cells(cells)
                add_views(estimators.groups, cells[2 * number_count :] - estimators.groups.offset, layout.groups, rows)
                if number_count:
                    add_views(estimators.univariate, cells[: 2 * number_count], layout.numbers[:2], rows)
                    add_views(estimators.segments, cells[:number_count], layout.numbers[2], rows)
                    add_views(estimators.gaussian, cells[:number_count], layout.numbers[3], rows)
        return views

    def create_scorer(self, class_counts: np.ndarray, view_weights: np.ndarray) -> TableScorer:
        return TableScorer(self, class_counts, view_weights)

    def create_fit_scorer(self, class_counts: np.ndarray) -> TableFitScorer:
        return TableFitScorer(self, class_counts, TableScorer(self, class_counts, np.zeros(0)).find_text_only_rows)

    def generate_rows(self, class_counts: np.ndarray, row_count: int) -> tuple[FeatureBatch, np.ndarray]:
        return generate_rows(self, class_counts, row_count)

    def iterate_categories(self, max_count: int) -> Iterator[tuple[str, list[str]]]:
        columns, values_by_column = self.categories.get_column_indices(), defaultdict(list)
        ids = np.flatnonzero(np.bincount(columns)[columns] <= max_count)
        for column, value in zip(columns[ids].tolist(), self.categories.get_values(ids), strict=True):
            values_by_column[column].append(value)
        for column, values in sorted(values_by_column.items()):
            yield self.categories.names[column], sorted(filter(None, values))

    def export_state(self) -> State:
        settings, edges = self.grid.plan.export_state()
        settings["values"], arrays = self.categories.export_state()
        if self.grid.plan.unit_weight != 1:
            settings["unit"] = self.grid.plan.unit_weight
            settings["smoothing"] = self.grid.plan.smoothing
        return State(
            settings, arrays | self.joint.export_arrays() | {"edges": edges, "cells": downcast_array(self.cell_counts)}
        )

    @classmethod
    def import_state(cls, state: State, class_count: int) -> Self:
        settings, arrays = state
        grid = Grid(TablePlan.import_state(settings, arrays["edges"]))
        require_valid(grid.offsets[-1] < 2**31, "bins")
        counts = validate_array(arrays["cells"], "counts", np.float64, (grid.offsets[-1], class_count), 0, 1e300)
        feature = cls(grid, JointPlan())
        feature.cell_counts, feature.joint = counts, JointCounts.import_arrays(grid, arrays, class_count)
        feature.categories.import_state(settings["values"], arrays, class_count)
        return feature
