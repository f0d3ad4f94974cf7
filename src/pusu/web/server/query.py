"""The query parameters of the POST routes. Those of /predict are options of `predict_batches`."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from pusu.formatting import quote_value
from pusu.model.predictions import MAX_REASONS
from pusu.web.server.errors import HttpError


class QueryParameter(NamedTuple):
    parse: Callable[[str], Any]  # raises ValueError or KeyError
    json_schema: dict[str, Any]
    description: str


def _parse_probability(text: str) -> float:
    if not 0 <= (value := float(text)) <= 1:
        raise ValueError(text)
    return value


def _parse_count(text: str) -> int:
    if not 0 <= (value := int(text)) <= MAX_REASONS:
        raise ValueError(text)
    return value


def _parse_cost(text: str) -> dict[str, float]:
    label, cost = text.rsplit("=", 1)
    return {label: float(cost)}


_COUNT = _parse_count, {"type": "integer", "minimum": 0, "maximum": MAX_REASONS}
_PROBABILITY = _parse_probability, {"type": "number", "minimum": 0, "maximum": 1}
_BOOLEAN = {"true": True, "false": False}.__getitem__, {"type": "boolean"}

PREDICT_PARAMETERS = {
    "typicality": QueryParameter(*_BOOLEAN, "Give true to add each row's typicality, or false."),
    "min_typicality": QueryParameter(*_PROBABILITY, "Give the typicality, 0 to 1, below which predicted is null."),
    "min_confidence": QueryParameter(*_PROBABILITY, "Give the confidence, 0 to 1, below which predicted is null."),
    "min_precision": QueryParameter(*_PROBABILITY, "Give the fraction, 0 to 1, of answers that must be right."),
    "threshold": QueryParameter(*_PROBABILITY, "Give the probability, 0 to 1, above which a label is predicted."),
    "cost": QueryParameter(_parse_cost, {"type": "string"}, "Give LABEL=C, the cost of missing a label. Repeatable."),
    "top": QueryParameter(*_COUNT, f"Give how many of the most probable labels to add, up to {MAX_REASONS}."),
    "reasons": QueryParameter(*_COUNT, f"Give how many reasons to add, up to {MAX_REASONS}."),
    "reasons_for": QueryParameter(str, {"type": "string"}, "Give the label that reasons are for."),
}
EXPLAIN_PARAMETERS = {
    "partial": QueryParameter(*_BOOLEAN, "Give true to let a row omit columns, which then give no evidence, or false."),
}


def parse_query(
    items: Iterable[tuple[str, str]], parameters: dict[str, QueryParameter] = PREDICT_PARAMETERS
) -> dict[str, Any]:
    """Other parameters, such as those that a gateway adds, are ignored."""
    options: dict[str, Any] = {}
    for name, text in items:
        if parameter := parameters.get(name):
            try:
                value = parameter.parse(text)
                options[name] = options.get(name, {}) | value if isinstance(value, dict) else value
            except ValueError, KeyError:
                raise HttpError(422, f"The parameter {name} is {quote_value(text)}.\n{parameter.description}") from None
    return options
