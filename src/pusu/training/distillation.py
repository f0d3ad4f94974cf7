"""Refits the class offsets after classes were merged, when no training row is available.

The original model's probabilities, summed over each merged class, are as accurate as a retrained model's. They are the
targets, on rows generated from the counts.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pusu.data.batch import FeatureBatch, StringColumn
from pusu.features.base import RowGenerator
from pusu.features.summaries import TermCountProvider, TermCounts
from pusu.model.model import Model
from pusu.model.relabeling import relabel_counts

_MAX_ROWS, _MAX_VIEW_VALUES = 4000, 2**24
_MAX_TEXT_TERMS = 300
_MAX_MIXING_FRACTION = 0.7
_OFFSET_PRECISION, _STEP_COUNT = 1.0, 100


def relabel_model(model: Model, mapping: Mapping[Any, Any]) -> Model:
    """A copy in which each class in `mapping` has its new label. All are renamed at once, so two can be swapped."""
    relabelled, class_map = relabel_counts(model, mapping)
    if relabelled.stacking is None or not 1 < len(relabelled.classes) < len(model.classes) or model.schema.matrix_width:
        return relabelled
    batch, class_indices = _generate_rows(model)
    probabilities = model.link.compute_probabilities(_score_left_out(model, batch, class_indices))
    expected = np.bincount(class_map, probabilities.sum(0))
    scores, shifts = _score_left_out(relabelled, batch, class_map[class_indices]), np.zeros(len(expected))
    for _ in range(_STEP_COUNT):  # damped diagonal Newton steps on the cross-entropy
        probabilities = model.link.compute_probabilities(scores + shifts)
        gradient = probabilities.sum(0) - expected + _OFFSET_PRECISION * shifts
        shifts -= np.clip(gradient / (2 * (probabilities * (1 - probabilities)).sum(0) + _OFFSET_PRECISION), -1, 1)
    return replace(relabelled, stacking=replace(relabelled.stacking, offsets=relabelled.stacking.offsets + shifts))


def _score_left_out(model: Model, batch: FeatureBatch, class_indices: np.ndarray) -> np.ndarray:
    """Rows × classes. Each row is excluded from the counts, so that a term seen once is unknown, as in new rows."""
    excluded_weights = np.minimum(model.class_counts[class_indices], 1)
    scores = np.tile(model.scorer.base_scores, (batch.size, 1))
    for feature, weights in zip(model.features, model.get_view_weights(), strict=True):
        scores += np.tensordot(
            weights, feature.compute_views(batch, class_indices, excluded_weights, model.class_counts), 1
        )
    return scores


def _generate_rows(model: Model) -> tuple[FeatureBatch, np.ndarray]:
    """Columns that no feature can generate are missing."""
    class_counts, random = model.class_counts, np.random.default_rng(0)
    view_count = sum(feature.view_count for feature in model.features)
    row_count = int(np.clip(_MAX_VIEW_VALUES // (view_count * len(class_counts)), 100, _MAX_ROWS))
    generator = next((feature for feature in model.features if isinstance(feature, RowGenerator)), None)
    if generator:
        generated, class_indices = generator.generate_rows(class_counts, row_count)
    else:
        class_indices = random.choice(len(class_counts), row_count, p=class_counts / class_counts.sum()).astype(
            np.int32
        )
    batch = model.schema.encode_row(dict.fromkeys(model.schema.input_columns)).take(np.zeros(len(class_indices), int))
    if generator:
        batch.numbers, batch.categories = generated.numbers, generated.categories
    for scorer in model.scorer.scorers:
        if isinstance(scorer, TermCountProvider) and (terms := scorer.get_term_counts()) and len(terms.ids):
            batch.texts[terms.column] = _generate_texts(terms, class_indices, class_counts, random)
    return batch, class_indices


def _generate_texts(
    terms: TermCounts, class_indices: np.ndarray, class_counts: np.ndarray, random: np.random.Generator
) -> StringColumn:
    """Each row gets its class's mean number of terms, drawn independently in proportion to their counts.

    Some come from a second class: independent terms of one class would put no row near a decision boundary.
    """
    order = np.argsort(terms.class_indices, kind="stable")
    counts = np.maximum(terms.counts - 1, 1e-3)  # a term seen once says nothing about new rows
    ids, cumulative = terms.ids[order], counts[order].cumsum()
    totals = np.bincount(terms.class_indices, counts, len(class_counts))
    lengths = random.poisson(np.minimum(totals / class_counts, _MAX_TEXT_TERMS)[class_indices])
    term_classes = class_indices.repeat(lengths)
    other_classes = random.permutation(class_indices).repeat(lengths)
    mixing_fractions = random.uniform(0, _MAX_MIXING_FRACTION, len(lengths)).repeat(lengths)
    term_classes = np.where(random.random(len(term_classes)) < mixing_fractions, other_classes, term_classes)
    positions = totals.cumsum()[term_classes] - totals[term_classes] * random.random(len(term_classes))
    term_ids, inverse = np.unique(ids[cumulative.searchsorted(positions).clip(max=len(ids) - 1)], return_inverse=True)
    words = np.array([terms.format_term(term_id) for term_id in term_ids.tolist()], object)[inverse]
    return StringColumn.from_texts([" ".join(row) for row in np.split(words, lengths.cumsum()[:-1])])
