"""Forward accuracy: the accuracy, on the latest fifth of the rows, of the counts of the earlier ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.dataset import BatchTask
from pusu.data.sampling import Sample
from pusu.data.times import TimeColumn
from pusu.errors import DataError
from pusu.formatting import quote_value
from pusu.messages import Parameter
from pusu.model.model import Model
from pusu.training.folds import FoldCounter, exclude_counts
from pusu.training.view_scores import compute_view_scores

_EARLY_FRACTION = 0.8
_MIN_ROWS = 10  # on each side of the cutoff


@dataclass(frozen=True)
class TimeSplit:
    """Assigns the rows from `cutoff` on to fold 0. A row with no time is in no fold."""

    column: TimeColumn
    cutoff: float

    @property
    def raw_columns(self) -> Sequence[str]:
        return (self.column.name,)

    def assign_folds(self, batch: FeatureBatch, class_indices: np.ndarray, task: BatchTask) -> np.ndarray:
        return np.where(self.column.read_times(task.select_usable_rows()) >= self.cutoff, 0, -1)


@dataclass
class ForwardHoldout:
    counter: FoldCounter  # the counting pass adds the late rows of the whole input to it
    batch: FeatureBatch  # the late rows of the sample

    @classmethod
    def create(cls, sample: Sample, model: Model, time: str | None) -> Self | None:
        """None if there is no time column, or if a detected one does not divide the rows."""
        column = TimeColumn.select(sample, model.schema, time)
        if column is None:
            return None
        times = column.read_sample(sample)
        distinct_times, counts = np.unique(times[~np.isnan(times)], return_counts=True)
        early_counts = np.cumsum(counts) - counts
        candidates = np.flatnonzero(np.minimum(early_counts, counts.sum() - early_counts) >= _MIN_ROWS)
        if not len(candidates):
            if time is None:
                return None
            raise DataError(
                t"{sample.source.name}: column {quote_value(column.name)} does not divide the rows into {_MIN_ROWS} "
                t"earlier and {_MIN_ROWS} later ones.\nGive {Parameter('time')} another column, or leave it out."
            )
        cutoff = distinct_times[candidates[np.abs(early_counts[candidates] - _EARLY_FRACTION * counts.sum()).argmin()]]
        batch = sample.encode_batch(model.schema).take(np.flatnonzero(times >= cutoff))
        return cls(FoldCounter(model, 1, TimeSplit(column, cutoff)), batch)

    def update_estimate(self, model: Model) -> None:
        """Set `model.estimate.forward_accuracy`, once the model has its counts and stacking weights."""
        if model.estimate is None:
            return
        (late_model,), batch = self.counter.fold_models, self.batch
        class_indices, weights = model.target.encode_labels(batch), batch.get_weights()
        with exclude_counts(model, late_model):
            scores = compute_view_scores(model, batch, class_indices, np.zeros(batch.size))
            predicted = model.decision.select_classes(np.where(model.class_counts > 0, scores, -np.inf))
        # The sample may have oversampled rare classes.
        weights = weights * late_model.class_counts[class_indices] / np.bincount(class_indices, weights)[class_indices]
        accuracy = float(np.average(predicted == class_indices, weights=weights))
        model.estimate = replace(model.estimate, forward_accuracy=accuracy)
