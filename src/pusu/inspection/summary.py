"""A model's classes, columns and top features, computed from its counts."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pusu.features.summaries import TermCountProvider, ValueCounts
from pusu.formatting import convert_to_json, format_value, normalize_count
from pusu.inspection.conditionals import map_column_scorers, resolve_term, summarize_column
from pusu.inspection.importance import compute_importances
from pusu.inspection.top_features import MIN_STRENGTH, TopFeature, compute_log_ratios, compute_strengths, list_top_terms
from pusu.model.estimate import Estimate
from pusu.model.model import Model
from pusu.model.options import check_top
lazy from pusu.inspection.html import render_inspection

MAX_LEVELS = 30
_MAX_TOP_VALUES_PER_COLUMN = 3
_MAX_ENTRY_COUNT = 200_000  # levels × classes over all columns; the least important columns then get no levels


class Level(NamedTuple):
    """The marginal statistics of one category, date part or numeric range. Lists have an entry for each class."""

    value: Any  # None if missing
    rows: float
    shares: list[float]  # P(class | value)
    log_odds: list[float]  # log P(value | class) / P(value | the other classes), smoothed
    favours: Any  # the class with the highest log odds

    def to_json(self) -> dict[str, Any]:
        value, rows, shares, log_odds, favours = self
        return {"value": value, "rows": rows, "shares": shares, "log_odds": log_odds, "favours": favours}


@dataclass
class ClassSummary:
    label: Any
    rows: float
    prior: float
    words: list[TopFeature] = field(default_factory=list)  # by descending strength
    values: list[TopFeature] = field(default_factory=list)

    def group_by_column(self) -> dict[str, list[str]]:
        """The words and the top 5 values, formatted. Columns are ordered by their strongest feature."""
        groups: dict[str, list[str]] = {}
        for feature in sorted(self.words + self.values[:5], key=lambda feature: -feature.strength):
            groups.setdefault(feature.column, []).append(format_value(feature.value))
        return groups


@dataclass
class ColumnSummary:
    name: str
    kind: str
    importance: float  # a fraction of the total
    note: str = ""  # why the column is ignored, or how its levels were estimated
    term_count: int | None = None  # for text and count matrices
    levels: list[Level] = field(default_factory=list)
    left_out: int = 0  # less frequent values that are not in `levels`


@dataclass(repr=False)
class Inspection:
    method: str
    target: str | None
    rows: float
    estimate: Estimate | None
    classes: list[ClassSummary]  # in the model's order
    columns: list[ColumnSummary]  # by descending importance, ignored columns last

    def to_json(self) -> dict[str, Any]:
        classes, columns, estimate = self.classes, self.columns, self.estimate
        return convert_to_json(
            {
                "rows": normalize_count(self.rows),
                "classes": {summary.label: normalize_count(summary.rows) for summary in classes},
                "columns": {column.name: column.kind for column in columns},
                "estimate": estimate and estimate.to_json() | {"rows": estimate.rows},
                "method": self.method,
                "target": self.target,
                "priors": {summary.label: summary.prior for summary in classes},
                "importance": {column.name: column.importance for column in columns if column.kind != "ignore"},
                "words": {summary.label: [word.to_json() for word in summary.words] for summary in classes},
                "values": {summary.label: [value.to_json() for value in summary.values] for summary in classes},
                "levels": {c.name: [level.to_json() for level in c.levels] for c in columns if c.levels},
                "notes": {column.name: column.note for column in columns if column.note},
            }
        )

    def __repr__(self) -> str:
        importances = ", ".join(f"{column.name} {column.importance:.0%}" for column in self.columns[:5])
        return f"<Inspection: {self.rows:,.10g} rows, {len(self.classes):,} classes; evidence from {importances}>"

    def _repr_html_(self) -> str:
        return render_inspection(self)


def summarize_model(model: Model) -> dict[str, Any]:
    """The JSON summary that the commands and the service report."""
    estimate, counts = model.estimate, model.class_counts.tolist()
    return {
        "rows": normalize_count(model.total_weight),
        "classes": {str(label): normalize_count(count) for label, count in zip(model.classes, counts, strict=True)},
        "columns": dict(model.schema.kinds),
        "ignored": dict(model.schema.ignore_reasons),
        "target": model.schema.target,
        "method": model.options.method,
        "estimate": estimate and estimate.to_json(),
        "grouping": model.grouping,
        "baseline": max(counts) / model.total_weight,
        "multilabel": model.schema.is_multilabel,
        "giveaways": list(model.leaky_columns),
    }


def inspect_model(model: Model, top: int = 10) -> Inspection:
    check_top(top)
    schema, importances, column_scorers = model.schema, compute_importances(model), map_column_scorers(model)
    priors = model.compute_class_priors().tolist()
    classes = list(map(ClassSummary, model.classes, model.class_counts.tolist(), priors, strict=True))
    columns = [
        ColumnSummary(name, kind, importances.get(name, 0.0), schema.ignore_reasons.get(name, ""))
        for name, kind in schema.kinds.items()
    ]
    columns.sort(key=lambda column: (column.name not in importances, -column.importance))
    entry_count = 0
    for column in columns:
        for name, scorer in column_scorers.get(column.name, {}).items():
            if isinstance(scorer, TermCountProvider) and (term_counts := scorer.get_term_counts()):
                column.term_count = term_counts.term_count
                for summary, words in zip(classes, list_top_terms(term_counts, len(classes), top), strict=True):
                    summary.words += [word._replace(value=resolve_term(schema, word.value)) for word in words]
            elif entry_count < _MAX_ENTRY_COUNT:
                value_counts = summarize_column(schema, scorer, name, MAX_LEVELS)
                _add_levels(value_counts, column, classes)
                entry_count += value_counts.counts.size
    for summary in classes:
        for features in (summary.words, summary.values):
            features[:] = sorted(features, key=lambda feature: -feature.strength)[:top]
    return Inspection(model.options.method, schema.target, model.total_weight, model.estimate, classes, columns)


def _add_levels(value_counts: ValueCounts, column: ColumnSummary, classes: list[ClassSummary]) -> None:
    """Add the levels to `column`, and each class's top values among them to `classes`."""
    values, counts, totals, omitted_count, note, class_values = value_counts
    value_totals = counts.sum(1, keepdims=True)
    log_ratios = compute_log_ratios(counts, value_totals, totals, totals.sum())
    column.left_out += omitted_count
    column.note = note
    posteriors = counts / np.where(value_totals > 0, value_totals, 1)
    for value, total, shares, log_odds in zip(values, value_totals[:, 0].tolist(), posteriors, log_ratios, strict=True):
        column.levels.append(Level(value, total, shares.tolist(), log_odds.tolist(), classes[log_odds.argmax()].label))
    strengths = compute_strengths(counts, log_ratios)
    # An estimated range may contain no training row, so the class's distribution is described instead, once.
    ranking = np.argsort(-strengths, axis=0, kind="stable")[: 1 if class_values else _MAX_TOP_VALUES_PER_COLUMN]
    for value_indices in ranking.tolist():
        for class_index, index in enumerate(value_indices):
            if (strength := strengths.item(index, class_index)) > MIN_STRENGTH:
                value = class_values[class_index] if class_values else values[index]
                feature = TopFeature(column.name, value, log_ratios.item(index, class_index), strength)
                classes[class_index].values.append(feature)
