"""Decision rules: from class probabilities to the predicted class."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np


class DecisionRule(Protocol):
    def select_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """From rows × classes, the class index of each row."""


class MostProbableClass:
    """The first class with the highest probability. Scores give the same result."""

    def select_classes(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.argmax(1)


@dataclass(frozen=True, eq=False)
class MinimumExpectedCost:
    """The class with the highest probability × the cost of missing it. It needs probabilities, not scores."""

    costs: np.ndarray

    def select_classes(self, probabilities: np.ndarray) -> np.ndarray:
        return (probabilities * self.costs).argmax(1)
