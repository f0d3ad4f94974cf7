"""The schema of a new model: the inferred kinds, adjusted for the method, the labels and the weights."""

import re
from collections.abc import Mapping
from dataclasses import replace

from pusu.data.batch import FeatureBatch
from pusu.data.embedding import TextEncoder
from pusu.data.encoders.registry import IGNORE_KIND
from pusu.data.inference import infer_schema
from pusu.data.kind_rules import ALL_MISSING, is_id_name
from pusu.data.label_sets import select_unused_separator
from pusu.data.labels import check_target
from pusu.data.sampling import Sample
from pusu.data.schema import Schema
from pusu.errors import OptionError
from pusu.features.discrete.event_models import EVENT_MODELS
from pusu.formatting import quote_value
from pusu.messages import Message, Parameter
from pusu.model.options import Options
from pusu.training.leakage import find_one_class_columns
from pusu.training.settings import FitSettings

_MAX_NUMBERED_CLASSES = 1_000  # with one example each; more labels that contain digits are IDs
_MAX_WEIGHT_SCALE = 1e300


def plan_schema(sample: Sample, options: Options, settings: FitSettings) -> tuple[Schema, FeatureBatch]:
    """The schema, which is the template model's if there is one, and the sample encoded with it."""
    template, is_first_batch = settings.template_model and settings.template_model.schema, settings.is_first_batch
    kinds = settings.kinds if settings.select is None else _ignore_unselected(sample, settings)
    schema = template or _infer_schema(sample, kinds, is_first_batch)
    if sample.is_multilabel:
        sample.validate(not template)
    elif not is_first_batch:
        check_target(sample.classes, sample.usable_row_count, sample.target_description, _is_one_shot(sample, schema))
    if template:
        return schema, sample.encode_batch(schema)
    requested_columns = {sample.source.column_index.find_column(str(name)) for name in kinds or ()}
    table_columns = {*schema.number_columns, *map(schema.get_source_column, schema.category_columns)}
    if options.method in EVENT_MODELS and table_columns.issuperset(schema.used_columns):
        schema = _convert_to_count_matrix(sample, schema, requested_columns, options.method)
    if options.is_stacked and sample.has_fractional_weights:
        schema = replace(schema, weight_scale=min(sample.usable_row_count / sample.total_weight, _MAX_WEIGHT_SCALE))
    if options.encoder is not None:
        schema = _add_encoder(schema, options.encoder)
    if label_format := sample.source.label_format:
        separator = label_format.separator or select_unused_separator(sample.classes)
        target = schema.target if label_format.form == "cells" else None
        schema = replace(schema, target=target, label_format=replace(label_format, separator=separator))
        return schema, sample.encode_batch(schema)
    batch = sample.encode_batch(schema)
    reasons = {name: reason for name, reason in find_one_class_columns(schema, batch) if name not in requested_columns}
    if not reasons:
        return schema, batch
    schema = schema.ignore_columns(reasons)
    return schema, sample.encode_batch(schema)


def _ignore_unselected(sample: Sample, settings: FitSettings) -> dict[str, str]:
    """`settings.kinds`, with every column ignored that neither it nor `settings.select` names."""
    if settings.template_model:
        raise OptionError(t"The columns come from the model to train like.\nLeave out {Parameter('select')}.")
    source, kinds = sample.source, dict(settings.kinds or {})
    names = [settings.select] if isinstance(settings.select, str) else settings.select or ()
    selected = {source.column_index.require_column(str(name), source.name, Message("to select")) for name in names}
    if reserved := selected.difference(sample.columns):
        raise OptionError(t"Column {quote_value(min(reserved))} is the target or the weight, so it cannot be selected.")
    mentioned = {*selected, *(source.column_index.find_column(str(name)) for name in kinds)}
    return {name: IGNORE_KIND for name in sample.columns if name not in mentioned} | kinds


def _infer_schema(sample: Sample, kinds: Mapping[str, str] | None, is_first_batch: bool) -> Schema:
    """A column that is missing in all of a first batch may have values later. As a category it accepts any."""
    schema = infer_schema(sample, kinds)
    empty_columns = [name for name, reason in schema.ignore_reasons.items() if is_first_batch and reason == ALL_MISSING]
    if not empty_columns:
        return schema
    return infer_schema(sample, {**(kinds or {}), **dict.fromkeys(empty_columns, "category")})


def _add_encoder(schema: Schema, name: str) -> Schema:
    if not schema.text_columns:
        raise OptionError(
            t"{Parameter('encoder')} embeds text, and the data has no text column.\n"
            t"Leave it out, or give a column of text with {Parameter('kinds', {'COLUMN': 'text'})}."
        )
    return schema.embed_texts(*TextEncoder.resolve(name))


def _is_one_shot(sample: Sample, schema: Schema) -> bool:
    """Whether a target with a different label in each row can be one example of each class, and not an ID."""
    if schema.used_columns != schema.text_columns or is_id_name(schema.target or "y"):
        return False
    classes = sample.classes
    return len(classes) <= _MAX_NUMBERED_CLASSES or not all(re.search(r"\d", str(label)) for label in classes)


def _convert_to_count_matrix(sample: Sample, schema: Schema, requested_columns: set[str | None], method: str) -> Schema:
    """An event model applies only to text and counts, so a table that has only numbers is a count matrix."""
    index = sample.source.column_index
    # Inference may have ignored a column of counts or made it a category, for its name or its values.
    is_matrix = sample.batches[0].matrix is not None
    names = [name for name in (schema.kinds if is_matrix else schema.used_columns) if name not in requested_columns]
    is_numeric = is_matrix or all(name in schema.number_columns or schema.is_boolean(name) for name in names)
    is_complete = index.form == "named" or len(names) == len(schema.kinds)
    if not (is_numeric and is_complete and requested_columns.isdisjoint(schema.used_columns)):
        raise OptionError(
            t"{Parameter('method', method)} is an event model for text or a matrix of counts, and the data has neither."
            t"\nChoose {Parameter('method', 'textbook')}, or give a column of text with "
            t"{Parameter('kinds', {'COLUMN': 'text'})}."
        )
    return Schema.for_count_matrix(len(names), names if index.form == "named" else None, schema.target)
