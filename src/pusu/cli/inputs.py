"""A command's input rows: files, or the inline values of --text and --set."""

import re
from collections.abc import Iterable, Sequence
from functools import reduce
from string.templatelib import Template

from pusu.cli.options import collect_pairs
from pusu.cli.stderr import print_notice
from pusu.data.source import ReadOptions
from pusu.errors import OptionError
from pusu.formatting import format_names, format_quantity
from pusu.messages import Message
lazy from pusu.data.column_index import normalize_name
lazy from pusu.data.dataset import Dataset
lazy from pusu.data.schema import Schema
lazy from pusu.evaluation.drift import ColumnDrift, format_drift_warning
lazy from pusu.io.datasets import open_dataset


def check_input_flags(
    inline_flags: dict[str, object],
    data: Sequence[str] | None,
    file_flags: dict[str, object],
    read_options: ReadOptions,
) -> None:
    """Require either `data` or one of `inline_flags`, which exclude `file_flags`. Both map a flag to its value."""
    inline_flag = next((flag for flag, value in inline_flags.items() if value), None)
    if inline_flag is None and not data:
        alternatives = reduce(lambda first, second: Message(t"{first} or {second}"), inline_flags)
        raise OptionError(t"no data was named.\nName a file, give - for standard input, or use {alternatives}.")
    excluded = {"DATA": data, **file_flags, Message("an option for reading files"): read_options != ReadOptions()}
    if inline_flag and (conflict := next((flag for flag, value in excluded.items() if value), None)):
        raise OptionError(
            t"{inline_flag} cannot be used with {conflict}.\nGive one or the other, and quote a value that has spaces."
        )


def open_unlabelled_dataset(paths: Sequence[str], read_options: ReadOptions, schema: Schema) -> Dataset:
    return open_dataset(
        paths,
        labelled=False,
        options=read_options,
        schema=schema,
        lines=schema.text_column is not None,
        default_split="test",
    )


def print_dataset_notices(dataset: Dataset, other_notices: Iterable[str] = ()) -> None:
    """Call this after the last pass over `dataset`, since reading adds notices."""
    for notice in [*dataset.notices, *other_notices]:
        print_notice(notice)
    if dataset.missing_label_count:
        print_notice(t"left out {format_quantity(dataset.missing_label_count, 'row')} with a blank label.")


def print_drift_warning(drift: dict[str, ColumnDrift]) -> None:
    if drift:
        print_notice(format_drift_warning(drift), "warning")


def parse_assignments(schema: Schema, assignments: Iterable[str]) -> dict[str, str]:
    """{column: value}, from the COL=VALUE arguments of --set."""
    names = list(schema.kinds) if schema.matrix_width is None else schema.input_columns
    columns, pairs = {normalize_name(name): name for name in names} | {name: name for name in names}, []
    # A comma separates two assignments only before a column's name and "=", since values may contain commas.
    separator = f"[,，、;；]\\s*(?=(?:{'|'.join(map(re.escape, columns))})[=＝])"
    for assignment in (part for text in assignments for part in re.split(separator, text, flags=re.IGNORECASE)):
        # Names and values may both contain "=", so the first split that gives a known column is used.
        splits = [
            (assignment[:index], assignment[index + 1 :]) for index, char in enumerate(assignment) if char in "=＝"
        ]
        for name, value in splits:
            if column := columns.get(name) or columns.get(normalize_name(name)):
                pairs.append((column, value))
                break
        else:
            cause = t'the model has no column "{splits[0][0]}"' if splits else t'--set cannot be "{assignment}"'
            raise OptionError(t"{cause}.\nWrite COL=VALUE, for any of {format_names(names)}.")
    return collect_pairs("--set", pairs)


def create_inline_rows(
    schema: Schema, texts: Sequence[str], cells: dict[str, str], remedy: Template
) -> list[dict[str, str | None]]:
    """A row of `cells` for each of `texts`, or one row if there are none. Other cells are missing, or 0 in a matrix.

    A text fills the only text column that is not in `cells`. If there is no such column, the error suggests `remedy`.
    """
    is_matrix, columns = schema.matrix_width is not None, schema.input_columns
    row: dict[str, str | None] = {**dict.fromkeys(columns, "0" if is_matrix else None), **cells}
    if not texts:
        return [row]
    candidates = [name for name in (columns if len(columns) == 1 else schema.text_columns) if name not in cells]
    if is_matrix or len(candidates) != 1:
        cause = t"there are {len(candidates)}" if candidates else t"there are none"
        cause = t"the model was trained on counts" if is_matrix else cause
        raise OptionError(
            t"--text needs one text column to fill, and {cause}.\n{remedy} with the columns {format_names(columns)}."
        )
    return [row | {candidates[0]: text} for text in texts]
