"""The presets' base class. All columns have the same kind, so fitting only counts."""

import copy
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np

from pusu.data.dataset import Dataset
from pusu.data.inference import infer_schema
from pusu.data.labels import read_label
from pusu.data.sampling import Sample
from pusu.data.schema import Schema
from pusu.errors import DataError, OptionError
from pusu.estimators.base import Classifier
from pusu.features.base import Feature
from pusu.messages import Message
from pusu.model.model import Model
from pusu.model.options import Options
from pusu.model.scoring import ModelScorer
from pusu.model.target import ClassTarget
from pusu.sklearn_compat import warn_of_column_vector
from pusu.training.counting import count_rows
from pusu.training.incremental import add_rows

_SAMPLE_ROWS = 32  # enough to choose an origin near the median of each number column

# Keyed by scorer, which a model discards whenever its counts change.
_attribute_cache: WeakKeyDictionary[ModelScorer, dict[str, Any]] = WeakKeyDictionary()


def fitted_attribute(compute: Callable[[Any], Any]) -> Any:
    """A property that is cached until the counts change. It is read-only, since predictions use only the counts."""

    @wraps(compute)
    def get_attribute(self: Preset) -> Any:
        cache = _attribute_cache.setdefault(self._get_model().scorer, {})
        if compute.__qualname__ not in cache:
            with np.errstate(divide="ignore", invalid="ignore"):
                value = compute(self)
            for array in value if isinstance(value, list) else [value]:
                if isinstance(array, np.ndarray):
                    array.flags.writeable = False
            cache[compute.__qualname__] = value
        return cache[compute.__qualname__]

    return property(get_attribute)


class Preset(Classifier):
    """A subclass converts its parameters to options and features, and its counts to fitted attributes."""

    _warns_of_drift = False  # scikit-learn's classes do not

    _kind: ClassVar[str]
    _fitted_parameters: dict[str, Any]  # those with which `model_` was created

    def _create_options(self, classes: list[Any]) -> Options:
        raise NotImplementedError

    def _create_features(self, schema: Schema, sample: Sample) -> list[Feature]:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a new model to these rows. A `sample_weight` of 2 counts a row twice."""
        dataset, declared_labels = self._create_training_dataset(X, y, sample_weight)
        self._create_model(dataset, declared_labels, None, validate_target=True)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add these rows to the counts. `classes` declares labels in advance; undeclared labels are accepted too.

        Parameters that were changed since the last call apply to all counts, except `binarize`: only to new rows.
        """
        dataset, declared_labels = self._create_training_dataset(X, y, sample_weight)
        declared_labels |= _read_labels(() if classes is None else classes)
        model, parameters = self.__dict__.get("model_"), self.get_params()
        if model and all(np.array_equal(value, parameters[name]) for name, value in self._fitted_parameters.items()):
            add_rows(model, dataset, declared_labels, self.n_jobs)
        else:
            self._create_model(dataset, declared_labels, model, validate_target=False)
        return self

    def _create_training_dataset(self, X: Any, y: Any, sample_weight: Any) -> tuple[Dataset, set[Any]]:
        """The rows, and the labels of those with weight 0. They stay classes, which bagging relies on."""
        warn_of_column_vector(y)
        if self._kind != "category" and isinstance(X, np.ndarray) and X.dtype == object:
            _reject_containers(X)
        dataset = self._create_labelled_dataset(X, y, sample_weight)
        if sample_weight is None or not (is_zero := np.asarray(sample_weight) == 0).any():
            return dataset, set()
        return dataset, _read_labels(np.asarray(y, object).ravel()[is_zero].flat)

    def _create_model(
        self, dataset: Dataset, declared_labels: set[Any], previous: Model | None, validate_target: bool
    ) -> None:
        """Replace `model_` with one that has the current parameters, and the counts of `dataset` and `previous`."""
        sample = dataset.draw_sample(_SAMPLE_ROWS, validate_target=validate_target)
        schema = copy.copy(previous.schema) if previous else infer_schema(sample, default=self._kind)
        if schema.text_columns:
            raise DataError(
                t"X is text, but {type(self).__name__} takes a matrix of counts.\n"
                t"Use pusu.NaiveBayes, which reads text, or put pusu.TfIdf in front."
            )
        labels = {*sample.classes, *declared_labels}
        target = previous.target.extend_classes(labels) if previous else ClassTarget(labels)
        options = self._create_options(target.classes)
        model = Model.create(schema, options, target, self._create_features(schema, sample))
        if previous:
            class_map = np.array(target.get_class_indices(previous.classes), np.int32)
            model.class_counts[class_map] = previous.class_counts
            for feature, previous_feature in zip(model.features, previous.features, strict=True):
                feature.add_counts(previous_feature, class_map, len(target.classes))
        count_rows(model, dataset, n_jobs=self.n_jobs)
        self.model_, self._fitted_parameters = model, copy.deepcopy(self.get_params())

    @fitted_attribute
    def class_count_(self) -> np.ndarray:
        """The weight of each class's rows."""
        return self.model_.class_counts.copy()


class CellTypeError(DataError, TypeError):
    """scikit-learn raises TypeError for a container in a numeric matrix."""


def _read_labels(values: Iterable[Any]) -> set[Any]:
    return set(map(read_label, values)) - {None}


def _reject_containers(X: np.ndarray) -> None:
    if X.ndim == 2 and (container_types := set(map(type, X.flat)) & {dict, list, set, tuple}):
        row, column = divmod(next(i for i, cell in enumerate(X.flat) if type(cell) in container_types), X.shape[1])
        raise CellTypeError(
            t"X[{row}, {column}] is a {type(X[row, column]).__name__}.\n"
            t"Each cell of that argument must be a string that represents a number, or a number."
        )


def validate_non_negative(
    name: str, value: Any, remedy: str, maximum: float = 1e100, scalar: bool = False
) -> np.ndarray:
    """A number in [0, `maximum`] or, unless `scalar`, a vector of such numbers."""
    try:
        array = np.array(value)
    except ValueError:  # ragged
        array = np.array(None)
    if array.dtype.kind not in "iuf" or array.ndim > (not scalar) or not ((array >= 0) & (array <= maximum)).all():
        raise OptionError(t"{name} cannot be {np.array2string(array, threshold=8)}.\n{remedy}")
    return array.astype(float)


def validate_boolean(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise OptionError(t"{name} cannot be {value!r}.\nGive True or False.")
    return bool(value)


def validate_prior(name: str, value: Any, classes: list[Any]) -> np.ndarray:
    """One non-negative number for each class, in the order of `classes`, not all 0."""
    remedy = Message("Give a probability for each class, in the order of the sorted labels.")
    array = validate_non_negative(name, value, remedy)
    if array.shape != (len(classes),):
        raise OptionError(
            t"Number of priors must match number of classes: {name} has {array.size} for {len(classes)}.\n{remedy}"
        )
    if not array.any():
        raise OptionError(t"{name} is 0 for every class.\n{remedy}")
    return array
