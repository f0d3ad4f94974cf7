"""The base class of the classifiers. It follows scikit-learn's conventions without importing it."""

import copy
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.column_index import generate_column_names
from pusu.data.dataset import Dataset
from pusu.data.labels import create_label_array
from pusu.errors import DataError, emit_warning
from pusu.evaluation.drift import ColumnDrift, detect_dataset_drift, format_drift_warning
from pusu.evaluation.drift_monitor import map_monitored_batches
from pusu.model.decision import DecisionRule
from pusu.model.model import Model
from pusu.model.policy import create_policy
from pusu.model.predictions import sort_label_sets
from pusu.model.serialization import save_model
from pusu.sklearn_compat import WeightedEstimator, create_classifier_tags
from pusu.training.incremental import forget_rows
lazy from pusu.evaluation.evaluate import evaluate_model
lazy from pusu.evaluation.metrics import Evaluation
lazy from pusu.inspection.conditionals import Conditionals, compute_conditionals
lazy from pusu.inspection.derivation import Steps, derive_posterior
lazy from pusu.inspection.explanation import RowExplanation, explain, explain_rows
lazy from pusu.inspection.html import format_summary
lazy from pusu.inspection.importance import compute_input_importances
lazy from pusu.inspection.summary import Inspection, inspect_model


class Classifier(WeightedEstimator):
    """The methods of a fitted model, shared by NaiveBayes and the presets."""

    model_: Model
    n_jobs: int | None = None
    _warns_of_drift: ClassVar[bool] = True

    def _get_model(self) -> Model:
        try:
            return self.model_
        except AttributeError:
            raise self._create_not_fitted_error() from None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        return create_classifier_tags(
            multi_label=True, sparse=True, string=True, dict=True, categorical=True, allow_nan=True
        )

    def _create_labelled_dataset(self, X: Any, y: Any, sample_weight: Any) -> Dataset:
        if y is None:
            raise DataError(
                t"{type(self).__name__} requires y to be passed, but the target y is None.\nGive a label for each row."
            )
        return Dataset.from_memory(X, y, sample_weight)

    def _map_batches[R](
        self, dataset: Dataset, function: Callable[[FeatureBatch], R], checks_drift: bool = True
    ) -> Iterator[R]:
        if checks_drift and self._warns_of_drift:
            return map_monitored_batches(self._get_model(), dataset, function, self.n_jobs)
        return self._get_model().map_batches(dataset, lambda batch, _: function(batch), self.n_jobs)

    def _map_rows(
        self, X: Any, function: Callable[[FeatureBatch], np.ndarray], row_dtype: Any, checks_drift: bool = True
    ) -> np.ndarray:
        """The results of `function` on each batch of X, concatenated."""
        dataset, end = Dataset.from_memory(X), 0
        results = np.empty(dataset.size or 0, row_dtype)
        for chunk in self._map_batches(dataset, function, checks_drift):
            results[end : (end := end + len(chunk))] = chunk
        return results

    def _map_scores(self, X: Any, function: Callable[[FeatureBatch], np.ndarray]) -> np.ndarray:
        return self._map_rows(X, function, (np.float64, (len(self._get_model().classes),)))

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted. Columns of probabilities are in this order."""
        return create_label_array(self._get_model().classes)

    @property
    def n_features_in_(self) -> int:
        schema = self._get_model().schema
        return schema.matrix_width or len(schema.kinds)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the input columns, ignored ones included."""
        schema = self._get_model().schema
        names = tuple(schema.kinds if schema.matrix_width is None else schema.matrix_columns)
        if not names or names in (generate_column_names(len(names)), ("0", *generate_column_names(len(names) - 1))):
            raise AttributeError("There is no feature_names_in_, as the columns of X had no names.")
        return np.array(names, object)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each input column's fraction of the evidence: `n_features_in_` values, which sum to 1 if there is any."""
        return compute_input_importances(self._get_model())

    def predict(
        self,
        X: Any,
        *,
        cost: Mapping[Any, float] | None = None,
        min_confidence: float | None = None,
        min_precision: float | None = None,
        threshold: float | None = None,
    ) -> Any:
        """The label with the highest probability × `cost` for each row; a label that `cost` omits costs 1.

        With `min_confidence` or `min_precision`, the result is an object array with None for each undecided row.
        With several labels a row, it lists the labels above `threshold`, or is a 0/1 matrix if `y` was one.
        """
        model = self._get_model()
        if (cost, min_confidence, min_precision, threshold) == (None,) * 4 and not model.schema.is_multilabel:
            return self.classes_[self._map_rows(X, model.predict_batch, np.intp)]
        policy = create_policy(model, cost, min_confidence, min_precision, threshold)
        if policy.precision_threshold and not policy.precision_threshold.is_reachable:
            warnings.warn(policy.precision_threshold.format_notice(), stacklevel=2)
        if model.schema.is_multilabel:
            return self._predict_label_sets(X, policy.rule)

        def decide_batch(batch: FeatureBatch) -> np.ndarray:
            class_indices, _, is_decided = policy.decide_rows(model.scorer.compute_probabilities(batch))
            return np.where(is_decided, class_indices, -1)

        labels = self.classes_ if policy.min_confidence is None else np.array([*model.classes, None], object)
        return labels[self._map_rows(X, decide_batch, np.intp)]

    def _predict_label_sets(self, X: Any, rule: DecisionRule) -> np.ndarray | list[list[Any]]:
        model, classes = self.model_, self.model_.classes
        if model.schema.label_format and model.schema.label_format.form == "matrix":
            row_dtype = np.int64, (len(classes),)
            return self._map_rows(
                X, lambda batch: rule.select_classes(model.scorer.compute_probabilities(batch)), row_dtype
            )

        def list_labels(batch: FeatureBatch) -> list[list[Any]]:
            probabilities = model.scorer.compute_probabilities(batch)
            offsets, indices = sort_label_sets(rule.select_classes(probabilities), probabilities)
            labels = [classes[index] for index in indices.tolist()]
            return [labels[start:end] for start, end in pairwise(offsets.tolist())]

        return [row for rows in self._map_batches(Dataset.from_memory(X), list_labels) for row in rows]

    def predict_joint_log_proba(self, X: Any) -> np.ndarray:
        """Rows × classes: log P(class) + log P(row | class). Under auto, the stacked scores."""
        return self._map_scores(X, self._get_model().scorer.compute_scores)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Rows × classes: log P(class | row)."""
        return self._map_scores(X, partial(self._get_model().scorer.compute_probabilities, as_logs=True))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Rows × classes: P(class | row)."""
        return self._map_scores(X, self._get_model().scorer.compute_probabilities)

    def predict_one(self, row: Any) -> dict[Any, float]:
        """{label: probability} for one text, or one dict of cells. This is the low-latency call."""
        return self._get_model().predict_one(row)

    def detect_drift(self, X: Any) -> dict[str, ColumnDrift]:
        """The important columns whose values in X differ from those in training, each with a `message`."""
        return detect_dataset_drift(self._get_model(), Dataset.from_memory(X), self.n_jobs)

    def explain(self, row: Any, label: Any = None) -> RowExplanation:
        """The evidence for the prediction on one text or one dict of cells, as log odds against the runner-up.

        With several labels a row, each predicted label, or only `label`, is explained against its absence.
        """
        return explain(self._get_model(), row, label)

    def explain_rows(self, X: Any) -> Iterator[RowExplanation]:
        """The explanation of each row, computed as it is requested."""
        model = self._get_model()
        tasks = Dataset.from_memory(X).iterate_tasks(model.schema)
        return (explanation for task in tasks for explanation in explain_rows(model, task.encode_batch()))

    def steps(self, row: Any) -> Steps:
        """The derivation of a textbook model's posterior for one row. Print the result."""
        model = self._get_model()
        return derive_posterior(model, model.schema.encode_row(row))

    def inspect(self, top: int = 10) -> Inspection:
        """A summary of the model, with the `top` most predictive words and values of each class."""
        return inspect_model(self._get_model(), top)

    def conditionals(self, column: str, top: int = 30) -> Conditionals:
        """A column's P(value | class) for its `top` most frequent values, or its means and variances."""
        return compute_conditionals(self._get_model(), column, top)

    def __repr__(self) -> str:
        if not self.__sklearn_is_fitted__():
            return super().__repr__()
        return f"<{super().__repr__()}: {format_summary(self.model_)}>"

    def _repr_html_(self) -> str | None:
        return self.inspect()._repr_html_() if self.__sklearn_is_fitted__() else None

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. A label that training never saw counts as wrong; a row with a missing label is skipped.

        With several labels a row, a row is right if its whole set is, as in scikit-learn.
        """
        model = self._get_model()
        if model.schema.is_multilabel:
            return self.evaluate(X, y, sample_weight).accuracy

        def sum_weights(batch: FeatureBatch) -> tuple[float, float]:
            weights = batch.get_weights()
            return weights[model.predict_batch(batch) == model.target.encode_labels(batch)].sum(), weights.sum()

        sums = list(self._map_batches(self._create_labelled_dataset(X, y, sample_weight), sum_weights))
        if not (total_weight := sum(weight for _, weight in sums)):
            raise DataError("There are no labelled rows to score.\nGive at least one.")
        return float(sum(correct_weight for correct_weight, _ in sums) / total_weight)

    def evaluate(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        positive: Any = None,
        cost: Mapping[Any, float] | None = None,
        min_precision: float | None = None,
    ) -> Evaluation:
        """The metrics of `pusu evaluate --json`, as attributes. `positive` is the class that rows are ranked by."""
        model, dataset = self._get_model(), self._create_labelled_dataset(X, y, sample_weight)
        policy = create_policy(model, cost, min_precision=min_precision)
        evaluation = evaluate_model(model, dataset, positive=positive, policy=policy, n_jobs=self.n_jobs)
        if evaluation.drift and self._warns_of_drift:
            emit_warning(format_drift_warning(evaluation.drift))
        return evaluation

    def forget(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Subtract rows from the counts. If they cannot all have been learned, nothing changes."""
        forget_rows(self._get_model(), self._create_labelled_dataset(X, y, sample_weight), self.n_jobs)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, replacing any file there only once the new one is complete."""
        save_model(self._get_model(), path)

    def _copy_with_model(self, model: Model) -> Self:
        estimator = copy.copy(self)
        estimator.model_ = model
        return estimator
