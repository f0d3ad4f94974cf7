"""A textbook model's posterior, derived step by step in exact fractions where they are short enough."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from string.templatelib import Template
from typing import Any, NamedTuple

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.errors import OptionError
from pusu.features.factors import Factor, FactorProvider, LogNumber, convert_to_fraction
from pusu.features.summaries import ZERO_FACTOR_TOLERANCE
from pusu.formatting import convert_to_json, escape_controls
from pusu.inspection.explanation import explain_class
from pusu.messages import Message, join_messages, restore_message
from pusu.model.model import Model
from pusu.translation import translate_message, wrap_translation

MAX_CLASSES = 5
"""Only the most probable classes are derived; the others still contribute to P(x)."""

_MAX_LISTED_FACTORS = 40
_MAX_FRACTION_BITS = 4096
_UNUSED_REASONS = (t"unknown word", t"unseen category", t"blank", t"no effect")


class ClassDerivation(NamedTuple):
    label: Any
    factors: list[Factor]  # the first is the prior
    joint: LogNumber
    posterior: LogNumber

    def to_json(self) -> dict[str, Any]:
        factors = [
            {"name": name, "working": formula, "value": value.to_json(), "power": power}
            for name, formula, value, power in self.factors
        ]
        joint, posterior = self.joint.to_json(), self.posterior.to_json()
        return {"label": self.label, "factors": factors, "joint": joint, "posterior": posterior}


@dataclass(repr=False)
class Steps:
    predicted: Any
    classes: list[ClassDerivation]  # by descending probability
    omitted_count: int  # classes that are not derived
    evidence: LogNumber  # P(x)
    notes: list[str]
    is_generative: bool = True  # otherwise the products are scores, not probabilities

    def iterate_lines(self) -> Iterator[str]:
        """In the current language."""
        yield from map(translate_message, self._iterate_messages())
        for note in self.notes:
            yield from wrap_translation(translate_message(note), 79)

    def _iterate_messages(self) -> Iterator[Template | str]:
        yield t"1. Multiply each class's prior by the likelihood of each part of the row x."
        for label, factors, joint, _ in self.classes:
            yield ""
            for name, formula, value, power in factors[:_MAX_LISTED_FACTORS]:
                sides = [name, *[formula] * (formula not in ("", str(value))), str(value)]
                repeats = "" if power == 1 else t", {power:g} times"
                marker = t"   ← a zero factor" if value.log == -math.inf else ""
                yield t"   {join_messages(' = ', sides)}{repeats}{marker}"
            if len(factors) > _MAX_LISTED_FACTORS:
                yield t"   and {len(factors) - _MAX_LISTED_FACTORS:,} more factors"
            product = " × ".join(factor.term for factor in factors) if len(factors) <= 10 else t"their product"
            joint_name = f"P({label}, x)" if self.is_generative else t"score({label})"
            yield t"   {joint_name} = {product} = {joint.format_with_decimal()}"
        yield ""
        yield t"2. Add them up for the evidence (total probability)." if self.is_generative else t"2. Add them up."
        yield ""
        terms = [str(derivation.joint) for derivation in self.classes]
        terms += [Message(t"{self.omitted_count:,} more")] * bool(self.omitted_count)
        total_name = "P(x)" if self.is_generative else t"total"
        yield t"   {total_name} = {join_messages(' + ', terms)} = {self.evidence.format_with_decimal()}"
        yield ""
        yield t"3. Divide each by that sum for the posterior (Bayes' rule)."
        yield ""
        for label, _, joint, posterior in self.classes:
            ratio = f"{joint.operand} / {self.evidence.operand} = " if math.isfinite(self.evidence.log) else ""
            yield f"   P({label} | x) = {ratio}{posterior.format_with_decimal()}"
        yield ""
        yield t"The answer is {self.predicted}."

    def __repr__(self) -> str:
        return "\n".join(map(escape_controls, self.iterate_lines()))

    def to_json(self) -> dict[str, Any]:
        return convert_to_json(
            {
                "predicted": self.predicted,
                "classes": [derivation.to_json() for derivation in self.classes],
                "others": self.omitted_count,
                "evidence": self.evidence.to_json(),
                "notes": self.notes,
                "generative": self.is_generative,
            }
        )


def derive_posterior(model: Model, row: FeatureBatch) -> Steps:
    if model.schema.is_multilabel:
        raise OptionError("Worked steps are for a model with one label a row.\nExplain it without steps.")
    scorer = model.scorer
    providers = [provider for provider in scorer.scorers if isinstance(provider, FactorProvider)]
    if model.options.is_stacked or len(providers) < len(scorer.scorers):
        raise OptionError(
            "Worked steps are for the textbook methods, and this model was trained with auto, which weighs its "
            'evidence.\nExplain it without steps, or train with the method "textbook".'
        )
    scores, explanation = scorer.compute_scores(row)[0], explain_class(model, row)
    order = np.argsort(-scores, kind="stable").tolist()
    labels, omitted = {index: model.classes[index] for index in order[:MAX_CLASSES]}, order[MAX_CLASSES:]
    zero_probes: dict[Any, Any] = dict(scorer.zero_probes)
    tables = [provider.list_factors(row, model.schema, labels, zero_probes.get(provider)) for provider in providers]
    factors = {
        index: [_create_prior_factor(model, index), *(factor for table in tables for factor in table.factors[index])]
        for index in labels
    }
    joints = list(map(_multiply_factors, factors.values()))
    if omitted and zero_probes:  # if every class has a zero factor, the scores are limits and not joint probabilities
        scores = np.where(scorer.count_zero_factors(row)[0] > ZERO_FACTOR_TOLERANCE, -np.inf, scores)
    evidence = _sum_numbers(joints + [LogNumber(score) for score in scores[omitted].tolist()])
    is_limit = not math.isfinite(evidence.log)
    classes = []
    for (index, label), joint in zip(labels.items(), joints, strict=True):
        if is_limit:
            posterior = LogNumber(math.log(p) if (p := explanation.probabilities[label]) else -math.inf)
        elif evidence.exact and joint.exact is not None:
            posterior = LogNumber.from_fraction(joint.exact / evidence.exact)
        else:
            posterior = LogNumber(joint.log - evidence.log)
        classes.append(ClassDerivation(label, factors[index], joint, posterior))
    notes: list[str] = []
    if zero_probes and any(math.isinf(factor.value.log) for group in factors.values() for factor in group[1:]):
        notes.append(
            Message(
                "A count of zero settles the answer, whatever else the row says. Smoothing mends that: "
                "train with alpha 1, which adds one to every count."
            )
        )
    if is_limit:
        notes.append(
            Message("Bayes' rule cannot divide by this sum, so the posterior is its limit as alpha falls to 0.")
        )
    if unused := [
        t"{value.label} ({restore_message(value.reason, *_UNUSED_REASONS)})" for value in explanation.no_evidence
    ]:
        notes.append(Message(t"Left out: {join_messages(', ', unused[:20])}{', ...' * (len(unused) > 20)}."))
    is_generative = all(table.is_generative for table in tables)
    return Steps(explanation.predicted, classes, len(omitted), evidence, notes, is_generative)


def _create_prior_factor(model: Model, class_index: int) -> Factor:
    count, total, class_count = model.class_counts.item(class_index), model.total_weight, len(model.classes)
    match model.options.prior:
        case "empirical":
            formula, prior = f"{count:.10g}/{total:.10g}", convert_to_fraction(count) / convert_to_fraction(total)
        case "laplace":
            formula = f"({count:.10g} + 1) / ({total:.10g} + {class_count})"
            prior = (convert_to_fraction(count) + 1) / (convert_to_fraction(total) + class_count)
        case "uniform":
            formula, prior = "", Fraction(1, class_count)
        case _:
            formula, prior = "", convert_to_fraction(model.compute_class_priors()[class_index])
    return Factor(f"P({model.classes[class_index]})", formula, LogNumber.from_fraction(prior))


def _multiply_factors(factors: list[Factor]) -> LogNumber:
    log = sum(factor.value.log * factor.power for factor in factors)
    if log == -math.inf:
        return LogNumber.from_fraction(Fraction(0))
    product = Fraction(1)
    for _, _, (_, exact), power in factors:
        if exact is None or power % 1 or max(power, product.denominator.bit_length()) > _MAX_FRACTION_BITS:
            return LogNumber(log)
        product *= exact ** int(power)
    return LogNumber.from_fraction(product)


def _sum_numbers(numbers: list[LogNumber]) -> LogNumber:
    fractions = [number.exact for number in numbers if number.exact is not None]
    if len(fractions) == len(numbers):
        return LogNumber.from_fraction(sum(fractions, Fraction(0)))
    with np.errstate(invalid="ignore"):
        return LogNumber(float(np.logaddexp.reduce([number.log for number in numbers])))
