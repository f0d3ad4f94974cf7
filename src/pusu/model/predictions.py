"""Probabilities become result rows: a label, its confidence and, on request, alternatives and reasons."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa

from pusu.data.arrow import create_number_array, create_typed_array, infer_arrow_type
from pusu.data.batch import FeatureBatch
from pusu.data.dataset import BatchTask, Dataset
from pusu.errors import OptionError
from pusu.features.reasons import ClassPairs
from pusu.formatting import deduplicate_names
from pusu.messages import Parameter
from pusu.model.model import Model, Progress
from pusu.model.policy import create_policy, require_class_index
lazy from pusu.io.writers.cells import join_lists
lazy from pusu.model.kept_columns import convert_kept_columns
lazy from pusu.model.reasons import format_reasons, select_other_classes

MAX_REASONS = 100
_DEFAULT_REASONS = 3  # with `reasons_for` alone


class BatchObserver(Protocol):
    """Collects statistics of the scored rows. It is picklable: on a cluster each shard has its own, to be merged."""

    def observe_batch(self, batch: FeatureBatch, probabilities: np.ndarray) -> None:
        """Called on any thread."""

    def create_empty(self) -> Self: ...

    def merge(self, other: Self) -> None: ...


class ObserverGroup:
    """A `BatchObserver` that forwards each call to several."""

    def __init__(self, *observers: BatchObserver) -> None:
        self._observers = observers

    def observe_batch(self, batch: FeatureBatch, probabilities: np.ndarray) -> None:
        for observer in self._observers:
            observer.observe_batch(batch, probabilities)

    def create_empty(self) -> Self:
        return type(self)(*(observer.create_empty() for observer in self._observers))

    def merge(self, other: Self) -> None:
        for observer, other_observer in zip(self._observers, other._observers, strict=True):
            observer.merge(other_observer)


@dataclass(frozen=True)
class PredictOptions:
    """The options of `pusu predict`, by the names of its flags."""

    proba: bool = False
    top: int = 0
    reasons: int = 0
    reasons_for: Any = None
    typicality: bool = False
    cost: Mapping[Any, float] | None = None
    min_confidence: float | None = None
    min_precision: float | None = None
    min_typicality: float | None = None
    threshold: float | None = None
    joins_labels: bool = False  # several labels as one text, for an output that has no lists
    converts_kept_columns: bool = False  # from text to numbers and dates


class Predictor:
    """Computes the result columns: the kept ones, `predicted`, `confidence`, `suggested`, `typicality`, `label_N` and
    `probability_N`, `reason_N`, then `p_LABEL`. A kept column that has a result's name becomes "NAME (2)".

    If the options set a minimum, an undecided row has a null `predicted`, and its label is in `suggested`.
    """

    def __init__(self, model: Model, options: PredictOptions) -> None:
        self._model, self._options, classes = model, options, model.classes
        self.policy = create_policy(
            model, options.cost, options.min_confidence, options.min_precision, options.threshold
        )
        self.min_typicality = _resolve_min_typicality(model, options.min_typicality, self.policy.min_confidence)
        needs_typicality = options.typicality or self.min_typicality
        self._typicality_scorer = model.require_typicality_scorer() if needs_typicality else None
        self._reason_count, self._reason_class = options.reasons, None
        if options.reasons > MAX_REASONS:
            raise OptionError(t"{Parameter('reasons')} is {options.reasons}.\nGive at most {MAX_REASONS}.")
        if options.reasons_for is not None:
            self._reason_class = require_class_index(model, options.reasons_for, "reasons_for")
            self._reason_count = options.reasons or _DEFAULT_REASONS
        self._class_keys = deduplicate_names([str(label) for label in classes]) if options.proba else []
        fits_int64 = all(type(label) is not int or abs(label) < 2**63 for label in classes)
        self._labels = create_typed_array(
            classes, infer_arrow_type(set(map(type, classes))) if fits_int64 else pa.string()
        )

    def predict_batch(
        self, batch: FeatureBatch, kept: pa.RecordBatch | None = None, observer: BatchObserver | None = None
    ) -> pa.RecordBatch:
        model, options = self._model, self._options
        scores = model.scorer.compute_scores(batch) if batch.size else np.empty((0, len(model.classes)))
        # Scores still order the classes whose probabilities underflow to 0.
        probabilities = model.link.compute_probabilities(scores.copy() if self._reason_count or options.top else scores)
        if observer:
            observer.observe_batch(batch, probabilities)
        is_multilabel = model.schema.is_multilabel
        columns, class_indices = (self._select_label_sets if is_multilabel else self._select_classes)(
            batch, probabilities
        )
        for rank, indices in enumerate(rank_classes(scores, options.top), 1):
            columns[f"label_{rank}"] = self._take_labels(indices)
            columns[f"probability_{rank}"] = create_number_array(probabilities[np.arange(batch.size), indices])
        if self._reason_count:
            subjects = class_indices if self._reason_class is None else np.full(batch.size, self._reason_class)
            pairs = ClassPairs(subjects, subjects if is_multilabel else select_other_classes(scores, subjects))
            reasons = format_reasons(model, batch, pairs, self._reason_count)
            columns |= {f"reason_{rank}": cells for rank, cells in enumerate(reasons, 1)}
        columns |= {f"p_{key}": create_number_array(probabilities[:, i]) for i, key in enumerate(self._class_keys)}
        if kept is None:
            return pa.RecordBatch.from_arrays([*columns.values()], [*columns])
        if options.converts_kept_columns:
            kept = convert_kept_columns(kept, batch, model.schema)
        kept_names = deduplicate_names(kept.schema.names, [*columns, "probabilities"])
        return pa.RecordBatch.from_arrays([*kept.columns, *columns.values()], [*kept_names, *columns])

    def _select_classes(self, batch: FeatureBatch, probabilities: np.ndarray) -> tuple[dict[str, pa.Array], np.ndarray]:
        options = self._options
        class_indices, confidences, is_decided = self.policy.decide_rows(probabilities)
        typicalities = confidences[:0]
        if self._typicality_scorer and batch.size:
            typicalities = self._typicality_scorer.score_rows(batch, probabilities)
            is_decided &= typicalities >= self.min_typicality
        has_minimum = self.policy.min_confidence is not None or options.min_typicality is not None
        columns = {
            "predicted": self._take_labels(class_indices, is_decided if has_minimum else None),
            "confidence": create_number_array(confidences),
        }
        if has_minimum:
            columns["suggested"] = self._take_labels(class_indices, ~is_decided)
        if options.typicality:
            columns["typicality"] = create_number_array(typicalities)
        return columns, class_indices

    def _select_label_sets(self, _: FeatureBatch, probabilities: np.ndarray) -> tuple[dict[str, pa.Array], np.ndarray]:
        """`predicted` lists the most probable label first, and `confidence` is the probability of the last."""
        offsets, indices = sort_label_sets(self.policy.rule.select_classes(probabilities), probabilities)
        predicted = pa.ListArray.from_arrays(create_number_array(offsets.astype(np.int32)), self._take_labels(indices))
        if self._options.joins_labels:
            label_format = self._model.schema.label_format
            assert label_format and label_format.separator
            predicted = join_lists(predicted, label_format.separator)
        has_labels, last_indices = np.diff(offsets) > 0, np.append(indices, 0)[offsets[1:] - 1]
        confidences = probabilities[np.arange(len(probabilities)), last_indices]
        return {
            "predicted": predicted,
            "confidence": create_number_array(confidences, has_labels),
        }, probabilities.argmax(1)

    def _take_labels(self, class_indices: np.ndarray, is_valid: np.ndarray | None = None) -> pa.Array:
        return self._labels.take(create_number_array(class_indices, is_valid))

    def nest_probabilities(self, results: pa.RecordBatch) -> pa.RecordBatch:
        """For JSON: the `p_LABEL` columns become one struct column, `probabilities`."""
        start, columns = results.num_columns - len(self._class_keys), results.columns
        probabilities = pa.StructArray.from_arrays(columns[start:], self._class_keys)
        return pa.RecordBatch.from_arrays(
            [*columns[:start], probabilities], [*results.schema.names[:start], "probabilities"]
        )


def sort_label_sets(is_selected: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Row i has the label indices[offsets[i]:offsets[i + 1]], by descending probability. Returns (offsets, indices)."""
    rows, indices = np.nonzero(is_selected)
    order = np.lexsort((-probabilities[rows, indices], rows))
    return np.searchsorted(rows, np.arange(len(is_selected) + 1)), indices[order]


def rank_classes(scores: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """Each row's class index at each of the first `count` ranks. Of tied classes, the first ranks higher."""
    remaining = np.maximum(scores, -np.finfo(float).max) if count else scores
    for _ in range(min(count, scores.shape[1])):
        indices = remaining.argmax(1)
        remaining[np.arange(len(indices)), indices] = -np.inf
        yield indices


def predict_batches(
    model: Model,
    dataset: Dataset,
    *,
    keep: Sequence[str] = (),
    n_jobs: int | None = None,
    progress: Progress | None = None,
    observer: BatchObserver | None = None,
    **options: Any,
) -> Iterator[pa.RecordBatch]:
    """A result for each row, in order. There is at least one batch, so that a writer gets the columns.

    `options` are the fields of `PredictOptions`.
    """
    predictor = Predictor(model, PredictOptions(**options))

    def predict_batch(batch: FeatureBatch, task: BatchTask) -> tuple[float | None, pa.RecordBatch]:
        return task.progress, predictor.predict_batch(batch, task.kept_columns, observer)

    results = None
    for fraction_done, results in model.map_batches(dataset, predict_batch, n_jobs, keep):
        if progress:
            progress(fraction_done, results.num_rows)
        yield results
    if results is None:
        kept = pa.RecordBatch.from_arrays([pa.nulls(0)] * len(keep), list(keep)) if keep else None
        yield predictor.predict_batch(FeatureBatch(0), kept)


def _resolve_min_typicality(model: Model, min_typicality: float | None, min_confidence: float | None) -> float:
    """By default, a minimum confidence also rejects clearly atypical rows, whose confidence means little."""
    if min_typicality is None:
        return model.typicality_scorer.atypical_threshold if min_confidence and model.typicality_scorer else 0.0
    if not 0 <= min_typicality <= 1:
        raise OptionError(t"{Parameter('min_typicality')} is {min_typicality:g}.\nGive a share, such as 0.01.")
    return min_typicality
