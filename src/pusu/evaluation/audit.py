"""Ranking the training rows whose label is probably wrong, by their leave-one-out probability."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pusu.data.arrow import convert_unions_to_text
from pusu.data.dataset import BatchTask, Dataset
from pusu.evaluation.label_set_audit import iterate_out_of_fold_probabilities
from pusu.model.model import MAX_SCORE_COUNT, Model, Progress
from pusu.model.multilabel import MultiLabelModel
from pusu.native.threads import OrderedLock, limit_blas_threads, map_tasks_in_order
from pusu.training.view_scores import compute_view_scores

_MIN_CONFUSION_RATE = 0.35  # 0.5 is chance
_MIN_CONFUSED_ROWS = 10


@dataclass(frozen=True)
class SuspectRow:
    row: int
    """The position in the input, from 1."""
    label: Any
    suggested: Any
    """The most probable other class."""
    score: float
    """1 − the probability of `label`, with the row's own counts excluded."""
    kept: dict[str, Any] = field(default_factory=dict)
    """The cells of the `keep` columns."""


class ConfusedPair(NamedTuple):
    first: Any
    second: Any
    rate: float  # the mean error rate of the two classes, over their rows that were predicted as either
    rows: int  # predicted as the other class


class Audit(list[SuspectRow]):
    """The most suspect rows, in descending order of score."""

    def __init__(
        self, rows: Iterable[SuspectRow], confused_pairs: list[ConfusedPair], row_count: int, disputed_count: int
    ) -> None:
        super().__init__(rows)
        self.confused_pairs = confused_pairs
        """The pairs of classes that the model cannot distinguish."""
        self.row_count, self.disputed_count = row_count, disputed_count
        """The rows that were scored, and those of them for which another class is more probable than the label."""


class _Candidate(NamedTuple):
    log_probability: float
    row_index: int
    class_index: int
    suggested_index: int
    kept: dict[str, Any]


@limit_blas_threads
def audit_labels(
    model: Model, dataset: Dataset, top: int | None, keep: Sequence[str], n_jobs: int | None, progress: Progress | None
) -> Audit:
    """`model` has counted exactly the rows of `dataset`. Memory depends on `top`, and not on the row count."""
    if isinstance(model, MultiLabelModel):
        return _audit_label_sets(model, dataset, top, keep, n_jobs)
    class_count, candidates, confusion = len(model.classes), list[_Candidate](), Counter[int]()
    max_log_probability = np.inf  # of a row that can still be in the top

    def score_task(task: BatchTask, _: OrderedLock) -> tuple[float | None, list[_Candidate], list[int]]:
        batch = task.encode_batch()
        if not batch.size:
            return task.progress, [], []
        assert batch.row_indices is not None
        class_indices, positions = model.target.encode_labels(batch), np.arange(batch.size)
        scores = compute_view_scores(model, batch, class_indices, batch.get_weights())
        cells = class_indices.astype(np.int64) * class_count + model.decision.select_classes(scores)
        log_probabilities = model.link.compute_probabilities(scores, True)
        own = log_probabilities[positions, class_indices]
        rows = np.argsort(own, kind="stable")[:top]
        rows = rows[own[rows] <= max_log_probability]
        log_probabilities[positions, class_indices] = -np.inf
        suggested = model.decision.select_classes(log_probabilities[rows])
        columns = own[rows], batch.row_indices[rows], class_indices[rows], suggested
        kept = _take_rows(task.kept_columns, rows)
        return (
            task.progress,
            list(map(_Candidate, *(each.tolist() for each in columns), kept, strict=True)),
            cells.tolist(),
        )

    tasks = dataset.iterate_tasks(model.schema, keep=keep, max_rows=max(1, MAX_SCORE_COUNT // class_count))
    is_thread_safe = all(feature.supports_parallel_views for feature in model.features)
    for fraction_done, new_candidates, cells in map_tasks_in_order(score_task, tasks, n_jobs if is_thread_safe else 1):
        confusion.update(cells)
        candidates += new_candidates
        if top and len(candidates) >= top:
            candidates = sorted(candidates)[:top]
            max_log_probability = candidates[-1].log_probability
        if progress:
            progress(fraction_done, len(cells))
    classes = model.classes
    suspect_rows = (
        SuspectRow(row_index + 1, classes[index], classes[suggested], 0.0 - float(np.expm1(log_probability)), kept)
        for log_probability, row_index, index, suggested, kept in sorted(candidates)
    )
    correct_count = sum(confusion[index * (class_count + 1)] for index in range(class_count))
    row_count = confusion.total()
    return Audit(suspect_rows, _find_confused_pairs(confusion, classes), row_count, row_count - correct_count)


def _audit_label_sets(
    model: MultiLabelModel, dataset: Dataset, top: int | None, keep: Sequence[str], n_jobs: int | None
) -> Audit:
    """A row's score is the probability that its least probable label, or absence of one, is wrong.

    The suggestion has that one label removed or added.
    """
    suspects, row_count, disputed_count = list[SuspectRow](), 0, 0

    def list_labels(is_present: np.ndarray) -> list[Any]:
        return [model.classes[index] for index in np.flatnonzero(is_present).tolist()]

    for task, rows, batch, probabilities in iterate_out_of_fold_probabilities(model, dataset, keep, n_jobs):
        assert batch.row_indices is not None
        is_present = model.target.encode_label_sets(batch)
        errors = np.abs(is_present - probabilities)
        scores, is_flipped = errors.max(1), errors.argmax(1)[:, None] == np.arange(len(model.classes))
        row_count, disputed_count = row_count + batch.size, disputed_count + int((scores > 0.5).sum())
        order = np.argsort(-scores, kind="stable")[:top]
        for i, kept in zip(order.tolist(), _take_rows(task.kept_columns, rows[order]), strict=True):
            labels, suggested = list_labels(is_present[i]), list_labels(is_present[i] ^ is_flipped[i])
            suspects.append(SuspectRow(batch.row_indices.item(i) + 1, labels, suggested, scores.item(i), kept))
        if top is not None:
            suspects = sorted(suspects, key=lambda row: (-row.score, row.row))[:top]
    return Audit(sorted(suspects, key=lambda row: (-row.score, row.row)), [], row_count, disputed_count)


def _take_rows(table: pa.RecordBatch | None, rows: np.ndarray) -> list[dict[str, Any]]:
    if table is None:
        return [{} for _ in rows]
    table = convert_unions_to_text(table)
    return [table.slice(row, 1).to_pylist()[0] for row in rows.tolist()]


def _find_confused_pairs(confusion: Counter[int], classes: list[Any]) -> list[ConfusedPair]:
    """`confusion` counts rows by label × classes + prediction. The pairs are in descending order of rows."""
    class_count, pairs = len(classes), []
    for first, second in {tuple(sorted(divmod(cell, class_count))) for cell in confusion}:
        errors = confusion[first * class_count + second], confusion[second * class_count + first]
        correct = confusion[first * (class_count + 1)], confusion[second * (class_count + 1)]
        rate = sum(wrong / max(wrong + right, 1) for wrong, right in zip(errors, correct, strict=True)) / 2
        if first != second and rate >= _MIN_CONFUSION_RATE and sum(errors) >= _MIN_CONFUSED_ROWS:
            pairs.append((-sum(errors), first, second, rate))
    return [ConfusedPair(classes[first], classes[second], rate, -rows) for rows, first, second, rate in sorted(pairs)]
