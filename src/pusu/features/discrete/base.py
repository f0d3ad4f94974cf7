"""The logic that text, count matrices and categories share: values are encoded as ids and counted by class."""

from typing import Any, ClassVar, Self

import numpy as np

from pusu.counts.sparse_counts import CountEntries, SparseCounts
from pusu.data.batch import CsrMatrix, FeatureBatch
from pusu.data.schema import Schema
from pusu.features.base import Feature, PlanRequest, Scorer, State, create_underflow_error, require_equal_parameters
from pusu.features.discrete.event_models import EVENT_MODELS
from pusu.features.drift.rates import DriftReference
from pusu.features.summaries import Contribution, TermCounts, ValueCounts, select_most_frequent
from pusu.messages import Message
from pusu.native.arrays import require_valid, validate_array
from pusu.native.threads import OrderedLock

_NO_KEYS = np.zeros(0, np.int64)


class DiscreteFeature(Feature):
    """Sparse counts by id and class. A subclass defines how a cell is encoded as ids, and how counts are scored."""

    is_stacked: ClassVar[bool] = False
    has_fixed_ids: ClassVar[bool] = False  # every id is in the vocabulary, even with a count of 0

    def __init__(self, name: str, event_model: str = "multinomial", alpha: float | np.ndarray = 1.0) -> None:
        self.name, self.event_model, self.alpha = name, event_model, alpha
        self.counts = SparseCounts()

    @classmethod
    def list_columns(cls, schema: Schema) -> list[str]:
        """The columns of `schema` that this class can read."""
        raise NotImplementedError

    @property
    def width(self) -> int:
        """The number of ids."""
        raise NotImplementedError

    def encode_batch(self, batch: FeatureBatch, distinct: bool, lock: OrderedLock | None = None) -> CsrMatrix:
        """Rows × ids. With a `lock`, unknown values are assigned ids; without one, they are omitted."""
        raise NotImplementedError

    def format_value(self, id: int) -> str:
        raise NotImplementedError

    def merge_values(self, other: Self, mask: np.ndarray) -> np.ndarray:
        """Assign ids to the values of `other` that are in `mask`. Returns the map from its ids to these."""
        raise NotImplementedError

    def export_values(self) -> tuple[State, np.ndarray]:
        """The state of the vocabulary, and the ids in the order in which it stores them."""
        raise NotImplementedError

    def import_values(self, state: State) -> None:
        raise NotImplementedError

    def create_contributions(
        self, row: FeatureBatch, ids: list[int], log_odds: list[float], absent_log_odds: float | None
    ) -> list[Contribution]:
        """A row's explanation, from the log odds of its distinct ids and, under Bernoulli, of all the absent ids."""
        raise NotImplementedError

    def create_drift_references(
        self, count_scale: float, total_weight: float, class_factors: np.ndarray
    ) -> list[DriftReference]:
        """What new rows are compared with."""
        return []

    def list_display_ids(self) -> np.ndarray:
        """The ids that a table of conditional probabilities may list."""
        return np.arange(self.width)

    def select_top_term_candidates(self) -> tuple[np.ndarray, bool] | None:
        """A mask of the ids that may be top terms, and whether any is a character pair. None if ids are not terms."""
        return None

    @classmethod
    def plan_features(cls, request: PlanRequest) -> list[Self]:
        names = cls.list_columns(request.schema) if request.stacked == cls.is_stacked else []
        alpha = 1.0 if request.alpha is None else request.alpha
        return [cls.plan_column(name, alpha, request) for name in names]

    @classmethod
    def plan_column(cls, name: str, alpha: float, request: PlanRequest) -> Self:
        return cls(name, alpha=alpha)

    @property
    def column_names(self) -> tuple[str, ...]:
        return (self.name,)

    def create_empty(self) -> Self:
        return type(self)(self.name, self.event_model, self.alpha)

    def get_parameters(self) -> dict[str, Any]:
        """The scoring parameters that are not model options, by their public names."""
        return {"alpha": self.alpha}

    def check_compatible(self, other: Self) -> None:
        require_equal_parameters(self.get_parameters(), other.get_parameters())

    def check_schema(self, schema: Schema, stacked: bool) -> None:
        require_valid(stacked == self.is_stacked and self.name in self.list_columns(schema), "columns")

    def get_term_keys(self) -> np.ndarray:
        """The vocabulary's key of each id, which is negative unless it is a word. Empty if all ids are words."""
        return _NO_KEYS

    def count_tokens(self, batch: FeatureBatch) -> np.ndarray:
        """The number of tokens in each row, including unknown ones; 0 if the input is not tokenized."""
        return np.zeros(batch.size)

    def compute_count_scale(self, class_counts: np.ndarray) -> float:
        """The factor that converts a stored count to a number of occurrences."""
        return 1.0

    def compute_increments(self, matrix: CsrMatrix, token_counts: np.ndarray | None = None) -> np.ndarray:
        """What each entry of a matrix of distinct ids adds to the counts. A text needs its rows' `token_counts`."""
        raise NotImplementedError

    def encode_increments(self, batch: FeatureBatch, lock: OrderedLock | None = None) -> CsrMatrix:
        """Rows × ids: the amounts that each row adds to the counts."""
        raise NotImplementedError

    def count_batch(
        self, batch: FeatureBatch, class_indices: np.ndarray, weights: np.ndarray, class_count: int, lock: OrderedLock
    ) -> None:
        increments = self.encode_increments(batch, lock)
        with lock:
            self.counts.count_rows(increments, class_indices, weights, class_count)

    def add_counts(self, other: Self, class_map: np.ndarray, class_count: int, sign: float = 1.0) -> None:
        self._add_entries(other, class_map, class_count, sign)

    def map_entries(self, other: Self, entries: CountEntries, sign: float) -> CountEntries:
        """Entries of `other` as those to add here, or with a negative `sign` to subtract."""
        return entries._replace(
            ids=self.merge_values(other, np.bincount(entries.ids, minlength=other.width) > 0)[entries.ids]
        )

    def _add_entries(
        self, other: Self, class_map: np.ndarray, class_count: int, sign: float, id_mask: np.ndarray | None = None
    ) -> None:
        entries = other.counts.list_entries()
        selected = (class_map[entries.classes] >= 0) & (True if id_mask is None else id_mask[entries.ids])
        ids, classes, counts = entries if selected.all() else (array[selected] for array in entries)
        entries = self.map_entries(
            other, CountEntries(ids, class_map[classes].astype(np.int32), abs(sign) * counts), sign
        )
        if sign > 0:
            self.counts.add_entries(entries, self.width, class_count)
        elif (negative_id := self.counts.subtract_entries(entries, self.width, class_count)) is not None:
            raise create_underflow_error(Message(t'"{self.format_value(negative_id)}" in column "{self.name}"'))

    def export_state(self) -> State:
        (settings, arrays), id_order = self.export_values()
        arrays |= self.counts.to_arrays(id_order) | {"alpha": np.array(self.alpha, float, ndmin=1)}
        return State({"name": self.name, "event": self.event_model, **settings}, arrays)

    @classmethod
    def import_state(cls, state: State, class_count: int) -> Self:
        settings, arrays = state
        require_valid(isinstance(settings["name"], str) and settings["event"] in EVENT_MODELS, "columns")
        alphas = validate_array(arrays["alpha"], "smoothing values", np.float64, (None,), 0, 1e300)
        feature = cls(settings["name"], settings["event"], alphas.item() if len(alphas) == 1 else alphas)
        feature.import_values(state)
        require_valid(len(alphas) == 1 or (cls.has_fixed_ids and len(alphas) == feature.width), "smoothing values")
        require_valid(arrays["headers" if "headers" in arrays else "sizes"].size == feature.width, "counts")
        feature.counts = SparseCounts.from_arrays(arrays, np.arange(feature.width, dtype=np.int32), class_count)
        return feature


class DiscreteScorer(Scorer):
    """Explanations and summaries that are the same for every way of scoring ids."""

    feature: DiscreteFeature
    class_counts: np.ndarray
    count_scale = 1.0  # converts a stored count to a number of occurrences

    def compute_contributions(self, row: FeatureBatch) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """One row's distinct ids, their scores (ids × classes), and under Bernoulli the absent ids' total score."""
        raise NotImplementedError

    def explain_row(self, row: FeatureBatch, class_index: int, other_index: int) -> list[Contribution]:
        ids, scores, absent = self.compute_contributions(row)
        log_odds = scores[:, class_index] - scores[:, other_index]
        absent_log_odds = None if absent is None else float(absent[class_index] - absent[other_index])
        return self.feature.create_contributions(row, ids.tolist(), log_odds.tolist(), absent_log_odds)

    def select_frequent_ids(self, limit: int) -> tuple[np.ndarray, list[str], int]:
        """The `limit` most frequent ids, their values, and the number of ids omitted."""
        entries = self.feature.counts.list_entries()
        ids, omitted_count = select_most_frequent(entries.ids, entries.counts, self.feature.list_display_ids(), limit)
        return ids, list(map(self.feature.format_value, ids.tolist())), omitted_count

    def summarize_column(self, name: str, limit: int) -> ValueCounts:
        (ids, values, omitted_count), counts = self.select_frequent_ids(limit), self.feature.counts
        return ValueCounts(values, counts.to_dense(ids, len(self.class_counts)), counts.totals, omitted_count)

    def create_drift_references(self, class_factors: np.ndarray) -> list[DriftReference]:
        return self.feature.create_drift_references(self.count_scale, self.class_counts.sum(), class_factors)

    def get_term_counts(self) -> TermCounts | None:
        feature = self.feature
        if (candidates := feature.select_top_term_candidates()) is None:
            return None
        (mask, has_character_pairs), entries = candidates, feature.counts.list_entries()
        selected = mask[entries.ids]
        ids, class_indices, counts = (array[selected] for array in entries)
        counts, totals = counts * self.count_scale, feature.counts.totals * self.count_scale
        return TermCounts(
            feature.name, feature.width, ids, class_indices, counts, totals, feature.format_value, has_character_pairs
        )
