"""Goodness of fit: how well a row's cells agree with each class's counts, whatever they say about its class."""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from pusu.data.batch import FeatureBatch

_PSEUDOCOUNT = 2.0  # rows with which a class's frequencies are shrunk toward those of all classes


class Exclusion(NamedTuple):
    """For leave-one-out: the class of each row of a batch, and the weight to subtract from the counts."""

    class_indices: np.ndarray
    weights: np.ndarray


class FitScorer(Protocol):
    statistic_name: str  # the scores of scorers with the same name are summed; others are ranked separately

    def score_fit(self, batch: FeatureBatch, exclusion: Exclusion | None) -> np.ndarray:
        """Rows × classes, on any scale on which higher is more typical. NaN for a row that has no input."""


@runtime_checkable
class FitProvider(Protocol):
    """A feature that contributes to typicality."""

    def create_fit_scorer(self, class_counts: np.ndarray) -> FitScorer: ...


class EventFrequencies(NamedTuple):
    """The counts of some events, such as a category's value or a number's tail, by class.

    An event's surprisal is max(0, offset − ln P(event | class)), and its score is −surprisal². Squaring keeps one
    impossible cell from being masked by the variance of many ordinary ones.
    """

    counts: np.ndarray  # events × classes
    offsets: np.ndarray  # by event
    class_counts: np.ndarray
    unit_weight: float = 1.0  # of one observation

    def _score_counts(
        self, counts: np.ndarray, pooled_counts: np.ndarray, class_counts: np.ndarray, offsets: np.ndarray
    ) -> np.ndarray:
        unit = self.unit_weight
        pseudocounts = (pooled_counts + unit / 2) * (_PSEUDOCOUNT * unit / (self.class_counts.sum() + unit))
        surprisals = offsets - np.log((counts + pseudocounts) / (class_counts + _PSEUDOCOUNT * unit))
        return -np.square(np.maximum(surprisals, 0))

    def score_events(self) -> np.ndarray:
        """Events × classes."""
        return self._score_counts(self.counts, self.counts.sum(1)[:, None], self.class_counts, self.offsets[:, None])

    def score_true_classes(self, events: np.ndarray, exclusion: Exclusion) -> np.ndarray:
        """The leave-one-out scores of `events` (columns × rows) in each row's class, summed over the columns."""
        class_indices, weights = exclusion
        counts = np.maximum(self.counts[events, class_indices] - weights, 0)
        pooled_counts = np.maximum(self.counts.sum(1)[events] - weights, 0)
        class_counts = np.maximum(self.class_counts[class_indices] - weights, 0)
        return self._score_counts(counts, pooled_counts, class_counts, self.offsets[events]).sum(0)


def compute_category_offsets(value_counts: np.ndarray, column_indices: np.ndarray, column_count: int) -> np.ndarray:
    """1 − entropy for each column, so that an ordinary value's surprisal is about 1 however many values there are."""
    is_counted = value_counts > 0
    value_counts, column_indices = value_counts[is_counted], column_indices[is_counted]
    shares = value_counts / np.bincount(column_indices, value_counts)[column_indices]
    return 1 + np.bincount(column_indices, shares * np.log(shares), column_count)
