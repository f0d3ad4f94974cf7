"""Correcting the class offsets when an update changes the class proportions.

A class that gains rows has seen more terms and fills more leaves, so its scores rise on rows of every class. One fit
would compensate for that, but a batch of few classes cannot fit the stacking weights. Instead, each class's offset is
lowered by the mean rise of its margin on its own rows, which the batch does show.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pusu.model.model import Model
from pusu.model.stacking import LeaveOneOutScores
from pusu.training.deduplication import LeaveOneOutSample
from pusu.training.leave_one_out import score_leave_one_out

MIN_ROWS = 4
_MAX_ROWS = 1_000
_MIN_LIKELIHOOD_RATIO = 0.3  # of a row's label to its best class; below it, the row's gain is scaled down
_MIN_TERM_GAIN, _MAX_GAIN = 0.3, 1.0  # per unit of log growth
_MIN_EFFICIENCY, _MIN_REWEIGHTED_ROWS = 0.5, 50  # the effective rows of a reweighted batch: their fraction, and number
_BASELINE_GROWTH = 0.1  # margins are measured against the classes in this lowest fraction of the range of growth


def count_effective_rows(rows: LeaveOneOutSample, class_count: int) -> np.ndarray:
    """Row weights by class, scaled so that they sum to the effective sample size."""
    weights = rows.batch.get_weights() / rows.batch.get_weights().sum()
    return np.bincount(rows.class_indices, weights, class_count) / (weights @ weights)


def is_representative(model: Model, class_counts: np.ndarray) -> bool:
    """Whether a batch has the model's class distribution. A batch of one class would bias the weights toward it.

    It passes if the Kullback-Leibler divergence is small, or if Pearson's chi-square is within chance.
    """
    is_present, row_count = model.class_counts > 0, class_counts.sum()
    expected, observed = model.class_counts[is_present] / model.total_weight, class_counts[is_present] / row_count
    if observed @ np.log(np.maximum(observed, 1e-300) / expected) <= -0.1 * expected @ np.log(expected):
        return True
    class_count = len(expected)
    deviation = np.sqrt(2 * class_count + max((1 / expected).sum() - class_count**2, 0) / row_count)
    return bool(row_count * (np.square(observed - expected) / expected).sum() <= class_count + 3 * deviation)


def can_reweight(model: Model, class_counts: np.ndarray) -> bool:
    """Whether a batch has enough of every class to stand for the model's class distribution, once it is reweighted."""
    shares = model.class_counts / model.total_weight
    effective_rows = 1 / np.sum(np.square(shares) / np.maximum(class_counts, 1e-9))
    return bool(effective_rows >= max(_MIN_EFFICIENCY * class_counts.sum(), _MIN_REWEIGHTED_ROWS))


def can_shift(model: Model) -> bool:
    return model.stacking is not None and model.stacking.has_offsets


def is_shifting(model: Model, rows: LeaveOneOutSample) -> bool:
    """Whether adding `rows` to `model` needs a correction."""
    if not can_shift(model) or rows.batch.size < MIN_ROWS or not model.class_counts.all():
        return False
    return not is_representative(model, count_effective_rows(rows, len(model.classes)))


def score_without_batch(model: Model, rows: LeaveOneOutSample) -> np.ndarray:
    """Rows × classes, without the prior and offsets, under a model that has not learned `rows`."""
    batch = rows.take_first(_MAX_ROWS).batch
    scores = np.zeros((batch.size, len(model.classes)))
    for scorer in model.scorer.scorers:
        scorer.add_scores(batch, scores)
    return scores


def score_with_batch(model: Model, rows: LeaveOneOutSample) -> LeaveOneOutScores:
    return score_leave_one_out(model, rows.take_first(_MAX_ROWS), None, 1)


@contextmanager
def preserve_margins(model: Model, rows: LeaveOneOutSample) -> Iterator[None]:
    """Correct the offsets, if necessary, for a block that counts the batch that `rows` samples."""
    class_counts, scores = model.class_counts, score_without_batch(model, rows) if is_shifting(model, rows) else None
    yield
    if scores is not None:
        correct_offsets(model, score_with_batch(model, rows), scores, model.class_counts / class_counts, 1)


def correct_offsets(
    model: Model, with_batch: LeaveOneOutScores, without_batch: np.ndarray, growth_factors: np.ndarray, sign: float
) -> None:
    """`growth_factors` is each class's weight with the batch over that without it. `sign` is −1 if it was removed."""
    assert model.stacking is not None
    classes, weights, growth = with_batch.class_indices, with_batch.weights, np.log(growth_factors)
    changes = np.tensordot(model.stacking.weights, with_batch.views, 1) - without_batch[: len(classes)]
    is_baseline = growth <= growth.min() + _BASELINE_GROWTH * np.ptp(growth)
    row_gains = changes[np.arange(len(classes)), classes] - changes[:, is_baseline].mean(1)
    # Rows with wrong labels gain by predicting each other, which says nothing about the class's scores on other rows.
    old_scores = without_batch[: len(classes)] + model.stacking.offsets
    likelihood_ratios = np.exp(old_scores[np.arange(len(classes)), classes] - old_scores.max(1))
    row_gains *= np.minimum(1, likelihood_ratios / _MIN_LIKELIHOOD_RATIO)
    totals = np.maximum(np.bincount(classes, weights, len(growth)), 1e-300)
    gains = np.bincount(classes, weights * row_gains, len(growth)) / totals
    relative_growth = growth - growth[is_baseline].mean()
    min_gain = _MIN_TERM_GAIN * any(feature.reads_terms for feature in model.features)
    gains = np.clip(gains, min_gain * relative_growth, _MAX_GAIN * relative_growth) * ~is_baseline
    model.stacking = model.stacking.shift_offsets(-sign * (gains - gains.mean()))
    model.invalidate_cache()
