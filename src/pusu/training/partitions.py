"""Dividing the rows of an input into parts for cross-validation: by group, by time, or stratified by class."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.dataset import BatchTask
from pusu.data.times import TimeColumn
from pusu.errors import DataError
from pusu.messages import Message, Parameter
from pusu.training.deduplication import LeaveOneOutSample
from pusu.training.fit import FitResult
from pusu.training.folds import FoldAssigner
from pusu.training.groups import Grouping
from pusu.training.row_hashes import hash_rows

_MULTIPLIER = 0x5851F42D4C957F2D


class Partition(FoldAssigner, Protocol):
    """`assign_folds` gives the part of every row. A fold is scored on some parts, and trained on others."""

    description: str
    part_count: int

    def list_folds(self, fold_count: int) -> list[tuple[list[int], list[int]]]:
        """The test parts and the training parts of each fold."""
        parts = range(self.part_count)
        return [
            (list(parts[fold::fold_count]), [part for part in parts if part % fold_count != fold])
            for fold in range(fold_count)
        ]

    def select_rows(self, parts: list[int]) -> LeaveOneOutSample:
        """The distinct sampled rows of `parts`."""


def create_partition(fit: FitResult, fold_count: int, time: str | None) -> Partition:
    if fit.rows.grouping:
        _check_fold_count(fold_count, fit.rows.grouping.fold_count, Message("groups"))
        return _GroupPartition(fit.rows, fit.rows.grouping, fold_count)
    _check_fold_count(fold_count, len(fit.sample), Message("rows"))
    batch = fit.sample.encode_batch(fit.model.schema)
    if column := TimeColumn.select(fit.sample, fit.model.schema, time):
        times = column.read_sample(fit.sample)
        known_times = times[~np.isnan(times)]
        cutoffs = np.quantile(known_times, np.arange(fold_count + 1) / (fold_count + 1), method="higher")
        if len(np.unique(cutoffs)) < len(cutoffs):  # many rows have the same time
            distinct_times = np.unique(known_times)
            cutoffs = distinct_times[np.arange(fold_count + 1) * len(distinct_times) // (fold_count + 1)]
        if len(distinct_cutoffs := np.unique(cutoffs)) == len(cutoffs):
            return _TimePartition(fit, batch, column, cutoffs[1:], times)
        if time is not None:
            _check_fold_count(fold_count, len(distinct_cutoffs) - 1, Message("times after the first"))
    return _StratifiedPartition(fit, batch, fold_count)


def _check_fold_count(fold_count: int, limit: int, subject: str) -> None:
    if fold_count > limit:
        raise DataError(
            t"{Parameter('cv', fold_count)} needs that many {subject}, but there are {limit}.\nUse fewer folds."
        )


def _hash_to_parts(keys: np.ndarray, part_count: int) -> np.ndarray:
    return ((keys ^ keys >> 31) * _MULTIPLIER >> 32) % part_count


class _GroupPartition(Partition):
    """With fewer than four folds, each has two parts, so that the stacking fit can exclude one training part."""

    def __init__(self, rows: LeaveOneOutSample, grouping: Grouping, fold_count: int) -> None:
        self.description, self._rows, self._grouping = (
            Message("by group") if grouping.description else Message("at random"),
            rows,
            grouping,
        )
        self.part_count = 2 * fold_count if fold_count < 4 and 2 * fold_count <= grouping.fold_count else fold_count

    @property
    def raw_columns(self) -> Sequence[str]:
        return self._grouping.raw_columns

    def assign_folds(self, batch: FeatureBatch, class_indices: np.ndarray, task: BatchTask) -> np.ndarray:
        folds = self._grouping.assign_folds(batch, class_indices, task)
        if folds.min() < 0:  # groups that have no sampled row
            keys = self._grouping.signature.compute_keys(batch, task)[0]
            folds = np.where(folds < 0, _hash_to_parts(keys, self.part_count), folds)
        return folds % self.part_count

    def select_rows(self, parts: list[int]) -> LeaveOneOutSample:
        """The folds of the result's grouping are the positions in `parts`."""
        rows, row_parts = self._rows, self._grouping.fold_indices % self.part_count
        indices = np.flatnonzero(np.isin(row_parts, parts))
        return replace(
            rows,
            batch=rows.batch.take(indices),
            class_indices=rows.class_indices[indices],
            hashes=rows.hashes[indices],
            grouping=self._grouping.take(indices, np.searchsorted(parts, row_parts[indices])),
        )


class _RowPartition(Partition):
    """A partition of ungrouped rows, which has the part of each row of the encoded sample."""

    def __init__(self, fit: FitResult, batch: FeatureBatch, row_parts: np.ndarray) -> None:
        self._fit, self._batch, self._row_parts = fit, batch, row_parts

    def select_rows(self, parts: list[int]) -> LeaveOneOutSample:
        batch = self._batch.take(np.flatnonzero(np.isin(self._row_parts, parts)))
        rows = LeaveOneOutSample.from_batch(batch, self._fit.model.target)
        return replace(rows, is_stratified=self._fit.rows.is_stratified)


class _TimePartition(_RowPartition):
    """Consecutive periods. Each but the first is scored by a model of the earlier ones."""

    def __init__(
        self, fit: FitResult, batch: FeatureBatch, column: TimeColumn, cutoffs: np.ndarray, times: np.ndarray
    ) -> None:
        self.description, self.part_count, self._column, self._cutoffs = (
            Message("by time"),
            len(cutoffs) + 1,
            column,
            cutoffs,
        )
        super().__init__(fit, batch, self._locate_times(times))

    @property
    def raw_columns(self) -> Sequence[str]:
        return (self._column.name,)

    def _locate_times(self, times: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._cutoffs, np.nan_to_num(times, nan=-np.inf), "right")

    def assign_folds(self, batch: FeatureBatch, class_indices: np.ndarray, task: BatchTask) -> np.ndarray:
        return self._locate_times(self._column.read_times(task.select_usable_rows()))

    def list_folds(self, fold_count: int) -> list[tuple[list[int], list[int]]]:
        return [([part], list(range(part))) for part in range(1, self.part_count)]


class _StratifiedPartition(_RowPartition):
    """Sampled rows are assigned to the parts in turn, class by class, and other rows by a hash.

    Duplicates share a part, unless leave-one-out has found that rows recur by chance.
    """

    raw_columns = ()

    def __init__(self, fit: FitResult, batch: FeatureBatch, fold_count: int) -> None:
        self.description, self.part_count = Message("stratified"), fold_count
        weights = fit.rows.batch.get_weights() if fit.duplicate_weights is None else fit.duplicate_weights
        is_excluded_together = fit.rows.compute_excluded_weights(fit.duplicate_weights) >= weights
        self._keys_are_hashes = np.average(is_excluded_together, weights=weights) > 0.5 and len(weights) >= fold_count
        class_indices = fit.model.target.encode_labels(batch)
        self._keys, first_rows, inverse = np.unique(
            self._compute_keys(batch, class_indices), return_index=True, return_inverse=True
        )
        order = np.lexsort((_hash_to_parts(self._keys, 2**31), class_indices[first_rows]))
        self._key_parts = np.argsort(order) % fold_count
        super().__init__(fit, batch, self._key_parts[inverse])

    def _compute_keys(self, batch: FeatureBatch, class_indices: np.ndarray) -> np.ndarray:
        assert batch.row_indices is not None
        return hash_rows(batch, class_indices) if self._keys_are_hashes else batch.row_indices

    def assign_folds(self, batch: FeatureBatch, class_indices: np.ndarray, task: BatchTask) -> np.ndarray:
        keys = self._compute_keys(batch, class_indices)
        positions = np.searchsorted(self._keys, keys) % len(self._keys)
        return np.where(
            self._keys[positions] == keys, self._key_parts[positions], _hash_to_parts(keys, self.part_count)
        )
