"""From labelled data to a model: plan on a sample, count every row, then fit the stacking weights on the sample."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pusu.data.dataset import Dataset
from pusu.data.sampling import Sample
from pusu.data.schema import Schema
from pusu.errors import OptionError
from pusu.features.base import PlanRequest
from pusu.features.registry import plan_features
from pusu.messages import Message
from pusu.model.estimate import Estimate
from pusu.model.fingerprints import RowFingerprints
from pusu.model.model import Model
from pusu.model.multilabel import MultiLabelModel, MultiLabelTarget
from pusu.model.options import Options
from pusu.model.records import MAX_RECORDS, pool_records
from pusu.model.stacking import TABLE_DECAY_EXPONENT, LeaveOneOutScores, StackingModel
from pusu.model.target import ClassTarget
from pusu.model.term_limit import enforce_term_limit
from pusu.model.typicality import create_records
from pusu.native.threads import limit_blas_threads
from pusu.training.counting import Backend, RowTracker
from pusu.training.deduplication import DuplicateCounter, LeaveOneOutSample
from pusu.training.folds import FoldCounter
from pusu.training.forward import ForwardHoldout
from pusu.training.group_detection.detection import plan_groups
from pusu.training.label_detection import draw_labelled_sample
from pusu.training.label_fitting import fit_labels
from pusu.training.label_planning import assign_label_folds, check_label_set_options, plan_label_features
from pusu.training.leakage import detect_leakage
from pusu.training.leave_one_out import get_row_budget, score_leave_one_out
from pusu.training.schema_planning import plan_schema
from pusu.training.settings import FitSettings
from pusu.training.sketching import create_sketch
from pusu.training.term_limit import admit_joins

SAMPLE_ROWS = 16_000
_TEXTBOOK_SAMPLE_ROWS = 5_000  # only the estimate needs them


def get_sample_size(options: Options, dataset: Dataset) -> int:
    return SAMPLE_ROWS if options.is_stacked else min(_TEXTBOOK_SAMPLE_ROWS, get_row_budget(dataset.matrix_width or 1))


class FitResult(NamedTuple):
    """A model, and the intermediate results that cross-validation reuses."""

    model: Model
    sample: Sample
    rows: LeaveOneOutSample
    duplicate_weights: np.ndarray | None


def run_fit(backend: Backend, options: Options, settings: FitSettings) -> FitResult:
    with backend.dataset.cache_batches():
        sample = draw_labelled_sample(backend, get_sample_size(options, backend.dataset), settings)
        model, rows = backend.run_with_formats(lambda: plan_model(sample, options, settings))
        model.fingerprints = RowFingerprints()
        forward = None
        with admit_joins(backend, model, rows.batch, sample.usable_row_count):
            if model.target.is_exclusive:
                forward = backend.run_with_formats(lambda: ForwardHoldout.create(sample, model, settings.time))
            trackers = [forward.counter] if forward else []
            duplicate_weights = count_with_duplicates(backend, model, sample, rows, trackers)
    enforce_term_limit(model)
    fit_stacking(model, rows, duplicate_weights, backend.n_jobs)
    model.sketch = create_sketch(rows, model, settings.template_model.sketch if settings.template_model else None)
    if forward:
        forward.update_estimate(model)
    return FitResult(model, sample, rows, duplicate_weights)


def count_with_duplicates(
    backend: Backend, model: Model, sample: Sample, rows: LeaveOneOutSample, trackers: Sequence[RowTracker] = ()
) -> np.ndarray | None:
    """Count every row. Returns the weight of the duplicates of each of `rows`; None if the sample is the input."""
    if rows.grouping:  # which includes the duplicates
        fold_counter = FoldCounter(model, rows.grouping.fold_count, rows.grouping)
        backend.count_rows(model, [fold_counter, *trackers])
        rows.fold_models = fold_counter.fold_models
        return None
    counters = [DuplicateCounter(rows.hashes)] if len(sample) < sample.usable_row_count else []
    backend.count_rows(model, [*counters, *trackers])
    return counters[0].weights if counters else None


@limit_blas_threads
def plan_model(sample: Sample, options: Options, settings: FitSettings) -> tuple[Model, LeaveOneOutSample]:
    """A model with no counts, and the rows to fit its stacking weights on."""
    template_model, is_first_batch = settings.template_model, settings.is_first_batch
    schema, batch = plan_schema(sample, options, settings)
    if schema.is_multilabel:
        check_label_set_options(options, settings)
    target = (MultiLabelTarget if schema.is_multilabel else ClassTarget)(sample.classes)
    options.compute_class_priors(target.classes, np.ones(len(target.classes)))
    if not (is_first_batch or template_model or isinstance(options.prior, str)):
        _check_prior_labels([label for label, _ in options.prior], target, Message("prior"))
    if not (is_first_batch or template_model) and isinstance(options.class_weight, tuple):
        _check_prior_labels([label for label, _ in options.class_weight], target, Message("class weight"))
    schema, rows = plan_groups(sample, batch, schema, target, settings)
    rows.is_stratified, rows.input_row_count = sample.has_oversampled_classes, sample.usable_row_count
    model = plan_from_rows(schema, options, target, rows, settings)
    return model, assign_label_folds(model, rows) if isinstance(model, MultiLabelModel) else rows


def plan_from_rows(
    schema: Schema, options: Options, target: ClassTarget, rows: LeaveOneOutSample, settings: FitSettings
) -> Model:
    """A model with no counts."""
    if settings.template_model:
        return settings.template_model.create_empty(target)
    request = PlanRequest(
        schema=schema,
        stacked=options.is_stacked,
        event_model=options.event_model,
        alpha=options.alpha,
        ddof=options.ddof,
        tokenizer=options.tokenizer,
        lexicon=options.lexicon,
        ngrams=options.ngrams,
        sample=rows.batch,
        class_indices=rows.class_indices,
        class_count=len(target.classes),
        get_unit_weight=rows.compute_unit_weight,
        group_indices=rows.grouping.group_indices if rows.grouping else None,
        input_row_count=rows.input_row_count,
        is_first_batch=settings.is_first_batch,
    )
    if isinstance(target, MultiLabelTarget):
        return MultiLabelModel.create(schema, options, target, plan_label_features(request, target))
    return Model.create(schema, options, target, plan_features(request))


def _check_prior_labels(labels: list[object], target: ClassTarget, subject: str) -> None:
    if -1 in target.get_class_indices(labels):
        raise OptionError(
            t'The {subject} names "{labels[target.get_class_indices(labels).index(-1)]}", which no row has '
            t"as its label.\nGive the classes of the data."
        )


@limit_blas_threads
def fit_stacking(
    model: Model, rows: LeaveOneOutSample, duplicate_weights: np.ndarray | None, n_jobs: int | None = None
) -> None:
    """Fit the stacking weights and the estimate of a model that has its counts."""
    model.grouping = rows.grouping.description if rows.grouping else None
    if isinstance(model, MultiLabelModel):
        fit_labels(model, rows)
        return
    if model.options.is_stacked:
        model.stacking = StackingModel.from_priors(model.get_weight_priors(), len(model.classes))
        if not any(feature.reads_terms for feature in model.features):
            model.stacking.decay_exponent = TABLE_DECAY_EXPONENT
    model.estimate = update_stacking(model, score_leave_one_out(model, rows, duplicate_weights, n_jobs))
    if model.estimate.accuracy > 0.95:
        model.leaky_columns = detect_leakage(model, rows)


def update_stacking(model: Model, rows: LeaveOneOutScores, decay: float = 1.0) -> Estimate:
    """Add these rows to the stacking fit, if any, and to the records, which `decay`. Returns the estimate on them."""
    scores = rows.views[0]
    if model.stacking is not None:
        # The weights are fitted under the empirical class prior, and the estimate uses the requested one.
        base_scores = np.log(model.class_counts / model.total_weight + 1e-300)
        priors = model.get_weight_priors()
        # A stratified sample is a case-control sample: shifting the prior has less variance than reweighting its rows.
        base_scores -= np.log(rows.class_factors)
        stacking, scores = model.stacking.fit_rows(
            rows.remove_class_factors(), priors, model.link, base_scores, model.total_weight
        )
        scores += np.log(model.compute_class_priors() + 1e-300) - base_scores
        if len(model.classes) > 1:
            model.stacking = stacking
            model.invalidate_cache()
    if rows.fits is not None:
        probabilities = model.link.compute_probabilities(np.array(scores[:MAX_RECORDS], np.float64, order="C"))
        records = create_records(probabilities, rows.class_indices, rows.weights, rows.fits)
        model.records = pool_records([(model.records, decay), (records, 1.0)])
        model.invalidate_cache()
    return Estimate.from_scores(
        scores, rows.class_indices, rows.weights, model.link, model.decision, rows.group_indices
    )
