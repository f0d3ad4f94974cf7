"""A grouping of the sampled rows, and its extension to the rest of the input."""

from collections.abc import Sequence
from copy import copy
from typing import Protocol, Self

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.dataset import BatchTask
from pusu.training.folds import FoldAssigner

MAX_FOLDS = 20


class Signature(Protocol):
    """Locality-sensitive keys: related rows are likely to share at least one."""

    @property
    def raw_columns(self) -> Sequence[str]:
        """The input columns whose unparsed cells it reads."""
        return ()

    def compute_keys(self, batch: FeatureBatch, task: BatchTask | None) -> np.ndarray:
        """Bands × rows, as int64. Equal rows have equal keys. A signature with `raw_columns` needs the `task`."""


class Grouping(FoldAssigner):
    """The group and the fold of each sampled row. `keys` are the signature's for those rows.

    `description` is None if the groups are only duplicates.
    """

    def __init__(
        self,
        description: str | None,
        signature: Signature,
        keys: np.ndarray,
        group_indices: np.ndarray,
        class_indices: np.ndarray,
        max_folds: int = MAX_FOLDS,
    ) -> None:
        self.description, self.signature = description, signature
        first_rows, self.group_indices = np.unique(group_indices, return_index=True, return_inverse=True)[1:]
        self.fold_count = min(max_folds, len(first_rows))
        # Groups are dealt out in order of class, which stratifies the folds.
        ranks = np.argsort(np.lexsort((first_rows, class_indices[first_rows])))
        self.fold_indices = (ranks % self.fold_count)[self.group_indices]
        self._bands = [_index_folds(band, self.fold_indices) for band in keys]

    @property
    def raw_columns(self) -> Sequence[str]:
        return self.signature.raw_columns

    def assign_folds(self, batch: FeatureBatch, class_indices: np.ndarray, task: BatchTask) -> np.ndarray:
        """The fold of the sampled rows with which each row shares a key, in the first band where it shares one."""
        folds = np.full(batch.size, -1)
        for keys, (known_keys, known_folds) in zip(self.signature.compute_keys(batch, task), self._bands, strict=True):
            rows = np.flatnonzero(folds < 0)
            if len(known_keys):
                positions = np.searchsorted(known_keys, keys[rows]) % len(known_keys)
                folds[rows] = np.where(known_keys[positions] == keys[rows], known_folds[positions], -1)
        return folds

    def take(self, indices: np.ndarray, fold_indices: np.ndarray) -> Self:
        """The groups of some of the sampled rows, in new folds. `assign_folds` still gives the original folds."""
        grouping = copy(self)
        grouping.group_indices = np.unique(self.group_indices[indices], return_inverse=True)[1]
        grouping.fold_indices, grouping.fold_count = fold_indices, int(fold_indices.max(initial=0)) + 1
        return grouping

    def compute_design_effect(self, class_indices: np.ndarray, weights: np.ndarray) -> float:
        """How many rows are as informative as one independent row: 1 + (group size − 1) × intraclass correlation."""
        group_indices = self.group_indices[: len(class_indices)]
        sizes = np.bincount(group_indices)
        if not (pair_count := sizes @ (sizes - 1)):
            return 1.0
        cell_sizes = np.unique(group_indices * (class_indices.max() + 1) + class_indices, return_counts=True)[1]
        class_frequencies = np.bincount(class_indices, weights) / weights.sum()
        chance_agreement = class_frequencies @ class_frequencies
        correlation = (cell_sizes @ (cell_sizes - 1) / pair_count - chance_agreement) / max(1 - chance_agreement, 1e-9)
        return float(1 + (sizes[sizes > 0].mean() - 1) * np.clip(correlation, 0, 1))


def _index_folds(keys: np.ndarray, fold_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted keys that occur in only one fold, and their folds."""
    distinct_keys, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
    folds = fold_indices[first_rows]
    is_consistent = np.bincount(inverse, fold_indices != folds[inverse]) == 0
    return distinct_keys[is_consistent], folds[is_consistent]
