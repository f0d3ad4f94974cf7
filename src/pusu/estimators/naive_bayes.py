"""NaiveBayes: the general classifier."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from pusu.errors import OptionError
from pusu.estimators.base import Classifier
from pusu.model.estimate import Estimate
from pusu.model.model import Model
from pusu.model.options import Options
from pusu.model.pruning import compact_model
from pusu.training.counting import LocalBackend
from pusu.training.distillation import relabel_model
from pusu.training.incremental import learn_rows
from pusu.training.pipeline import fit_model
from pusu.training.settings import FitSettings
from pusu.training.streaming import begin_stream
lazy from pusu.evaluation.metrics import Evaluation


class NaiveBayes(Classifier):
    """One classifier over text, categories, numbers, dates and count matrices.

    method: "auto"; "textbook"; or the textbook model with the event model "multinomial", "bernoulli",
        "presence", "binary", "hybrid" or "complement" for text and counts.
    alpha: additive smoothing for the textbook methods. The default is 1; 0 is maximum likelihood.
    prior: "empirical", "laplace", "uniform" or {label: probability}.
    class_weight: {label: factor} multiplies the prior of each class; "balanced" makes all priors equal.
    encoder: a sentence-transformers model, by hub name or directory, whose embeddings of the text are added.
    ddof: textbook Gaussian variances divide by n − ddof.
    ngrams: the maximum n-gram length, 1 to 3. The default is 2 for auto, otherwise 1.
    max_terms: above this many terms in a text column, rare n-grams are dropped. The default is 2,000,000 for auto.
    tokenizer: "unicode", "jieba" or "whitespace".
    stop_words: words to leave out: a list, a file with one on each line, or "english".
    dictionary: more words for the jieba tokenizer: a file in jieba's format, or its lines.
    kinds: {column: kind}, overriding the inferred kinds; docs/columns.md lists them.
    n_jobs: threads; None is every core. Results do not depend on it.
    """

    def __init__(
        self,
        method: str = "auto",
        alpha: float | None = None,
        prior: str | Mapping[Any, float] = "empirical",
        ddof: int = 0,
        ngrams: int | None = None,
        tokenizer: str = "unicode",
        kinds: Mapping[str, str] | None = None,
        n_jobs: int | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        encoder: str | None = None,
        max_terms: int | None = None,
        stop_words: Any = None,
        dictionary: Any = None,
    ) -> None:
        self.method = method
        self.alpha = alpha
        self.prior = prior
        self.ddof = ddof
        self.ngrams = ngrams
        self.tokenizer = tokenizer
        self.kinds = kinds
        self.n_jobs = n_jobs
        self.class_weight = class_weight
        self.encoder = encoder
        self.max_terms = max_terms
        self.stop_words = stop_words
        self.dictionary = dictionary

    @classmethod
    def from_model(cls, model: Model, n_jobs: int | None = None) -> Self:
        """Wrap an existing model. Fitting the result again uses the same options, and infers kinds."""
        defaults, options = Options.create(model.options.method).get_parameters(), model.options.get_parameters()
        parameters = {name: value for name, value in options.items() if name == "method" or value != defaults[name]}
        return cls(**parameters, n_jobs=n_jobs)._copy_with_model(model)

    def create_options(self, fitted: Options | None = None) -> Options:
        """With `fitted`, its word lists stand for themselves, and for files that no longer exist."""
        word_lists = {"stop_words": self.stop_words, "dictionary": self.dictionary}
        reused = {
            name: stored
            for name, value in word_lists.items()
            if (stored := getattr(fitted, name, None)) and (value is stored or _is_missing_file(value))
        }
        options = Options.create(
            self.method,
            self.alpha,
            self.prior,
            self.ddof,
            self.ngrams,
            self.tokenizer,
            self.class_weight,
            self.encoder,
            self.max_terms,
            **word_lists | dict.fromkeys(reused),
        )
        return replace(options, **reused) if reused else options

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn from these rows alone. A weight of 2 counts a row twice. Rows with equal `groups` are one case."""
        backend = LocalBackend(self._create_labelled_dataset(X, y, sample_weight), self.n_jobs)
        self.model_ = fit_model(backend, self.create_options(), FitSettings(self.kinds, groups=groups))
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's typicality, from 0 to 1: the share of left-out training rows that fit the model less well."""
        model = self._get_model()
        score_rows = model.require_typicality_scorer().score_rows
        return self._map_rows(
            X, lambda batch: score_rows(batch, model.scorer.compute_probabilities(batch)), np.float64, False
        )

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn these rows too. New labels, words and categories may come at any time, so `classes` is not needed."""
        fitted = self.model_.options if "model_" in self.__dict__ else None
        dataset, options = self._create_labelled_dataset(X, y, sample_weight), self.create_options(fitted)
        if "model_" in self.__dict__:
            _check_unchanged(options, self.kinds, self.model_)
            learn_rows(self.model_, dataset, self.n_jobs)
        else:
            self.model_ = begin_stream(LocalBackend(dataset, self.n_jobs), options, FitSettings(self.kinds))
        return self

    def relabel(self, mapping: Mapping[Any, Any]) -> Self:
        """A new model whose classes have the labels in {old: new}. Classes that get the same label are merged."""
        estimator = self._copy_with_model(relabel_model(self._get_model(), mapping))
        parameters = estimator.model_.options.get_parameters()
        return estimator.set_params(**{name: value for name, value in parameters.items() if isinstance(value, dict)})

    def compact(self, max_terms: int) -> Self:
        """A new model with only the most useful terms. It cannot learn, forget or merge."""
        return self._copy_with_model(compact_model(self._get_model(), max_terms))

    @property
    def kinds_(self) -> dict[str, str]:
        """{column: kind}, ignored columns included."""
        return dict(self._get_model().schema.kinds)

    @property
    def validation_(self) -> Evaluation | None:
        """The evaluation of the out-of-fold predictions, after `pusu.train(cv=...)`. It is not saved."""
        validation = self._get_model().validation
        return validation and validation.evaluation

    @property
    def estimate_(self) -> Estimate | None:
        """Leave-one-out .accuracy and .log_loss; None where the model has changed too much to say."""
        return self._get_model().estimate


def _is_missing_file(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and not Path(value).expanduser().exists()


def _check_unchanged(options: Options, kinds: Any, model: Model) -> None:
    changed_names = []
    if options != model.options:  # the parameters may still be equal: the order of a prior does not matter
        fitted = model.options.get_parameters()
        changed_names = [name for name, value in options.get_parameters().items() if value != fitted[name]]
    if kinds is not None and (not isinstance(kinds, Mapping) or model.schema.find_kind_mismatch(kinds)):
        changed_names.append("kinds")
    if changed_names:
        raise OptionError(
            t"{changed_names[0]} has changed since the model was fitted.\nSet it back, or start again with fit."
        )
