"""The sample of a stream that `partial_fit` began. It does for the stream what a fit's sample does for its input.

It exists only in memory: a model that is saved, pickled, merged or derived from this one has none.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.native.arrays import GOLDEN_RATIO_CONJUGATE

_MAX_BYTES = 1 << 25
_RARE_CLASS_SHARE = 1 / 8  # of the capacity, divided among the classes: each keeps that many rows
_JOINED_BATCHES = 128  # so many small batches are joined, which keeps the lists short
_SLACK = 1.25  # the sample is thinned when it exceeds its capacity by this factor


@dataclass(eq=False)
class StreamSample:
    """Each row gets an evenly distributed priority, and those below `threshold` are kept."""

    max_rows: int
    batches: list[FeatureBatch] = field(default_factory=list)
    priorities: list[np.ndarray] = field(default_factory=list)
    threshold: float = 1.0
    offered_row_count: int = 0
    load: float = 0.0  # the stored rows, as a fraction of what the limits on rows and bytes allow
    staleness: float = 0.0  # the weight of the changes since the last refit, each times its importance
    is_plan_fixed: bool = False  # another model was trained like this one

    def __copy__(self) -> Self:
        """The batches are shared, because they are never modified."""
        return replace(self, batches=self.batches.copy(), priorities=self.priorities.copy())

    @property
    def is_complete(self) -> bool:
        return self.threshold == 1

    def add_batch(self, batch: FeatureBatch, sampling_rate: float = 1.0) -> None:
        """`batch` is a uniform sample of this fraction of the new rows."""
        indices = np.arange(batch.size)
        priorities = (indices + self.offered_row_count) * GOLDEN_RATIO_CONJUGATE % 1 * sampling_rate
        self.offered_row_count += batch.size
        self.threshold = min(self.threshold, sampling_rate)
        self._append(replace(batch, row_indices=None), priorities, indices)
        if self.load > _SLACK:
            self._thin_rows()
        elif len(self.batches) > _JOINED_BATCHES and self.batches[-_JOINED_BATCHES].size < _JOINED_BATCHES:
            tail = slice(-_JOINED_BATCHES, None)
            self.batches[tail] = [FeatureBatch.join(self.batches[tail])]
            self.priorities[tail] = [np.concatenate(self.priorities[tail])]

    def join_batches(self) -> FeatureBatch:
        """The sampled rows: those below the threshold, and the first of each rare class."""
        if len(self.batches) > 1 or not self.is_complete:
            self._thin_rows()
        return self.batches[0]

    def limit_weights(self, max_weights: np.ndarray) -> None:
        """Lower the weights of the rows of `join_batches`, and remove those that have none left."""
        batch, priorities = self.batches[0], self.priorities[0]
        weights = np.minimum(batch.get_weights(), max_weights)
        self.batches, self.priorities, self.load = [], [], 0.0
        self._append(replace(batch, weights=weights), priorities, np.flatnonzero(weights > 0))

    def _append(self, batch: FeatureBatch, priorities: np.ndarray, indices: np.ndarray) -> None:
        batch = batch.take(indices)  # a copy, as the caller may reuse its arrays
        self.batches.append(batch)
        self.priorities.append(priorities[indices])
        self.load += max(batch.size / self.max_rows, _count_bytes(batch) / _MAX_BYTES)

    def _thin_rows(self) -> None:
        batch, priorities = FeatureBatch.join(self.batches), np.concatenate(self.priorities)
        assert batch.labels is not None
        capacity = max(1, int(batch.size / self.load)) if self.load else 1
        if batch.size > capacity:
            self.threshold = min(self.threshold, float(np.partition(priorities, capacity)[capacity]))
        order = np.lexsort((priorities, batch.labels.codes))
        class_codes = batch.labels.codes[order]
        is_kept = priorities < self.threshold
        class_ranks = np.arange(batch.size) - class_codes.searchsorted(class_codes)
        is_kept[order] |= class_ranks < int(_RARE_CLASS_SHARE * capacity / max(len(batch.labels.values), 1))
        self.batches, self.priorities, self.load = [], [], 0.0
        self._append(batch, priorities, np.flatnonzero(is_kept))


def _count_bytes(batch: FeatureBatch) -> int:
    arrays = [*(text.data for text in batch.texts.values()), *batch.arrays.values()]
    arrays += [] if batch.numbers is None else [batch.numbers]
    arrays += [] if batch.counts is None else [batch.counts.ids, batch.counts.values]
    return sum([array.nbytes for array in arrays]) + 4 * batch.size * len(batch.categories)
