"""Naive Bayes for real files: text in any language, numbers and categories in one model."""

from pusu.errors import PusuError

# Lazy, so that `import pusu` loads neither Numba nor Arrow.
lazy from pusu.estimators.api import audit, load, merge, train
lazy from pusu.estimators.naive_bayes import NaiveBayes
lazy from pusu.estimators.presets import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB
lazy from pusu.probability import posterior
lazy from pusu.tfidf import TfIdf

__version__ = "0.2.0"
__all__ = [
    "BernoulliNB",
    "CategoricalNB",
    "ComplementNB",
    "GaussianNB",
    "MultinomialNB",
    "NaiveBayes",
    "PusuError",
    "TfIdf",
    "audit",
    "load",
    "merge",
    "posterior",
    "train",
]
