"""Classification metrics, accumulated batch by batch in memory that does not depend on the row count."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pusu.data.batch import DictionaryColumn
from pusu.data.labels import check_class_count, match_labels
from pusu.errors import DataError
from pusu.evaluation.drift import ColumnDrift
from pusu.evaluation.ranking import CurvePoint, Interval, LiftDecile, RankingAccumulator
from pusu.formatting import convert_to_json, normalize_count
from pusu.messages import Message
from pusu.model.decision import MostProbableClass
from pusu.model.intervals import compute_wilson_interval
from pusu.model.link import compute_log_losses
from pusu.model.policy import DecisionPolicy

# Confidence is accumulated in steps of 0.01: each step is a threshold, and ten form a calibration bin.
THRESHOLDS = np.arange(100) / 100
_BIN_COUNT = 10
_MAX_RANKED_CLASSES = 1000
_RARE_FRACTION = 0.3
_THRESHOLD_KEYS = ("confidence", "coverage", "accuracy")


@dataclass(frozen=True)
class ClassScore:
    """One-vs-rest metrics. A ratio whose denominator is 0 is 0."""

    label: Any
    precision: float
    recall: float
    f1: float
    support: float
    """The number of rows with this label."""
    seen: bool
    """False for a label that is not one of the model's classes."""


@dataclass(frozen=True)
class ConfusionCell:
    """The number of rows labelled `truth` and predicted as `predicted`."""

    truth: Any
    predicted: Any
    rows: float


@dataclass(frozen=True)
class CalibrationBin:
    """The rows whose confidence is in [`low`, `high`). The last bin includes 1."""

    low: float
    high: float
    rows: float
    confidence: float
    accuracy: float


@dataclass(frozen=True)
class Threshold:
    """The fraction of rows whose confidence is at least `confidence`, and their accuracy if there are any."""

    confidence: float
    coverage: float
    accuracy: float | None


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Metrics on labelled rows. With row weights, every field except `rows` is weighted."""

    rows: int
    accuracy: float
    baseline: float
    """The accuracy of always predicting `baseline_label`, the most frequent label of these rows."""
    baseline_label: Any
    macro_f1: float
    """The mean F1 of `classes`."""
    log_loss: float
    ece: float
    """Expected calibration error: the mean |confidence − accuracy| of the bins, weighted by their rows."""
    classes: list[ClassScore]
    """Each true or predicted label: the model's classes in order, then the unseen labels."""
    confusion: list[ConfusionCell]
    """The nonzero cells of the confusion matrix, in row-major order."""
    calibration: list[CalibrationBin]
    """The non-empty bins, of 10 with equal widths."""
    thresholds: list[Threshold]
    """One for each confidence of 0.00, 0.01, ... 0.99."""
    accuracy_interval: Interval
    """Every interval is 95%. It treats the rows as independent."""
    positive: Any = None
    """The class that the ranking metrics describe. If None, they are means over the classes, one against the rest."""
    roc_auc: float | None = None
    """None unless some rows are positive and some are negative."""
    roc_auc_interval: Interval | None = None
    average_precision: float | None = None
    average_precision_interval: Interval | None = None
    curve: list[CurvePoint] = field(default_factory=list)
    """The ROC and precision-recall curves of `positive`, by descending threshold."""
    lift: list[LiftDecile] = field(default_factory=list)
    mean_cost: float | None = None
    """With `cost`: the cost of the missed labels, per row."""
    precision_threshold: Threshold | None = None
    """With `min_precision`: its confidence, and the coverage and accuracy that it has on these rows."""
    training_rows: int | None = None
    """How many of the rows have the cells of a learned row. None if the model has no row fingerprints."""
    has_training_overlap: bool = False
    """Whether `training_rows` is more than chance explains, so that the other fields are too optimistic."""
    unseen: Evaluation | None = None
    """With such an overlap, the metrics of the rows that were not learned, if there are any."""
    drift: dict[str, ColumnDrift] = field(default_factory=dict)
    """The columns whose values differ from those in training."""

    @property
    def positive_rate(self) -> float | None:
        """The fraction of rows that are `positive`, which is the average precision of a random ranking."""
        return self.curve[-1].precision if self.curve else None

    @property
    def is_positive_rare(self) -> bool:
        """Whether always predicting "not positive" is so accurate that ranking metrics say more than accuracy."""
        return self.positive_rate is not None and self.positive_rate < _RARE_FRACTION

    def __repr__(self) -> str:
        names = ("accuracy", "baseline", "macro_f1", "log_loss", "ece", "roc_auc", "average_precision")
        scores = ", ".join(f"{name}={value:.4f}" for name in names if (value := getattr(self, name)) is not None)
        overlap = f"training_rows={self.training_rows}, unseen={self.unseen}, " * self.has_training_overlap
        return f"Evaluation(rows={self.rows}, {overlap}{scores})"

    def to_json(self) -> dict[str, Any]:
        return convert_to_json(
            {
                "rows": self.rows,
                "training_rows": self.training_rows,
                "has_training_overlap": self.has_training_overlap,
                "unseen": self.unseen and self.unseen.to_json(),
                "drift": {name: column.to_json() for name, column in self.drift.items()},
                "accuracy": self.accuracy,
                "baseline": self.baseline,
                "baseline_label": self.baseline_label,
                "macro_f1": self.macro_f1,
                "log_loss": self.log_loss,
                "ece": self.ece,
                "accuracy_interval": self.accuracy_interval,
                "positive": self.positive,
                "roc_auc": self.roc_auc,
                "roc_auc_interval": self.roc_auc_interval,
                "average_precision": self.average_precision,
                "average_precision_interval": self.average_precision_interval,
                "mean_cost": self.mean_cost,
                "precision_threshold": self.precision_threshold
                and _list_records([self.precision_threshold], *_THRESHOLD_KEYS)[0],
                "classes": _list_records(self.classes, "label", "precision", "recall", "f1", "support", "seen"),
                "confusion": _list_records(self.confusion, "truth", "predicted", "rows"),
                "calibration": _list_records(self.calibration, "low", "high", "rows", "confidence", "accuracy"),
                "thresholds": _list_records(self.thresholds, *_THRESHOLD_KEYS),
                "curve": _list_records(
                    self.curve, "threshold", "precision", "recall", "false_positive_rate", "coverage"
                ),
                "lift": _list_records(self.lift, "decile", "positive_rate", "lift", "cumulative_recall"),
            }
        )


def _list_records(items: list[Any], *keys: str) -> list[dict[str, Any]]:
    return [{key: getattr(item, key) for key in keys} for item in items]


class MetricsAccumulator:
    """Running sums from which an `Evaluation` is derived."""

    def __init__(
        self, classes: Iterable[Any], policy: DecisionPolicy | None = None, positive_index: int | None = None
    ) -> None:
        """Without a `positive_index`, every class is ranked against the rest, unless there are too many."""
        self._policy, self._positive_index = policy or DecisionPolicy(MostProbableClass()), positive_index
        self._labels = list(map(_convert_to_python, classes))
        self._class_count = len(self._labels)
        self._unseen_indices: dict[Any, int] = {}
        self._row_count = 0
        self._loss = 0.0
        self._confusion: defaultdict[int, float] = defaultdict(float)  # by truth × classes + predicted
        self._confidence_sums = np.zeros((3, len(THRESHOLDS)))  # total weight, correct weight, weighted confidence
        self._decided_sums = np.zeros(2)  # total weight, correct weight
        self._squared_weight, self._has_integer_weights = 0.0, True
        all_classes = np.arange(self._class_count if self._class_count <= _MAX_RANKED_CLASSES else 0)
        self._ranked_classes = all_classes if positive_index is None else np.array([positive_index])
        self._ranking = RankingAccumulator(len(self._ranked_classes))

    def register_unseen_label(self, label: Any) -> int:
        """The class index, from len(classes) up, that represents an unseen label in `add_batch`."""
        if label not in self._unseen_indices:
            self._unseen_indices[label] = len(self._labels)
            self._labels.append(_convert_to_python(label))
        return self._unseen_indices[label]

    def _get_label_indices(self, labels: list[Any]) -> list[int]:
        pairs = zip(labels, match_labels(labels, self._labels[: self._class_count]), strict=True)
        indices = [index if index >= 0 else self.register_unseen_label(label) for label, index in pairs]
        check_class_count(self._unseen_indices, Message("The target"))
        return indices

    def add_labelled_batch(self, labels: DictionaryColumn, probabilities: np.ndarray, weights: np.ndarray) -> None:
        """As `add_batch`, with the labels of a `FeatureBatch`."""
        self.add_batch(labels.recode(self._get_label_indices(labels.values)), probabilities, weights)

    def add_batch(self, truth: ArrayLike, probabilities: ArrayLike, weights: ArrayLike | None = None) -> None:
        """Accumulate a batch: true class indices (rows,), probabilities (rows, classes) and weights (rows,)."""
        truth = np.asarray(truth, dtype=np.int64)
        probabilities = np.asarray(probabilities, dtype=np.float64)
        weights = np.ones(len(truth)) if weights is None else np.asarray(weights, dtype=np.float64)
        if len(truth) == 0:
            return
        self._validate_batch(truth, probabilities, weights)

        rows = np.arange(len(truth))
        predicted, confidence, is_decided = self._policy.decide_rows(probabilities)
        seen = truth < self._class_count
        true_probabilities = probabilities[rows, np.where(seen, truth, 0)] * seen

        self._add_weights(weights)
        self._loss += float((weights * compute_log_losses(true_probabilities)).sum())
        self._decided_sums += weights[is_decided].sum(), weights[is_decided & (predicted == truth)].sum()
        if len(ranked := self._ranked_classes):
            self._ranking.add_batch(probabilities[:, ranked], truth[:, None] == ranked, weights.copy())
        self._add_confidences(confidence, predicted == truth, weights)
        cells, inverse = np.unique(truth * self._class_count + predicted, return_inverse=True)
        for cell, weight in zip(cells.tolist(), np.bincount(inverse, weights).tolist(), strict=True):
            if weight:
                self._confusion[cell] += weight

    def _add_weights(self, weights: np.ndarray) -> None:
        self._row_count += int(np.count_nonzero(weights))
        self._squared_weight += float(np.square(weights).sum())
        self._has_integer_weights &= bool((weights == np.rint(weights)).all())

    def _add_confidences(self, confidences: np.ndarray, is_correct: np.ndarray, weights: np.ndarray) -> None:
        steps = np.searchsorted(THRESHOLDS, confidences, side="right") - 1
        for total, values in zip(self._confidence_sums, (1, is_correct, confidences), strict=True):
            total += np.bincount(steps, weights * values, len(THRESHOLDS))

    def compute_evaluation(self) -> Evaluation:
        """The metrics of all rows added so far."""
        self._require_rows()
        cells = sorted(self._confusion)
        weights = np.array([self._confusion[cell] for cell in cells])
        truth, predicted = np.divmod(np.array(cells), self._class_count)
        label_count = len(self._labels)
        support = np.bincount(truth, weights, label_count)
        predicted_weights = np.bincount(predicted, weights, label_count)
        correct = np.bincount(truth, weights * (truth == predicted), label_count)
        total = float(support.sum())

        classes = self._compute_class_scores(support, predicted_weights, correct)
        calibration = self._compute_calibration()
        accuracy = min(1.0, float(correct.sum()) / total)
        count_scale = self._get_count_scale(total)
        mean_cost = precision_threshold = None
        if (costs := self._policy.costs) is not None:
            mean_cost = self._sum_miss_costs(support - correct, costs) / total
        if self._policy.precision_threshold:
            weight, correct_weight = self._decided_sums.tolist()
            confidence = self._policy.precision_threshold.confidence
            precision_threshold = Threshold(confidence, weight / total, correct_weight / weight if weight else None)
        return Evaluation(
            rows=self._row_count,
            accuracy=accuracy,
            baseline=float(support.max()) / total,
            baseline_label=self._labels[support.argmax()],
            macro_f1=sum(score.f1 for score in classes) / len(classes),
            log_loss=self._loss / total,
            ece=sum(interval.rows * abs(interval.confidence - interval.accuracy) for interval in calibration) / total,
            classes=classes,
            confusion=[
                ConfusionCell(self._labels[t], self._labels[p], normalize_count(weight))
                for t, p, weight in zip(truth.tolist(), predicted.tolist(), weights.tolist(), strict=True)
            ],
            calibration=calibration,
            thresholds=self._compute_thresholds(),
            accuracy_interval=compute_wilson_interval(accuracy, total * count_scale),
            mean_cost=mean_cost,
            precision_threshold=precision_threshold,
            **self._compute_ranking_fields(count_scale),
        )

    def _require_rows(self) -> None:
        if not self._row_count:
            raise DataError("there are no labelled rows to evaluate.\nGive rows whose target is filled in.")

    def _get_count_scale(self, total_weight: float) -> float:
        """An integer weight repeats a row. Other weights are relative, and give Kish's effective sample size."""
        return 1.0 if self._has_integer_weights else total_weight / self._squared_weight

    def _sum_miss_costs(self, missed_weights: np.ndarray, costs: np.ndarray) -> float:
        return float(missed_weights @ np.append(costs, np.ones(len(missed_weights) - len(costs))))

    def _compute_class_scores(
        self, support: np.ndarray, predicted_weights: np.ndarray, correct: np.ndarray
    ) -> list[ClassScore]:
        return [
            ClassScore(
                label=self._labels[c],
                precision=float(correct[c] / predicted_weights[c]) if predicted_weights[c] else 0.0,
                recall=float(correct[c] / support[c]) if support[c] else 0.0,
                f1=float(2 * correct[c] / (support[c] + predicted_weights[c])),
                support=normalize_count(support[c]),
                seen=c < self._class_count,
            )
            for c in np.flatnonzero(support + predicted_weights).tolist()
        ]

    def _compute_ranking_fields(self, count_scale: float) -> dict[str, Any]:
        """The mean of several intervals is wider than the interval of the mean, whatever their correlation."""
        fields: dict[str, Any] = {
            "positive": None if self._positive_index is None else self._labels[self._positive_index]
        }
        results = []
        for counts in filter(None, map(self._ranking.rank_column, range(len(self._ranked_classes)))):
            results.append([counts.compute_roc_auc(count_scale), counts.compute_average_precision(count_scale)])
            if self._positive_index is not None:
                fields |= {"curve": counts.list_curve_points(), "lift": counts.list_lift_deciles()}
        if results:
            for name, (mean, low, high) in zip(
                ("roc_auc", "average_precision"), np.mean(results, 0).tolist(), strict=True
            ):
                fields |= {name: mean, f"{name}_interval": (low, high)}
        return fields

    def _validate_batch(self, truth: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> None:
        if probabilities.shape != (*truth.shape, self._class_count) or weights.shape != truth.shape:
            raise DataError(
                t"{len(truth)} labels need {len(truth)} weights and {len(truth)} × {self._class_count} "
                t"probabilities, but their shapes are {weights.shape} and {probabilities.shape}."
            )
        if truth.min() < 0 or truth.max() >= len(self._labels):
            raise DataError(
                "a label's index is out of range.\nGet the index of a new label from register_unseen_label()."
            )
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise DataError("a row's weight is negative, missing or infinite.\nGive non-negative weights.")

    def _compute_calibration(self) -> list[CalibrationBin]:
        totals = self._confidence_sums.reshape(3, _BIN_COUNT, -1).sum(axis=2).T.tolist()
        return [
            CalibrationBin(
                i / _BIN_COUNT, (i + 1) / _BIN_COUNT, normalize_count(weight), confidence / weight, correct / weight
            )
            for i, (weight, correct, confidence) in enumerate(totals)
            if weight
        ]

    def _compute_thresholds(self) -> list[Threshold]:
        weights, correct_weights = self._confidence_sums[:2, ::-1].cumsum(axis=1)[:, ::-1].tolist()
        return [
            Threshold(confidence, weight / weights[0], correct / weight if weight else None)
            for confidence, weight, correct in zip(THRESHOLDS.tolist(), weights, correct_weights, strict=True)
        ]


def _convert_to_python(label: Any) -> Any:
    return label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label
