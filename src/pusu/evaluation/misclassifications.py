"""The misclassified rows with the highest confidence, which often have wrong labels."""

from bisect import insort
from typing import Any, NamedTuple

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.inspection.explanation import Explanation, MultiLabelExplanation, explain_encoded_row
from pusu.model.model import Model
from pusu.model.multilabel import MultiLabelTarget

_CANDIDATES_PER_ROW = 5  # some candidates are dropped as duplicates

type _Errors = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The indices of the misclassified rows, the confidence of each, and the probability of its true label."""


class Misclassification(NamedTuple):
    row: int  # 1-based, among the input's rows
    label: Any  # a tuple, with several labels a row
    confidence: float
    explanation: Explanation


class MisclassificationCollector:
    """An observer for `evaluate_model` that keeps the top `limit` rows, in memory proportional to `limit`."""

    def __init__(self, model: Model, limit: int) -> None:
        self._model, self._limit = model, limit
        self._candidates: list[tuple[float, float, int, FeatureBatch]] = []  # −confidence, P(label), row index, row

    def observe_batch(self, batch: FeatureBatch, probabilities: np.ndarray) -> None:
        assert batch.row_indices is not None
        capacity, candidates = self._limit * _CANDIDATES_PER_ROW, self._candidates
        find_errors = _find_wrong_classes if self._model.target.is_exclusive else _find_false_labels
        indices, confidences, label_probabilities = find_errors(self._model, batch, probabilities)
        order = np.lexsort((label_probabilities, -confidences))
        # Rows with bit-identical P(label) are duplicates, which would displace other rows, unless it underflowed to 0.
        order = order[(np.diff(label_probabilities[order], prepend=-1) != 0) | (label_probabilities[order] == 0)]
        for i in order[:capacity].tolist():
            key = -confidences.item(i), label_probabilities.item(i), batch.row_indices.item(indices[i])
            if len(candidates) == capacity and key > candidates[-1][:3]:
                break
            if label_probabilities[i] and any(key[:2] == candidate[:2] for candidate in candidates):
                continue
            insort(candidates, (*key, batch.take(indices[i : i + 1])))
            del candidates[capacity:]

    def list_misclassifications(self) -> list[Misclassification]:
        """By descending confidence. Of rows with the same label and explanation, only the first is listed."""
        rows: list[Misclassification] = []
        for negated_confidence, _, row_index, row in self._candidates:
            if len(rows) == self._limit:
                break
            assert row.labels is not None
            label, explanation = row.labels.values[0], explain_encoded_row(self._model, row)
            if isinstance(explanation, MultiLabelExplanation):  # its labels are in descending order of probability
                true_indices = self._model.target.get_class_indices(list(label))
                true_labels = {self._model.classes[index] for index in true_indices if index >= 0}
                explanation = next(
                    (item for item in explanation.labels if item.predicted not in true_labels), explanation.labels[0]
                )
            if all((label, explanation) != (other.label, other.explanation) for other in rows):
                rows.append(Misclassification(row_index + 1, label, -negated_confidence, explanation))
        return rows


def _find_wrong_classes(model: Model, batch: FeatureBatch, probabilities: np.ndarray) -> _Errors:
    expected, predicted = model.target.encode_labels(batch), model.decision.select_classes(probabilities)
    indices = np.flatnonzero(predicted != expected)
    # Where confidence has rounded to 1, P(label) still orders the rows. It is 0 for an unseen label, of index −1.
    label_probabilities = probabilities[indices, expected[indices]] * (expected[indices] >= 0)
    return indices, probabilities[indices, predicted[indices]], label_probabilities


def _find_false_labels(model: Model, batch: FeatureBatch, probabilities: np.ndarray) -> _Errors:
    """With several labels a row: the most probable predicted label that the row does not have."""
    assert isinstance(model.target, MultiLabelTarget)
    is_false = model.decision.select_classes(probabilities) & ~model.target.encode_label_sets(batch)
    indices = np.flatnonzero(is_false.any(1))
    confidences = (probabilities * is_false)[indices].max(1)
    return indices, confidences, 1 - confidences
