"""The leave-one-out estimate of a model's accuracy."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pusu.model.decision import DecisionRule
from pusu.model.intervals import TWO_SIDED_Z, compute_wilson_interval
from pusu.model.link import Link, compute_log_losses
from pusu.native.arrays import require_valid

VARIANCE_INFLATION = 1.5
"""Each left-out row is scored by the others, so their errors are correlated and vary more than a binomial's."""
_OPTIONAL_METRICS = ("forward_accuracy", "micro_f1", "precision_at_1")


@dataclass(frozen=True)
class Estimate:
    """Metrics on training rows, each scored with its own counts, and those of its group, excluded."""

    accuracy: float
    log_loss: float
    rows: float  # the number of rows behind the metrics
    effective_rows: float  # the number of independent, unweighted rows that would be as precise
    forward_accuracy: float | None = None  # on the latest rows, of the counts of the earlier ones
    # With several labels a row, `accuracy` is that of whole label sets, and these two are not None.
    micro_f1: float | None = None
    precision_at_1: float | None = None

    @classmethod
    def from_outcomes(
        cls, is_correct: np.ndarray, log_loss: float, weights: np.ndarray, group_indices: np.ndarray | None
    ) -> Self:
        effective_rows = _count_effective_rows(is_correct, weights / weights.sum(), group_indices)
        accuracy = float(np.average(is_correct, weights=weights))
        return cls(accuracy, log_loss + 0, float(len(weights)), effective_rows)  # + 0 turns −0.0 into 0.0

    @classmethod
    def from_scores(
        cls,
        scores: np.ndarray,
        class_indices: np.ndarray,
        weights: np.ndarray,
        link: Link,
        decision: DecisionRule,
        group_indices: np.ndarray | None = None,
    ) -> Self:
        probabilities = link.compute_probabilities(np.array(scores, np.float64, order="C"))
        losses = compute_log_losses(probabilities[np.arange(len(class_indices)), class_indices])
        predicted_indices = decision.select_classes(scores)
        is_correct = predicted_indices == class_indices
        estimate = cls.from_outcomes(is_correct, float(np.average(losses, weights=weights)), weights, group_indices)
        proportions = weights / weights.sum()
        # Leaving a row out weakens its own class, so where the features are noise it scores far below chance. New rows
        # cannot: they score as if the predictions were independent of the labels.
        class_frequencies = np.bincount(class_indices, proportions, scores.shape[1])
        chance_accuracy = min(1.0, float(proportions @ class_frequencies[predicted_indices]))
        return replace(estimate, accuracy=max(estimate.accuracy, chance_accuracy))

    @property
    def accuracy_interval(self) -> tuple[float, float]:
        """The 95% Wilson interval of the accuracy on new rows."""
        return compute_wilson_interval(self.accuracy, self.effective_rows / VARIANCE_INFLATION)

    @property
    def is_forward_lower(self) -> bool:
        """Whether `forward_accuracy`, which is from a fifth of the rows, is lower by 2 points and 3 standard errors."""
        if self.forward_accuracy is None:
            return False
        variance = 5 * self.forward_accuracy * (1 - self.forward_accuracy) + self.accuracy * (1 - self.accuracy)
        return self.accuracy - self.forward_accuracy > max(0.02, 3 * math.sqrt(variance / self.effective_rows))

    def _get_label_set_metrics(self) -> dict[str, float | None]:
        return {} if self.micro_f1 is None else {"micro_f1": self.micro_f1, "precision_at_1": self.precision_at_1}

    def to_json(self) -> dict[str, Any]:
        """The keys that the commands and the service show."""
        return {
            "accuracy": self.accuracy,
            "log_loss": self.log_loss,
            "accuracy_interval": list(self.accuracy_interval),
            "forward_accuracy": self.forward_accuracy,
        } | self._get_label_set_metrics()

    def export_settings(self) -> dict[str, Any]:
        return {
            "accuracy": self.accuracy,
            "log_loss": self.log_loss,
            "rows": self.rows,
            "effective_rows": self.effective_rows,
            "forward_accuracy": self.forward_accuracy,
        } | self._get_label_set_metrics()

    @classmethod
    def import_settings(cls, settings: Mapping[str, Any]) -> Self:
        accuracy, log_loss, rows, effective_rows = (
            float(settings[key]) for key in ("accuracy", "log_loss", "rows", "effective_rows")
        )
        optional_values = [settings.get(name) for name in _OPTIONAL_METRICS]
        require_valid(0 <= accuracy <= 1 + 1e-9 and 0 <= log_loss < math.inf, "estimates")
        require_valid(1e-100 < rows < 1e100 and 1e-100 < effective_rows < 1e100, "estimates")
        require_valid(all(value is None or 0 <= value <= 1 for value in optional_values), "estimates")
        return cls(min(accuracy, 1.0), log_loss, rows, effective_rows, *optional_values)


def _count_effective_rows(is_correct: np.ndarray, proportions: np.ndarray, group_indices: np.ndarray | None) -> float:
    """Kish's effective sample size. With groups, it is lowered to match the cluster-robust variance of the accuracy."""
    row_count = 1 / (proportions @ proportions)
    if group_indices is None:
        return float(row_count)
    accuracy, group_proportions = proportions @ is_correct, np.bincount(group_indices, proportions)
    group_count = 1 / (group_proportions @ group_proportions)
    residuals = np.bincount(group_indices, proportions * (is_correct - accuracy))
    if group_count < 2 or not (variance := residuals @ residuals * group_count / (group_count - 1)) > 1e-18:
        return float(group_count)
    # The variance comes from few groups at times, so Student's quantile replaces the normal one (to first order).
    quantile_ratio = 1 + (TWO_SIDED_Z**2 + 1) / (4 * (group_count - 1))
    return float(np.clip(accuracy * (1 - accuracy) / variance / quantile_ratio**2, group_count, row_count))


def pool_estimates(estimates: Sequence[tuple[Estimate | None, float]]) -> Estimate | None:
    """The mean of (estimate, factor) pairs, each weighted by its rows times its factor.

    An optional metric is the mean of those that have it.
    """
    pairs = [(estimate, estimate.rows * factor) for estimate, factor in estimates if estimate and factor > 1e-12]
    if not pairs:
        return None
    rows = sum(weight for _, weight in pairs)
    accuracy = sum(estimate.accuracy * weight for estimate, weight in pairs) / rows
    log_loss = sum(estimate.log_loss * weight for estimate, weight in pairs) / rows
    effective_rows = sum(estimate.effective_rows * weight / estimate.rows for estimate, weight in pairs)
    optional_means = {}
    for name in _OPTIONAL_METRICS:
        if known := [(getattr(each, name), weight) for each, weight in pairs if getattr(each, name) is not None]:
            optional_means[name] = min(1.0, sum(value * w for value, w in known) / sum(w for _, w in known))
    return Estimate(min(accuracy, 1.0), log_loss, rows, effective_rows, **optional_means)
