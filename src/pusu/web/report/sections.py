"""Evaluates a model on labelled rows, and collects what the report shows about them."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.column_index import ColumnIndex
from pusu.data.dataset import Dataset
from pusu.data.kind_rules import IDENTIFIER, ROW_NUMBER, is_id_name
from pusu.data.source import Source
from pusu.evaluation.automation import AutomationAccumulator
from pusu.evaluation.evaluate import evaluate_model
from pusu.evaluation.metrics import Evaluation
from pusu.evaluation.misclassifications import Misclassification, MisclassificationCollector
from pusu.model.model import Model, Progress
from pusu.model.policy import DecisionPolicy


class EvaluationSection(NamedTuple):
    """The model's results on a labelled dataset."""

    dataset_name: str
    evaluation: Evaluation
    automation: AutomationAccumulator
    misclassifications: list[Misclassification]
    id_column: str | None
    row_ids: dict[int, Any]  # by the row number of a misclassification
    missing_label_count: int
    weight_column: str | None


class _ReportObserver:
    def __init__(self, model: Model, policy: DecisionPolicy, max_quoted_rows: int) -> None:
        self._model, self._policy = model, policy
        self.collector = MisclassificationCollector(model, max_quoted_rows)
        self.automation = AutomationAccumulator(model.classes)

    def observe_batch(self, batch: FeatureBatch, probabilities: np.ndarray) -> None:
        if self._model.target.is_exclusive:
            predicted, confidences, _ = self._policy.decide_rows(probabilities)
            expected = self._model.target.encode_labels(batch)
            self.automation.add_rows(expected, predicted, confidences, batch.get_weights())
        self.collector.observe_batch(batch, probabilities)


def compute_evaluation_section(
    model: Model,
    dataset: Dataset,
    *,
    policy: DecisionPolicy,
    positive: Any,
    weight_column: str | None,
    max_quoted_rows: int,
    n_jobs: int | None,
    progress: Progress,
) -> EvaluationSection:
    assert dataset.source is not None
    observer = _ReportObserver(model, policy, max_quoted_rows)
    evaluation = evaluate_model(
        model, dataset, positive=positive, policy=policy, n_jobs=n_jobs, progress=progress, observer=observer
    )
    misclassifications = observer.collector.list_misclassifications()
    id_column = _find_id_column(model, dataset.source) if misclassifications else None
    row_numbers = [misclassification.row for misclassification in misclassifications]
    return EvaluationSection(
        dataset_name=Path(dataset.source.name).name,
        evaluation=evaluation,
        automation=observer.automation,
        misclassifications=misclassifications,
        id_column=id_column,
        row_ids=_read_cells(dataset.source, id_column, row_numbers) if id_column else {},
        missing_label_count=dataset.missing_label_count,
        weight_column=weight_column,
    )


def _find_id_column(model: Model, source: Source) -> str | None:
    """The input's name of the first column that training ignored as an identifier."""
    column_index = ColumnIndex(source.columns, "named")
    reasons = model.schema.ignore_reasons
    names = (name for name in reasons if reasons[name] in (ROW_NUMBER, IDENTIFIER) or is_id_name(name))
    return next(filter(None, map(column_index.find_column, names)), None)


def _read_cells(source: Source, column: str, row_numbers: Collection[int]) -> dict[int, Any]:
    """The cells of `column` in the rows with these numbers, which count from 1."""
    cells, offset = dict[int, Any](), 0
    for batch in source.iterate_batches([column]):
        end = offset + batch.table.num_rows
        cells |= {
            number: batch.table[0][number - 1 - offset].as_py() for number in row_numbers if offset < number <= end
        }
        if (offset := end) >= max(row_numbers):
            break
    return cells
