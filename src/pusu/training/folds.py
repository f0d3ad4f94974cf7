"""Folds of the training rows, counted separately so that each can be subtracted from the model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol, Self

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.dataset import BatchTask
from pusu.model.merging import add_model, copy_with_classes
from pusu.model.model import Model
from pusu.model.term_limit import freeze_joins
from pusu.native.threads import NO_LOCK
from pusu.training.counting import RowTracker

type _FoldRows = list[tuple[int, FeatureBatch, np.ndarray]]


class FoldAssigner(Protocol):
    @property
    def raw_columns(self) -> Sequence[str]: ...

    def assign_folds(self, batch: FeatureBatch, class_indices: np.ndarray, task: BatchTask) -> np.ndarray:
        """The fold of each row; −1 for none."""


class FoldCounter(RowTracker):
    def __init__(self, model: Model, fold_count: int, assigner: FoldAssigner) -> None:
        empty_model = model.create_empty(model.target)
        self.fold_models = [copy_with_classes(empty_model, model.target) for _ in range(fold_count)]
        self._assigner = assigner

    @property
    def raw_columns(self) -> Sequence[str]:
        return self._assigner.raw_columns

    def find_matches(self, batch: FeatureBatch, class_indices: np.ndarray, task: BatchTask) -> _FoldRows:
        folds = self._assigner.assign_folds(batch, class_indices, task)
        fold_rows = ((fold, np.flatnonzero(folds == fold)) for fold in range(len(self.fold_models)))
        return [(fold, batch.take(rows), class_indices[rows]) for fold, rows in fold_rows if len(rows)]

    def add_matches(self, matches: _FoldRows) -> None:
        for fold, batch, class_indices in matches:
            self.fold_models[fold].count_batch(batch, class_indices, NO_LOCK)

    def merge(self, other: Self) -> None:
        for fold_model, other_model in zip(self.fold_models, other.fold_models, strict=True):
            add_model(fold_model, other_model)


@contextmanager
def exclude_counts(model: Model, fold_model: Model) -> Iterator[None]:
    """Subtract a fold from `model` for the length of the block. Classes keep their indices, even with no rows."""
    class_counts = model.class_counts
    add_model(model, fold_model, -1.0)
    try:
        yield
    finally:
        with freeze_joins(model):
            add_model(model, fold_model)
        model.class_counts = class_counts.copy()
