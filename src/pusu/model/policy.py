"""Decision policies: a decision rule that may include costs, and the confidence below which a row is undecided."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from pusu.data.labels import read_label
from pusu.errors import OptionError
from pusu.formatting import format_names, format_percent, quote_value
from pusu.messages import Message, Parameter
from pusu.model.decision import DecisionRule, MinimumExpectedCost
from pusu.model.estimate import VARIANCE_INFLATION
from pusu.model.intervals import ONE_SIDED_Z, compute_wilson_interval
from pusu.model.model import Model
lazy from pusu.model.multilabel import LabelThreshold, MultiLabelModel


class PrecisionThreshold(NamedTuple):
    """The lowest confidence at which the lower 95% bound of the leave-one-out precision is at least `min_precision`."""

    min_precision: float
    confidence: float  # infinite if there is none
    coverage: float  # the fraction of rows that are expected to reach `confidence`
    max_precision: float  # the highest lower bound at any confidence

    @property
    def is_reachable(self) -> bool:
        return self.confidence < math.inf

    def format_notice(self) -> Message:
        parameter = Parameter("min_precision", self.min_precision)
        if not self.is_reachable:
            return Message(
                t"{parameter} cannot be reached, so no row is answered: left-out training rows support at most "
                t"{math.floor(self.max_precision * 1000) / 1000:g}.\nLower it, or train on more rows."
            )
        return Message(
            t"{parameter} sets the minimum confidence to {self.confidence:.4g}, which answered "
            t"{format_percent(self.coverage)} of the left-out training rows."
        )


class LabelPrecisionThreshold(PrecisionThreshold):
    """For several labels a row: the precision is of all predicted labels, and `coverage` is their recall."""

    def format_notice(self) -> Message:
        parameter = Parameter("min_precision", self.min_precision)
        if not self.is_reachable:
            return Message(
                t"{parameter} cannot be reached, so no label is predicted.\nLower it, or train on more rows."
            )
        return Message(
            t"{parameter} sets the threshold to {self.confidence:.4g}, which found "
            t"{format_percent(self.coverage)} of the labels of the left-out training rows."
        )


@dataclass(frozen=True, eq=False)
class DecisionPolicy:
    rule: DecisionRule
    min_confidence: float | None = None
    costs: np.ndarray | None = None  # by class: the cost of missing it
    precision_threshold: PrecisionThreshold | None = None  # the source of `min_confidence`, if one was requested

    def decide_rows(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's selected class index, that class's probability, and whether it reaches `min_confidence`."""
        class_indices = self.rule.select_classes(probabilities)
        confidences = probabilities[np.arange(len(class_indices)), class_indices]
        return class_indices, confidences, confidences >= (self.min_confidence or 0)


def create_policy(
    model: Model,
    cost: Mapping[Any, float] | None = None,
    min_confidence: float | None = None,
    min_precision: float | None = None,
    threshold: float | None = None,
) -> DecisionPolicy:
    for name, value in (("min_confidence", min_confidence), ("min_precision", min_precision), ("threshold", threshold)):
        if value is not None and not (_is_number(value) and 0 <= value <= 1):
            raise OptionError(t"{Parameter(name)} is {value!r}.\nGive a probability, such as 0.8.")
    unused_name, unused_value = (
        ("min_confidence", min_confidence) if model.schema.is_multilabel else ("threshold", threshold)
    )
    if unused_value is not None:
        labels, remedy = (
            (Message("several labels"), "threshold")
            if model.schema.is_multilabel
            else (Message("one label"), "min_confidence")
        )
        raise OptionError(
            t"{Parameter(unused_name)} does not apply to a model with {labels} a row.\nUse {Parameter(remedy)}."
        )
    if model.schema.is_multilabel:
        return _create_label_set_policy(model, cost, min_precision, threshold)
    if min_precision is not None:
        if cost or min_confidence is not None:
            raise OptionError(
                t"{Parameter('min_precision')} cannot be used with {Parameter('cost' if cost else 'min_confidence')}, "
                t"since both set the threshold.\nLeave one out."
            )
        precision_threshold = find_precision_threshold(model, min_precision)
        return DecisionPolicy(model.decision, precision_threshold.confidence, None, precision_threshold)
    if cost is None:
        return DecisionPolicy(model.decision, min_confidence)
    costs = _encode_costs(model, cost)
    return DecisionPolicy(MinimumExpectedCost(costs), min_confidence, costs)


def _create_label_set_policy(
    model: Model, cost: Mapping[Any, float] | None, min_precision: float | None, threshold: float | None
) -> DecisionPolicy:
    """A cost divides the odds of its label's threshold."""
    assert isinstance(model, MultiLabelModel) and model.calibration is not None
    if min_precision is not None:
        if cost or threshold is not None:
            raise OptionError(
                t"{Parameter('min_precision')} cannot be used with {Parameter('cost' if cost else 'threshold')}, "
                t"since both set the threshold.\nLeave one out."
            )
        threshold, recall = model.calibration.histogram.find_precision_threshold(min_precision) or (math.inf, 0.0)
        return DecisionPolicy(
            LabelThreshold(threshold), None, None, LabelPrecisionThreshold(min_precision, threshold, recall, 0)
        )
    if threshold is None:
        threshold = model.decision.threshold  # type: ignore[attr-defined]
    if cost is None:
        return DecisionPolicy(LabelThreshold(threshold))
    costs = _encode_costs(model, cost)
    return DecisionPolicy(LabelThreshold(threshold / (threshold + costs * (1 - threshold))), None, costs)


def find_precision_threshold(model: Model, min_precision: float) -> PrecisionThreshold:
    if (records := model.records) is None or model.estimate is None:
        raise OptionError(
            t"{Parameter('min_precision')} needs current leave-one-out results, and this model has none.\n"
            t"Train it again, or evaluate it and choose {Parameter('min_confidence')} from the thresholds."
        )
    order = np.argsort(-records.confidences, kind="stable")
    confidences, weights = records.confidences[order], records.weights[order]
    is_correct = (records.class_indices == records.predicted_indices)[order]
    ends = np.flatnonzero(np.diff(confidences, append=-1))  # a threshold cannot separate tied rows
    totals, correct, squares = (values.cumsum()[ends] for values in (weights, weights * is_correct, weights**2))
    # Kish's effective sample size, capped for rows that are correlated within groups.
    sizes = totals**2 / squares
    sizes *= min(1.0, model.estimate.effective_rows / sizes[-1]) / VARIANCE_INFLATION
    lower_bounds = compute_wilson_interval(np.minimum(correct / totals, 1), sizes, ONE_SIDED_Z)[0]
    if not len(reaching := np.flatnonzero(lower_bounds >= min_precision)):
        return PrecisionThreshold(min_precision, math.inf, 0.0, float(lower_bounds.max()))
    last = reaching[-1]
    # The preceding float32 admits every float64 that rounds to this record's confidence.
    confidence = 0.0 if last == len(ends) - 1 else float(np.nextafter(confidences[ends[last]], np.float32(0)))
    return PrecisionThreshold(min_precision, confidence, float(totals[last] / totals[-1]), float(lower_bounds.max()))


def require_class_index(model: Model, label: Any, parameter: str) -> int:
    """The index of the class that the argument `label` of `parameter` names."""
    if (normalized := read_label(label)) is None or (index := model.target.get_class_indices([normalized])[0]) < 0:
        raise OptionError(
            t"{Parameter(parameter)} names {quote_value(label)}, which is not a class.\n"
            t"Choose from {format_names(model.classes)}."
        )
    return index


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _encode_costs(model: Model, cost: Mapping[Any, float]) -> np.ndarray:
    if not isinstance(cost, Mapping) or not all(_is_number(value) and 0 < value < 1e100 for value in cost.values()):
        raise OptionError(t"{Parameter('cost')} must map labels to positive numbers.\nOther labels cost 1.")
    costs = np.ones(len(model.classes))
    for label, value in cost.items():
        costs[require_class_index(model, label, "cost")] = value
    return costs
