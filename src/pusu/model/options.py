"""The validated hyperparameters of a model."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from pusu.data.labels import match_labels, read_label
from pusu.errors import OptionError
from pusu.features.discrete.event_models import EVENT_MODELS
from pusu.messages import Parameter
from pusu.text.lexicon import Lexicon, read_dictionary, read_stop_words
from pusu.text.tokenizer import TOKENIZERS

METHODS = ("auto", "textbook", *EVENT_MODELS)
PRIORS = ("empirical", "laplace", "uniform")
DEFAULT_MAX_TERMS = 2_000_000


@dataclass(frozen=True)
class Options:
    method: str
    alpha: float | None
    prior: str | tuple[tuple[Any, float], ...]
    ddof: int
    ngrams: int
    tokenizer: str
    class_weight: str | tuple[tuple[Any, float], ...] | None = None
    encoder: str | None = None
    max_terms: int | None = None
    stop_words: tuple[str, ...] | None = None
    dictionary: tuple[str, ...] | None = None

    @classmethod
    def create(
        cls,
        method: Any = "auto",
        alpha: Any = None,
        prior: Any = "empirical",
        ddof: Any = 0,
        ngrams: Any = None,
        tokenizer: Any = "unicode",
        class_weight: Any = None,
        encoder: Any = None,
        max_terms: Any = None,
        stop_words: Any = None,
        dictionary: Any = None,
    ) -> Self:
        """Validate the arguments, and fill in the defaults that depend on `method`."""
        _check_choice("method", method, METHODS)
        _check_choice("tokenizer", tokenizer, TOKENIZERS)
        _check_choice("ddof", ddof, (0, 1))
        _check_choice("ngrams", 1 if ngrams is None else ngrams, (1, 2, 3))
        if method == "auto" and (alpha is not None or ddof):
            raise OptionError(
                t"{'ddof' if alpha is None else 'alpha'} is for the textbook methods; auto chooses its own "
                t'smoothing.\nLeave it out, or choose the method "textbook".'
            )
        if dictionary is not None and tokenizer != "jieba":
            raise create_dictionary_error(tokenizer)
        if alpha is not None and not (isinstance(alpha, Real) and 0 <= float(alpha) < 1e100):
            raise OptionError(t"alpha is {alpha!r}.\nGive a number from 0 up: 1 is Laplace smoothing, 0 is none.")
        if max_terms is not None and (not isinstance(max_terms, Integral) or int(max_terms) < 1):
            raise OptionError(t"{Parameter('max_terms')} is {max_terms!r}.\nGive a whole number from 1 up.")
        if method != "auto":
            alpha = 1.0 if alpha is None else float(alpha)
        ngrams = int(ngrams or (2 if method == "auto" else 1))
        return cls(
            method,
            alpha,
            _validate_prior(prior),
            int(ddof),
            ngrams,
            tokenizer,
            _validate_class_weight(class_weight, prior),
            _validate_encoder(encoder, method),
            None if max_terms is None else int(max_terms),
            stop_words=read_stop_words(stop_words),
            dictionary=read_dictionary(dictionary),
        )

    @property
    def lexicon(self) -> Lexicon:
        return Lexicon(self.stop_words or (), self.dictionary or ())

    @property
    def is_stacked(self) -> bool:
        return self.method == "auto"

    @property
    def term_limit(self) -> int | None:
        """For each text column. By default the textbook methods have none, so that they follow their formulas."""
        return self.max_terms or (DEFAULT_MAX_TERMS if self.is_stacked else None)

    @property
    def event_model(self) -> str:
        """For text and count matrices."""
        return self.method if self.method in EVENT_MODELS else "multinomial"

    def compute_class_priors(self, classes: list[Any], class_counts: np.ndarray) -> np.ndarray:
        """P(class). `class_counts` is by class, or rows × classes."""
        if isinstance(self.class_weight, str):  # balanced
            priors = np.ones_like(class_counts)
        elif isinstance(self.prior, str):
            priors = class_counts + (self.prior == "laplace") if self.prior != "uniform" else np.ones_like(class_counts)
        else:
            indices = match_labels(classes, [label for label, _ in self.prior])
            if -1 in indices:
                raise OptionError(
                    t'The prior gives no probability for the class "{classes[indices.index(-1)]}".\n'
                    t"Give one for every class."
                )
            priors = np.array([self.prior[index][1] for index in indices]) * np.ones_like(class_counts)
            if not priors.any():
                raise OptionError("The prior is 0 for every class in the data.\nGive one of them more.")
        if isinstance(self.class_weight, tuple):
            labels, weights = zip(*self.class_weight, strict=True)
            priors = priors * np.append(weights, 1)[match_labels(classes, list(labels))]
        return priors / np.maximum(priors.sum(-1, keepdims=True), 1e-300)

    def get_parameters(self) -> dict[str, Any]:
        """The arguments of `create` that give these options."""
        pairs = {"prior": self.prior, "class_weight": self.class_weight}
        return vars(self) | {name: dict(value) for name, value in pairs.items() if isinstance(value, tuple)}

    def to_json(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "alpha": self.alpha,
            "prior": self.prior,
            "ddof": self.ddof,
            "ngrams": self.ngrams,
            "tokenizer": self.tokenizer,
            "class_weight": self.class_weight,
            "encoder": self.encoder,
            "max_terms": self.max_terms,
            "stop_words": self.stop_words,
            "dictionary": self.dictionary,
        }

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        prior, class_weight = (
            dict(value) if isinstance(value, list | tuple) else value
            for value in (values["prior"], values["class_weight"])
        )
        return cls.create(
            values["method"],
            values["alpha"],
            prior,
            values["ddof"],
            values["ngrams"],
            values["tokenizer"],
            class_weight,
            values["encoder"],
            values["max_terms"],
            # Lists, since a string would be opened as a path.
            **{name: list(values[name] or ()) or None for name in ("stop_words", "dictionary")},
        )


def create_dictionary_error(tokenizer: str) -> OptionError:
    return OptionError(
        t"The {tokenizer} tokenizer cannot use {Parameter('dictionary')}.\n"
        t"Add {Parameter('tokenizer', 'jieba')}, or leave it out."
    )


def check_top(top: Any) -> None:
    if not isinstance(top, Integral) or int(top) < 0:
        raise OptionError(t"{Parameter('top')} is {top!r}.\nGive a whole number from 0 up.")


def _check_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    if not isinstance(value, str | Real) or value not in choices:
        raise OptionError(t"{name} cannot be {value!r}.\nChoose one of: {', '.join(map(str, choices))}.")


def _validate_encoder(encoder: Any, method: str) -> str | None:
    if encoder is None:
        return None
    if not isinstance(encoder, str | os.PathLike) or not os.fspath(encoder):
        raise OptionError(
            t"{Parameter('encoder')} cannot be {encoder!r}.\nGive a model's name on the hub, or a directory."
        )
    if method != "auto":
        raise OptionError(t"{Parameter('encoder')} is for the method auto.\nLeave out {Parameter('method')}.")
    return os.fsdecode(encoder)


def _validate_class_weight(class_weight: Any, prior: Any) -> str | tuple[tuple[Any, float], ...] | None:
    if isinstance(class_weight, Mapping):
        if all(isinstance(weight, Real) and 1e-100 < float(weight) < 1e100 for weight in class_weight.values()):
            return tuple((read_label(label), float(weight)) for label, weight in class_weight.items()) or None
    elif class_weight is None:
        return None
    elif isinstance(class_weight, str) and class_weight == "balanced":
        if prior != "empirical":
            raise OptionError(
                t"{Parameter('class_weight', 'balanced')} and {Parameter('prior')} both set the prior.\nLeave one out."
            )
        return class_weight
    raise OptionError(
        t'{Parameter("class_weight")} cannot be {class_weight!r}.\nGive "balanced", or positive weights by label.'
    )


def _validate_prior(prior: Any) -> str | tuple[tuple[Any, float], ...]:
    if not isinstance(prior, Mapping):
        if not isinstance(prior, str) or prior not in PRIORS:
            raise OptionError(
                t"prior cannot be {prior!r}.\nChoose {', '.join(PRIORS)}, or give each label's probability."
            )
        return prior
    for label, probability in prior.items():
        if not (isinstance(probability, Real) and 0 <= float(probability) <= 1):
            raise OptionError(t'The prior of "{label}" is {probability!r}.\nGive a probability from 0 to 1.')
    if not math.isclose(total := math.fsum(prior.values()), 1, abs_tol=1e-6):
        raise OptionError(t"The priors sum to {total:g}.\nThey must sum to 1.")
    return tuple((read_label(label), float(probability)) for label, probability in prior.items())
