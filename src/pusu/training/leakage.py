"""Columns that reveal the label. Usually they were filled in after it, and new rows will not have them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pusu.data.batch import MAX_UNPACKED_VALUES, FeatureBatch
from pusu.data.parsers.category import normalize_category
from pusu.data.parsers.number import MISSING_NUMBERS
from pusu.data.schema import Schema
from pusu.formatting import quote_value
from pusu.model.model import Model
from pusu.training.deduplication import LeaveOneOutSample

_MAX_ROWS, _SCREENED_ROWS = 2_000, 200
_MIN_BASELINE_ERRORS = 10  # of the majority-class baseline, for a perfect column to be significant
_MAX_RELATIVE_ERROR = 0.02


class _FillRule(NamedTuple):
    """A column is filled only for some classes if all of these hold."""

    min_rate: float  # in those classes
    max_relative_rate: float  # of the other classes, to those
    min_purity: float  # the fraction of the filled rows that are in those classes


# The second rule allows for exceptions, such as customers who cancelled and came back.
_MISSING_RULES = _FillRule(0.1, 0.02, 0.9), _FillRule(0.6, 0.1, 0.6)
_SENTINEL_RULES = (_FillRule(0.75, 0.01, 0.9),)  # a sentinel may be an observed value, so it takes more evidence
_MAX_FALSE_POSITIVE_RATE = 1e-4  # for all columns together
_MAX_LISTED_CLASSES = 3
_MIN_SENTINEL_COLUMNS, _MIN_AMOUNT_VALUES = 4, 10
_SENTINELS = {"none", "nil", "无", "unknown", "未知", "not applicable", "不适用"}  # those are often observed values
_PLACEHOLDERS = MISSING_NUMBERS - _SENTINELS
_MAX_SINGLETON_VALUES = 20  # with more values, one distinct row does not support its value, whatever its weight


def find_one_class_columns(schema: Schema, batch: FeatureBatch) -> list[tuple[str, str]]:
    """The columns that are filled only for one class or a few, such as a cancellation reason, each with a description.

    There are none if half of all columns are like that: a missing cell then encodes "absent", as in a sparse table.
    """
    assert batch.labels is not None
    first_codes: dict[str, int] = {}  # files may spell one label differently
    labels = enumerate(batch.labels.values)
    class_indices = batch.labels.recode(
        [first_codes.setdefault(normalize_category(label), code) for code, label in labels]
    )
    class_sizes, columns = np.bincount(class_indices), dict[str, str]()
    min_log_ratio = np.log(len(schema.used_columns) * len(class_sizes) / _MAX_FALSE_POSITIVE_RATE)
    for masks, rules, allows_several in (
        (_iterate_filled_masks(schema, batch), _MISSING_RULES, True),
        (_iterate_sentinel_masks(schema, batch), _SENTINEL_RULES, False),
    ):
        for key, is_filled in masks:
            if not 0 < np.count_nonzero(is_filled) < batch.size:
                continue
            filled_counts = np.bincount(class_indices[is_filled], minlength=len(class_sizes))
            if classes := _select_filled_classes(filled_counts, class_sizes, rules, min_log_ratio, allows_several):
                names = ", ".join(quote_value(batch.labels.values[index]) for index in classes[:_MAX_LISTED_CLASSES])
                names += ", …" * (len(classes) > _MAX_LISTED_CLASSES)
                columns.setdefault(schema.get_source_column(key), f"filled only for {names}")
    is_sparse_table = len(columns) == len(schema.used_columns) or len(columns) > max(3, len(schema.used_columns) / 2)
    return [] if is_sparse_table else list(columns.items())


def _select_filled_classes(
    filled_counts: np.ndarray,
    class_sizes: np.ndarray,
    rules: Sequence[_FillRule],
    min_log_ratio: float,
    allows_several: bool,
) -> list[int]:
    """The class that meets a rule; or else all but a majority class, which is the usual outcome; or none."""
    totals, candidates = np.array([filled_counts.sum(), class_sizes.sum()]), [filled_counts.argmax(keepdims=True)]
    if allows_several and 2 * class_sizes.max() > class_sizes.sum():
        candidates.append(np.flatnonzero((class_sizes < class_sizes.max()) & (filled_counts > 0)))
    for classes in candidates:
        own = np.array([filled_counts[classes].sum(), class_sizes[classes].sum()])
        filled, sizes = np.column_stack([own, totals - own])
        own_rate, other_rate = filled / np.maximum(sizes, 1)
        meets_rule = any(
            own_rate >= max(rule.min_rate, other_rate / rule.max_relative_rate)
            and filled[0] >= rule.min_purity * filled.sum()
            for rule in rules
        )
        if meets_rule and _compute_log_likelihood_ratio(np.array([filled, sizes - filled])) > min_log_ratio:
            return classes.tolist()
    return []


def _iterate_sentinel_masks(schema: Schema, batch: FeatureBatch) -> Iterator[tuple[str, np.ndarray]]:
    """The rows without a value that stands for a missing one: "none", an amount of 0, or a date's usual month."""
    if len(schema.used_columns) < _MIN_SENTINEL_COLUMNS and not batch.texts:
        return
    for name, (codes, values) in batch.categories.items():
        if schema.get_source_column(name) != name and len(values) > 2:
            yield name, (codes >= 0) & (codes != np.bincount(codes + 1)[1:].argmax())
        elif 2 < len(values) <= MAX_UNPACKED_VALUES and not _SENTINELS.isdisjoint(
            words := list(map(str.lower, values))
        ):
            is_value = [word not in _SENTINELS and word not in _PLACEHOLDERS for word in words]
            if sum(is_value) > 1:
                yield name, np.array([*is_value, False])[codes]
    if batch.numbers is not None and not schema.number_columns[0].isdigit():  # an array's columns are not amounts
        zero_rates = (batch.numbers[:: batch.size // 256 + 1] == 0).mean(axis=0)
        for index in np.flatnonzero(zero_rates > 0.2).tolist():
            is_filled = (amounts := batch.numbers[:, index]) > 0
            if not (amounts < 0).any() and len(set(amounts[is_filled][:100].tolist())) >= _MIN_AMOUNT_VALUES:
                yield schema.number_columns[index], is_filled


def _iterate_filled_masks(schema: Schema, batch: FeatureBatch) -> Iterator[tuple[str, np.ndarray]]:
    for name, texts in batch.texts.items():
        is_filled, sizes = np.ones(batch.size, bool), np.diff(texts.offsets)
        short_rows = np.flatnonzero(sizes <= max(map(len, _PLACEHOLDERS)))
        if len(short_rows) >= batch.size / 1000:
            is_filled[short_rows] = [
                text.strip().lower() not in _PLACEHOLDERS for text in texts.take(short_rows).list_texts()
            ]
        yield name, is_filled
    for name, (codes, values) in batch.categories.items():
        yield name, np.array([*(value.lower() not in _PLACEHOLDERS for value in values), False])[codes]
    if batch.numbers is not None:
        is_missing = np.isnan(batch.numbers)
        yield from (
            (schema.number_columns[index], ~is_missing[:, index]) for index in np.flatnonzero(is_missing.any(0))
        )
    for name, array in batch.arrays.items():
        yield name, ~np.isnan(array.reshape(batch.size, -1)[:, 0])


def _compute_log_likelihood_ratio(counts: np.ndarray) -> float:
    """Half the G statistic of a contingency table. exp(−ratio) bounds the p-value of independence."""
    expected, is_nonzero = np.outer(counts.sum(1), counts.sum(0)) / counts.sum(), counts > 0
    return float(counts[is_nonzero] @ np.log(counts[is_nonzero] / expected[is_nonzero]))


def detect_leakage(model: Model, rows: LeaveOneOutSample) -> list[str]:
    rows = rows.take_first(min(_MAX_ROWS, max(200, 2_000_000 // len(model.classes))))
    batch, class_indices, weights = rows.batch, rows.class_indices, rows.batch.get_weights()
    baseline_errors = weights.sum() - np.bincount(class_indices, weights).max()
    if baseline_errors < _MIN_BASELINE_ERRORS or len(model.schema.used_columns) < 2:
        return []
    errors = {name: _count_errors(each.codes, class_indices, weights, False) for name, each in batch.categories.items()}
    if batch.numbers is not None:
        for index in _screen_numbers(batch.numbers, class_indices):
            values = np.nan_to_num(batch.numbers[:, index], nan=np.inf)
            errors[model.schema.number_columns[index]] = _count_errors(values, class_indices, weights, True)
        errors = dict.fromkeys(model.schema.number_columns, np.inf) | errors
    for feature, view_weights in zip(model.features, model.get_view_weights(), strict=True):
        if len(feature.column_names) == 1 and (name := feature.column_names[0]) not in errors:
            views = feature.compute_views(batch, class_indices, weights, model.class_counts)
            predicted = model.decision.select_classes(np.tensordot(view_weights, views, 1))
            errors[name] = weights[predicted != class_indices].sum()
    max_errors = _MAX_RELATIVE_ERROR * baseline_errors
    return list(dict.fromkeys(model.schema.get_source_column(name) for name in errors if errors[name] <= max_errors))


def _screen_numbers(numbers: np.ndarray, class_indices: np.ndarray) -> list[int]:
    """The columns in which, among the first rows, adjacent values mostly have one class."""
    numbers, class_indices = numbers[:_SCREENED_ROWS], class_indices[:_SCREENED_ROWS]
    sorted_classes, shares = class_indices[numbers.T.argsort(axis=1)], np.bincount(class_indices) / len(numbers)
    change_counts = np.count_nonzero(sorted_classes[:, 1:] != sorted_classes[:, :-1], axis=1)
    return np.flatnonzero(
        change_counts <= np.count_nonzero(shares) + 0.6 * len(numbers) * (1 - shares @ shares)
    ).tolist()


def _count_errors(values: np.ndarray, class_indices: np.ndarray, weights: np.ndarray, is_ordinal: bool) -> float:
    """The weight of the rows that are not in their value's majority class, or whose value no other row supports."""
    values, class_count = np.unique(values, return_inverse=True)[1], class_indices.max() + 1
    pairs, inverse = np.unique(values * class_count + class_indices, return_inverse=True)
    pair_weights = np.bincount(inverse, weights)
    order = np.lexsort((-pair_weights, pairs // class_count))
    majority = order[np.flatnonzero(np.diff(pairs[order] // class_count, prepend=-1))]
    is_unsupported, majority_classes = np.bincount(inverse)[majority] == 1, pairs[majority] % class_count
    if len(majority) <= _MAX_SINGLETON_VALUES:
        is_unsupported &= pair_weights[majority] <= weights.min()
    if is_ordinal:  # an adjacent value of the same class is support too
        matches_next = majority_classes[1:] == majority_classes[:-1]
        is_unsupported &= ~(np.append(matches_next, False) | np.append(False, matches_next))
    return float(weights.sum() - pair_weights[majority][~is_unsupported].sum())
