"""Finding the groups of a sample: those that the user names, repeated IDs, or near-duplicates."""

from dataclasses import replace

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.encoders.registry import IGNORE_KIND
from pusu.data.memory import MemorySource
from pusu.data.sampling import Sample
from pusu.data.schema import Schema
from pusu.errors import DataError, OptionError
from pusu.formatting import format_percent, quote_value
from pusu.messages import Message, Parameter
from pusu.model.target import ClassTarget
from pusu.training.deduplication import LeaveOneOutSample
from pusu.training.group_detection.identifiers import (
    GROUP,
    ArraySignature,
    ColumnSignature,
    combine_keys,
    detect_group_column,
    detect_key_column,
    hash_identifiers,
    iterate_code_keys,
    iterate_number_keys,
)
from pusu.training.group_detection.linking import MIN_GROUPS_PER_CLASS, MIN_ROWS, estimate_grouped_fraction
from pusu.training.group_detection.tables import detect_similar_rows
from pusu.training.group_detection.texts import detect_similar_texts
from pusu.training.groups import Grouping, Signature
from pusu.training.row_hashes import hash_rows
from pusu.training.settings import FitSettings


def _find_group_column(sample: Sample, batch: FeatureBatch, schema: Schema, settings: FitSettings) -> str | None:
    """The column that `settings` names, or else one that is detected and that was not given a kind as a feature."""
    source = sample.source
    if settings.group is not None:
        name = source.column_index.require_column(str(settings.group), source.name, Message("to group the rows by"))
        if name not in sample.columns:
            raise OptionError(t"Column {quote_value(name)} is the target or the weight, so it cannot be the group.")
        return name
    if settings.groups is not None:
        return None
    features = _list_requested_features(sample, settings)
    return detect_group_column(sample, batch, features) or detect_key_column(
        iterate_code_keys(sample, batch, schema), sample, batch, schema, features
    )


def _list_requested_features(sample: Sample, settings: FitSettings) -> set[str]:
    """The columns that were explicitly given a kind. They stay features."""
    find_column = sample.source.column_index.find_column
    return {find_column(str(name)) or name for name, kind in (settings.kinds or {}).items() if kind != IGNORE_KIND}


def plan_groups(
    sample: Sample, batch: FeatureBatch, schema: Schema, target: ClassTarget, settings: FitSettings
) -> tuple[Schema, LeaveOneOutSample]:
    """The schema without the group column as a feature, and the distinct rows of `batch`, the encoded `sample`."""
    name = _find_group_column(sample, batch, schema, settings)
    is_fixed = settings.template_model or name in _list_requested_features(sample, settings)
    if name is not None and not is_fixed and schema.used_columns != [name] and schema.matrix_width is None:
        schema = schema.ignore_columns({name: GROUP})
        batch = sample.encode_batch(schema)
    return schema, _group_rows(sample, batch, schema, target, name, settings)


def _group_rows(
    sample: Sample,
    batch: FeatureBatch,
    schema: Schema,
    target: ClassTarget,
    group_column: str | None,
    settings: FitSettings,
) -> LeaveOneOutSample:
    signature: Signature
    if group_column is not None:
        signature, description = ColumnSignature(group_column), f"rows with the same {quote_value(group_column)}"
        keys = combine_keys(hash_identifiers(sample.get_cells(group_column)), batch)
    elif settings.groups is not None:
        assert isinstance(sample.source, MemorySource)
        signature = ArraySignature(hash_identifiers(sample.source.validate_column(settings.groups, "groups")))
        keys, description = signature.compute_keys(batch, None)[0], "rows of the same group"
    else:
        rows = LeaveOneOutSample.from_batch(batch, target)
        # Where rows have copies, the sample has more of the distinct rows than of all rows, as its own copies show.
        sampling_rate = max(len(sample) / sample.usable_row_count, min(1, 2 - 2 * rows.batch.size / batch.size))
        rows = group_near_duplicates(rows, schema, sampling_rate)
        # A numeric key may be a measurement that is constant in each case, so it stays a feature.
        candidates, features = iterate_number_keys(batch, schema), _list_requested_features(sample, settings)
        name = None if rows.grouping else detect_key_column(candidates, sample, batch, schema, features)
        return rows if name is None else _group_rows(sample, batch, schema, target, name, settings)
    if (keys == keys[0]).all():
        raise DataError(
            t"All rows are in one group, so none can be left out.\n"
            t"Give {Parameter('groups' if group_column is None else 'group')} at least two values, or leave it out."
        )
    rows = LeaveOneOutSample.from_batch(
        batch, target, lambda batch, class_indices: hash_rows(batch, class_indices + keys)
    )
    assert batch.row_indices is not None and rows.batch.row_indices is not None
    keys = keys[np.searchsorted(batch.row_indices, rows.batch.row_indices)]
    return replace(rows, grouping=Grouping(description, signature, keys[None], keys, rows.class_indices))


def group_near_duplicates(rows: LeaveOneOutSample, schema: Schema, sampling_rate: float) -> LeaveOneOutSample:
    if rows.batch.size < MIN_ROWS:
        return rows
    result = detect_similar_texts(rows.batch, sampling_rate) or detect_similar_rows(
        rows.batch, rows.class_indices, schema, sampling_rate
    )
    if result is None:
        return rows
    signature, keys, group_indices = result
    if len(np.unique(group_indices)) < MIN_GROUPS_PER_CLASS * len(np.unique(rows.class_indices)):
        return rows
    if not (fraction := estimate_grouped_fraction(group_indices, sampling_rate)):
        return rows
    description = f"near-duplicates, which about {format_percent(fraction, 0)} of the rows have"
    return replace(rows, grouping=Grouping(description, signature, keys, group_indices, rows.class_indices))
