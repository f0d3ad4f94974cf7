"""Renaming and merging a model's classes, by adding their counts."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pusu.data.label_sets import LabelFormat, select_unused_separator
from pusu.data.labels import match_labels, read_label
from pusu.errors import OptionError
from pusu.formatting import format_names, quote_value
from pusu.model.merging import add_model, require_uncompacted
from pusu.model.model import Model
from pusu.model.multilabel import MultiLabelModel
from pusu.model.options import Options
from pusu.model.stacking import StackingModel


def relabel_counts(model: Model, mapping: Mapping[Any, Any]) -> tuple[Model, np.ndarray]:
    """A relabelled copy whose stacking weights are not refitted, and the index in it of each class of `model`."""
    require_uncompacted(model, "relabel")
    labels = _resolve_labels(model, mapping)
    counted = model.create_empty(type(model.target)(set(labels)))
    class_map = np.array(counted.target.get_class_indices(labels), np.int32)
    add_model(counted, model, class_map=class_map)
    relabelled = replace(
        model,
        options=_relabel_options(model, labels),
        target=counted.target,
        class_counts=counted.class_counts,
        features=counted.features,
        fingerprints=counted.fingerprints,
        stacking=model.stacking and _relabel_stacking(model.stacking, class_map, model.class_counts),
        records=model.records and model.records.map_classes(class_map),
        # The estimate counts confusions between merged classes as errors, and cannot be recomputed without the rows.
        estimate=model.estimate if len(counted.classes) == len(labels) else None,
    )
    if isinstance(model, MultiLabelModel):
        relabelled = replace(relabelled, **_relabel_label_sets(model, labels, class_map))
        first, second = model.label_pairs.counts.nonzero()
        # A row's fingerprint is stored under its first label, which depends on the order of the labels.
        if ((class_map[first] < class_map[second]) != (first < second)).any():
            relabelled.fingerprints = relabelled.sketch = None
    return relabelled, class_map


def _relabel_label_sets(model: MultiLabelModel, labels: list[Any], class_map: np.ndarray) -> dict[str, Any]:
    """The fields that only a model of label sets has. Its 0/1 columns would no longer match, so it reads cells."""
    for first, second in zip(*model.label_pairs.counts.nonzero(), strict=True):
        if class_map[first] == class_map[second]:
            raise OptionError(
                t"{format_names([model.classes[first], model.classes[second]])} cannot be merged: some rows have both, "
                t"and would be counted twice.\nChange the labels in the data, and train again."
            )
    assert model.calibration and model.schema.label_format
    weights, separator = model.class_counts + 1, model.schema.label_format.separator
    means = np.bincount(class_map, model.calibration.get_intercepts(model.classes) * weights) / np.bincount(
        class_map, weights
    )
    if not separator or any(separator in str(label) for label in labels):
        separator = select_unused_separator(labels)
    return {
        "calibration": replace(model.calibration, intercepts=dict(zip(labels, means[class_map].tolist(), strict=True))),
        "schema": replace(model.schema, label_format=LabelFormat(separator=separator)),
    }


def _resolve_labels(model: Model, mapping: Mapping[Any, Any]) -> list[Any]:
    """The new label of each class."""
    if not isinstance(mapping, Mapping):
        raise OptionError(t'The new labels are a {type(mapping).__name__}.\nGive a dict, such as {{"old": "new"}}.')
    renamed: dict[int, Any] = {}
    for index, (old, new) in zip(model.target.get_class_indices(list(mapping)), mapping.items(), strict=True):
        if index < 0:
            raise OptionError(t"the model has no class {quote_value(old)}.\nChoose from {format_names(model.classes)}.")
        if isinstance(new, list | tuple | set | dict) or (label := read_label(new)) is None:
            raise OptionError(t"the new label of {quote_value(old)} is {new!r}.\nGive one label that is not empty.")
        if renamed.setdefault(index, label) != label:
            raise OptionError(t"the class {quote_value(old)} has two new labels.\nKeep one.")
    labels = [renamed.get(index, label) for index, label in enumerate(model.classes)]
    # A string such as "1" means the class 1 if there is one: the two could not be told apart in any output.
    non_strings = [label for label in labels if not isinstance(label, str)]
    matches = match_labels(labels, non_strings)
    return [label if match < 0 else non_strings[match] for label, match in zip(labels, matches, strict=True)]


def _relabel_options(model: Model, labels: list[Any]) -> Options:
    """Merged classes get the sum of their priors, and the mean of their class weights by row count."""
    parameters = model.options.get_parameters()
    for name, default in (("prior", 0.0), ("class_weight", 1.0)):
        if isinstance(values := parameters.get(name), Mapping):
            old_values = [*values.values(), default]
            totals, row_counts = defaultdict[Any, float](float), defaultdict[Any, float](float)
            for label, index, count in zip(
                labels, match_labels(model.classes, list(values)), model.class_counts.tolist(), strict=True
            ):
                totals[label] += old_values[index] * (1 if name == "prior" else count)
                row_counts[label] += count
            divisors = dict.fromkeys(totals, sum(totals.values())) if name == "prior" else row_counts
            parameters[name] = {label: total / (divisors[label] or 1) for label, total in totals.items()}
    return Options.create(**parameters)


def _relabel_stacking(stacking: StackingModel, class_map: np.ndarray, class_counts: np.ndarray) -> StackingModel:
    """A merged class keeps the loss terms of its largest part, and gets the mean of the offsets by row count."""
    order, class_count = np.argsort(-class_counts, kind="stable"), int(class_map.max()) + 1
    largest_parts = order[np.unique(class_map[order], return_index=True)[1]]
    injective_map = np.full_like(class_map, -1)
    injective_map[largest_parts] = class_map[largest_parts]
    mapped = stacking.map_classes(injective_map, class_count)
    if class_count == len(class_map):
        return mapped
    offsets = np.bincount(class_map, stacking.offsets * class_counts) / np.bincount(class_map, class_counts)
    return replace(mapped, offsets=offsets)
