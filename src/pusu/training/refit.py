"""Updating the stacking weights and the estimate when rows are learned or forgotten."""

from dataclasses import replace

import numpy as np

from pusu.features.base import RowGenerator
from pusu.model.estimate import pool_estimates
from pusu.model.label_noise import LabelNoise, compute_noise_fractions
from pusu.model.model import Model
from pusu.model.stacking import DECAY_EXPONENT, LeaveOneOutScores
from pusu.native.threads import limit_blas_threads
from pusu.training.class_shift import can_reweight, count_effective_rows, is_representative
from pusu.training.deduplication import LeaveOneOutSample
from pusu.training.fit import update_stacking
from pusu.training.group_detection.detection import group_near_duplicates
from pusu.training.group_detection.linking import MIN_ROWS
from pusu.training.leave_one_out import score_leave_one_out, score_synthetic_rows
from pusu.training.repeated_rows import include_learned_weights
from pusu.training.score_preservation import preserve_scores
from pusu.training.sketching import update_sketch
from pusu.training.streaming import MIXED_IMPORTANCE, NEW_CLASS_IMPORTANCE, ONE_SIDED_IMPORTANCE, refit_if_stale

_MAX_UNFITTED_FRACTION = 0.1  # how far the stacking loss may decay before synthetic rows replace it
_MIN_ESTIMATE_DECAY = 0.25  # an estimate that decays below this in one update is dropped
_MIN_ESTIMATE_ROWS = 30
_MIN_CLASS_COUNT = 6
_MIN_CLEAN_ROWS = 0.5  # a batch with fewer rows that are not label noise is not fitted


@limit_blas_threads
def refit_after_learning(
    model: Model,
    rows: LeaveOneOutSample,
    duplicate_weights: np.ndarray | None,
    added_weight: float,
    n_jobs: int | None,
    is_buffered: bool = False,
) -> None:
    """`rows` is a sample of the latest `added_weight` of rows, which are already in the counts."""
    total_weight, class_counts = model.total_weight, count_effective_rows(rows, len(model.classes))
    if is_buffered:
        class_counts = model.update_buffer.update_class_counts(class_counts)
    has_model_mix = is_representative(model, class_counts)
    is_reweighted = not has_model_mix and not is_buffered and can_reweight(model, class_counts)
    update_sketch(model, rows, added_weight, has_model_mix or is_reweighted)
    importance = MIXED_IMPORTANCE if has_model_mix else _get_one_sided_importance(model, rows, added_weight)
    if refit_if_stale(model, importance * added_weight, n_jobs):
        return
    if is_reweighted:
        has_model_mix, rows = True, replace(rows, is_stratified=True)
    if not has_model_mix and model.estimate is None:
        refit_on_synthetic_rows(model)
        if model.stacking and _is_new_class(model, rows, added_weight):
            _fit_without_decay(model, score_leave_one_out(model, rows, duplicate_weights, n_jobs))
        return
    duplicate_weights = include_learned_weights(model, rows.batch, rows.class_indices, duplicate_weights)
    scores = score_leave_one_out(model, rows, duplicate_weights, n_jobs)
    noise_fractions, noise = _detect_label_noise(model, scores, added_weight)
    old_weight = max(0.0, total_weight - added_weight)
    old_estimate = model.label_noise.exclude_from(model.estimate, old_weight)
    old_clean_weight = max(0.0, old_weight - model.label_noise.weight)
    model.label_noise = model.label_noise.add_noise(noise)
    if model.stacking is not None:  # label noise replaces no earlier rows, so it must not make them decay
        model.stacking = model.stacking.scale_fitted_weight(total_weight / max(total_weight - noise.weight, 1e-300))

    old_fraction = old_clean_weight / max(old_clean_weight + added_weight - noise.weight, 1e-300)
    decay, new_estimate, factor = old_fraction**DECAY_EXPONENT, None, 1.0
    if _has_counted_relatives(model, rows, is_buffered):  # which would flatter the leave-one-out scores
        decay = 1.0
        if model.has_earlier_relatives:
            preserve_scores(model, rows)
    elif not has_model_mix:
        decay = decay if decay > _MIN_ESTIMATE_DECAY else 0
        refit_on_synthetic_rows(model)
    elif (clean_row_count := (1 - noise_fractions).sum()) >= _MIN_CLEAN_ROWS:
        if old_estimate is not None and decay:
            # Earlier rows may have been sampled more sparsely than these. The batch is limited to its decayed share.
            old_share = decay * old_fraction
            factor = min(1.0, decay * old_estimate.rows * (1 - old_share) / old_share / clean_row_count)
        if model.stacking is not None:  # the earlier loss decays only as far as this batch replaces it
            model.stacking = replace(model.stacking, fitted_weight=old_fraction * total_weight)
        weights = scores.weights * np.maximum(1 - noise_fractions, 1e-9) * factor
        new_estimate = update_stacking(model, scores._replace(weights=weights), decay)
        factor *= clean_row_count / len(noise_fractions)
    estimate = pool_estimates([(old_estimate, decay), (new_estimate, factor)])
    is_supported = estimate is not None and estimate.rows >= min(_MIN_ESTIMATE_ROWS, total_weight / 8)
    model.estimate = model.label_noise.include_in(estimate, total_weight) if is_supported else None
    if rows.grouping and has_model_mix:  # the rows of one class can look like near-duplicates when they are alone
        model.grouping = model.grouping or rows.grouping.description


@limit_blas_threads
def refit_after_forgetting(model: Model, remainder: Model, rows: LeaveOneOutSample, n_jobs: int | None) -> None:
    """Update `remainder`, which is `model` without the rows that `rows` samples.

    Only label noise is removed from the weights and the estimate: other rows say the same as those that remain.
    """
    total_weight, remaining_fraction = model.total_weight, remainder.total_weight / model.total_weight
    stacking, excluded, estimate = model.stacking, model.label_noise, None
    if model.estimate is not None:
        scores = score_leave_one_out(model, rows, None, n_jobs)
        noise_fractions, noise = _detect_label_noise(model, scores, total_weight - remainder.total_weight)
        # Noise beyond what updates have excluded was fitted, by the first training or among many correct rows.
        fitted_fraction = max(0.0, 1 - excluded.weight / noise.weight) if noise.weight else 0.0
        estimate = excluded.add_noise(noise, fitted_fraction).exclude_from(model.estimate, total_weight)
        if fitted_fraction and stacking is not None:
            weights = scores.weights * noise_fractions
            weights *= fitted_fraction * noise.weight / total_weight * model.estimate.rows / weights.sum()
            base_scores = np.log(model.class_counts / total_weight + 1e-300)
            stacking = stacking.remove_rows(
                scores._replace(weights=weights), model.get_weight_priors(), model.link, base_scores
            )
        if excluded.weight:
            excluded = excluded.add_noise(excluded, -min(1.0, noise.weight / excluded.weight))
    remainder.estimate = excluded.include_in(estimate, remainder.total_weight)
    if excluded.weight >= remainder.total_weight:
        excluded, remainder.estimate = LabelNoise(), None
    remainder.label_noise = excluded
    clean_fraction = (remainder.total_weight - excluded.weight) / max(total_weight - model.label_noise.weight, 1e-300)
    if clean_fraction**DECAY_EXPONENT <= _MIN_ESTIMATE_DECAY:
        remainder.estimate = None
    if stacking is not None:
        class_map = np.array(remainder.target.get_class_indices(model.classes), np.int32)
        stacking = stacking.map_classes(class_map, len(remainder.classes))
        remainder.stacking = stacking.scale_fitted_weight(remaining_fraction)


@limit_blas_threads
def refit_on_synthetic_rows(model: Model) -> None:
    """Refit on rows generated from the counts, if the stacking weights could not be fitted to many of the real ones."""
    stacking = model.stacking
    generator = next((feature for feature in model.features if isinstance(feature, RowGenerator)), None)
    if stacking is None or generator is None or len(model.classes) < 2 or _has_repeated_cases(model):
        return
    is_generated = np.concatenate([np.full(feature.view_count, feature is generator) for feature in model.features])
    unfitted_fraction = 1 - stacking.compute_decay(model.total_weight)
    # Synthetic rows have no text, and would undo how real rows divided the weight between text and table.
    if unfitted_fraction >= _MAX_UNFITTED_FRACTION and not stacking.information[np.flatnonzero(~is_generated)].any():
        update_stacking(model, score_synthetic_rows(model, generator, is_generated, unfitted_fraction))


def _has_counted_relatives(model: Model, rows: LeaveOneOutSample, is_buffered: bool) -> bool:
    """Whether `rows` may have relatives that leave-one-out does not exclude. Buffered rows have no folds."""
    if model.has_earlier_relatives or not model.grouping:
        return model.has_earlier_relatives
    if model.has_identified_groups:  # a batch with no groups of its own may be one more row of each of the model's
        return not rows.grouping
    return is_buffered and (
        rows.batch.size < MIN_ROWS or group_near_duplicates(rows, model.schema, 1.0).grouping is not None
    )


def _has_repeated_cases(model: Model) -> bool:
    """Whether a synthetic row, which is left out alone, would be predicted by the other rows of its case."""
    return bool(model.grouping) or model.has_earlier_relatives


def _get_one_sided_importance(model: Model, rows: LeaveOneOutSample, added_weight: float) -> float:
    weights = rows.batch.get_weights()
    added_counts = np.bincount(rows.class_indices, weights * added_weight / weights.sum(), len(model.classes))
    is_new = added_counts >= 0.999 * model.class_counts
    return NEW_CLASS_IMPORTANCE if added_counts[is_new].sum() >= added_weight / 2 else ONE_SIDED_IMPORTANCE


def _is_new_class(model: Model, rows: LeaveOneOutSample, added_weight: float) -> bool:
    """Whether the batch is most of one of many classes, in a model whose weights only synthetic rows have fitted.

    Such batches are fitted too, because their biases, each toward its own class, cancel.
    """
    if _has_repeated_cases(model) or len(model.classes) < _MIN_CLASS_COUNT or np.ptp(rows.class_indices):
        return False
    is_generated = all(isinstance(feature, RowGenerator) for feature in model.features)
    return is_generated and added_weight >= model.class_counts[rows.class_indices[0]] / 2


def _fit_without_decay(model: Model, rows: LeaveOneOutScores) -> None:
    if stacking := model.stacking:
        base_scores, priors = np.log(model.class_counts / model.total_weight + 1e-300), model.get_weight_priors()
        model.stacking = stacking.fit_rows(rows, priors, model.link, base_scores, max(stacking.fitted_weight, 1))[0]
        model.invalidate_cache()


def _detect_label_noise(model: Model, rows: LeaveOneOutScores, total_weight: float) -> tuple[np.ndarray, LabelNoise]:
    """The fraction of each row that is label noise, and its sums over the `total_weight` that `rows` samples."""
    if model.estimate is None or len(model.classes) < 2:
        return np.zeros(len(rows.weights)), LabelNoise()
    if model.stacking is None:
        scores = np.array(rows.views[0], np.float64, order="C")
    else:
        scores = np.log(model.compute_class_priors() + 1e-300) + model.stacking.offsets
        scores = scores + np.tensordot(model.stacking.weights.astype(np.float32), rows.views, 1)
    is_correct = model.decision.select_classes(scores) == rows.class_indices
    probabilities = model.link.compute_probabilities(scores)[np.arange(len(scores)), rows.class_indices]
    # A row that is all of its class cannot be classified correctly, whatever its label.
    weights = rows.weights / rows.weights.mean() * ~rows.is_singleton
    fractions = compute_noise_fractions(probabilities, is_correct, weights, len(model.classes), model.estimate)
    fractions *= ~rows.is_singleton
    return fractions, LabelNoise.from_rows(probabilities, is_correct, fractions * weights * total_weight / len(weights))
