"""The names of an input's columns, and lookup by normalized name."""

import difflib
import unicodedata
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Literal

from pusu.errors import DataError
from pusu.formatting import format_names, quote_value
from pusu.messages import Message, Parameter


def normalize_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def generate_column_names(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(1, count + 1)))


class ColumnIndex:
    """The columns of an input.

    `form` is 'named'; 'headerless' for a file whose columns are 1, 2, ...; 'array' or 'sparse' for the same in
    memory; or 'texts' for one unnamed column of documents. `field_count` is nonzero if every document is a list of
    that many strings, and could therefore be a table row.
    """

    def __init__(
        self,
        names: Iterable[str] | int,
        form: Literal["named", "headerless", "array", "sparse", "texts"],
        field_count: int = 0,
    ) -> None:
        self.form, self.field_count, self.has_names = form, field_count, not isinstance(names, int)
        if isinstance(names, int):
            self.width = names
        else:
            self.names = tuple(names)
            self.width = len(self.names)
        self.key = (form, field_count, names if isinstance(names, int) else self.names)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Generated on first access, since a sparse matrix may have millions of columns."""
        return generate_column_names(self.width)

    @cached_property
    def indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def _normalized_names(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name in self.names:
            groups.setdefault(normalize_name(name), []).append(name)
        return groups

    def find_column(self, name: str) -> str | None:
        """The column called `name`, or else the one that is equal to it after `normalize_name`."""
        if name in self.indices:
            return name
        matches = self._normalized_names.get(normalize_name(name), [])
        if len(matches) > 1:
            raise DataError(t"{quote_value(name)} could be any of the columns {format_names(matches)}.\nRename one.")
        return matches[0] if matches else None

    def suggest_columns(self, name: str) -> str:
        """The remedy for a `name` that was not found. It is a `Message`, so embed it with a t-string."""
        if self.form == "headerless":
            return Message(
                t"It has no header, so its columns are called 1 to {self.width}. "
                t"If it has one, use {Parameter('header', True)}."
            )
        similar = difflib.get_close_matches(normalize_name(name), self._normalized_names, 1, 0.75)
        columns = (
            Message(t"The columns are {format_names(self.names)}.") if self.width else Message("It has no columns.")
        )
        return (
            Message(t"Did you mean {quote_value(self._normalized_names[similar[0]][0])}? {columns}")
            if similar
            else columns
        )

    def require_column(self, name: str, source_name: str, purpose: str) -> str:
        column = self.find_column(name)
        if column is None:
            raise DataError(t"{source_name} has no column {quote_value(name)} {purpose}.\n{self.suggest_columns(name)}")
        return column


def find_key_aliases(keys: Iterable[Any], rows: Iterable[Mapping[Any, Any]]) -> dict[Any, Any]:
    """Map each key to the earlier key that has the same normalized name, unless some row has both.

    `rows` is consumed only while a group of such keys remains.
    """
    groups: dict[str, list[Any]] = {}
    for key in keys:
        groups.setdefault(normalize_name(str(key)), []).append(key)
    alias_groups = [group for group in groups.values() if len(group) > 1]
    for row in rows if alias_groups else ():
        if not (alias_groups := [group for group in alias_groups if len(row.keys() & group) < 2]):
            break
    return {key: group[0] for group in alias_groups for key in group[1:]}
