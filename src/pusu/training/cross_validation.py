"""The model of each cross-validation fold. Neither its counts, its plan nor its weights have seen the fold's labels.

Parts are counted once for each plan, and a fold's counts are the total minus the parts that it does not train on.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.dataset import BatchTask, Dataset
from pusu.errors import ModelError
from pusu.model.merging import add_model, copy_with_classes
from pusu.model.model import MAX_SCORE_COUNT, Model
from pusu.model.multilabel import MultiLabelModel
from pusu.model.stacking import StackingModel
from pusu.native.threads import OrderedLock, limit_blas_threads, map_tasks_in_order
from pusu.training.fit import FitResult, plan_from_rows, update_stacking
from pusu.training.label_fitting import fit_labels
from pusu.training.leave_one_out import score_leave_one_out
from pusu.training.partitions import Partition
from pusu.training.settings import FitSettings

_MAX_ROWS_FOR_SEPARATE_PLANS = 1_000  # with more, each half of the folds shares a plan
_TOTAL_ROW_FRACTION = 0.75  # of the model's stacking rows, for all folds together


@dataclass
class _CountedPlan:
    parts: list[Model]
    total: Model | None = None


def iterate_fold_predictions(
    fit: FitResult, dataset: Dataset, partition: Partition, fold_count: int, settings: FitSettings, n_jobs: int | None
) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
    """Batches of labels, out-of-fold probabilities and weights. It reads `dataset` twice: to count, and to score."""
    model, fold_models = fit.model, _fit_fold_models(fit, dataset, partition, fold_count, settings, n_jobs)
    scorers = [fold_model and fold_model.scorer for fold_model in fold_models]

    def score_task(task: BatchTask, _: OrderedLock) -> list[tuple[Any, np.ndarray, np.ndarray]]:
        batch = task.encode_batch()
        if not batch.size:
            return []
        class_indices = model.target.encode_labels(batch)
        return [
            (part_batch.labels, scorer.compute_probabilities(part_batch), part_batch.get_weights())
            for part, _, part_batch in _split_batch(batch, partition.assign_folds(batch, class_indices, task))
            if (scorer := scorers[part])
        ]

    max_rows = max(1, MAX_SCORE_COUNT // len(model.classes))
    tasks = dataset.iterate_tasks(model.schema, keep=partition.raw_columns, max_rows=max_rows)
    return chain.from_iterable(map_tasks_in_order(score_task, tasks, n_jobs))


@limit_blas_threads
def _fit_fold_models(
    fit: FitResult, dataset: Dataset, partition: Partition, fold_count: int, settings: FitSettings, n_jobs: int | None
) -> list[Model | None]:
    """For each part, the model that scores it; None if no fold does."""
    folds = partition.list_folds(fold_count)
    plans = _plan_folds(fit, partition, [training_parts for _, training_parts in folds], settings)
    _count_parts(dataset, partition, list({id(plan): plan for plan in plans}.values()), n_jobs)

    def fit_fold(fold: int, _: OrderedLock) -> Model:
        return _fit_fold(plans[fold], partition, folds[fold][1], _TOTAL_ROW_FRACTION / fold_count)

    fold_models = list(map_tasks_in_order(fit_fold, range(fold_count), n_jobs))
    models = {part: model for (test_parts, _), model in zip(folds, fold_models, strict=True) for part in test_parts}
    return list(map(models.get, range(partition.part_count)))


def _plan_folds(
    fit: FitResult, partition: Partition, training_parts: list[list[int]], settings: FitSettings
) -> list[_CountedPlan]:
    """The plan of each fold, from parts that every fold that shares it trains on."""
    model, fold_count = fit.model, len(training_parts)
    plan_count = fold_count if fit.rows.batch.size <= _MAX_ROWS_FOR_SEPARATE_PLANS else 2
    plans: list[_CountedPlan] = []
    for folds in np.array_split(np.arange(fold_count), plan_count):
        rows = partition.select_rows(sorted(set.intersection(*(set(training_parts[fold]) for fold in folds))))
        empty_model = plan_from_rows(model.schema, model.options, model.target, rows, settings)
        plan = next((plan for plan in plans if _has_same_plan(plan.parts[0], empty_model)), None)
        if plan is None:  # the plans of text and of the textbook methods do not depend on labels
            parts = [copy_with_classes(empty_model, model.target) for _ in range(partition.part_count)]
            plan = _CountedPlan(parts, model if _has_same_plan(model, empty_model) else None)
        plans += [plan] * len(folds)
    return plans


def _has_same_plan(first: Model, second: Model) -> bool:
    if [feature.key for feature in first.features] != [feature.key for feature in second.features]:
        return False
    try:
        for feature, other in zip(first.features, second.features, strict=True):
            feature.check_compatible(other)
    except ModelError:
        return False
    return True


def _count_parts(dataset: Dataset, partition: Partition, plans: Sequence[_CountedPlan], n_jobs: int | None) -> None:
    first_model = plans[0].parts[0]

    def count_task(task: BatchTask, lock: OrderedLock) -> None:
        batch = task.encode_batch()
        if batch.size:
            class_indices = first_model.target.encode_labels(batch)
            for part, rows, part_batch in _split_batch(batch, partition.assign_folds(batch, class_indices, task)):
                for plan in plans:
                    plan.parts[part].count_batch(part_batch, class_indices[rows], lock)

    for _ in map_tasks_in_order(
        count_task, dataset.iterate_tasks(first_model.schema, keep=partition.raw_columns), n_jobs
    ):
        pass
    for plan in plans:
        if plan.total is None:
            plan.total = copy_with_classes(plan.parts[0], first_model.target)
            for part_model in plan.parts[1:]:
                add_model(plan.total, part_model)


def _split_batch(batch: FeatureBatch, parts: np.ndarray) -> list[tuple[int, np.ndarray, FeatureBatch]]:
    """Each part that has rows, their indices in `batch`, and those rows."""
    indices = {part: np.flatnonzero(parts == part) for part in np.flatnonzero(np.bincount(parts)).tolist()}
    return [(part, rows, batch.take(rows)) for part, rows in indices.items()]


def _fit_fold(plan: _CountedPlan, partition: Partition, training_parts: list[int], row_fraction: float) -> Model:
    assert plan.total is not None
    model = replace(plan.total.create_empty(plan.total.target), class_counts=plan.total.class_counts, fingerprints=None)
    model.features = deepcopy(plan.total.features)
    for part in set(range(partition.part_count)) - set(training_parts):
        add_model(model, plan.parts[part], -1.0)
    if model.options.is_stacked or isinstance(model, MultiLabelModel):
        rows = partition.select_rows(training_parts)
        rows.fold_models = [plan.parts[part] for part in training_parts]
    if isinstance(model, MultiLabelModel):
        fit_labels(model, rows)
    elif model.options.is_stacked:
        model.stacking = StackingModel.from_priors(model.get_weight_priors(), len(model.classes))
        update_stacking(model, score_leave_one_out(model, rows, None, 1, row_fraction)._replace(fits=None))
    return model
