"""The preset for numbers."""

from typing import Any

import numpy as np

from pusu.data.sampling import Sample
from pusu.data.schema import Schema
from pusu.errors import OptionError
from pusu.estimators.presets.base import Preset, fitted_attribute, validate_non_negative, validate_prior
from pusu.features.base import Feature
from pusu.features.gaussian.feature import MAX_SMOOTHING, GaussianFeature
from pusu.features.gaussian.scorer import VARIANCE_FLOOR
from pusu.messages import Message
from pusu.model.options import Options
from pusu.sklearn_compat import create_classifier_tags


class GaussianNB(Preset):
    """A normal distribution for each class and column.

    priors: P(class), in the order of the sorted labels. The default is the class frequencies.
    var_smoothing: the fraction of each column's variance that is added to every class's. Its first 1e-9
        is not added: instead, a class whose variance is below that gets the column's variance / (class count + 1).
    """

    _kind = "number"

    def __init__(self, *, priors: Any = None, var_smoothing: float = 1e-9) -> None:
        self.priors = priors
        self.var_smoothing = var_smoothing

    def _create_options(self, classes: list[Any]) -> Options:
        if self.priors is None:
            return Options.create("textbook")
        priors = validate_prior("priors", self.priors, classes)
        if not np.isclose(priors.sum(), 1):
            raise OptionError(
                t"The sum of the priors should be 1, but it is {priors.sum():g}.\nDivide priors by its sum."
            )
        return Options.create("textbook", prior=dict(zip(classes, priors / priors.sum(), strict=True)))

    def _create_features(self, schema: Schema, sample: Sample) -> list[Feature]:
        fraction = validate_non_negative(
            "var_smoothing", self.var_smoothing, Message("Give a non-negative number."), MAX_SMOOTHING, scalar=True
        )
        numbers = sample.encode_batch(schema).numbers
        assert numbers is not None
        feature = GaussianFeature.from_sample(schema.number_columns, numbers)
        feature.smoothing = max(float(fraction) - VARIANCE_FLOOR, 0.0)
        feature.smooths_constants = True
        return [feature]

    @property
    def _scorer(self) -> Any:
        return self.model_.scorer.scorers[0]

    @fitted_attribute
    def class_prior_(self) -> np.ndarray:
        return self.model_.compute_class_priors()

    @fitted_attribute
    def theta_(self) -> np.ndarray:
        """Classes × columns: the means."""
        return self._scorer.get_distributions()[0]

    @fitted_attribute
    def var_(self) -> np.ndarray:
        """Classes × columns: the variances, smoothing included. A constant column has 0, and gives no evidence."""
        return self._scorer.get_distributions()[1]

    @fitted_attribute
    def epsilon_(self) -> float:
        """var_smoothing × the largest variance of a column."""
        feature = self.model_.features[0]
        assert isinstance(feature, GaussianFeature)
        pooled = feature.compute_moments(len(self.model_.classes)).pool_classes()
        max_variance = (pooled.squares / pooled.counts).max(where=pooled.counts > 0, initial=0)
        return float((feature.smoothing + VARIANCE_FLOOR) * max_variance)

    def __sklearn_tags__(self) -> Any:
        return create_classifier_tags(sparse=True, allow_nan=True)
