"""The sufficient statistics of a vector column: each class's weight and sum, and one sum of outer products."""

from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from pusu.counts.sparse_counts import ROUNDING_TOLERANCE
from pusu.data.batch import FeatureBatch
from pusu.data.limits import MAX_VECTOR_WIDTH
from pusu.data.schema import Schema
from pusu.features.base import (
    Feature,
    PlanRequest,
    State,
    WeightPrior,
    create_underflow_error,
    require_equal_parameters,
)
from pusu.features.fit_scores import Exclusion
from pusu.features.priors import compute_scale_precision
from pusu.features.vector.discriminant import VIEW_COUNT, Discriminant
from pusu.features.vector.scorer import VectorScorer, score_vectors
from pusu.formatting import quote_value
from pusu.messages import Message
from pusu.native.arrays import require_valid, validate_array
from pusu.native.threads import OrderedLock

DEFAULT_WEIGHTS = (0.07, 0.22, 0.11, 0.33)
_MAX_WEIGHT_VARIANCE, _PRIOR_ROWS = 0.1, 1_000


class VectorFeature(Feature):
    type_name: ClassVar[str] = "vector"
    max_stacking_rows: ClassVar[int] = 5_000

    def __init__(self, name: str, width: int, stacked: bool) -> None:
        self.name, self.width, self.stacked = name, width, stacked
        self.counts, self.sums, self.products = np.zeros(0), np.zeros((0, width)), np.zeros((width, width))

    @classmethod
    def plan_features(cls, request: PlanRequest) -> list[Self]:
        return [cls(name, width, request.stacked) for name, width in request.schema.vector_widths.items()]

    @property
    def column_names(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def view_count(self) -> int:
        return VIEW_COUNT if self.stacked else 1

    def create_empty(self) -> Self:
        return type(self)(self.name, self.width, self.stacked)

    def check_compatible(self, other: Self) -> None:
        require_equal_parameters({Message("vector length"): self.width}, {Message("vector length"): other.width})

    def check_schema(self, schema: Schema, stacked: bool) -> None:
        require_valid(stacked == self.stacked and schema.vector_widths.get(self.name) == self.width, "columns")

    def _pad_classes(self, class_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Copies of `counts` and `sums` with `class_count` classes."""
        padding = (0, max(0, class_count - len(self.counts)))
        return np.pad(self.counts, padding), np.pad(self.sums, (padding, (0, 0)))

    def _set_statistics(self, counts: np.ndarray, sums: np.ndarray, products: np.ndarray) -> None:
        self.counts, self.sums, self.products = counts, sums, products
        self.__dict__.pop("_discriminants", None)

    def count_batch(
        self, batch: FeatureBatch, class_indices: np.ndarray, weights: np.ndarray, class_count: int, lock: OrderedLock
    ) -> None:
        rows = np.flatnonzero(~np.isnan(batch.arrays[self.name][:, 0]))
        rows = rows[np.argsort(class_indices[rows], kind="stable")]
        classes, starts = np.unique(class_indices[rows], return_index=True)
        root_weights = np.sqrt(weights[rows])[:, None]
        scaled = batch.arrays[self.name][rows] * root_weights
        products = scaled.T @ scaled
        with lock:
            counts, sums = self._pad_classes(class_count)
            if len(rows):
                counts[classes] += np.add.reduceat(weights[rows], starts)
                sums[classes] += np.add.reduceat(scaled * root_weights, starts)
            self._set_statistics(counts, sums, self.products + products)

    def add_counts(self, other: Self, class_map: np.ndarray, class_count: int, sign: float = 1.0) -> None:
        (previous, sums), products = self._pad_classes(class_count), self.products
        counts, sources = previous.copy(), np.flatnonzero(class_map[: len(other.counts)] >= 0)
        counts[class_map[sources]] += sign * other.counts[sources]
        sums[class_map[sources]] += sign * other.sums[sources]
        # The products are not divided by class, so they are added once: with the largest class.
        if other.counts.any() and class_map[other.counts.argmax()] >= 0:
            products = products + sign * other.products
        if sign < 0:
            is_negative = products.diagonal() < -1e-4 * self.products.diagonal().max()
            if (counts < -ROUNDING_TOLERANCE * previous).any() or is_negative.any():
                raise create_underflow_error(Message(t"the vectors of column {quote_value(self.name)}"))
            is_empty = counts <= ROUNDING_TOLERANCE * previous
            counts[is_empty], sums[is_empty] = 0, 0
        self._set_statistics(counts, sums, products if counts.any() else np.zeros_like(products))

    @cached_property
    def _discriminants(self) -> dict[int, Discriminant]:
        return {}

    def get_discriminant(self, class_count: int) -> Discriminant:
        """Cached until the statistics change: it costs an eigendecomposition."""
        if class_count not in self._discriminants:
            self._discriminants[class_count] = Discriminant(*self._pad_classes(class_count), self.products)
        return self._discriminants[class_count]

    def get_weight_prior(self, total_weight: float) -> WeightPrior:
        mean, zeros = np.array(DEFAULT_WEIGHTS), np.zeros(VIEW_COUNT)
        precision = compute_scale_precision(mean, _MAX_WEIGHT_VARIANCE, _PRIOR_ROWS, total_weight)
        return WeightPrior(mean, precision, zeros, zeros)

    def compute_views(
        self, batch: FeatureBatch, class_indices: np.ndarray, excluded_weights: np.ndarray, class_counts: np.ndarray
    ) -> np.ndarray:
        discriminant, exclusion = self.get_discriminant(len(class_counts)), Exclusion(class_indices, excluded_weights)
        views = score_vectors(discriminant, batch.arrays[self.name], self.stacked, exclusion)
        return views.astype(np.float32) if self.stacked else views

    def create_scorer(self, class_counts: np.ndarray, view_weights: np.ndarray) -> VectorScorer:
        return VectorScorer(
            self.name, lambda: self.get_discriminant(len(class_counts)), self.stacked, class_counts, view_weights
        )

    def create_fit_scorer(self, class_counts: np.ndarray) -> VectorScorer:
        return self.create_scorer(class_counts, np.ones(self.view_count))

    def export_state(self) -> State:
        arrays = {"weights": self.counts, "sums": self.sums, "products": self.products[np.triu_indices(self.width)]}
        return State({"name": self.name, "width": self.width, "stacked": self.stacked}, arrays)

    @classmethod
    def import_state(cls, state: State, class_count: int) -> Self:
        name, width, stacked = (state.settings[key] for key in ("name", "width", "stacked"))
        require_valid(type(width) is int and 0 < width <= MAX_VECTOR_WIDTH and type(stacked) is bool, "columns")

        def read_array(key: str, shape: tuple[int, ...], minimum: float) -> np.ndarray:
            return validate_array(state.arrays[key], "vector statistics", np.float64, shape, minimum, 1e140)

        triangle = read_array("products", (width * (width + 1) // 2,), -1e140)
        feature, indices = cls(name, width, stacked), np.triu_indices(width)
        feature.counts = read_array("weights", (class_count,), 0)
        feature.sums = read_array("sums", (class_count, width), -1e140)
        feature.products[indices] = feature.products.T[indices] = triangle
        return feature
