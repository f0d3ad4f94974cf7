"""Link functions: from scores to probabilities, and the loss that fits stacking weights under them."""

from typing import Protocol

import numpy as np

from pusu.model.softmax_loss import SoftmaxLoss
from pusu.model.solver import Loss
from pusu.native.softmax import apply_softmax


class Link(Protocol):
    def compute_probabilities(self, scores: np.ndarray, as_logs: bool = False) -> np.ndarray:
        """Overwrite `scores` (float64, C order, rows × classes) with probabilities, and return it."""

    def create_loss(
        self, views: np.ndarray, labels: np.ndarray, weights: np.ndarray, base_scores: np.ndarray, fit_offsets: bool
    ) -> Loss:
        """The weighted loss of base_scores + Σ_v x_v views[v] + offsets, as a function of the parameters."""


class SoftmaxLink:
    """Mutually exclusive classes: the probabilities of a row sum to 1."""

    def compute_probabilities(self, scores: np.ndarray, as_logs: bool = False) -> np.ndarray:
        apply_softmax(scores, as_logs)
        return scores

    create_loss = SoftmaxLoss


def compute_log_losses(true_class_probabilities: np.ndarray) -> np.ndarray:
    """−ln p, with p clipped at float64 epsilon as in scikit-learn."""
    return -np.log(np.maximum(true_class_probabilities, np.finfo(np.float64).eps))
