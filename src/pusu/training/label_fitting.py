"""Fitting the weights, intercepts and threshold of a model of label sets, on left-out (row, label) pairs."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pusu.features.base import WeightPrior
from pusu.features.multilabel.label_pairs import LabelPairScorer
from pusu.model.estimate import Estimate, pool_estimates
from pusu.model.label_calibration import BIN_COUNT, LabelCalibration, LabelHistogram
from pusu.model.multilabel import EXTRA_WEIGHT_COUNT, MultiLabelModel
from pusu.model.solver import minimize_loss
from pusu.model.stacking import concatenate_priors
from pusu.native.threads import NO_LOCK, limit_blas_threads
from pusu.training.deduplication import LeaveOneOutSample
from pusu.training.folds import exclude_counts

_CHUNK_VALUES = 4_000_000
_NEGATIVES_PER_ROW = 12  # sampled uniformly, beside those that the current weights make probable
_INTERCEPT_PRECISION = 4.0
# With more free weights than both of these allow, they overfit the rows enough to need a correction.
_MAX_UNCORRECTED_WEIGHTS, _MAX_WEIGHTS_PER_ROW = 30, 0.05
_UNSAMPLED_SCORE = -30.0
_EXTRA_PRIOR = WeightPrior(np.array([1.0, 0.0]), np.array([10.0, 0.5]), np.full(2, -np.inf), np.zeros(2))


class _Pairs(NamedTuple):
    """Every true (row, label) pair and a sample of the others, weighted by the inverse of their inclusion."""

    rows: np.ndarray
    labels: np.ndarray
    is_positive: np.ndarray
    weights: np.ndarray
    views: np.ndarray  # float32: views × pairs; the last are the prior log odds and 1


def _create_prior(model: MultiLabelModel) -> WeightPrior:
    if model.options.is_stacked:
        priors = [*model.get_weight_priors(), _EXTRA_PRIOR]
        return concatenate_priors(priors, sum(len(prior.mean) for prior in priors))
    weights = np.concatenate([np.ones(len(model.features) - 1), np.zeros(model.label_pairs.view_count), [1, 0]])
    return WeightPrior(weights, np.eye(len(weights)), np.full(len(weights), -np.inf), np.zeros(len(weights)))


@limit_blas_threads
def fit_labels(model: MultiLabelModel, rows: LeaveOneOutSample, decay: float = 1.0) -> None:
    """Update the calibration and the estimate with rows that the model has counted. Earlier rows count `decay`."""
    prior, earlier = _create_prior(model), model.calibration
    size = len(prior.mean)
    if earlier is None:
        empty_histogram = LabelHistogram(np.zeros(BIN_COUNT), np.zeros(BIN_COUNT))
        earlier = LabelCalibration(
            np.maximum(prior.mean, prior.lower_bounds), np.zeros((size, size)), {}, empty_histogram, 0.0
        )
    else:  # the penalties have acted on the earlier weights
        prior = prior._replace(
            mean=earlier.weights, precision=prior.precision + decay * earlier.information, l1=np.zeros(size)
        )
    # The first stage is every weight but those of the label pairs, which read its result.
    is_first = np.ones(size, bool)
    is_first[-EXTRA_WEIGHT_COUNT - model.label_pairs.view_count : -EXTRA_WEIGHT_COUNT] = False
    weights, information = earlier.weights.copy(), decay * earlier.information
    intercepts = earlier.get_intercepts(model.classes)
    row_weights = rows.batch.get_weights() / rows.compute_unit_weight()
    pairs, pair_scorers = _sample_pairs(model, rows, row_weights, weights[is_first])

    def fit_stage(mask: np.ndarray, views: np.ndarray, base_scores: np.ndarray) -> np.ndarray:
        """Update the weights in `mask`. Returns the Hessian."""
        stage_prior = WeightPrior(
            prior.mean[mask], prior.precision[mask][:, mask], prior.lower_bounds[mask], prior.l1[mask]
        )
        loss = model.link.create_loss(views, pairs.is_positive.astype(np.int32), pairs.weights, base_scores, False)
        weights[mask], hessian, _ = minimize_loss(loss, stage_prior, weights[mask], 1e-3 / len(model.classes))
        return hessian

    if model.options.is_stacked:
        rates = model.compute_class_priors()
        precisions = _INTERCEPT_PRECISION + decay * earlier.row_count * rates * (1 - rates) / 2
        fit_stage(is_first, pairs.views, intercepts[pairs.labels])
        scores = weights[is_first] @ pairs.views
        intercepts, pair_intercepts = _fit_intercepts(model, pairs, scores, intercepts, precisions)
        information[np.ix_(is_first, is_first)] += fit_stage(is_first, pairs.views, pair_intercepts)
        scores = weights[is_first] @ pairs.views + pair_intercepts
        free = np.flatnonzero((weights > prior.lower_bounds)[is_first])
        if len(free) > max(_MAX_UNCORRECTED_WEIGHTS, _MAX_WEIGHTS_PER_ROW * rows.batch.size):
            indices = np.ix_(*[np.flatnonzero(is_first)[free]] * 2)
            scores += _compute_influence_corrections(
                model, pairs, scores, free, (prior.precision + information)[indices]
            )
            scale, shift = _fit_temperature(model, pairs, scores) if model.calibration is None else (1.0, 0.0)
            weights[is_first] *= scale
            intercepts, scores = scale * intercepts + shift, scale * scores + shift
        views = _compute_pair_views(model, rows, pairs, scores, pair_scorers)
        information[np.ix_(~is_first, ~is_first)] += fit_stage(~is_first, views, scores)
        scores += weights[~is_first] @ views
    else:
        scores = weights[is_first] @ pairs.views
    probabilities = model.link.compute_probabilities(scores.copy())
    added = LabelHistogram.from_pairs(probabilities, pairs.is_positive, pairs.weights)
    model.calibration = LabelCalibration(
        weights,
        information,
        dict(zip(model.classes, intercepts.tolist(), strict=True)),
        LabelHistogram(
            decay * earlier.histogram.positives + added.positives, decay * earlier.histogram.totals + added.totals
        ),
        decay * earlier.row_count + float(row_weights.sum()),
    )
    model.estimate = pool_estimates([(model.estimate, decay), (_estimate_metrics(model, rows, pairs, scores), 1.0)])
    model.invalidate_cache()


def _sample_pairs(
    model: MultiLabelModel, rows: LeaveOneOutSample, row_weights: np.ndarray, view_weights: np.ndarray
) -> tuple[_Pairs, list[LabelPairScorer]]:
    """The pairs, and for each fold the scorer of label pairs without it."""
    assert rows.grouping is not None
    label_count, rng, chunks, pair_scorers = len(model.classes), np.random.default_rng(0), [], []
    chunk_rows = max(1, _CHUNK_VALUES // (label_count * len(view_weights)))
    for fold in range(rows.grouping.fold_count):
        fold_rows = np.flatnonzero(rows.grouping.fold_indices[: rows.batch.size] == fold)
        if rows.fold_models:
            fold_model = rows.fold_models[fold]
        else:  # the rows are all of the input
            fold_model = model.create_empty(model.target)
            fold_model.count_batch(rows.batch.take(fold_rows), rows.class_indices[fold_rows], NO_LOCK)
        with exclude_counts(model, fold_model):
            pair_scorers.append(model.label_pairs.create_scorer(model.class_counts, np.zeros(0)))
            prior_log_odds = model.compute_prior_log_odds()
            for start in range(0, len(fold_rows), chunk_rows):
                indices = fold_rows[start : start + chunk_rows]
                batch, zeros = rows.batch.take(indices), np.zeros(len(indices))
                views = [each.compute_views(batch, zeros, zeros, model.class_counts) for each in model.features[:-1]]
                scores, end = view_weights[-2] * prior_log_odds + view_weights[-1], 0
                for feature_views in views:
                    feature_weights = view_weights[end : (end := end + len(feature_views))].astype(feature_views.dtype)
                    scores = scores + np.einsum("v,vrl->rl", feature_weights, feature_views)
                is_positive = model.target.encode_label_sets(batch)
                inclusions = np.minimum(
                    40 * np.exp(np.minimum(scores, 0)) + _NEGATIVES_PER_ROW / label_count + is_positive, 1
                )
                is_kept = rng.random(inclusions.shape, np.float32) < inclusions
                pair_rows, labels = np.nonzero(is_kept)
                kept_views = [
                    *(each[:, pair_rows, labels] for each in views),
                    prior_log_odds[labels],
                    np.ones(len(labels)),
                ]
                pair_weights = row_weights[indices[pair_rows]] / inclusions[is_kept]
                chunks.append(
                    (
                        indices[pair_rows],
                        labels,
                        is_positive[is_kept],
                        pair_weights,
                        np.vstack(kept_views, dtype=np.float32),
                    )
                )
    return _Pairs(*(np.concatenate(arrays, -1) for arrays in zip(*chunks, strict=True))), pair_scorers


def _fit_intercepts(
    model: MultiLabelModel, pairs: _Pairs, scores: np.ndarray, means: np.ndarray, precisions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each label's intercept under a Gaussian prior, and each pair's intercept without the pair's own influence."""
    intercepts = means.copy()
    for _ in range(4):
        probabilities = model.link.compute_probabilities(scores + intercepts[pairs.labels])
        gradients = np.bincount(pairs.labels, pairs.weights * (probabilities - pairs.is_positive), len(means))
        curvatures = np.bincount(pairs.labels, pairs.weights * probabilities * (1 - probabilities), len(means))
        intercepts -= np.clip((gradients + precisions * (intercepts - means)) / (curvatures + precisions), -1, 1)
    influences = (
        np.minimum(pairs.weights, 1) * (pairs.is_positive - probabilities) / (curvatures + precisions)[pairs.labels]
    )
    return intercepts, intercepts[pairs.labels] - influences


def _compute_influence_corrections(
    model: MultiLabelModel, pairs: _Pairs, scores: np.ndarray, free: np.ndarray, precision: np.ndarray
) -> np.ndarray:
    """The change in each pair's score from one Newton step that removes its row from the fit of the `free` weights."""
    views, probabilities = pairs.views[free], model.link.compute_probabilities(scores.copy())
    directions, weights = np.linalg.inv(precision).astype(np.float32) @ views, np.minimum(pairs.weights, 1)
    leverages = weights * probabilities * (1 - probabilities) * np.einsum("vp,vp->p", directions, views)
    residuals = weights * (probabilities - pairs.is_positive) / np.maximum(1 - leverages, 0.1)
    corrections = np.zeros(len(scores))
    for view, direction in zip(views, directions, strict=True):
        corrections += direction * np.bincount(pairs.rows, view * residuals)[pairs.rows]
    return corrections


def _fit_temperature(model: MultiLabelModel, pairs: _Pairs, scores: np.ndarray) -> list[float]:
    """The scale and shift that calibrate `scores`."""
    views, start = np.array([scores, np.ones(len(scores))], np.float32), np.array([1.0, 0.0])
    loss = model.link.create_loss(
        views, pairs.is_positive.astype(np.int32), pairs.weights, np.zeros(len(scores)), False
    )
    prior = WeightPrior(start, np.eye(2), np.array([0.05, -np.inf]), np.zeros(2))
    return minimize_loss(loss, prior, start, 1e-3 / len(model.classes))[0].tolist()


def _compute_pair_views(
    model: MultiLabelModel,
    rows: LeaveOneOutSample,
    pairs: _Pairs,
    scores: np.ndarray,
    pair_scorers: list[LabelPairScorer],
) -> np.ndarray:
    """The views of the label pairs. A pair that was not sampled is too improbable to affect them."""
    assert rows.grouping is not None
    views, folds = (
        np.empty((model.label_pairs.view_count, len(scores)), np.float32),
        rows.grouping.fold_indices[pairs.rows],
    )
    for fold, scorer in enumerate(pair_scorers):
        indices = np.flatnonzero(folds == fold)
        fold_rows, positions = np.unique(pairs.rows[indices], return_inverse=True)
        dense_scores = np.full((len(fold_rows), len(model.classes)), _UNSAMPLED_SCORE)
        dense_scores[positions, pairs.labels[indices]] = scores[indices]
        for view, dense_view in zip(views, scorer.compute_views(dense_scores), strict=True):
            view[indices] = np.broadcast_to(dense_view, dense_scores.shape)[positions, pairs.labels[indices]]
    return views


def _estimate_metrics(model: MultiLabelModel, rows: LeaveOneOutSample, pairs: _Pairs, scores: np.ndarray) -> Estimate:
    """Accuracy is the fraction of rows whose whole label set is right, and the log loss is summed over labels."""
    assert rows.grouping is not None
    row_weights, is_positive = rows.batch.get_weights() / rows.compute_unit_weight(), pairs.is_positive
    is_predicted = model.decision.select_classes(model.link.compute_probabilities(scores.copy()))
    is_exact = np.bincount(pairs.rows, is_predicted != is_positive, rows.batch.size) == 0
    losses = np.minimum(np.logaddexp(0, np.where(is_positive, -scores, scores)), -np.log(np.finfo(float).eps))
    best_scores = np.full(rows.batch.size, -np.inf)
    np.maximum.at(best_scores, pairs.rows, scores)
    best_pairs = np.flatnonzero(scores == best_scores[pairs.rows])
    best_pairs = best_pairs[np.unique(pairs.rows[best_pairs], return_index=True)[1]]
    estimate = Estimate.from_outcomes(
        is_exact,
        float(pairs.weights @ losses / row_weights.sum()),
        row_weights,
        rows.grouping.group_indices[: rows.batch.size],
    )
    label_total = pairs.weights @ is_predicted + pairs.weights @ is_positive
    return replace(
        estimate,
        micro_f1=min(1.0, float(2 * pairs.weights @ (is_predicted & is_positive) / label_total))
        if label_total
        else 0.0,
        precision_at_1=min(
            1.0, float(row_weights[pairs.rows[best_pairs]] @ is_positive[best_pairs] / row_weights.sum())
        ),
    )
