"""Scoring sampled rows, each with its own counts excluded from the model."""

import numpy as np

from pusu.counts.sparse_counts import ROUNDING_TOLERANCE
from pusu.data.batch import FeatureBatch
from pusu.features.base import Feature, RowGenerator
from pusu.features.fit_scores import Exclusion
from pusu.model.model import Model
from pusu.model.stacking import LeaveOneOutScores
from pusu.model.typicality import FitStatistics
from pusu.native.threads import OrderedLock, map_tasks_in_order
from pusu.training.deduplication import LeaveOneOutSample
from pusu.training.folds import exclude_counts

_MIN_REDUCED_ROWS = 600
_MAX_VIEW_VALUES = 40_000_000
_MAX_TOTAL_COST = 3 << 20  # of all scored rows; see _estimate_cost
_MIN_TASK_COST = 1 << 16  # less does not justify a thread
_SYNTHETIC_ROWS = 2_000
_MIN_FIT_ROWS, _MAX_FIT_ROWS, _MAX_FIT_COST = 500, 2_000, 1 << 18


def score_leave_one_out(
    model: Model,
    rows: LeaveOneOutSample,
    duplicate_weights: np.ndarray | None = None,
    n_jobs: int | None = None,
    row_fraction: float = 1.0,
) -> LeaveOneOutScores:
    """`duplicate_weights` is the weight of each row's duplicates in the input; None if `rows` is all of the input.

    A textbook model has a single view, which is its complete score. `row_fraction` reduces the scored rows.
    """
    group_indices = rows.grouping.group_indices if rows.grouping else np.zeros(1, int)
    mean_group_size = len(group_indices) / (group_indices.max() + 1)
    row_count = min(
        rows.batch.size,
        _get_memory_limit(model),
        get_row_budget((_estimate_cost(rows.batch) + 1) / rows.batch.size),
        int(max(feature.max_stacking_rows for feature in model.features) * min(2, mean_group_size)),
    )
    row_count = max(min(row_count, _MIN_REDUCED_ROWS), int(row_count * row_fraction))
    if rows.grouping:
        return _score_folds(model, rows, row_count, n_jobs)
    excluded_weights = rows.compute_excluded_weights(duplicate_weights)[:row_count]
    rows = rows.take_first(row_count)
    class_indices, weights, class_counts = rows.class_indices, rows.batch.get_weights(), model.class_counts
    views = compute_model_views(model, rows.batch, class_indices, excluded_weights, n_jobs)
    # A duplicated row has no more information about the stacking weights than a single one.
    sampled_excluded = np.minimum(weights, excluded_weights)
    is_singleton = class_counts[class_indices] <= excluded_weights * (1 + ROUNDING_TOLERANCE)
    class_factors = rows.compute_class_factors(class_counts)
    return LeaveOneOutScores(
        views,
        class_indices,
        weights * class_factors[class_indices] / sampled_excluded.mean(),
        is_singleton,
        sampled_excluded / weights,
        score_fits(model, rows.batch, class_indices, excluded_weights),
        class_factors=class_factors,
    )


def _score_folds(model: Model, rows: LeaveOneOutSample, row_count: int, n_jobs: int | None) -> LeaveOneOutScores:
    """Each of the first `row_count` rows is scored without the counts of its fold, which has all of its group."""
    grouping, unit_weight = rows.grouping, rows.compute_unit_weight()
    assert grouping is not None
    rows = rows.take_first(row_count)
    batch, class_indices, weights = rows.batch, rows.class_indices, rows.batch.get_weights()
    fit_row_count, is_singleton = _count_fit_rows(batch), np.zeros(batch.size, bool)
    view_count = sum(feature.view_count for feature in model.features) if model.options.is_stacked else 1
    views, fits = np.empty((view_count, batch.size, len(model.classes)), np.float32), dict[str, np.ndarray]()
    for fold, fold_model in enumerate(rows.fold_models):
        indices = np.flatnonzero(grouping.fold_indices[: batch.size] == fold)
        if not len(indices):
            continue
        with exclude_counts(model, fold_model):
            is_singleton[indices] = model.class_counts[class_indices[indices]] == 0
            zeros, fit_indices = np.zeros(len(indices)), indices[indices < fit_row_count]
            views[:, indices] = compute_model_views(model, batch.take(indices), class_indices[indices], zeros, n_jobs)
            if len(fit_indices):
                for name, values in score_fits(
                    model, batch.take(fit_indices), class_indices[fit_indices], zeros
                ).items():
                    fits.setdefault(name, np.zeros((fit_row_count, *values.shape[1:])))[fit_indices] = values
    class_factors = rows.compute_class_factors(model.class_counts)
    return LeaveOneOutScores(
        views,
        class_indices,
        weights * class_factors[class_indices] / unit_weight,
        is_singleton,
        max(1.0, unit_weight / weights.mean()),  # a row's whole group influences the stacking weights
        fits,
        class_factors,
        grouping.group_indices[: batch.size],
    )


def compute_model_views(
    model: Model, batch: FeatureBatch, class_indices: np.ndarray, excluded_weights: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    class_counts = model.class_counts
    views = [
        _compute_views(each, batch, class_indices, excluded_weights, class_counts, n_jobs) for each in model.features
    ]
    if model.options.is_stacked:
        return _concatenate(views, 0)
    is_own_class = np.arange(len(class_counts)) == class_indices[:, None]
    remaining_counts = np.maximum(class_counts - excluded_weights[:, None] * is_own_class, 0)
    return sum(views, np.log(model.options.compute_class_priors(model.classes, remaining_counts) + 1e-300))


def _count_fit_rows(batch: FeatureBatch) -> int:
    affordable_rows = int(_MAX_FIT_COST * batch.size / (_estimate_cost(batch) + 1))
    return min(batch.size, _MAX_FIT_ROWS, max(_MIN_FIT_ROWS, affordable_rows))


def score_fits(
    model: Model, batch: FeatureBatch, class_indices: np.ndarray, excluded_weights: np.ndarray
) -> dict[str, np.ndarray]:
    """The leave-one-out goodness of fit of the first rows: rows × classes for each statistic."""
    prefix = slice(0, _count_fit_rows(batch))
    exclusion = Exclusion(class_indices[prefix], excluded_weights[prefix])
    return FitStatistics(model.features, model.class_counts).score_fits(batch.take(prefix), exclusion)


def score_synthetic_rows(
    model: Model, generator: Feature, is_generated: np.ndarray, row_weight: float
) -> LeaveOneOutScores:
    """Rows generated from one feature's counts. The views outside the mask `is_generated` are 0."""
    assert isinstance(generator, RowGenerator)
    class_counts = model.class_counts
    row_count = min(_SYNTHETIC_ROWS, _get_memory_limit(model), int(np.ceil(model.total_weight)))
    batch, class_indices = generator.generate_rows(class_counts, row_count)
    own_counts = class_counts[class_indices]
    views = np.zeros((len(is_generated), batch.size, len(class_counts)), np.float32)
    views[is_generated] = generator.compute_views(batch, class_indices, np.minimum(own_counts, 1), class_counts)
    return LeaveOneOutScores(views, class_indices, np.full(batch.size, row_weight), own_counts <= 1)


def _get_memory_limit(model: Model) -> int:
    """The number of rows whose views fit in the memory budget."""
    view_count = max(8, sum(feature.view_count for feature in model.features))
    return max(1, _MAX_VIEW_VALUES // (view_count * len(model.classes)))


def _estimate_cost(batch: FeatureBatch) -> int:
    """In bytes of text; a number costs about as much as one byte."""
    cost = sum(int(text.offsets[-1] - text.offsets[0]) for text in batch.texts.values())
    cost += 0 if batch.counts is None else 4 * len(batch.counts.ids)
    return cost + (0 if batch.numbers is None else batch.numbers.size)


def get_row_budget(row_cost: float) -> int:
    """Fewer rows are scored where each costs more; each is then also more informative."""
    return max(2_000, int(_MAX_TOTAL_COST / row_cost))


def _compute_views(
    feature: Feature,
    batch: FeatureBatch,
    class_indices: np.ndarray,
    excluded_weights: np.ndarray,
    class_counts: np.ndarray,
    n_jobs: int | None,
) -> np.ndarray:
    task_rows = -(-batch.size // max(1, min(4, _estimate_cost(batch) // _MIN_TASK_COST)))
    if not feature.supports_parallel_views or task_rows == batch.size:
        return feature.compute_views(batch, class_indices, excluded_weights, class_counts)

    def compute_chunk(chunk: slice, _: OrderedLock) -> np.ndarray:
        return feature.compute_views(batch.take(chunk), class_indices[chunk], excluded_weights[chunk], class_counts)

    chunks = [slice(start, min(start + task_rows, batch.size)) for start in range(0, batch.size, task_rows)]
    return _concatenate(list(map_tasks_in_order(compute_chunk, chunks, n_jobs)), 1)


def _concatenate(arrays: list[np.ndarray], axis: int) -> np.ndarray:
    """Unlike np.concatenate, this does not copy a single array."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis)
