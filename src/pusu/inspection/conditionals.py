"""One column's conditional probabilities: its values or ranges by class."""

from dataclasses import dataclass
from typing import Any

from pusu.data.column_index import normalize_name
from pusu.data.parsers.date import DATE_PARTS
from pusu.data.schema import Schema
from pusu.errors import OptionError
from pusu.features.base import Scorer
from pusu.features.summaries import ValueCounts, resolve_cell
from pusu.formatting import convert_to_json, format_names, quote_value
from pusu.model.model import Model
from pusu.model.options import check_top
lazy from pusu.inspection.html import render_conditionals

_CALENDAR_ORDER: dict[Any, int] = {value: index for part in DATE_PARTS.values() for index, value in enumerate(part)}


@dataclass
class Conditionals:
    """One row for each value, or for each parameter of a distribution; one entry in a row for each class."""

    column: str
    kind: str
    description: str  # what the entries are
    classes: list[Any]
    rows: dict[Any, list[float]]
    left_out: int = 0  # less frequent values that are not listed

    def to_json(self) -> dict[str, Any]:
        rows = [
            {"value": value, "by_class": dict(zip(self.classes, row, strict=True))} for value, row in self.rows.items()
        ]
        header = {"column": self.column, "kind": self.kind, "meaning": self.description, "classes": self.classes}
        return convert_to_json(header | {"rows": rows, "left_out": self.left_out})

    def _repr_html_(self) -> str:
        return render_conditionals(self)


def map_column_scorers(model: Model) -> dict[str, dict[str, Scorer]]:
    """{input column: {encoded column: the first scorer that reads it}}. A date has several encoded columns."""
    scorers: dict[str, dict[str, Scorer]] = {}
    for feature, scorer in zip(model.features, model.scorer.scorers, strict=True):
        for name in feature.column_names:
            scorers.setdefault(model.schema.get_source_column(name), {}).setdefault(name, scorer)
    return scorers


def compute_conditionals(model: Model, name: str, top: int = 30) -> Conditionals:
    check_top(top)
    schema, name = model.schema, _require_used_column(model.schema, name)
    result = Conditionals(name, schema.kinds[name], "", model.classes, {})
    for encoded_name, scorer in map_column_scorers(model)[name].items():
        result.description, values, entries, omitted_count = scorer.compute_conditionals(encoded_name, top)
        order, values = _resolve_values(schema, encoded_name, values)
        result.rows |= zip(values, entries[order].tolist(), strict=True)
        result.left_out += omitted_count
    return result


def summarize_column(schema: Schema, scorer: Scorer, name: str, limit: int) -> ValueCounts:
    """An encoded column's counts, with the values in display form and order."""
    summary = scorer.summarize_column(name, limit)
    order, values = _resolve_values(schema, name, summary.values)
    return summary._replace(values=values, counts=summary.counts[order])


def count_column_values(model: Model, name: str, limit: int) -> ValueCounts:
    """The `limit` most frequent values of a category column."""
    return map_column_scorers(model)[name][name].summarize_column(name, limit)


def resolve_term(schema: Schema, term: str) -> str:
    """A count matrix's terms are column indices, which become the columns' names if it has any."""
    return schema.matrix_columns[int(term)] if schema.matrix_columns else term


def _resolve_values(schema: Schema, name: str, values: list[Any]) -> tuple[list[int], list[Any]]:
    """The display order (calendar order for a date part), and the display values in that order."""
    order = list(range(len(values)))
    if schema.get_source_column(name) != name:
        order.sort(key=lambda index: _CALENDAR_ORDER.get(values[index], len(_CALENDAR_ORDER)))
    return order, [resolve_cell(schema, name, resolve_term(schema, values[index]))[1] for index in order]


def _require_used_column(schema: Schema, name: str) -> str:
    matches = (other for other in schema.kinds if normalize_name(other) == normalize_name(str(name)))
    match = name if name in schema.kinds else next(matches, None)
    if match is None or match not in schema.used_columns:
        quoted = quote_value(name)
        cause = t"The model has no column {quoted}" if match is None else t"The model ignores the column {quoted}"
        choices = format_names(schema.used_columns)
        raise OptionError(t"{cause}.\nChoose from {choices}.")
    return match
