"""A bounded sample of leave-one-out results, from which thresholds and percentiles are estimated.

A record has a few scalars about one training row, and none of its cells.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pusu.features.base import State
from pusu.messages import Message
from pusu.native.arrays import downcast_array, require_valid, validate_array

MAX_RECORDS = 8_192


@dataclass(frozen=True, eq=False)
class ScoreRecords:
    weights: np.ndarray  # 1 on average for new records, and less after decay
    class_indices: np.ndarray
    predicted_indices: np.ndarray
    confidences: np.ndarray  # float32: the probability of the predicted class
    statistics: dict[str, np.ndarray]  # float32; NaN where a record has no value

    def _take(self, indices: np.ndarray) -> Self:
        arrays = self.weights, self.class_indices, self.predicted_indices, self.confidences
        weights, class_indices, predicted_indices, confidences = (array[indices] for array in arrays)
        statistics = {name: values[indices] for name, values in self.statistics.items()}
        return type(self)(weights, class_indices, predicted_indices, confidences, statistics)

    def resample(self, count: int) -> Self:
        """At most `count` records with the same total weight, by systematic sampling in proportion to weight."""
        cumulative = self.weights.cumsum()
        step = cumulative[-1] / count
        indices, repeats = np.unique(np.searchsorted(cumulative, (np.arange(count) + 0.5) * step), return_counts=True)
        return replace(self._take(indices), weights=repeats * step)

    def map_classes(self, class_map: np.ndarray) -> Self | None:
        """For a model in which class c is class_map[c]. The records of a removed class (−1) are dropped."""
        true, predicted = class_map[self.class_indices], class_map[self.predicted_indices]
        kept = np.flatnonzero((true >= 0) & (predicted >= 0))
        return replace(self, class_indices=true, predicted_indices=predicted)._take(kept) if len(kept) else None

    def export_state(self) -> State:
        arrays = {
            "weights": downcast_array(self.weights),
            "classes": downcast_array(self.class_indices),
            "predicted": downcast_array(self.predicted_indices),
            "confidences": self.confidences,
        }
        arrays |= {f"statistic{index}": values for index, values in enumerate(self.statistics.values())}
        return State({"statistics": list(self.statistics)}, arrays)

    @classmethod
    def import_state(cls, state: State, class_count: int) -> Self:
        (settings, arrays), subject = state, Message("leave-one-out records")
        weights = validate_array(arrays["weights"], subject, np.float64, (None,), 0, 1e100)
        true, predicted = (
            validate_array(arrays[name], subject, np.int32, weights.shape, 0, class_count)
            for name in ("classes", "predicted")
        )
        confidences = validate_array(arrays["confidences"], subject, np.float64, weights.shape, 0, 1.001).astype(
            np.float32
        )
        statistics = {name: arrays[f"statistic{index}"].copy() for index, name in enumerate(settings["statistics"])}
        is_valid = (values.dtype == np.float32 and values.shape == weights.shape for values in statistics.values())
        require_valid(all(type(name) is str for name in statistics), subject)
        require_valid(len(weights) and weights.all() and all(is_valid), subject)
        return cls(weights, true, predicted, confidences, statistics)


def pool_records(parts: Sequence[tuple[ScoreRecords | None, float]]) -> ScoreRecords | None:
    """The union of (records, factor) pairs, with each one's weights multiplied by its factor."""
    scaled = [replace(part, weights=part.weights * factor) for part, factor in parts if part]
    if not (
        scaled := [part._take(np.flatnonzero(part.weights > 1e-12)) for part in scaled if part.weights.max() > 1e-12]
    ):
        return None
    statistics = {
        name: np.concatenate([part.statistics.get(name, np.full_like(part.confidences, np.nan)) for part in scaled])
        for name in sorted({name for part in scaled for name in part.statistics})
    }
    columns = [(part.weights, part.class_indices, part.predicted_indices, part.confidences) for part in scaled]
    weights, class_indices, predicted_indices, confidences = map(np.concatenate, zip(*columns, strict=True))
    pooled = ScoreRecords(weights, class_indices, predicted_indices, confidences, statistics)
    # The margin lets a stream add many small batches between two resamplings.
    return pooled if len(weights) <= MAX_RECORDS else pooled.resample(MAX_RECORDS * 3 // 4)


def merge_records(parts: Sequence[tuple[ScoreRecords | None, float]]) -> ScoreRecords | None:
    """As `pool_records`, but only the ratios of the factors matter: the largest becomes 1."""
    max_factor = max((factor for _, factor in parts), default=1.0)
    return pool_records([(part, factor / max_factor) for part, factor in parts])
