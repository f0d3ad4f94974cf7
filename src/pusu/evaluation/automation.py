"""The confidence threshold that reaches a target accuracy, and the rows that it answers, by predicted class."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from pusu.model.intervals import compute_wilson_interval
from pusu.model.records import ScoreRecords

_THRESHOLDS = np.array([*np.arange(100) / 100, 0.995, 0.999, 0.9999, 0.99999])
MIN_ANSWERED_ROWS = 20  # fewer rows reach any accuracy by chance


class ClassAnswers(NamedTuple):
    weight: float  # of the answered rows that are predicted as the class
    precision: float


class OperatingPoint(NamedTuple):
    """The lowest threshold at which the answered rows have the target accuracy."""

    threshold: float
    weight: float  # of the answered rows
    coverage: float
    accuracy: float
    accuracy_interval: tuple[float, float]
    classes: dict[Any, ClassAnswers]  # by predicted label, in descending order of weight


class AutomationAccumulator:
    """Sums by threshold and predicted class. Only the cells that occur are stored."""

    def __init__(self, classes: Sequence[Any]) -> None:
        self._classes = classes
        self._cells: defaultdict[int, np.ndarray] = defaultdict(lambda: np.zeros(3))  # rows, weight, correct weight

    @classmethod
    def from_records(cls, classes: Sequence[Any], records: ScoreRecords) -> Self:
        accumulator = cls(classes)
        accumulator.add_rows(records.class_indices, records.predicted_indices, records.confidences, records.weights)
        return accumulator

    def add_rows(
        self, expected: np.ndarray, predicted: np.ndarray, confidences: np.ndarray, weights: np.ndarray
    ) -> None:
        steps = _THRESHOLDS.searchsorted(confidences, "right") - 1
        cells, inverse = np.unique(steps * len(self._classes) + predicted, return_inverse=True)
        sums = np.column_stack(
            [np.bincount(inverse, values) for values in (None, weights, weights * (expected == predicted))]
        )
        for cell, row in zip(cells.tolist(), sums, strict=True):
            self._cells[cell] += row

    def iterate_operating_points(self, targets: Sequence[float]) -> Iterator[OperatingPoint | None]:
        """None for a target accuracy that no threshold reaches."""
        steps, class_indices = np.divmod(np.array(list(self._cells)), len(self._classes))
        sums = np.array(list(self._cells.values())).T
        row_counts, weights, correct = (
            np.bincount(steps, values, len(_THRESHOLDS))[::-1].cumsum()[::-1] for values in sums
        )
        for target in targets:
            is_reached = (correct >= (target - 1e-12) * weights) & (row_counts >= MIN_ANSWERED_ROWS)
            if not is_reached.any():
                yield None
                continue
            step = int(is_reached.argmax())
            class_weights, class_correct = (np.bincount(class_indices, values * (steps >= step)) for values in sums[1:])
            order = np.argsort(-class_weights, kind="stable")[: np.count_nonzero(class_weights)].tolist()
            classes = {
                self._classes[c]: ClassAnswers(class_weights[c], class_correct[c] / class_weights[c]) for c in order
            }
            accuracy = min(1.0, correct[step] / weights[step])
            interval = compute_wilson_interval(accuracy, row_counts[step])
            yield OperatingPoint(
                _THRESHOLDS[step], weights[step], weights[step] / weights[0], accuracy, interval, classes
            )
