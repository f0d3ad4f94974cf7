"""A table's views that read all its columns together: two from the covariance of its numbers, and two from a forest."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from pusu.counts.sparse_counts import ROUNDING_TOLERANCE
from pusu.data.batch import FeatureBatch
from pusu.features.base import create_underflow_error
from pusu.features.table.covariance import CovarianceEstimator, add_outer_products, standardize_numbers
from pusu.features.table.forest import Forest, ForestEstimator
from pusu.features.table.grid import Grid, count_cells
from pusu.features.table.lift import ExcludedRows
from pusu.messages import Message
from pusu.native.arrays import downcast_array, require_valid, validate_array


def pad_classes(counts: np.ndarray, class_count: int) -> np.ndarray:
    """`counts` with at least `class_count` columns; a copy only if it has fewer. Unlike np.pad, it writes no zeros."""
    if class_count <= counts.shape[1]:
        return counts
    padded = np.zeros((len(counts), class_count))
    padded[:, : counts.shape[1]] = counts
    return padded


class JointEstimator(Protocol):
    """`encoded` is rows × the columns that it reads, which are the table's first columns."""

    def compute_views(self, encoded: np.ndarray, excluded: ExcludedRows | None) -> np.ndarray:
        """2 × rows × classes."""

    def attribute_scores(self, encoded: np.ndarray, class_indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Rows × columns: the weighted sum of the views for each row's `class_indices`, divided among the columns."""

    def compute_importances(self, weights: np.ndarray) -> np.ndarray:
        """By column, in the units of `compute_margin`."""


class JointPlan(NamedTuple):
    has_covariance: bool = False
    forest: Forest | None = None

    @property
    def view_count(self) -> int:
        return 2 * (self.has_covariance + (self.forest is not None))


class JointCounts:
    def __init__(self, grid: Grid, plan: JointPlan) -> None:
        self.grid, self.plan = grid, plan
        self.products = np.zeros(((1 + grid.number_count) ** 2 * plan.has_covariance, 0))  # entries × classes
        self.leaf_counts = np.zeros((plan.forest.leaf_count if plan.forest else 0, 0))

    def _reserve_classes(self, class_count: int) -> None:
        self.products, self.leaf_counts = (pad_classes(a, class_count) for a in (self.products, self.leaf_counts))

    def encode_rows(
        self, numbers: np.ndarray | None, slots: np.ndarray, is_complete: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """The input of each estimator. `slots` is categories × rows, negated for an unseen value.

        A missing value is unseen in the number columns for which `is_complete` is true.
        """
        encoded, unseen = [], None
        if numbers is not None and is_complete is not None and (is_unseen := np.isnan(numbers) & is_complete).any():
            unseen = np.nonzero(is_unseen)
        if self.plan.has_covariance:
            assert numbers is not None
            encoded.append(standardize_numbers(numbers, self.grid.plan.numbers))
            if unseen:
                encoded[-1][unseen] = np.nan
        if self.plan.forest:
            encoded.append(self.grid.encode_codes(numbers, slots))
            if unseen:
                encoded[-1][unseen] *= -1
        return encoded

    def locate_rows(self, batch: FeatureBatch, slots: np.ndarray) -> list[np.ndarray]:
        """The part of counting that needs no lock."""
        located = self.encode_rows(batch.numbers, slots)
        if self.plan.forest:
            located[-1] = self.plan.forest.locate_leaves(located[-1])
        return located

    def list_leaves(self, located: list[np.ndarray]) -> np.ndarray:
        return np.unique(located[-1]) if self.plan.forest else np.zeros(0, np.int32)

    def count_rows(
        self, located: list[np.ndarray], class_indices: np.ndarray, weights: np.ndarray, class_count: int
    ) -> None:
        self._reserve_classes(class_count)
        if self.plan.has_covariance:
            add_outer_products(located[0], class_indices, weights, self.products)
        if self.plan.forest:
            count_cells(located[-1], class_indices, weights, self.leaf_counts)

    def add_counts(
        self, other: Self, class_map: np.ndarray, class_count: int, sign: float, leaves: np.ndarray | None = None
    ) -> None:
        """`leaves`, if given, includes every leaf in which `other` has counts."""
        self._reserve_classes(class_count)
        sources = np.flatnonzero(class_map[: other.products.shape[1]] >= 0)
        targets = class_map[sources]
        rows = slice(None) if leaves is None else leaves[:, None]
        old_products, old_counts = self.products[:, targets], self.leaf_counts[rows, targets]
        products, counts = old_products + sign * other.products[:, sources], sign * other.leaf_counts[rows, sources]
        counts += old_counts
        if sign < 0:
            if (counts < -ROUNDING_TOLERANCE * old_counts).any():
                raise create_underflow_error(Message("some combinations of values"))
            counts[counts <= ROUNDING_TOLERANCE * old_counts] = 0
            if self.plan.has_covariance:
                products[:, products[0] <= ROUNDING_TOLERANCE * old_products[0]] = 0
        self.products[:, targets], self.leaf_counts[rows, targets] = products, counts

    def iterate_estimators(self, class_counts: np.ndarray) -> Iterator[JointEstimator]:
        self._reserve_classes(len(class_counts))
        unit_weight = self.grid.plan.unit_weight
        if self.plan.has_covariance:
            yield CovarianceEstimator(self.products, self.grid.number_count, unit_weight)
        if self.plan.forest:
            yield ForestEstimator(self.plan.forest, self.leaf_counts, class_counts, unit_weight)

    def export_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"products": self.products} if self.plan.has_covariance else {}
        if forest := self.plan.forest:
            arrays |= {"nodes": forest.nodes, "roots": forest.roots, "leaves": downcast_array(self.leaf_counts)}
        return arrays

    @classmethod
    def import_arrays(cls, grid: Grid, arrays: Mapping[str, Any], class_count: int) -> Self:
        forest = None
        if "nodes" in arrays:
            forest = Forest.from_arrays(arrays["nodes"], arrays["roots"], grid.number_count, len(grid.columns))
        counts = cls(grid, JointPlan("products" in arrays, forest))
        counts._reserve_classes(class_count)
        if forest:
            counts.leaf_counts = validate_array(
                arrays["leaves"], "trees", np.float64, counts.leaf_counts.shape, 0, 1e150
            )
        if counts.plan.has_covariance:
            counts.products = validate_array(
                arrays["products"], "sums", np.float64, counts.products.shape, -1e150, 1e150
            )
            require_valid(grid.number_count and (counts.products[0] >= 0).all(), "sums")
        return counts
