"""Each row's strongest reasons for a class, against the most probable other class, as columns of text."""

from collections.abc import Iterator
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pusu.data.arrow import create_number_array, create_string_array
from pusu.data.batch import DictionaryColumn, FeatureBatch
from pusu.data.schema import Schema
from pusu.features.base import Scorer
from pusu.features.reasons import ClassPairs, ReasonColumn, ReasonProvider
from pusu.features.summaries import Contribution, resolve_cell
from pusu.formatting import format_value
from pusu.io.writers.cells import create_scalar, format_column, join_cells
from pusu.model.model import Model

_MIN_LOG_ODDS = 1e-9


def select_other_classes(scores: np.ndarray, class_indices: np.ndarray) -> np.ndarray:
    """Each row's highest-scoring class apart from its own in `class_indices`, unless there is only one class."""
    scores = np.maximum(scores, -np.finfo(float).max)
    scores[np.arange(len(scores)), class_indices] = -np.inf
    return scores.argmax(1)


def format_reasons(model: Model, batch: FeatureBatch, pairs: ClassPairs, count: int) -> list[pa.Array]:
    """`count` columns, strongest first. A row with fewer values in favour of its class has nulls."""
    candidates = list(_iterate_candidates(model, batch, pairs, count)) if batch.size else []
    # The last candidate is no reason. It is selected once the others are used or are not positive.
    log_odds = np.array(
        [*(candidate.log_odds for candidate in candidates), np.full(batch.size, _MIN_LOG_ODDS)]
    ).T.copy()
    _merge_missing_date_parts(model.schema, batch, candidates, log_odds)
    choices, rows = np.empty((count, batch.size), np.min_scalar_type(len(candidates))), np.arange(batch.size)
    for choice in choices:
        choice[:] = log_odds.argmax(1)
        log_odds[rows, choice] = np.where(choice < len(candidates), 0, _MIN_LOG_ODDS)
    order = np.argsort(choices.ravel(), kind="stable")
    *groups, unused = np.split(order, np.bincount(choices.ravel(), minlength=len(candidates) + 1).cumsum()[:-1])
    texts = [
        _format_candidate(model.schema, batch, candidate, group % batch.size)
        for candidate, group in zip(candidates, groups, strict=True)
        if len(group)
    ]
    positions = np.empty(len(order), np.int64)
    positions[order] = np.arange(len(order))
    cells = pa.concat_arrays([*texts, pa.nulls(len(unused), pa.string())]).take(create_number_array(positions))
    return [cells.slice(rank * batch.size, batch.size) for rank in range(count)]


def _merge_missing_date_parts(
    schema: Schema, batch: FeatureBatch, candidates: list[ReasonColumn], log_odds: np.ndarray
) -> None:
    """A missing date is one reason, so the log odds (rows × candidates) of its parts are moved to the first part."""
    first_parts: dict[str, tuple[int, np.ndarray]] = {}
    for index, candidate in sorted(enumerate(candidates), key=lambda pair: len(pair[1].columns)):
        sources = {schema.get_source_column(name) for name in candidate.columns}
        if len(sources) != 1 or (source := sources.pop()) in candidate.columns:
            continue
        is_missing = np.all([batch.categories[name].codes < 0 for name in candidate.columns], axis=0)
        first_index, is_first_missing = first_parts.setdefault(source, (index, is_missing))
        if index != first_index:
            rows = is_missing & is_first_missing
            log_odds[rows, first_index] += log_odds[rows, index]
            log_odds[rows, index] = 0


def _iterate_candidates(model: Model, batch: FeatureBatch, pairs: ClassPairs, count: int) -> Iterator[ReasonColumn]:
    zero_probes = dict(model.scorer.zero_probes)
    for feature, scorer in zip(model.features, model.scorer.scorers, strict=True):
        names, probe = feature.column_names, zero_probes.get(scorer)
        if probe is None and isinstance(scorer, ReasonProvider):
            yield from scorer.iterate_reasons(batch, pairs, count)
        elif model.schema.is_multilabel and not names:  # the evidence of the other labels is not in the row
            continue
        elif probe is None and len(names) == 1 and (names[0] in batch.categories or names[0] in batch.arrays):
            scorer.add_scores(batch, scores := np.zeros((batch.size, len(model.classes))))
            own_scores = scores[np.arange(batch.size), pairs.class_indices]
            yield ReasonColumn(names, own_scores if model.schema.is_multilabel else pairs.compute_log_odds(scores))
        else:
            yield from _explain_rows(model.schema, scorer, probe, batch, pairs, count)


def _explain_rows(
    schema: Schema, scorer: Scorer, probe: Scorer | None, batch: FeatureBatch, pairs: ClassPairs, count: int
) -> Iterator[ReasonColumn]:
    log_odds, texts = np.zeros((count, batch.size)), [[""] * batch.size for _ in range(count)]
    for index, pair in enumerate(np.transpose(pairs).tolist()):
        row = batch.take(slice(index, index + 1))
        contributions = scorer.explain_row(row, *pair)
        if probe is not None:
            contributions = list(
                map(Contribution.mark_zero_factor, contributions, probe.explain_row(row, *pair), strict=True)
            )
        present = (item for item in contributions if item.log_odds and item.kind != "absent")
        for rank, item in enumerate(sorted(present, key=lambda item: -(item.log_odds or 0))[:count]):
            log_odds[rank, index], texts[rank][index] = item.log_odds, _format_contribution(schema, item)
    for rank in range(count):
        yield ReasonColumn((), log_odds[rank], DictionaryColumn(np.arange(batch.size), texts[rank]))


def _format_contribution(schema: Schema, item: Contribution) -> str:
    if item.spans:
        return f"{item.columns[0]}: {item.value}"
    if item.kind == "count":
        return schema.matrix_columns[item.value] if schema.matrix_columns else f"feature {item.value}"
    values = item.value if len(item.columns) > 1 else [item.value]
    return ", ".join(_format_cell(schema, *cell) for cell in zip(item.columns, values, strict=True))


def _format_cell(schema: Schema, name: str, value: object) -> str:
    name, value = resolve_cell(schema, name, value)
    return f"{name} = {format_value(value)}"


def _format_candidate(schema: Schema, batch: FeatureBatch, candidate: ReasonColumn, rows: np.ndarray) -> pa.Array:
    if candidate.texts is not None:
        codes, texts = candidate.texts.take(rows)
        return create_string_array(texts).take(create_number_array(codes))
    columns = (_format_cells(schema, batch, name, rows) for name in candidate.columns)
    return reduce(lambda left, right: join_cells(left, right, separator=", "), columns)


def _format_cells(schema: Schema, batch: FeatureBatch, name: str, rows: np.ndarray) -> pa.Array:
    if name in batch.categories:
        codes, values = batch.categories[name].take(rows)
        texts = create_string_array([_format_cell(schema, name, value) for value in (None, *values)])
        return texts.take(create_number_array(codes + 1))
    if name in batch.arrays:
        numbers = batch.arrays[name][rows]
    else:
        assert batch.numbers is not None
        numbers = batch.numbers[rows, schema.number_columns.index(name)]
    if numbers.ndim > 1:
        return pa.repeat(create_scalar(name), len(rows))
    cells = pc.fill_null(
        format_column(create_number_array(numbers, ~np.isnan(numbers))), create_scalar(format_value(None))
    )
    return join_cells(f"{name} = ", cells)
