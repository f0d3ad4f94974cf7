"""What scorers report for `predict`'s reasons: the contributions of `explain_row`, for a whole batch at once."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from pusu.data.batch import DictionaryColumn, FeatureBatch


class ClassPairs(NamedTuple):
    """For each row: the class to give reasons for, and the class that it is compared with."""

    class_indices: np.ndarray
    other_indices: np.ndarray

    def take(self, rows: np.ndarray | slice) -> ClassPairs:
        return ClassPairs(self.class_indices[rows], self.other_indices[rows])

    def compute_log_odds(self, scores: np.ndarray, score_indices: np.ndarray | None = None) -> np.ndarray:
        """From values × classes, and each row's index among the values; by default, row i has value i."""
        starts = (np.arange(len(scores)) if score_indices is None else score_indices.astype(np.intp)) * scores.shape[1]
        return scores.take(starts + self.class_indices) - scores.take(starts + self.other_indices)


class ReasonColumn(NamedTuple):
    """One candidate reason for each row. It is a reason only where `log_odds` is positive."""

    columns: tuple[str, ...]
    log_odds: np.ndarray
    texts: DictionaryColumn | None = None  # None if the reason is the row's cells in `columns`


@runtime_checkable
class ReasonProvider(Protocol):
    """A scorer with several contributions per row. Without this, it is explained one row at a time."""

    def iterate_reasons(self, batch: FeatureBatch, pairs: ClassPairs, limit: int) -> Iterator[ReasonColumn]:
        """Candidates that include each row's `limit` largest contributions."""
