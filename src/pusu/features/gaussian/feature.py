"""Numbers under the textbook methods: a Gaussian for each class and column."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from pusu.counts.sparse_counts import ROUNDING_TOLERANCE
from pusu.data.batch import FeatureBatch
from pusu.data.schema import Schema
from pusu.errors import ModelError
from pusu.features.base import Feature, PlanRequest, State, create_underflow_error, require_equal_parameters
from pusu.features.drift.numbers import SampleQuantiles
from pusu.features.gaussian.moments import (
    COUNT,
    MAX_DISTANCE,
    RELATIVE_ERROR,
    SQUARES,
    Moments,
    accumulate_rows,
    add_shifted_sums,
    center_sums,
    remove_rounding_error,
)
from pusu.features.gaussian.scorer import VARIANCE_FLOOR, GaussianScorer
from pusu.formatting import quote_value
from pusu.messages import Message
from pusu.native.arrays import require_valid, validate_array
from pusu.native.simd import LANES, allocate_aligned, round_up_to_lanes
from pusu.native.threads import OrderedLock

MAX_SMOOTHING = 1e20


class GaussianFeature(Feature):
    type_name: ClassVar[str] = "number"
    column_names: tuple[str, ...] = ()
    smooths_constants = False  # see `compute_variance`
    quantiles: SampleQuantiles | None = None  # of the planning sample, for drift detection

    def __init__(self, names: Sequence[str], origins: np.ndarray, ddof: int = 0, smoothing: float = 0.0) -> None:
        self.column_names, self.origins, self.ddof = tuple(names), origins, ddof
        self.smoothing = smoothing  # the fraction of a column's variance that is added to each class's
        self.sums = np.zeros((0, 6, len(names)))

    @classmethod
    def plan_features(cls, request: PlanRequest) -> list[Self]:
        if request.stacked or request.sample.numbers is None:
            return []
        feature = cls.from_sample(request.schema.number_columns, request.sample.numbers, request.ddof)
        weights, class_sizes = request.sample.get_weights(), np.bincount(request.class_indices)
        # Stratification fills a class up to 1 / 8 of the mean class size.
        is_rare = class_sizes <= request.sample.size / (6 * request.class_count)
        is_sampled = request.input_row_count > request.sample.size
        rare_share = min(0.5, is_sampled * np.average(is_rare[request.class_indices], weights=weights))
        feature.quantiles = SampleQuantiles.from_sample(request.sample.numbers, weights, rare_share)
        return [feature]

    @classmethod
    def from_sample(cls, names: Sequence[str], sample: np.ndarray, ddof: int = 0) -> Self:
        """Each origin is its column's approximate median, truncated so that it does not store a row's exact value."""
        sorted_sample = np.sort(sample[:: len(sample) // 100 + 1], axis=0)
        medians = sorted_sample[(~np.isnan(sorted_sample)).sum(0) // 2, np.arange(len(names))]
        mantissas, exponents = np.frexp(np.nan_to_num(medians))
        return cls(names, np.ldexp(np.trunc(mantissas * 2**16), exponents - 16), ddof)

    @property
    def supports_parallel_views(self) -> bool:
        return len(self.column_names) > 16

    def create_empty(self) -> Self:
        feature = type(self)(self.column_names, self.origins, self.ddof, self.smoothing)
        feature.smooths_constants, feature.quantiles = self.smooths_constants, self.quantiles
        return feature

    def check_compatible(self, other: Self) -> None:
        require_equal_parameters({"var_smoothing": self.smoothing}, {"var_smoothing": other.smoothing})

    def check_schema(self, schema: Schema, stacked: bool) -> None:
        require_valid(not stacked and list(self.column_names) == schema.number_columns, "columns")

    def _reserve_classes(self, class_count: int) -> None:
        if class_count > len(self.sums):
            self.sums = np.concatenate([self.sums, np.zeros((class_count - len(self.sums), *self.sums.shape[1:]))])

    def count_batch(
        self, batch: FeatureBatch, class_indices: np.ndarray, weights: np.ndarray, class_count: int, lock: OrderedLock
    ) -> None:
        assert batch.numbers is not None
        width, is_large = len(self.column_names), batch.size > 64 * class_count
        is_present = np.ones(class_count, bool) if is_large else np.bincount(class_indices, minlength=class_count) > 0
        class_map = is_present.cumsum(dtype=np.int32) - np.int32(1)
        origins = np.concatenate([self.origins, np.zeros(LANES)])
        batch_sums = allocate_aligned(class_map.item(-1) + 1, 6, round_up_to_lanes(width))
        accumulate_rows(batch_sums, batch.numbers, origins, class_map, class_indices, weights, np.zeros(LANES))
        with lock:
            self._reserve_classes(class_count)
            sums = self.sums[:class_count][is_present]
            add_shifted_sums(sums, batch_sums[:, :, :width].copy(), np.zeros((len(sums), width)), 1.0)
            self.sums[:class_count][is_present] = sums

    def add_counts(self, other: Self, class_map: np.ndarray, class_count: int, sign: float = 1.0) -> None:
        self._reserve_classes(class_count)
        other_indices = {name: index for index, name in enumerate(other.column_names)}
        columns = [other_indices[name] for name in self.column_names]
        sources = np.flatnonzero(class_map[: len(other.sums)] >= 0)
        targets, other_sums = class_map[sources], np.ascontiguousarray(other.sums[sources][:, :, columns])
        shifts = np.tile(np.clip(other.origins[columns] - self.origins, -MAX_DISTANCE, MAX_DISTANCE), (len(sources), 1))
        previous = self.sums[targets]
        sums = previous.copy()
        add_shifted_sums(sums, other_sums, shifts, sign)
        if sign < 0:
            is_empty = sums[:, COUNT] <= ROUNDING_TOLERANCE * previous[:, COUNT]
            is_invalid = sums[:, COUNT] < -ROUNDING_TOLERANCE * previous[:, COUNT]
            is_invalid |= center_sums(sums).squares < -ROUNDING_TOLERANCE * previous[:, SQUARES]
            is_invalid |= is_empty & (np.abs(sums[:, SQUARES]) > ROUNDING_TOLERANCE * previous[:, SQUARES])
            if is_invalid.any():
                raise create_underflow_error(Message(t"the numbers in column {self._quote_first_column(is_invalid)}"))
            error_bounds = RELATIVE_ERROR * previous[:, SQUARES]
            sums = remove_rounding_error(sums * ~is_empty[:, None], error_bounds)
            self._check_precision(targets, sums, error_bounds)
        self.sums[targets] = sums

    def _quote_first_column(self, mask: np.ndarray) -> str:
        return quote_value(self.column_names[np.argmax(mask.any(0))])

    def _check_precision(self, classes: np.ndarray, class_sums: np.ndarray, class_bounds: np.ndarray) -> None:
        """Raise if subtracting an outlier leaves a variance that cannot be distinguished from rounding error."""
        error_bounds, sums = np.zeros_like(self.sums[:, SQUARES]), self.sums.copy()
        error_bounds[classes], sums[classes] = class_bounds, class_sums
        counts, _, squares = center_sums(sums)
        is_constant = squares <= error_bounds
        column_squares = np.where(is_constant, 0, squares).sum(0)
        # If every class is constant, the column's scale is unknown, and a variance of 1 is assumed to be significant.
        is_significant = error_bounds > np.where(column_squares > 0, VARIANCE_FLOOR * column_squares, counts)
        is_lost = is_constant & is_significant & (counts > 0) & (center_sums(self.sums).squares > error_bounds)
        if is_lost.any():
            raise ModelError(
                t"cannot forget these rows: column {self._quote_first_column(is_lost)} has an outlier so large that "
                t"the variance of the other values was lost to rounding.\nTrain again without it. Nothing was changed."
            )

    def compute_moments(self, class_count: int) -> Moments:
        self._reserve_classes(class_count)
        counts, means, squares = center_sums(self.sums)
        return Moments(counts.copy(), means, np.where(squares > RELATIVE_ERROR * self.sums[:, SQUARES], squares, 0))

    def compute_views(
        self, batch: FeatureBatch, class_indices: np.ndarray, excluded_weights: np.ndarray, class_counts: np.ndarray
    ) -> np.ndarray:
        return self.create_scorer(class_counts, np.ones(1)).score_leave_one_out(batch, class_indices, excluded_weights)

    def create_scorer(self, class_counts: np.ndarray, view_weights: np.ndarray) -> GaussianScorer:
        moments = self.compute_moments(len(class_counts))
        smoothing = self.ddof, self.smoothing, float(self.smooths_constants)
        return GaussianScorer(self.column_names, self.origins, moments, *smoothing, class_counts, self.quantiles)

    def create_fit_scorer(self, class_counts: np.ndarray) -> GaussianScorer:
        return self.create_scorer(class_counts, np.ones(1))

    def export_state(self) -> State:
        settings = {"names": list(self.column_names), "ddof": self.ddof, "smoothing": self.smoothing}
        if self.smooths_constants:
            settings["smooths_constants"] = True
        arrays = {"origins": self.origins, "sums": self.sums}
        return State(settings, arrays | self.quantiles.to_arrays() if self.quantiles else arrays)

    @classmethod
    def import_state(cls, state: State, class_count: int) -> Self:
        settings, arrays = state
        names = settings["names"]
        require_valid(all(isinstance(name, str) for name in names) and settings["ddof"] in (0, 1), "number columns")
        origins = validate_array(arrays["origins"], "numbers", np.float64, (len(names),), -np.inf)
        feature = cls(names, origins, settings["ddof"], float(settings["smoothing"]))
        feature.smooths_constants = bool(settings.get("smooths_constants"))
        feature.quantiles = SampleQuantiles.from_arrays(arrays, len(names))
        feature.sums = validate_array(
            arrays["sums"], "numbers", np.float64, (class_count, 6, len(names)), -1e305, 1e305
        )
        require_valid((feature.sums[:, COUNT] >= 0).all() and 0 <= feature.smoothing <= MAX_SMOOTHING, "numbers")
        return feature
