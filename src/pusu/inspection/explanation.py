"""A prediction decomposed into the prior and each value's evidence, as log odds that sum to the model's log odds."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pusu.data.batch import TOKEN_SEPARATOR, FeatureBatch
from pusu.data.schema import Schema
from pusu.errors import OptionError
from pusu.features.summaries import Contribution, resolve_cell
from pusu.formatting import convert_to_json, format_value
from pusu.messages import Message, Parameter, join_messages
from pusu.model.model import Model
from pusu.model.policy import require_class_index
from pusu.model.predictions import sort_label_sets
lazy from pusu.inspection.html import render_explanation

type Spans = tuple[tuple[int, int], ...]


class EvidenceItem(NamedTuple):
    """One value's evidence. Positive log odds favour the predicted class, negative ones the runner-up."""

    column: str  # "a × b" for a combination
    value: Any  # a word as written in the text, a category, a number, None if missing, or a tuple for a combination
    log_odds: float  # infinite if alpha is 0 and the runner-up has a zero factor
    kind: str  # "word", "value", "combination", "count", "length", or "absent" for all absent terms under Bernoulli
    spans: Spans = ()  # for a word: text[start:end] is each occurrence

    @property
    def label(self) -> str:
        """A short description for display."""
        if self.kind == "combination":
            return join_messages(
                ", ", map(_format_cell, self.column.split(" × ", len(self.value) - 1), self.value, strict=True)
            )
        if self.kind == "value":
            return _format_cell(self.column, self.value)
        return Message(t"feature {self.value}") if isinstance(self.value, int) else self.value


class UnusedValue(NamedTuple):
    """A value that gave no evidence."""

    column: str
    value: Any
    reason: str  # "unknown word", "unseen category", "blank" or "no effect"
    spans: Spans = ()

    @property
    def label(self) -> str:
        """The word, the cell, or the column's name if the value is missing."""
        return (
            self.column if self.value is None else self.value if self.spans else _format_cell(self.column, self.value)
        )


@dataclass(repr=False)
class Explanation:
    """prior + Σ evidence = log_odds = log P(predicted | row) − log P(runner_up | row)."""

    predicted: Any
    runner_up: Any  # None if there is only one class
    probabilities: dict[Any, float]
    log_odds: float
    prior: float
    evidence: list[EvidenceItem] = field(default_factory=list)  # by descending |log_odds|
    no_evidence: list[UnusedValue] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)  # by column: the strings that spans index

    def segment_text(self, column: str) -> list[tuple[str, float | None]]:
        """A text cell split into segments, each with its log odds, or None if it gave no evidence."""
        text, offset = self.texts[column], 0
        words = [item for item in self.evidence if item.column == column and item.spans]
        segments: list[tuple[str, float | None]] = []
        for start, end, log_odds in sorted((*span, w.log_odds / len(w.spans)) for w in words for span in w.spans):
            if start > offset:
                segments.append((text[offset:start], None))
            if end > offset:  # spans overlap where one character normalizes to several words
                segments.append((text[max(offset, start) : end], log_odds))
                offset = end
        return [*segments, (text[offset:], None)] if offset < len(text) else segments

    def to_json(self) -> dict[str, Any]:
        """Infinite log odds become None."""
        evidence = [
            dict(zip(("column", "value", "log_odds", "kind", "spans", "label"), (*item, item.label), strict=True))
            for item in self.evidence
        ]
        no_evidence = [
            {"column": column, "value": value, "reason": reason, "spans": spans}
            for column, value, reason, spans in self.no_evidence
        ]
        return convert_to_json(
            {
                "predicted": self.predicted,
                "runner_up": self.runner_up,
                "probabilities": self.probabilities,
                "log_odds": self.log_odds,
                "prior": self.prior,
                "evidence": evidence,
                "no_evidence": no_evidence,
                "texts": self.texts,
            }
        )

    def __repr__(self) -> str:
        items = [f"prior {self.prior:+.2f}", *(f"{item.label} {item.log_odds:+.2f}" for item in self.evidence[:5])]
        return (
            f"<Explanation: {self.predicted!r} ({self.probabilities[self.predicted]:.1%}) rather than "
            f"{self.runner_up!r}: {', '.join(items)}{', ...' * (len(self.evidence) > 5)}>"
        )

    def _repr_html_(self) -> str:
        return render_explanation(self)


@dataclass(repr=False)
class MultiLabelExplanation:
    """For several labels a row. Each label is explained against its absence, whose name is "not LABEL"."""

    predicted: list[Any]  # by descending probability
    probabilities: dict[Any, float]
    labels: list[Explanation]  # of each predicted label, or of the most probable one if there is none

    def to_json(self) -> dict[str, Any]:
        document = convert_to_json({"predicted": self.predicted, "probabilities": self.probabilities})
        return document | {"labels": [explanation.to_json() for explanation in self.labels]}

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.labels))

    def _repr_html_(self) -> str:
        return "".join(map(render_explanation, self.labels))


type RowExplanation = Explanation | MultiLabelExplanation


def _format_cell(column: str, value: Any) -> str:
    text = format_value(value)
    return Message(t"{column} = {text}") if isinstance(text, Message) else f"{column} = {text}"


def explain(model: Model, row: Any, label: Any = None) -> RowExplanation:
    """`row` is one text, or one dict of cells."""
    return explain_encoded_row(model, model.schema.encode_row(row), label)


def explain_rows(model: Model, batch: FeatureBatch) -> Iterator[RowExplanation]:
    for index in range(batch.size):
        yield explain_encoded_row(model, batch.take(slice(index, index + 1)))


def explain_encoded_row(model: Model, row: FeatureBatch, label: Any = None) -> RowExplanation:
    """`row` is a batch of size 1. With several labels a row, `label` selects the one to explain."""
    if model.schema.is_multilabel:
        return _explain_labels(model, row, label)
    if label is not None:
        raise OptionError(t"{Parameter('label')} applies to a model with several labels a row.\nLeave it out.")
    return explain_class(model, row)


def _get_texts(schema: Schema, row: FeatureBatch) -> dict[str, str]:
    return {name: row.texts[name].get_text(0).replace(TOKEN_SEPARATOR, " ") for name in schema.text_columns}


def _explain_labels(model: Model, row: FeatureBatch, label: Any) -> MultiLabelExplanation:
    scorer, classes = model.scorer, model.classes
    scores = scorer.compute_scores(row)
    probabilities = scorer.link.compute_probabilities(scores.copy())
    predicted = sort_label_sets(model.decision.select_classes(probabilities), probabilities)[1].tolist()
    explanations = []
    for index in (
        (predicted or [int(scores.argmax())]) if label is None else [require_class_index(model, label, "label")]
    ):
        absence, probability = Message(t"not {classes[index]}"), probabilities.item(index)
        result = Explanation(
            classes[index],
            absence,
            {classes[index]: probability, absence: 1 - probability},
            scores.item(index),
            scorer.base_scores.item(index),
            texts=_get_texts(model.schema, row),
        )
        for feature_scorer in scorer.scorers:
            _add_contributions(result, model.schema, feature_scorer.explain_row(row, index, index))
        result.evidence.sort(key=lambda item: -abs(item.log_odds))
        explanations.append(result)
    all_probabilities = dict(zip(classes, probabilities[0].tolist(), strict=True))
    return MultiLabelExplanation([classes[index] for index in predicted], all_probabilities, explanations)


def explain_class(model: Model, row: FeatureBatch) -> Explanation:
    """For a model with one label a row."""
    scorer, classes = model.scorer, model.classes
    score_matrix = scorer.compute_scores(row)
    scores, predicted = score_matrix[0].tolist(), model.decision.select_classes(score_matrix).item()
    other_scores = [*scores[:predicted], -math.inf, *scores[predicted + 1 :]]
    runner_up = other_scores.index(max(other_scores))
    if runner_up == predicted:
        runner_up = (predicted + 1) % len(classes)
    probabilities = scorer.link.compute_probabilities(score_matrix)
    result = Explanation(
        classes[predicted],
        classes[runner_up] if runner_up != predicted else None,
        dict(zip(classes, probabilities[0].tolist(), strict=True)),
        scores[predicted] - scores[runner_up],
        scorer.base_scores.item(predicted) - scorer.base_scores.item(runner_up),
        texts=_get_texts(model.schema, row),
    )
    # With alpha = 0, zero factors cancel if both classes have equally many, and the log odds are then finite.
    zero_probes = dict(scorer.zero_probes) if result.log_odds == math.inf else {}
    for feature_scorer in scorer.scorers:
        contributions = feature_scorer.explain_row(row, predicted, runner_up)
        if feature_scorer in zero_probes:
            probed = zero_probes[feature_scorer].explain_row(row, predicted, runner_up)
            contributions = list(map(Contribution.mark_zero_factor, contributions, probed, strict=True))
        _add_contributions(result, model.schema, contributions)
    result.evidence.sort(key=lambda item: -abs(item.log_odds))
    return result


def _add_contributions(result: Explanation, schema: Schema, contributions: list[Contribution]) -> None:
    """Add one feature's contributions under the names of the input columns."""
    unused_values, combined_columns = dict[UnusedValue, None](), set[str]()
    item_indices: dict[Any, int] = {
        (item.column, item.spans or item.value): index for index, item in enumerate(result.evidence)
    }
    for columns, value, log_odds, kind, spans in contributions:
        name = columns[0]
        if len(columns) > 1:
            cells = dict.fromkeys(resolve_cell(schema, *cell) for cell in zip(columns, value, strict=True))
            names, value = zip(*cells, strict=True)
            name = " × ".join(names)
            combined_columns.update(names)
            if len(cells) == 1:  # only parts of one missing date
                value, kind = None, "value"
        elif kind == "count":
            value = schema.matrix_columns[value] if schema.matrix_columns else value
        elif not spans:
            name, value = resolve_cell(schema, name, value)
        has_missing_cell = value is None or (kind == "combination" and None in value)
        key = (name, spans or value) if spans or has_missing_cell else None
        if log_odds is None:
            unused_values[UnusedValue(name, value, kind, spans)] = None  # a missing date has several missing parts
        elif key in item_indices:  # another feature reads the same text, or this is another part of a missing date
            index = item_indices[key]
            result.evidence[index] = result.evidence[index]._replace(
                log_odds=result.evidence[index].log_odds + log_odds
            )
        else:
            if has_missing_cell:
                item_indices[key] = len(result.evidence)
            result.evidence.append(EvidenceItem(name, value, log_odds, kind, spans))
    if result.no_evidence:
        used_words = {(item.column, item.spans) for item in result.evidence if item.spans}
        result.no_evidence = [each for each in result.no_evidence if (each.column, each.spans) not in used_words]
    result.no_evidence += [
        unused for unused in unused_values if unused.reason != "no effect" or unused.column not in combined_columns
    ]
