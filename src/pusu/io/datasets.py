"""Opening paths, sources and tables as datasets."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from pusu.data.cells import factorize_cells
from pusu.data.column_index import normalize_name
from pusu.data.dataset import Dataset, StreamSource
from pusu.data.label_sets import LabelFormat
from pusu.data.memory import MemorySource
from pusu.data.raw_batch import RawBatchSource
from pusu.data.schema import Schema
from pusu.data.source import ReadOptions
from pusu.errors import DataError, OptionError
from pusu.formatting import format_names, quote_value
from pusu.io.readers.base import WEIGHT_COLUMN
from pusu.messages import Message, Parameter
lazy from pusu.io.readers.detection import list_document_files, open_files
lazy from pusu.io.readers.lines import LineReader

_TARGET_NAMES = {"class", "target", "y", "category", "labels", "outcome", "标签", "类别", "分类"}


def open_dataset(
    data: Any,
    *,
    target: str | Sequence[str] | None = None,
    weight: str | None = None,
    labelled: bool = True,
    options: ReadOptions = ReadOptions(),  # noqa: B008 (it is frozen)
    schema: Schema | None = None,
    lines: bool = False,
    default_split: str = "train",
    kinds: Any = None,
) -> Dataset:
    """From a path, glob, directory, list of paths, '-', a Source, or a table that holds the target."""
    decimal = options.decimal
    if decimal not in (None, ".", ","):
        raise OptionError(t'The decimal mark is "." or ",", not {quote_value(decimal)}.')
    names = (
        [*dict.fromkeys(map(str, target))]
        if isinstance(target, list | tuple)
        else []
        if target is None
        else [str(target)]
    )
    if not names and schema and schema.label_format and schema.label_format.form == "columns":
        names = list(schema.label_format.names)
    target = names[0] if names else None
    schema_target = schema.target if schema else None
    is_text_only = False
    paths = [data] if isinstance(data, str | os.PathLike) else data
    if isinstance(paths, list | tuple) and paths and all(isinstance(p, str | os.PathLike) for p in paths):
        expected = None
        if schema:  # LineReader names its column expected[0], so text columns come first
            active_names = [name for name, kind in schema.kinds.items() if kind != "ignore"]
            expected = schema.matrix_columns or list(
                dict.fromkeys([*schema.text_columns, *active_names, *schema.kinds])
            )
        data = open_files(
            paths,
            options,
            target=target or schema_target,
            expected=expected,
            lines=lines,
            default_split=default_split,
            decodes_mail=not (schema.has_plain_text if schema else _requests_plain_text(kinds)),
            matrix_width=schema.matrix_width if schema else None,
        )
        if isinstance(data, LineReader) and schema and schema.has_whole_files:
            data.notify(
                t"{data.name} was read as one row a line, but the model was trained on whole files.\n"
                t"To get one answer for the whole file, name a directory that contains it."
            )
        is_text_only = isinstance(data, LineReader) or (
            lines and len(data.columns) == 1 and bool(list_document_files(data))
        )
    elif options.split is not None:
        raise OptionError(t"{Parameter('split')} applies to files.\nSelect the rows of the table first.")
    source = data if hasattr(data, "iterate_batches") and hasattr(data, "list_shards") else None
    batch_source = MemorySource(data) if source is None else StreamSource(source, decimal, is_text_only)
    if source is None:
        batch_source.name = Message("The table")
    if options.missing:
        if not isinstance(batch_source, StreamSource):
            raise OptionError(t"{Parameter('missing')} applies to files.\nReplace those cells of the table with None.")
        batch_source.missing = (
            [options.missing] if isinstance(options.missing, str) else list(map(str, options.missing))
        )
    if labelled:
        if source is not None and WEIGHT_COLUMN in source.columns:
            if weight not in (None, WEIGHT_COLUMN):
                raise OptionError(t"{source.name} has its own row weights.\nLeave out {Parameter('weight')}.")
            weight = WEIGHT_COLUMN
        batch_source.target = _find_target(batch_source, target, schema_target)
        if len(names) > 1:
            index = batch_source.column_index
            columns = tuple(
                dict.fromkeys(
                    index.require_column(name, batch_source.name, Message("to use as a target")) for name in names
                )
            )
            batch_source.label_format = LabelFormat("columns", None, columns)
        if weight is not None:
            batch_source.weight = batch_source.column_index.require_column(
                str(weight), batch_source.name, Message("to take weights from")
            )
            if batch_source.weight in (batch_source.target, *batch_source.indicator_columns):
                raise OptionError(t"Column {quote_value(weight)} cannot be both the target and the weight.")
        if isinstance(batch_source, MemorySource):
            batch = batch_source.create_batch()
            batch_source.labels = (
                batch.read_indicator_labels() if len(names) > 1 else batch.get_cells(batch_source.target)
            )
            batch_source.weights = None if batch_source.weight is None else batch.get_cells(batch_source.weight)
    dataset = Dataset(batch_source, source)
    if labelled and schema:
        dataset.adopt_label_format(schema)
    return dataset


def _requests_plain_text(kinds: Any) -> bool:
    return isinstance(kinds, Mapping) and "text:plain" in kinds.values()


def _find_target(batch_source: RawBatchSource, target: str | None, schema_target: str | None) -> str:
    column_index = batch_source.column_index
    if column_index.form == "sparse" and not batch_source.in_memory:
        if target not in (None, "label"):
            raise OptionError(
                t"{batch_source.name} has its label first on each line.\nLeave out {Parameter('target')}."
            )
        return "label"
    if target is not None:
        return column_index.require_column(target, batch_source.name, Message("to use as the target"))
    for name in (schema_target, "label"):
        if name is not None and (column := column_index.find_column(name)) is not None:
            return column
    if schema_target is not None:
        raise DataError(
            t"{batch_source.name} has no column {quote_value(schema_target)}, which held the labels in training.\n"
            t"Name the labels with {Parameter('target')}. {column_index.suggest_columns(schema_target)}"
        )
    candidates = _list_target_candidates(batch_source)
    suggestion = (
        Message(t"Likely columns: {format_names(candidates, 6)}.")
        if candidates
        else column_index.suggest_columns("label")
    )
    raise DataError(
        t'{batch_source.name} has no column "label".\nName the one to predict with {Parameter("target")}. {suggestion}'
    )


def _list_target_candidates(batch_source: RawBatchSource) -> list[str]:
    """Low-cardinality columns, ordered by: a name in _TARGET_NAMES, being the last column, then cardinality."""
    names = batch_source.column_index.names[-200:] if batch_source.column_index.form != "sparse" else ()
    batch = next(batch_source.iterate_batches(names, False), None)
    if batch is None:
        return []
    batch = batch.take(slice(0, min(len(batch), 2000)))
    cardinalities = {name: len(factorize_cells(batch.get_cells(name)).values) for name in reversed(names)}
    candidates = [name for name, count in cardinalities.items() if count <= max(2, min(200, len(batch) / 2))]
    return sorted(
        candidates, key=lambda name: (normalize_name(name) not in _TARGET_NAMES, name != names[-1], cardinalities[name])
    )
