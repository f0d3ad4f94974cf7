"""Adding and subtracting the counts of models."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from pusu.counts.sparse_counts import ROUNDING_TOLERANCE
from pusu.errors import DataError, ModelError
from pusu.features.base import create_underflow_error, split_class_map
from pusu.messages import Message, Parameter
from pusu.model.estimate import pool_estimates
from pusu.model.label_calibration import LabelCalibration
from pusu.model.model import Model
from pusu.model.multilabel import MultiLabelModel
from pusu.model.records import merge_records
from pusu.model.similarity_sketch import SimilaritySketch
from pusu.model.stacking import StackingModel
from pusu.model.target import ClassTarget
from pusu.model.term_limit import enforce_term_limit

MIN_CLASS_COVERAGE = 0.8
"""An estimate is dropped unless it was made on more than this fraction of the classes."""

_MIN_SHARE_RATIO = 0.05  # of a class that a model lacks, to its share in the merged model
_DIVERGENCE_PENALTY = 5.0  # a model's loss counts exp(−this × its Kullback-Leibler divergence), relative to the best
_OFFSET_PER_LOG_GROWTH = 0.45  # one fit's is from 0 to 0.7 on public text sets


def require_uncompacted(model: Model, action: str) -> None:
    if model.compacted:
        raise ModelError(
            t"cannot {Message(action)} a compacted model: it no longer has all its counts.\n"
            t"Use the full model, and compact the result."
        )


def match_features(model: Model, other: Model) -> list[int]:
    """For each feature of `model`, the index of the corresponding feature of `other`."""
    keys = [(feature.key, frozenset(feature.column_names)) for feature in other.features]
    index_by_key = {key: index for index, key in enumerate(keys)}
    indices = [index_by_key.get((feature.key, frozenset(feature.column_names))) for feature in model.features]
    if None in indices or len(indices) != len(keys):
        raise ModelError(
            t"cannot merge these models: they have different features.\n"
            t"Train them under one plan, with {Parameter('like')}."
        )
    matches = [index for index in indices if index is not None]
    for feature, index in zip(model.features, matches, strict=True):
        feature.check_compatible(other.features[index])
    return matches


def add_model(model: Model, other: Model, sign: float = 1.0, class_map: np.ndarray | None = None) -> np.ndarray:
    """Add `sign` × the counts of `other` in place. Returns the index here of each of its classes, or −1.

    That is `class_map` if it is given. Otherwise classes are matched by label.
    """
    if class_map is None:
        class_map = np.array(model.target.get_class_indices(other.classes), np.int32)
    class_count = len(model.classes)
    old_counts, is_known = model.class_counts, class_map >= 0
    new_counts = old_counts + sign * np.bincount(class_map[is_known], other.class_counts[is_known], class_count)
    is_negative = (new_counts < -ROUNDING_TOLERANCE * old_counts)[class_map]
    if sign < 0 and (underflows := np.where(is_known, is_negative, other.class_counts > 0)).any():
        raise create_underflow_error(Message(t'the class "{other.classes[np.argmax(underflows)]}"'))
    feature_indices = match_features(model, other)
    for partial_map in split_class_map(class_map) if model.target.is_exclusive else [class_map]:
        for feature, index in zip(model.features, feature_indices, strict=True):
            feature.add_counts(other.features[index], partial_map, class_count, sign)
    if model.fingerprints and other.fingerprints:
        model.fingerprints.add_fingerprints(other.fingerprints, class_map, sign)
    elif sign > 0:  # incomplete fingerprints would refuse to forget rows that were learned
        model.fingerprints = None
    model.class_counts = np.where(new_counts > ROUNDING_TOLERANCE * old_counts, new_counts, 0)
    model.invalidate_cache()
    return class_map


def copy_with_classes(model: Model, target: ClassTarget) -> Model:
    """A copy over the classes of `target`, without the values whose counts are zero."""
    copy, class_count = model.create_empty(target), len(target.classes)
    index_by_label = {label: index for index, label in enumerate(target.classes)}
    class_map = np.array([index_by_label.get(label, -1) for label in model.classes], np.int32)
    for feature, source in zip(copy.features, model.features, strict=True):
        feature.add_counts(source, class_map, class_count)
    copy.class_counts[class_map[class_map >= 0]] = model.class_counts[class_map >= 0]
    if copy.fingerprints and model.fingerprints:
        copy.fingerprints.add_fingerprints(model.fingerprints, class_map)
    stacking = model.stacking and model.stacking.map_classes(class_map, class_count)
    return replace(
        model,
        fingerprints=copy.fingerprints,
        records=model.records and model.records.map_classes(class_map),
        target=target,
        class_counts=copy.class_counts,
        features=copy.features,
        stacking=stacking,
    )


def extend_classes(model: Model, labels: Iterable[Any]) -> ClassTarget:
    """The model's target with any new `labels`. Raises if the class prior does not cover them."""
    target = model.target.extend_classes(labels)
    model.options.compute_class_priors(target.classes, np.ones(len(target.classes)))
    return target


def subtract_model(model: Model, other: Model) -> Model:
    """A copy of `model` without the counts of `other`."""
    remainder = replace(model, features=deepcopy(model.features))  # an underflow may leave features partly updated
    remainder.fingerprints = model.fingerprints and model.fingerprints.copy()
    add_model(remainder, other, -1.0)
    if model.sketch and other.fingerprints:
        remainder.sketch = model.sketch.remove_rows(other.fingerprints)
    classes = [label for label, count in zip(remainder.classes, remainder.class_counts, strict=True) if count > 0]
    if not classes:
        raise ModelError("cannot forget every row: no model would be left.\nDelete the model instead.")
    if len(classes) < len(remainder.classes) and remainder.target.is_exclusive:
        _check_empty_classes(remainder)
    remainder = copy_with_classes(remainder, type(remainder.target)(classes))
    remainder.compute_class_priors()
    return remainder


def _check_empty_classes(model: Model) -> None:
    """A class with no rows must have no feature counts: only then does subtracting them from zero succeed."""
    class_map = np.where(model.class_counts > 0, -1, np.arange(len(model.classes))).astype(np.int32)
    for feature in model.features:
        try:
            feature.create_empty().add_counts(feature, class_map, len(class_map), -1.0)
        except DataError:
            raise DataError(
                "cannot forget these rows: they would be the last of their class, but it holds words or values that "
                "they lack.\nGive the rows exactly as they were learned. Nothing was changed."
            ) from None


def _find_conflict(first: Model, second: Model) -> str | None:
    first_parameters, second_parameters = (
        options.get_parameters() | {"method": "auto" if options.is_stacked else options.event_model}
        for options in (first.options, second.options)
    )
    for name, value in first_parameters.items():
        if value != second_parameters[name]:
            return Message(t"{name} is {value} in one and {second_parameters[name]} in the other")
    return first.schema.find_conflict(second.schema)


def _merge_stackings(merged: Model, stackings: list[StackingModel], class_counts: np.ndarray) -> StackingModel:
    """Each of `stackings` was fitted under one row of `class_counts`, and is first adapted to the mix of `merged`.

    A class with more rows has seen more terms, so it scores higher on every text, and one fit lowers its offset. And
    the more a model's mix differs, the less its rows say about the merged model.
    """
    shares, total_weights = merged.class_counts / merged.total_weight, class_counts.sum(1)
    ratios = class_counts / total_weights[:, None] / (shares + 1e-300)
    growth = -np.log(_MIN_SHARE_RATIO + (1 - _MIN_SHARE_RATIO) * ratios)
    if stackings[0].has_offsets and any(feature.reads_terms for feature in merged.features):
        changes = -_OFFSET_PER_LOG_GROWTH * (growth - growth.mean(1, keepdims=True))
        stackings = [stacking.shift_offsets(change) for stacking, change in zip(stackings, changes, strict=True)]
    divergences = growth @ shares
    factors = np.exp(_DIVERGENCE_PENALTY * (divergences.min() - divergences))
    stackings = [stacking.scale_loss(factor) for stacking, factor in zip(stackings, factors, strict=True)]
    return StackingModel.merge_models(stackings, total_weights * factors, merged.get_weight_priors(), merged.link)


def _merge_sketches(models: Sequence[Model]) -> SimilaritySketch | None:
    sketch, weight = None, 0.0
    for model in sorted(models, key=lambda model: -model.total_weight):
        if model.sketch:
            sketch = sketch.add_sketch(model.sketch, weight, model.total_weight) if sketch else model.sketch
            weight += model.total_weight
    return sketch and SimilaritySketch.from_keys(sketch.row_hashes, sketch.keys, sketch.cell_widths)


def merge_models(models: Sequence[Model]) -> Model:
    first = merged = models[0]
    for model in models:
        require_uncompacted(model, "merge")
        if conflict := _find_conflict(first, model):
            raise ModelError(t"cannot merge these models: {conflict}.\nTrain them alike, with {Parameter('like')}.")
        merged = first.create_empty(extend_classes(merged, model.classes))
    if len({model.schema.weight_scale for model in models}) > 1:
        given_weight = sum(model.total_weight / model.schema.weight_scale for model in models)
        merged.schema = replace(first.schema, weight_scale=sum(model.total_weight for model in models) / given_weight)
    stackings, class_counts, records = [], [], []
    for model in models:
        class_map = add_model(merged, model, merged.schema.weight_scale / model.schema.weight_scale)
        if model.records:  # each model counts in proportion to its rows, not to its records
            records.append((model.records.map_classes(class_map), model.total_weight / model.records.weights.sum()))
        merged.label_noise = merged.label_noise.add_noise(model.label_noise)
        if model.stacking is not None:
            view_indices = model.split_by_feature(np.arange(len(model.stacking.weights)))
            view_order = np.concatenate([view_indices[index] for index in match_features(merged, model)])
            stackings.append(model.stacking.map_classes(class_map, len(merged.classes), view_order))
            class_counts.append(np.bincount(class_map, model.class_counts, len(merged.classes)))
    enforce_term_limit(merged)
    if stackings:
        merged.stacking = _merge_stackings(merged, stackings, np.array(class_counts))
    if isinstance(merged, MultiLabelModel):
        # A model whose columns are in another order has its weights in that order, and contributes only its counts.
        order = list(range(len(merged.features)))
        fitted = [
            each for each in models if isinstance(each, MultiLabelModel) and match_features(merged, each) == order
        ]
        calibrations = [each.calibration for each in fitted if each.calibration]
        merged.calibration = LabelCalibration.merge_all(calibrations, [each.total_weight for each in fitted])
    min_class_count = MIN_CLASS_COVERAGE * len(merged.classes) * merged.target.is_exclusive
    merged.estimate = pool_estimates(
        [(model.estimate, 1.0) for model in models if len(model.classes) > min_class_count]
    )
    merged.records = merge_records(records)
    merged.sketch = _merge_sketches(models) if merged.fingerprints else None
    merged.leaky_columns = [name for name in first.leaky_columns if all(name in m.leaky_columns for m in models)]
    merged.grouping = next((model.grouping for model in models if model.grouping), None)
    return merged
