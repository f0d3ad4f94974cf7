"""scikit-learn's five classifiers, by name and parameters. docs/switching.md lists where they differ."""

from pusu.estimators.presets.discrete import BernoulliNB, CategoricalNB, ComplementNB, MultinomialNB
from pusu.estimators.presets.gaussian import GaussianNB

__all__ = ["BernoulliNB", "CategoricalNB", "ComplementNB", "GaussianNB", "MultinomialNB"]
