"""A model's metrics on labelled rows, in one streaming pass."""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.dataset import BatchTask, Dataset
from pusu.errors import DataError
from pusu.evaluation.drift import DriftObserver
from pusu.evaluation.metrics import Evaluation, MetricsAccumulator
from pusu.evaluation.multilabel import MultiLabelAccumulator
from pusu.evaluation.overlap import OverlapAccumulator
from pusu.model.model import Model, Progress
from pusu.model.policy import DecisionPolicy, create_policy, require_class_index


class EvaluationObserver(Protocol):
    def observe_batch(self, batch: FeatureBatch, probabilities: np.ndarray) -> None: ...


def create_accumulator(model: Model, positive: Any = None, policy: DecisionPolicy | None = None) -> MetricsAccumulator:
    """Of two classes, the default `positive` is the one with fewer training rows, or the second if they tie."""
    positive_index = None if positive is None else require_class_index(model, positive, "positive")
    if positive is None and len(model.classes) == 2 and not model.schema.is_multilabel:
        positive_index = int(model.class_counts[1] <= model.class_counts[0])
    accumulator_class = MultiLabelAccumulator if model.schema.is_multilabel else MetricsAccumulator
    return accumulator_class(model.classes, policy or create_policy(model), positive_index)


def evaluate_model(
    model: Model,
    dataset: Dataset,
    *,
    positive: Any = None,
    policy: DecisionPolicy | None = None,
    n_jobs: int | None = None,
    progress: Progress | None = None,
    observer: EvaluationObserver | None = None,
) -> Evaluation:
    """An unseen label counts as an error. Rows with a missing label are skipped: see `dataset.missing_label_count`.

    `observer` receives the non-empty batches in order, on the calling thread.
    """
    accumulator, row_count = create_accumulator(model, positive, policy), 0
    overlap = OverlapAccumulator(model, create_accumulator(model, positive, policy))
    drift_observer = DriftObserver()

    def score_batch(batch: FeatureBatch, task: BatchTask) -> tuple[float | None, FeatureBatch, np.ndarray]:
        return task.progress, batch, model.scorer.compute_probabilities(batch) if batch.size else np.empty(0)

    for fraction, batch, probabilities in model.map_batches(dataset, score_batch, n_jobs):
        if batch.size:
            assert batch.labels is not None
            accumulator.add_labelled_batch(batch.labels, probabilities, batch.get_weights())
            overlap.add_batch(batch, probabilities)
            drift_observer.observe_batch(batch)
            row_count += batch.size
            if observer:
                observer.observe_batch(batch, probabilities)
        if progress:
            progress(fraction, batch.size)
    if not row_count and dataset.source:
        raise DataError(t"{dataset.source.name} has no labelled rows.\nGive rows whose target is filled in.")
    evaluation = overlap.extend_evaluation(accumulator.compute_evaluation())
    return replace(evaluation, drift=drift_observer.detect_drift(model, dataset))
