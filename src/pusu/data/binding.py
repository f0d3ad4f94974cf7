"""Matching a model's columns to the columns of an input, by name or by position."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pusu.data.column_index import ColumnIndex, generate_column_names, normalize_name
from pusu.errors import DataError
from pusu.formatting import format_names, quote_value
from pusu.messages import Message

_MAX_CACHED_BINDINGS = 64


class Binding(NamedTuple):
    """The location of the model's columns in one input."""

    columns: dict[str, str]  # model column -> input column; every cell of an omitted column is missing
    is_whole_matrix: bool = False  # the input's matrix is exactly the model's count matrix or number matrix
    needs_unpacking: bool = False  # lists of strings are table rows, not token lists
    number_columns: tuple[str, ...] = ()  # the input's names of the model's number columns


@dataclass
class ColumnBinder:
    """Creates and caches a `Binding` for each `ColumnIndex`. The fields are those of `Schema`."""

    all_columns: list[str]
    used_columns: list[str]
    text_columns: list[str]
    number_columns: list[str]
    matrix_columns: list[str]
    matrix_width: int | None
    target: str | None
    _cache: dict[Any, Binding] = field(default_factory=dict)

    def bind(self, index: ColumnIndex, source_name: str, reserved: Sequence[str | None] = ()) -> Binding:
        """`reserved` is a tuple of the input's target and weight columns, which never match a feature."""
        key = (index.key, reserved)
        binding = self._cache.get(key)
        if binding is None:
            if len(self._cache) > _MAX_CACHED_BINDINGS:
                self._cache.clear()
            binding = self._cache[key] = self._create_binding(index, source_name, reserved)
        return binding

    def _create_binding(self, index: ColumnIndex, source_name: str, reserved: Sequence[str | None]) -> Binding:
        used_columns, all_columns = self.used_columns, self.all_columns
        if index.form == "texts":
            fits_table = len(used_columns) > 1 and index.field_count in (len(used_columns), len(all_columns))
            if index.field_count and (fits_table or len(self.text_columns) != 1):
                binding = self._create_binding(ColumnIndex(index.field_count, "array"), source_name, reserved)
                return binding._replace(needs_unpacking=True)
            return self._bind_documents(index.names[0], source_name)
        if self.matrix_width is not None:
            if index.form in ("array", "sparse"):
                _check_width(index.width, self.matrix_width)
            if index.form == "sparse":
                return Binding({}, is_whole_matrix=True)
            all_columns = used_columns = self.matrix_columns or list(generate_column_names(self.matrix_width))
        input_names = [name for name in index.names if name not in reserved]
        matches = {name: match for name in used_columns if (match := index.find_column(name)) and match not in reserved}
        is_unnamed = tuple(all_columns) == generate_column_names(len(all_columns))
        # pandas numbers columns from 0, so its "1" is not the model's "1".
        is_zero_based = is_unnamed and "0" in input_names and self.target != "0"
        is_incomplete = len(matches) < len(used_columns)
        if index.form != "named" or is_zero_based or (is_unnamed and is_incomplete):
            if len(input_names) == len(all_columns):
                by_position = dict(zip(all_columns, input_names, strict=True))
                matches = {name: by_position[name] for name in used_columns}
            elif is_zero_based:
                raise DataError(
                    t"{source_name} has {len(input_names):,} columns numbered from 0, but the model has "
                    t"{len(all_columns):,} numbered from 1.\nGive just the model's columns, in the order of training."
                )
            elif index.form in ("array", "sparse"):
                if len(input_names) != len(used_columns):
                    _check_width(len(input_names), len(all_columns))
                matches = dict(zip(used_columns, input_names, strict=True))
            elif len(input_names) == 1 and is_incomplete and len(self.text_columns) == 1:
                return self._bind_documents(input_names[0], source_name)
        if missing := [name for name in used_columns if name not in matches]:
            if index.form == "headerless" and not is_unnamed:
                raise DataError(
                    t"{source_name} has no header, and {len(input_names):,} columns where the model has "
                    t"{len(all_columns):,}.\n"
                    t"Add a header, or give just these, in this order: {format_names(all_columns)}."
                )
            if index.find_column(missing[0]) is not None:
                raise DataError(
                    t"{source_name}: column {quote_value(missing[0])} is a feature of the model, so it cannot be the "
                    t"target or the weight.\nChoose another column, or a copy of this one under another name."
                )
            raise DataError(
                t"{source_name} has no column {format_names(missing)}, which the model needs.\n"
                t"{index.suggest_columns(missing[0])}"
            )
        if len(set(matches.values())) < len(matches):
            normalized = list(map(normalize_name, used_columns))
            colliding = [name for name in used_columns if normalized.count(normalize_name(name)) > 1]
            raise DataError(
                t"{source_name} has one column for the model's {format_names(colliding)}.\nGive each of them."
            )
        number_columns = tuple(matches[name] for name in self.number_columns)
        matrix_columns = number_columns if self.matrix_width is None else tuple(matches.values())
        return Binding(matches, is_whole_matrix=matrix_columns == index.names, number_columns=number_columns)

    def _bind_documents(self, input_name: str, source_name: str) -> Binding:
        """Bind an unnamed column of documents to the model's only column, or else to its only text column."""
        candidates = self.used_columns if len(self.used_columns) == 1 else self.text_columns
        if len(candidates) != 1 or self.matrix_width is not None:
            count = len(self.text_columns)
            columns = Message(t"{count} text columns") if count else Message("no text columns")
            raise DataError(
                t"{source_name} is bare text, but the model has {columns}.\n"
                t"Give named columns: {format_names(self.used_columns)}."
            )
        return Binding({candidates[0]: input_name})


def _check_width(actual: int, expected: int) -> None:
    if actual != expected:
        raise DataError(
            t"X has {actual} features, but pusu is expecting {expected} features as input.\n"
            t"Columns without names must be the ones that the model was trained on, in the same order."
        )
