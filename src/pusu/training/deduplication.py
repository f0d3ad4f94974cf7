"""The distinct sampled rows for leave-one-out, and how much weight to exclude with each."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.dataset import BatchTask
from pusu.model.model import Model
from pusu.model.target import ClassTarget
from pusu.training.counting import RowTracker
from pusu.training.groups import Grouping
from pusu.training.row_hashes import PREFILTER_MASK, compute_prefilter_keys, hash_rows, mix_matrix_rows

type RowKey = Callable[[FeatureBatch, np.ndarray], np.ndarray]
"""From a batch and its class indices, an int64 for each row that is equal for duplicates."""

_MIN_SENTENCE_BYTES = 24
_MIN_DISTINCT_ROWS = 30
_MAX_COLUMN_GROUPS = 8


@dataclass
class LeaveOneOutSample:
    """Distinct rows in hash order, so that any prefix is a uniform sample."""

    batch: FeatureBatch  # each row has the total weight of its duplicates in the sample
    class_indices: np.ndarray
    hashes: np.ndarray
    is_stratified: bool = False  # rare classes are oversampled
    grouping: Grouping | None = None  # of all the rows, even after `take_first`
    input_row_count: int = 0
    fold_models: Sequence[Model] = ()  # the counts of each fold of `grouping`, once the input has been counted

    def compute_unit_weight(self) -> float:
        """The weight of the rows that make one independent observation; at least 1."""
        weights = self.batch.get_weights()
        if self.grouping is None:
            # A class that was oversampled has fewer observations than its weight suggests, and limits the evidence.
            excluded = self.compute_excluded_weights(None)
            if excluded.min() == excluded.max():
                return max(1.0, float(excluded[0]))
            order, sizes = np.lexsort((excluded, self.class_indices)), np.bincount(self.class_indices)
            medians = excluded[order][(sizes.cumsum() - (sizes + 1) // 2)[sizes > 0]]
            return max(1.0, float(np.median(excluded)), float(np.average(medians, weights=medians * sizes[sizes > 0])))
        return max(1.0, float(np.median(weights)) * self.grouping.compute_design_effect(self.class_indices, weights))

    def compute_class_factors(self, class_counts: np.ndarray) -> np.ndarray:
        """By class, the factor on the weights that restores the distribution `class_counts`. The smallest is 1."""
        if not self.is_stratified:
            return np.ones(len(class_counts))
        sampled_counts = np.bincount(self.class_indices, self.batch.get_weights(), len(class_counts))
        factors = np.divide(
            class_counts, sampled_counts, out=np.full(len(class_counts), np.nan), where=sampled_counts > 0
        )
        return np.nan_to_num(factors / np.nanmin(factors), nan=1.0)

    @classmethod
    def from_batch(cls, batch: FeatureBatch, target: ClassTarget, row_key: RowKey = hash_rows) -> Self:
        class_indices = target.encode_labels(batch)
        hashes, first_rows, inverse = np.unique(
            row_key(batch, target.get_label_keys(batch)), return_index=True, return_inverse=True
        )
        weights = np.bincount(inverse, batch.get_weights())
        if batch.numbers is not None:
            order = _order_by_rank_hash(batch, class_indices, first_rows)
            hashes, first_rows, weights = hashes[order], first_rows[order], weights[order]
        return cls(replace(batch.take(first_rows), weights=weights), class_indices[first_rows], hashes)

    def take_first(self, row_count: int) -> Self:
        prefix = slice(0, min(row_count, self.batch.size))
        return replace(
            self, batch=self.batch.take(prefix), class_indices=self.class_indices[prefix], hashes=self.hashes[prefix]
        )

    def compute_excluded_weights(self, duplicate_weights: np.ndarray | None) -> np.ndarray:
        """The weight to exclude with each row, given that of its duplicates in the input (None: in the sample).

        Duplicates are excluded together, or each would predict the others. But if most rows recur, as rows of a few
        categories must, new rows will recur too: then only the common factor of the duplicate weights is excluded.
        """
        weights = self.batch.get_weights()
        duplicate_weights = weights if duplicate_weights is None else duplicate_weights
        if len(weights) < _MIN_DISTINCT_ROWS:
            return np.minimum(duplicate_weights, 1)
        unit_weights = np.minimum(duplicate_weights, self._compute_unit_weights(duplicate_weights))
        if weights[duplicate_weights < 2 * unit_weights].sum() >= weights.sum() / 2:
            return duplicate_weights
        return np.where(self._is_distinctive, duplicate_weights, unit_weights)

    def _compute_unit_weights(self, weights: np.ndarray) -> np.ndarray:
        """The weight of a single row. It is computed by class, as one class may have been oversampled."""
        reducer: np.ufunc
        class_sizes = np.bincount(self.class_indices)
        if (weights == np.rint(weights)).all() and weights.max() < 2**53:
            reducer, units, weights = np.gcd, np.zeros(len(class_sizes), np.int64), weights.astype(np.int64)
        else:
            reducer, units = np.minimum, np.full(len(class_sizes), np.inf)
        reducer.at(units, self.class_indices, weights)
        units[class_sizes < _MIN_DISTINCT_ROWS] = reducer.reduce(units)
        return np.maximum(units, 1)[self.class_indices]

    @cached_property
    def _is_distinctive(self) -> np.ndarray:
        """Which rows cannot recur by chance: those with a sentence, a continuous measurement or no near neighbour."""
        batch, byte_counts = self.batch, np.zeros(self.batch.size)
        for text in batch.texts.values():
            byte_counts += np.diff(text.offsets)
        if batch.counts is not None:
            byte_counts += 4 * np.diff(batch.counts.offsets)
        columns: Iterable[np.ndarray] = () if batch.numbers is None else batch.numbers[:1000, :20].T
        has_measurement = any(len(np.unique(column)) > max(200, 0.8 * len(column)) for column in columns)
        return (byte_counts >= _MIN_SENTENCE_BYTES) | has_measurement | _find_isolated_rows(batch)


def _find_isolated_rows(batch: FeatureBatch) -> np.ndarray:
    """Which rows have no neighbour that differs only in its label and one column, or one group of many columns.

    Rows that recur by chance also have near-duplicates by chance, unless one category, such as a product code,
    determines all other columns.
    """
    names, seeds = [*batch.texts, *batch.categories], np.zeros(batch.size)
    column_count = len(names) + (0 if batch.numbers is None else batch.numbers.shape[1])
    distinct_count = len(np.unique(hash_rows(batch, seeds)))
    if not column_count or any(len(np.unique(column.codes)) == distinct_count for column in batch.categories.values()):
        return np.zeros(batch.size, bool)
    group_count, is_isolated = min(column_count, _MAX_COLUMN_GROUPS), np.ones(batch.size, bool)
    for group in range(group_count):
        is_kept = np.arange(column_count) % group_count != group
        kept_names = set(compress(names, is_kept))
        projection = replace(
            batch,
            texts={name: column for name, column in batch.texts.items() if name in kept_names},
            categories={name: column for name, column in batch.categories.items() if name in kept_names},
            numbers=None if batch.numbers is None else batch.numbers.compress(is_kept[len(names) :], axis=1),
        )
        _, inverse, sizes = np.unique(hash_rows(projection, seeds), return_inverse=True, return_counts=True)
        is_isolated &= sizes[inverse] == 1
    return is_isolated


def _order_by_rank_hash(batch: FeatureBatch, class_indices: np.ndarray, distinct_rows: np.ndarray) -> np.ndarray:
    """Sort `distinct_rows` by a hash of the ranks of their numbers, so that the order does not depend on units.

    Ranking is slow, so it stops once enough columns distinguish the rows.
    """
    assert batch.numbers is not None
    hashes, end = hash_rows(replace(batch, numbers=None), class_indices)[distinct_rows], 0
    while end < batch.numbers.shape[1] and (not end or (np.diff(np.sort(hashes)) == 0).any()):
        columns = batch.numbers[:, end : (end := 2 * end + 2)][distinct_rows].T
        ranks = np.column_stack([np.unique(column, return_inverse=True)[1] for column in columns])
        mix_matrix_rows(ranks.astype(np.int64), hashes)
    return np.argsort(hashes)


class DuplicateCounter(RowTracker):
    """Finds the duplicates of a sample's rows in the input. It stores only their hashes."""

    def __init__(self, hashes: np.ndarray) -> None:
        self.hashes, self._order = hashes, np.argsort(hashes)
        self.weights = np.zeros(len(hashes))  # the total weight of each sampled row's duplicates

    @cached_property
    def _prefilter(self) -> np.ndarray:
        prefilter = np.zeros(PREFILTER_MASK + 1, bool)
        prefilter[self.hashes & PREFILTER_MASK] = True
        return prefilter

    def find_matches(
        self, batch: FeatureBatch, class_indices: np.ndarray, task: BatchTask
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each row of `batch` that duplicates a sampled row: that row's index, and its own weight."""
        keys = compute_prefilter_keys(batch)
        if keys is not None and len(candidates := np.flatnonzero(self._prefilter.take(keys))) < batch.size // 4:
            batch, class_indices = replace(batch, labels=None).take(candidates), class_indices[candidates]
        hashes = hash_rows(batch, class_indices)
        candidates = np.flatnonzero(self._prefilter[hashes & PREFILTER_MASK])
        indices = self._order[np.searchsorted(self.hashes, hashes[candidates], sorter=self._order) % len(self.hashes)]
        is_match = self.hashes[indices] == hashes[candidates]
        return indices[is_match], batch.get_weights()[candidates[is_match]]

    def add_matches(self, matches: tuple[np.ndarray, np.ndarray]) -> None:
        np.add.at(self.weights, *matches)

    def merge(self, other: Self) -> None:
        self.weights += other.weights
