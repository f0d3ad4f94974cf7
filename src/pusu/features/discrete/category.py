"""Categories: P(value | class) = (count + α) / (the class's non-missing cells + α × the number of values)."""

import re
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from pusu.counts.category_encoder import CategoryEncoder
from pusu.counts.score_cache import ScoreCache
from pusu.data.batch import CsrMatrix, FeatureBatch, StringColumn
from pusu.data.schema import Schema
from pusu.features.base import State
from pusu.features.discrete.event_models import Likelihoods
from pusu.features.discrete.textbook import EventFeature
from pusu.features.drift.categories import CategoryReference
from pusu.features.drift.rates import DriftReference
from pusu.features.fit_scores import EventFrequencies, Exclusion, FitScorer, compute_category_offsets
from pusu.features.summaries import Contribution, resolve_cell
from pusu.native.arrays import downcast_array, require_valid, validate_array
from pusu.native.threads import OrderedLock

_ORDINAL_CODE = re.compile("0|[1-9][0-9]{0,8}")


class CategoryFeature(EventFeature):
    type_name = "category"
    supports_parallel_views = False  # one id a row is too little work for a thread
    min_categories: int | None = None  # for ordinal codes: those below this exist, even with a count of 0

    def __init__(self, name: str, event_model: str = "multinomial", alpha: float | np.ndarray = 1.0) -> None:
        super().__init__(name, event_model, alpha)
        self.encoder = CategoryEncoder()

    @classmethod
    def list_columns(cls, schema: Schema) -> list[str]:
        return schema.category_columns

    @property
    def width(self) -> int:
        return len(self.encoder)

    @property
    def values(self) -> list[str]:
        return list(self.encoder.get_values())

    def with_codes(self, min_categories: int | None) -> Self:
        self.min_categories = min_categories
        self.encoder.encode_values([str(code) for code in range(min_categories or 0)], True)
        return self

    def create_empty(self) -> Self:
        return super().create_empty().with_codes(self.min_categories)

    def get_parameters(self) -> dict[str, Any]:
        return super().get_parameters() | {"min_categories": self.min_categories}

    def get_ordinal_codes(self) -> list[int] | None:
        """Each value as an integer, or None if the values are not ordinal codes."""
        if self.min_categories is None or not all(map(_ORDINAL_CODE.fullmatch, values := self.values)):
            return None
        return list(map(int, values))

    def create_likelihoods(self, class_counts: np.ndarray, log_zero: float, cache: ScoreCache | None) -> Likelihoods:
        likelihoods = super().create_likelihoods(class_counts, log_zero, cache)
        # Smoothing covers every code up to the maximum, except that a constant column must give no evidence.
        if self.width > 1 and (codes := self.get_ordinal_codes()):
            likelihoods.width = max(codes) + 1
            likelihoods.vectors[0] = likelihoods.compute_denominators(
                self.counts.totals, class_counts, likelihoods.width
            )
        return likelihoods

    def encode_batch(self, batch: FeatureBatch, distinct: bool, lock: OrderedLock | None = None) -> CsrMatrix:
        cells = batch.categories[self.name]
        if lock is None:
            id_map = self.encoder.encode_values(cells.values)
        else:
            cells = cells.take(slice(None))  # drops the dictionary values that no row uses, which must not be learned
            with lock:
                id_map = self.encoder.encode_values(cells.values, True)
        ids = cells.recode(id_map)
        is_known = ids >= 0
        offsets = np.zeros(len(ids) + 1, np.int64)
        is_known.cumsum(out=offsets[1:])
        return CsrMatrix(offsets, ids[is_known], np.ones(offsets[-1]), self.width)

    def create_fit_scorer(self, class_counts: np.ndarray) -> CategoryFitScorer:
        return CategoryFitScorer(self, len(class_counts))

    def format_value(self, id: int) -> str:
        return self.encoder.get_value(id)

    def format_event(self, id: int, schema: Schema) -> str:
        return "{} = {}".format(*resolve_cell(schema, self.name, self.format_value(id)))

    def create_contributions(
        self, row: FeatureBatch, ids: list[int], log_odds: list[float], absent_log_odds: float | None
    ) -> list[Contribution]:
        if ids:
            return [Contribution(self.column_names, self.format_value(ids[0]), log_odds[0])]
        codes, values = row.categories[self.name]
        value, reason = (values[codes[0]], "unseen category") if codes[0] >= 0 else (None, "blank")
        return [Contribution(self.column_names, value, None, reason)]

    def create_drift_references(
        self, count_scale: float, total_weight: float, class_factors: np.ndarray
    ) -> list[DriftReference]:
        entries, encode_values = self.counts.list_entries(), self.encoder.encode_values
        counts = entries.counts * class_factors[entries.classes]
        totals = np.bincount(entries.ids, counts, self.width + 1)  # the last is 0, for the unknown id −1
        return [CategoryReference(self.name, lambda values: totals[encode_values(values)], totals, total_weight)]

    def iterate_categories(self, max_count: int) -> Iterator[tuple[str, list[str]]]:
        if self.width <= max_count:
            yield self.name, sorted(self.values)

    def merge_values(self, other: Self, mask: np.ndarray) -> np.ndarray:
        id_map, other_ids = np.full(other.width, -1, np.int32), np.flatnonzero(mask)
        id_map[other_ids] = self.encoder.encode_values(other.encoder.get_values(other_ids), True)
        return id_map

    def export_values(self) -> tuple[State, np.ndarray]:
        strings = self.encoder.get_values().strings
        arrays = {"lengths": downcast_array(np.diff(strings.offsets)), "letters": strings.data}
        return State({"declared": self.min_categories}, arrays), np.arange(self.width)

    def import_values(self, state: State) -> None:
        lengths = validate_array(state.arrays["lengths"], "categories", np.int64, (None,), 1, 2**31)
        data = validate_array(state.arrays["letters"], "categories", np.uint8, (int(lengths.sum()),), 0, 256)
        self.encoder.encode_values(StringColumn(np.concatenate([[0], np.cumsum(lengths)]), data).list_texts(), True)
        require_valid(self.width == len(lengths), "categories")
        self.min_categories = minimum = state.settings["declared"]
        require_valid(minimum is None or (type(minimum) is int and 0 <= minimum <= self.width), "categories")


class CategoryFitScorer(FitScorer):
    """A missing cell scores 0."""

    statistic_name = "categories"

    def __init__(self, feature: CategoryFeature, class_count: int) -> None:
        feature.counts.reserve(feature.width, class_count)
        entries = feature.counts.list_entries()
        self.feature, value_counts = feature, np.bincount(entries.ids, entries.counts)
        self._offset = compute_category_offsets(value_counts, np.zeros(len(value_counts), int), 1)

    def score_fit(self, batch: FeatureBatch, exclusion: Exclusion | None) -> np.ndarray:
        (codes, values), counts = batch.categories[self.feature.name], self.feature.counts
        ids = np.append(np.array(self.feature.encoder.encode_values(values), np.int32), -1)[codes]
        ids, events = np.unique(ids, return_inverse=True)
        frequencies = EventFrequencies(
            counts.to_dense(ids, len(counts.totals)), self._offset.repeat(len(ids)), counts.totals
        )
        scores = frequencies.score_events()[events]
        if exclusion:
            scores[np.arange(batch.size), exclusion.class_indices] = frequencies.score_true_classes(
                events[None], exclusion
            )
        return scores * (codes >= 0)[:, None]
