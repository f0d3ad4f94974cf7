"""The presets for counts and categories."""

import warnings
from typing import Any, ClassVar

import numpy as np

from pusu.data.sampling import Sample
from pusu.data.schema import Schema
from pusu.errors import OptionError
from pusu.estimators.presets.base import (
    Preset,
    fitted_attribute,
    validate_boolean,
    validate_non_negative,
    validate_prior,
)
from pusu.features.base import Feature
from pusu.features.discrete.base import DiscreteFeature
from pusu.features.discrete.category import CategoryFeature
from pusu.features.discrete.count_matrix import CountMatrixFeature
from pusu.messages import Message
from pusu.model.options import Options
from pusu.sklearn_compat import create_classifier_tags

_MIN_ALPHA = 1e-10  # unless force_alpha
_MAX_CATEGORIES = 10**7


class DiscretePreset(Preset):
    _method: ClassVar[str]
    _accepts_alpha_vector: ClassVar[bool] = False

    def __init__(
        self, *, alpha: Any = 1.0, force_alpha: bool = True, fit_prior: bool = True, class_prior: Any = None
    ) -> None:
        self.alpha = alpha
        self.force_alpha = force_alpha
        self.fit_prior = fit_prior
        self.class_prior = class_prior

    def _validate_alpha(self) -> np.ndarray:
        remedy = Message(
            "Give a non-negative number, or one for each column."
            if self._accepts_alpha_vector
            else "Give a non-negative number."
        )
        alpha = validate_non_negative("alpha", self.alpha, remedy, scalar=not self._accepts_alpha_vector)
        return alpha if validate_boolean("force_alpha", self.force_alpha) else np.maximum(alpha, _MIN_ALPHA)

    def _create_options(self, classes: list[Any]) -> Options:
        prior: Any = (
            "empirical" if validate_boolean("fit_prior", self.fit_prior) and self._method != "complement" else "uniform"
        )
        if self.class_prior is not None:
            weights = validate_prior("class_prior", self.class_prior, classes)
            prior = dict(zip(classes, weights / weights.sum(), strict=True))
        if not self.force_alpha and np.any(self._validate_alpha() != self.alpha):
            warnings.warn(f"alpha too small: using {_MIN_ALPHA:g}. Set force_alpha=True to keep it.", stacklevel=4)
        # The model needs only the minimum alpha, to know whether a factor can be zero. The features store them all.
        return Options.create(self._method, min(self._validate_alpha().flat, default=1.0), prior)

    def _get_dense_counts(self, feature: DiscreteFeature) -> np.ndarray:
        """Classes × ids."""
        return feature.counts.to_dense(np.arange(feature.width), len(self.model_.classes)).T

    @fitted_attribute
    def class_log_prior_(self) -> np.ndarray:
        return np.log(self.model_.compute_class_priors())


class CountMatrixPreset(DiscretePreset):
    _kind = "counts"

    def _create_features(self, schema: Schema, sample: Sample) -> list[Feature]:
        alpha, width = self._validate_alpha(), schema.matrix_width or 0
        if alpha.ndim and len(alpha) != width:
            raise OptionError(t"alpha has {len(alpha):,} values for {width:,} columns.\nGive one, or one for each.")
        feature = CountMatrixFeature("counts", self._method, alpha.item() if alpha.size == 1 else alpha)
        self._configure_feature(feature.with_width(width))
        schema.allow_negative = feature.threshold is not None
        return [feature]

    def _configure_feature(self, feature: CountMatrixFeature) -> None:
        """Apply the parameters that only this preset has."""

    @property
    def _feature(self) -> Any:
        return self.model_.features[0]

    @fitted_attribute
    def feature_count_(self) -> np.ndarray:
        """Classes × columns."""
        return self._get_dense_counts(self._feature)

    def __sklearn_tags__(self) -> Any:
        return create_classifier_tags(poor_score=True, sparse=True, positive_only=self._method != "bernoulli")


def _compute_log_probabilities(counts: np.ndarray) -> np.ndarray:
    return np.log(counts / counts.sum(1, keepdims=True))


class MultinomialNB(CountMatrixPreset):
    """For counts: P(column | class) = (count + α) / Σ (count + α).

    alpha: one number, or one for each column. With force_alpha=False it is at least 1e-10.
    class_prior: P(class), in the order of the sorted labels. Without it, the prior is the class
        frequencies, or uniform if fit_prior=False.
    """

    _method, _accepts_alpha_vector = "multinomial", True

    @fitted_attribute
    def feature_log_prob_(self) -> np.ndarray:
        return _compute_log_probabilities(self.feature_count_ + self._feature.alpha)


class ComplementNB(CountMatrixPreset):
    """For counts: a column's weight is −log of its multinomial probability in all other classes together.

    The parameters are MultinomialNB's, but the prior is uniform unless class_prior is given.
    norm: scale each class's weights to sum to 1.
    """

    _method, _accepts_alpha_vector = "complement", True

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
        norm: bool = False,
    ) -> None:
        super().__init__(alpha=alpha, force_alpha=force_alpha, fit_prior=fit_prior, class_prior=class_prior)
        self.norm = norm

    def _configure_feature(self, feature: CountMatrixFeature) -> None:
        feature.normalized = validate_boolean("norm", self.norm)
        if feature.normalized and not np.all(feature.alpha):
            raise OptionError("norm=True requires finite weights, but alpha is 0.\nGive an alpha above 0.")

    def predict_joint_log_proba(self, X: Any) -> np.ndarray:
        """Rows × classes: the sum of the weights, plus the log prior if one was given."""
        scores = super().predict_joint_log_proba(X)
        return scores + np.log(scores.shape[1]) if self.model_.options.prior == "uniform" else scores

    @fitted_attribute
    def class_log_prior_(self) -> np.ndarray:
        """Used in predictions only if it was given."""
        model = self.model_
        is_fitted_prior = self.fit_prior and model.options.prior == "uniform"
        return np.log(model.class_counts / model.total_weight if is_fitted_prior else model.compute_class_priors())

    @fitted_attribute
    def feature_all_(self) -> np.ndarray:
        return self.feature_count_.sum(0)

    @fitted_attribute
    def feature_log_prob_(self) -> np.ndarray:
        weights = -_compute_log_probabilities(self.feature_all_ - self.feature_count_ + self._feature.alpha)
        return weights / weights.sum(1, keepdims=True) if self._feature.normalized else weights


class BernoulliNB(CountMatrixPreset):
    """For binary columns: P(1 | class) = (count + α) / (class count + 2α). A 0 is evidence too.

    The parameters are MultinomialNB's, with one alpha for all columns.
    binarize: a value above this threshold is 1. With None, any positive value is, and a negative one is an error.
    """

    _method = "bernoulli"

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        force_alpha: bool = True,
        binarize: float | None = 0.0,
        fit_prior: bool = True,
        class_prior: Any = None,
    ) -> None:
        super().__init__(alpha=alpha, force_alpha=force_alpha, fit_prior=fit_prior, class_prior=class_prior)
        self.binarize = binarize

    def _configure_feature(self, feature: CountMatrixFeature) -> None:
        if self.binarize is not None:
            feature.threshold = float(
                validate_non_negative(
                    "binarize", self.binarize, Message("Give a non-negative number, or None."), scalar=True
                )
            )

    @fitted_attribute
    def feature_log_prob_(self) -> np.ndarray:
        alpha = self._feature.alpha
        return np.log((self.feature_count_ + alpha) / (self.class_count_[:, None] + 2 * alpha))


class CategoricalNB(DiscretePreset):
    """For categories: P(value | class) = (count + α) / Σ (count + α). Values may be ordinal codes, or arbitrary.

    The parameters are MultinomialNB's, with one alpha for all columns.
    min_categories: the codes below this exist even if no row has them; one number, or one for each column.
    """

    _kind, _method = "category", "textbook"

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
        min_categories: Any = None,
    ) -> None:
        super().__init__(alpha=alpha, force_alpha=force_alpha, fit_prior=fit_prior, class_prior=class_prior)
        self.min_categories = min_categories

    def _create_features(self, schema: Schema, sample: Sample) -> list[Feature]:
        names, alpha = schema.category_columns, float(self._validate_alpha())
        remedy = Message(t"Give an integer up to {_MAX_CATEGORIES:,}, or one for each of the {len(names):,} columns.")
        requested = 0 if self.min_categories is None else self.min_categories
        minimums = validate_non_negative("min_categories", requested, remedy, _MAX_CATEGORIES)
        if (minimums % 1).any() or minimums.size not in (1, len(names)):
            raise OptionError(t"min_categories cannot be {requested!r}.\n{remedy}")
        sizes = np.broadcast_to(minimums, len(names)).astype(int).tolist()
        return [
            CategoryFeature(name, "multinomial", alpha).with_codes(size)
            for name, size in zip(names, sizes, strict=True)
        ]

    @fitted_attribute
    def categories_(self) -> list[np.ndarray]:
        """For each column: the codes from 0 to the highest, or else the sorted values, as strings."""
        features: list[Any] = self.model_.features
        return [
            np.arange(max(codes) + 1) if (codes := f.get_ordinal_codes()) else np.array(sorted(f.values), object)
            for f in features
        ]

    @fitted_attribute
    def category_count_(self) -> list[np.ndarray]:
        """For each column: classes × its categories."""
        features: list[Any] = self.model_.features
        tables = [np.zeros((len(self.model_.classes), len(values))) for values in self.categories_]
        for feature, values, table in zip(features, self.categories_, tables, strict=True):
            table[:, feature.get_ordinal_codes() or np.searchsorted(values, feature.values)] = self._get_dense_counts(
                feature
            )
        return tables

    @fitted_attribute
    def n_categories_(self) -> np.ndarray:
        return np.array([len(values) for values in self.categories_], np.int64)

    @fitted_attribute
    def feature_log_prob_(self) -> list[np.ndarray]:
        return [_compute_log_probabilities(counts + self.model_.options.alpha) for counts in self.category_count_]

    def __sklearn_tags__(self) -> Any:
        return create_classifier_tags(poor_score=True, sparse=True, categorical=True, string=True, allow_nan=True)
