"""Small batches that are in a model's counts, but not yet in its stacking weights and estimate."""

import math
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.model.stream_sample import StreamSample

BUFFER_ROWS = 64


@dataclass
class UpdateBuffer:
    """Rows are buffered until there are enough to justify a refit. They are never saved.

    To limit what saving loses, the buffer holds no more rows than it has flushed since the model was loaded. So the
    first batch is flushed at once, which covers a program that loads, learns and saves.
    """

    recent_class_counts: np.ndarray | None = None  # over about the last BUFFER_ROWS rows; only this is saved
    batches: list[FeatureBatch] = field(default_factory=list)
    sampled_weight: float = 0.0
    flushed_row_count: int = 0
    stream: StreamSample | None = None

    def __copy__(self) -> Self:
        return replace(self, batches=self.batches.copy(), stream=copy(self.stream))

    def add_batch(self, batch: FeatureBatch, weight: float, capacity: float) -> bool:
        """`batch` is a sample of `weight` rows. Returns whether the buffer should now be flushed."""
        self.batches.append(batch.take(np.arange(batch.size)))  # a copy, as the caller may reuse its arrays
        self.sampled_weight += weight
        return sum(each.size for each in self.batches) >= min(capacity, self.flushed_row_count)

    def flush_batches(self) -> tuple[FeatureBatch, float]:
        """The buffered rows, and the total weight of which they are a sample."""
        batch, weight = FeatureBatch.join(self.batches), self.sampled_weight
        self.batches, self.sampled_weight = [], 0.0
        self.flushed_row_count += batch.size
        return batch, weight

    def update_class_counts(self, class_counts: np.ndarray) -> np.ndarray:
        """Add to the decayed recent counts: one small batch cannot show that the stream is sorted by class."""
        if self.recent_class_counts is not None:
            class_counts = class_counts + math.exp(-class_counts.sum() / BUFFER_ROWS) * self.recent_class_counts
        self.recent_class_counts = class_counts
        return class_counts
