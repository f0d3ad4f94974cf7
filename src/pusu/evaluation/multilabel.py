"""Metrics for several labels a row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pusu.data.batch import DictionaryColumn
from pusu.evaluation.metrics import THRESHOLDS, Evaluation, MetricsAccumulator, Threshold
from pusu.model.intervals import compute_wilson_interval
from pusu.model.link import compute_log_losses
from pusu.model.predictions import rank_classes

_MIN_CALIBRATED_PROBABILITY = 0.1  # nearly all row-label pairs are below this, and would hide any error above it
_RECALL_RANK = 5


@dataclass(frozen=True, repr=False, kw_only=True)
class MultiLabelEvaluation(Evaluation):
    """`accuracy` and `baseline` are of exact label sets, and `log_loss` is summed over a row's labels.

    `calibration` and `ece` cover the row-label pairs whose probability is at least 0.1. In `thresholds` and
    `precision_threshold`, `coverage` is the micro recall and `accuracy` is the micro precision. `confusion` is empty.
    """

    micro_f1: float
    micro_precision: float
    micro_recall: float
    precision_at_1: float
    """The fraction of rows whose most probable label is one of theirs."""
    recall_at_5: float
    """The fraction of all true labels that are among their row's 5 most probable, as in fastText."""

    def __repr__(self) -> str:
        names = ("micro_f1", "macro_f1", "precision_at_1", "recall_at_5", "ece")
        return f"Evaluation(rows={self.rows}, {', '.join(f'{name}={getattr(self, name):.4f}' for name in names)})"

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "multilabel": True,
            "micro_f1": self.micro_f1,
            "micro_precision": self.micro_precision,
            "micro_recall": self.micro_recall,
            "precision_at_1": self.precision_at_1,
            "recall_at_5": self.recall_at_5,
        }


class MultiLabelAccumulator(MetricsAccumulator):
    """Each row-label pair is a binary prediction. A label that training never saw is a false negative."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._label_sums = np.zeros((4, self._class_count))  # true; predicted; both; the row's only label
        self._row_sums = np.zeros(4)  # weight; exact matches; true labels at rank 1; true labels up to rank 5

    def add_labelled_batch(self, labels: DictionaryColumn, probabilities: np.ndarray, weights: np.ndarray) -> None:
        distinct = list(dict.fromkeys(label for label_set in labels.values for label in label_set))
        index_by_label = dict(zip(distinct, self._get_label_indices(distinct), strict=True))
        set_indices = [{index_by_label[label] for label in label_set} for label_set in labels.values]
        row_sets = [set_indices[code] for code in labels.codes.tolist()]
        sizes = np.fromiter(map(len, row_sets), int, len(row_sets))
        rows, indices = np.arange(len(sizes)).repeat(sizes), np.array([i for each in row_sets for i in each], int)
        is_seen = indices < self._class_count
        truth, predicted = np.zeros(probabilities.shape, bool), self._policy.rule.select_classes(probabilities)
        truth[rows[is_seen], indices[is_seen]] = True

        self._add_weights(weights)
        label_count, is_single = len(self._labels), sizes[rows] == 1
        self._label_sums = np.pad(self._label_sums, ((0, 0), (0, label_count - self._label_sums.shape[1])))
        entries = (
            (rows, indices),
            predicted.nonzero(),
            (predicted & truth).nonzero(),
            (rows[is_single], indices[is_single]),
        )
        for sums, (entry_rows, entry_indices) in zip(self._label_sums, entries, strict=True):
            sums += np.bincount(entry_indices, weights[entry_rows], label_count)
        is_exact = (predicted == truth).all(1) & (truth.sum(1) == sizes)
        hits = [weights[truth[np.arange(len(truth)), top]].sum() for top in rank_classes(probabilities, _RECALL_RANK)]
        self._row_sums += weights.sum(), weights[is_exact].sum(), hits[0], sum(hits)

        losses = compute_log_losses(np.where(truth, probabilities, 1 - probabilities)).sum(1)
        self._loss += float(
            (weights * losses).sum() + (weights[rows[~is_seen]] * compute_log_losses(np.zeros(1))).sum()
        )
        # Step 0 is filled in at the end, from the totals.
        pair_rows, pair_indices = np.nonzero(probabilities >= THRESHOLDS[1])
        self._add_confidences(
            probabilities[pair_rows, pair_indices], truth[pair_rows, pair_indices], weights[pair_rows]
        )
        if len(ranked := self._ranked_classes):
            self._ranking.add_batch(probabilities[:, ranked], truth[:, ranked], weights.copy())

    def compute_evaluation(self) -> MultiLabelEvaluation:
        self._require_rows()
        support, predicted, correct, single = self._label_sums
        total, exact, top_hits, hits = self._row_sums.tolist()
        true_total, predicted_total, correct_total = self._label_sums[:3].sum(1).tolist()
        recall, precision = correct_total / (true_total or 1), correct_total / (predicted_total or 1)
        classes, count_scale = self._compute_class_scores(support, predicted, correct), self._get_count_scale(total)
        calibration = [each for each in self._compute_calibration() if each.low >= _MIN_CALIBRATED_PROBABILITY]
        calibration_error = sum(each.rows * abs(each.confidence - each.accuracy) for each in calibration)
        pair_weights, true_weights = self._confidence_sums[:2, ::-1].cumsum(axis=1)[:, ::-1]
        pair_weights[0], true_weights[0] = total * self._class_count, support[: self._class_count].sum()
        thresholds = zip(THRESHOLDS.tolist(), pair_weights.tolist(), true_weights.tolist(), strict=True)
        requested, costs, accuracy = self._policy.precision_threshold, self._policy.costs, min(1.0, exact / total)
        mean_cost = None
        if costs is not None:  # a false positive costs 1
            mean_cost = (self._sum_miss_costs(support - correct, costs) + predicted_total - correct_total) / total
        return MultiLabelEvaluation(
            rows=self._row_count,
            accuracy=accuracy,
            baseline=float(single[support.argmax()]) / total,
            baseline_label=self._labels[support.argmax()],
            macro_f1=sum(score.f1 for score in classes) / (len(classes) or 1),
            log_loss=self._loss / total,
            ece=calibration_error / (sum(each.rows for each in calibration) or 1),
            classes=classes,
            confusion=[],
            calibration=calibration,
            thresholds=[
                Threshold(threshold, true / (true_total or 1), true / selected if selected else None)
                for threshold, selected, true in thresholds
            ],
            accuracy_interval=compute_wilson_interval(accuracy, total * count_scale),
            mean_cost=mean_cost,
            precision_threshold=requested
            and Threshold(requested.confidence, recall, precision if predicted_total else None),
            micro_f1=2 * correct_total / (true_total + predicted_total or 1),
            micro_precision=precision,
            micro_recall=recall,
            precision_at_1=top_hits / total,
            recall_at_5=hits / (true_total or 1),
            **self._compute_ranking_fields(count_scale),
        )
