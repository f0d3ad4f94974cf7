"""Bayes' rule and total probability, in exact arithmetic."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from pusu.errors import OptionError
from pusu.messages import Message

Probability = float | Fraction | str

# Floats such as 1 / 3 sum to 1 only to rounding.
_SUM_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Posterior:
    """Each step of Bayes' rule for one observation x, keyed by hypothesis h in the prior's order."""

    prior: dict[Any, float]
    """P(h)."""
    likelihood: dict[Any, float]
    """P(x | h)."""
    joint: dict[Any, float]
    """P(h) P(x | h)."""
    evidence: float
    """P(x): the sum of the joint probabilities."""
    probabilities: dict[Any, float]
    """P(h | x): the joint probability over the evidence."""

    def to_json(self) -> dict[str, Any]:
        """The same fields as JSON values, with the hypotheses as strings."""
        steps = {
            name: {str(hypothesis): value for hypothesis, value in getattr(self, name).items()}
            for name in ("probabilities", "prior", "likelihood", "joint")
        }
        return {**steps, "evidence": self.evidence}


def posterior(prior: Mapping[Any, Probability], likelihood: Mapping[Any, Probability]) -> Posterior:
    """P(h | x) = P(h) P(x | h) / P(x), where P(x) = Σ P(h) P(x | h).

    A probability is a number, a `Fraction`, or a string such as "0.3", "1/3" or "30%".
    """
    priors = _parse_probabilities(prior, Message("prior"))
    likelihoods = _parse_probabilities(likelihood, Message("likelihood"))
    _require_same_hypotheses(priors, likelihoods, first_name=Message("prior"), second_name=Message("likelihood"))
    _require_same_hypotheses(likelihoods, priors, first_name=Message("likelihood"), second_name=Message("prior"))
    total = sum(priors.values(), Fraction(0))
    if abs(total - 1) > _SUM_TOLERANCE:
        raise OptionError(
            t"the prior sums to {float(total):.10g}, not 1.\n"
            t"List every hypothesis, and write a third as 1/3 rather than 0.33."
        )
    joint = {hypothesis: p * likelihoods[hypothesis] for hypothesis, p in priors.items()}
    evidence = sum(joint.values())
    if evidence == 0:
        raise OptionError(
            "the evidence is 0: no hypothesis that the prior allows could give this observation.\n"
            "At least one hypothesis needs both a prior and a likelihood above 0."
        )
    return Posterior(
        prior={hypothesis: float(p) for hypothesis, p in priors.items()},
        likelihood={hypothesis: float(likelihoods[hypothesis]) for hypothesis in priors},
        joint={hypothesis: float(p) for hypothesis, p in joint.items()},
        evidence=float(evidence),
        probabilities={hypothesis: float(p / evidence) for hypothesis, p in joint.items()},
    )


def _parse_probabilities(values: Mapping[Any, Probability], parameter_name: str) -> dict[Any, Fraction]:
    if not isinstance(values, Mapping) or not values:
        raise OptionError(t'the {parameter_name} must give each hypothesis a probability, as in {{"rain": 0.3, ...}}.')
    probabilities = {}
    for hypothesis, value in values.items():
        message_prefix = Message(t'the {parameter_name} of "{hypothesis}" is')
        try:
            p = _parse_probability(value)
        except ValueError, TypeError, ArithmeticError:
            raise OptionError(
                t"{message_prefix} {value!r}, which is not a probability.\nWrite it like 0.3, 3/10 or 30%."
            ) from None
        if not 0 <= p <= 1:
            raise OptionError(
                t"{message_prefix} {value}, but a probability lies between 0 and 1.\nWrite it like 0.3, 3/10 or 30%."
            )
        probabilities[hypothesis] = p
    return probabilities


def _parse_probability(value: Probability) -> Fraction:
    if isinstance(value, Fraction):
        return value
    if not isinstance(value, str):
        return _parse_decimal(value)
    text = unicodedata.normalize("NFKC", value).replace("\N{FRACTION SLASH}", "/").strip()
    if text.endswith("%"):
        return _parse_decimal(text[:-1]) / 100
    numerator, slash, denominator = text.partition("/")
    return _parse_decimal(numerator) / _parse_decimal(denominator) if slash else _parse_decimal(text)


def _parse_decimal(value: float | str) -> Fraction:
    # A float's shortest repr recovers the decimal literal: 0.3 is 3/10, so 0.21 / 0.35 is exactly 0.6.
    return Fraction(repr(float(value)))


def _require_same_hypotheses(
    first: Mapping[Any, Any], second: Mapping[Any, Any], *, first_name: str, second_name: str
) -> None:
    for hypothesis in first:
        if hypothesis not in second:
            raise OptionError(
                t'"{hypothesis}" has a {first_name} but no {second_name}.\n'
                t"Give both for every hypothesis, with identical names."
            )
