"""The protocols that features and their scorers implement.

A feature stores counts and nothing derived from them. The model assigns class indices 0 to K − 1, and K may grow
between calls. A feature may read several columns, and several features may read one column.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.schema import Schema
from pusu.errors import DataError, ModelError
from pusu.features.summaries import ConditionalTable, Contribution, ValueCounts
from pusu.native.threads import OrderedLock
from pusu.text.lexicon import NO_LEXICON, Lexicon
lazy from pusu.text.ngrams import TermEncoder

type SingleTextFunction = Callable[[str], list[float] | None]


class State(NamedTuple):
    """The serializable form of a feature."""

    settings: dict[str, Any]  # JSON values
    arrays: dict[str, np.ndarray]


class WeightPrior(NamedTuple):
    """The prior over a feature's stacking weights, with one entry for each view."""

    mean: np.ndarray  # the weights that apply when there are too few rows to fit any
    precision: np.ndarray  # a matrix, or its diagonal
    lower_bounds: np.ndarray  # 0 or −inf
    l1: np.ndarray  # the L1 penalty of each weight whose lower bound is 0


@dataclass(frozen=True)
class PlanRequest:
    """The inputs from which features choose their parameters."""

    schema: Schema
    stacked: bool  # the method is auto
    event_model: str
    alpha: float | None
    ddof: int
    tokenizer: str
    ngrams: int
    sample: FeatureBatch  # distinct rows, with weights
    class_indices: np.ndarray  # of the sample's rows
    class_count: int
    get_unit_weight: Callable[[], float]  # the median weight of one observation, at least 1
    group_indices: np.ndarray | None = None  # of the sample's rows, if some are related
    input_row_count: int = 0  # of which the sample was drawn
    lexicon: Lexicon = NO_LEXICON
    is_first_batch: bool = False  # later batches may have other values and classes


class Scorer(Protocol):
    """Scores derived from a feature's current counts. Thread-safe. A `name` is one of the feature's `column_names`."""

    def add_scores(self, batch: FeatureBatch, scores: np.ndarray) -> None:
        """Add each row's evidence to `scores` (float64, rows × classes)."""

    def explain_row(self, row: FeatureBatch, class_index: int, other_index: int) -> list[Contribution]:
        """One row's contributions, which sum to scores[class_index] − scores[other_index] of `add_scores`."""

    def compute_importances(self) -> dict[str, float]:
        """The unnormalized importance of each column. An omitted column has none."""

    def summarize_column(self, name: str, limit: int) -> ValueCounts:
        """The counts of a column's `limit` most frequent values, or of its ranges."""

    def compute_conditionals(self, name: str, limit: int) -> ConditionalTable:
        return self.summarize_column(name, limit).to_conditionals()


class Feature(Protocol):
    """Implementations subclass this protocol to inherit its defaults."""

    type_name: ClassVar[str]  # identifies the class in a model file
    max_stacking_rows: ClassVar[int] = sys.maxsize  # more rows than this do not improve its stacking weights
    reads_terms: ClassVar[bool] = False  # its columns are text or a count matrix

    @classmethod
    def plan_features(cls, request: PlanRequest) -> list[Self]:
        """The features of this class that the request calls for, if any, with no counts."""
        return []

    @property
    def key(self) -> str:
        """With `column_names`, it identifies the feature within a model."""
        return self.type_name

    @property
    def column_names(self) -> tuple[str, ...]:
        """The columns of a `FeatureBatch` that it reads."""

    @property
    def view_count(self) -> int:
        """The textbook methods have one view, of weight 1."""
        return 1

    @property
    def supports_parallel_views(self) -> bool:
        """Whether dividing the rows of `compute_views` among threads is safe and faster."""
        return False

    def create_empty(self) -> Self:
        """A feature with the same parameters and no counts."""

    def check_compatible(self, other: Self) -> None:
        """Raise `ModelError` unless the counts of `other` can be added to these."""

    def check_schema(self, schema: Schema, stacked: bool) -> None:
        """Raise as `require_valid` does unless it matches the schema and the method: kernels do not check bounds."""

    def count_batch(
        self, batch: FeatureBatch, class_indices: np.ndarray, weights: np.ndarray, class_count: int, lock: OrderedLock
    ) -> None:
        """Add rows, given each one's class index (int32) and weight. Threads call it: modify counts under `lock`."""

    def add_counts(self, other: Self, class_map: np.ndarray, class_count: int, sign: float = 1.0) -> None:
        """Add `sign` × the counts of `other`, whose class c is class_map[c] here, or is skipped if that is −1.

        Values with no count in `other` are not copied, so adding to an empty feature prunes them. A count that would
        become negative raises `create_underflow_error`, and may leave this feature partly modified.
        """

    def compute_views(
        self, batch: FeatureBatch, class_indices: np.ndarray, excluded_weights: np.ndarray, class_counts: np.ndarray
    ) -> np.ndarray:
        """Views × rows × classes: each row's evidence, with its `excluded_weights` subtracted from the counts."""

    def create_scorer(self, class_counts: np.ndarray, view_weights: np.ndarray) -> Scorer:
        """A scorer of the weighted sum of views. It is called after every update, so it should compute lazily."""

    def export_state(self) -> State: ...

    @classmethod
    def import_state(cls, state: State, class_count: int) -> Self:
        """The inverse of `export_state`. It validates everything, and copies the arrays, which may be read-only."""


@runtime_checkable
class Stackable(Protocol):
    """A feature of the method auto."""

    def get_weight_prior(self, total_weight: float) -> WeightPrior:
        """The prior for a model whose rows have this total weight."""


@runtime_checkable
class ZeroProbeProvider(Protocol):
    """A feature whose likelihoods can be zero when alpha is 0."""

    def create_zero_probe(self, class_counts: np.ndarray) -> Scorer:
        """A scorer that gives each zero factor a log of −1 instead of 0, so that the difference counts them."""


@runtime_checkable
class RowGenerator(Protocol):
    def generate_rows(self, class_counts: np.ndarray, row_count: int) -> tuple[FeatureBatch, np.ndarray]:
        """Synthetic rows sampled from the counts, and their class indices."""


@runtime_checkable
class Prunable(Protocol):
    """A feature with a vocabulary from which terms can be removed."""

    @property
    def term_count(self) -> int: ...

    def rank_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """Each term's utility, and its type. Sorted by descending utility, then type, a term follows its parts."""

    def prune_terms(self, mask: np.ndarray, class_count: int) -> Self:
        """A copy with only the terms in `mask`."""


@runtime_checkable
class TermLimited(Protocol):
    """A feature of one text column, which stays within `max_terms` by dropping joins: n-grams and positional terms."""

    @property
    def column_names(self) -> tuple[str, ...]: ...

    @property
    def has_dropped_joins(self) -> bool: ...

    def get_join_encoder(self) -> TermEncoder | None:
        """The encoder that finds the joins of the column's text. None if no join may be dropped."""

    def set_join_filter(self, join_filter: np.ndarray | None) -> None:
        """Count only the joins in this Bloom filter, as do the feature's empty copies. None admits all."""

    def set_joins_frozen(self, is_frozen: bool) -> None:
        """While `is_frozen`, `add_counts` does not bring back a join that was dropped."""

    def enforce_term_limit(self, max_terms: int, share: float) -> bool:
        """If there are more than `max_terms` terms, reduce them to `share` of that and return True."""


@runtime_checkable
class SingleTextProvider(Protocol):
    """A scorer with a fast path for a model that has no other feature and no zero probe."""

    def create_single_text_scorer(self, base_scores: np.ndarray) -> SingleTextFunction | None:
        """A function from one text to its probabilities. None, from either, means that the general path applies."""


def split_class_map(class_map: np.ndarray) -> Iterator[np.ndarray]:
    """Injective maps that together make `class_map`, in which several classes, such as "1" and "1.0", may be one."""
    while class_map.max(initial=-1) >= 0:
        is_first = np.zeros(len(class_map), bool)
        is_first[np.unique(class_map, return_index=True)[1]] = True
        yield np.where(is_first, class_map, -1)
        class_map = np.where(is_first, -1, class_map)


def require_equal_parameters(expected: Mapping[str, Any], actual: Mapping[str, Any]) -> None:
    for name, value in expected.items():
        if value is not actual[name] and not np.array_equal(value, actual[name]):
            raise ModelError(t"cannot merge these models: they differ in {name}.\nTrain them with the same parameters.")


def create_underflow_error(subject: str) -> DataError:
    return DataError(
        t"cannot forget these rows: the model holds less of {subject} than they do, so it never learned them all.\n"
        t"Give the rows exactly as they were learned, with the same labels and weights. Nothing was changed."
    )
