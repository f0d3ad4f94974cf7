"""The rows in a JSON document, and the cells in a row."""

import json
from collections import defaultdict
from collections.abc import Container, Iterator
from typing import Any

from pusu.data.arrow import format_cell
from pusu.data.column_index import normalize_name
from pusu.data.limits import MAX_JSON_DEPTH


def exceeds_depth(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(exceeds_depth(child, depth - 1) for child in children if type(child) in (dict, list))


def flatten_object(value: dict[str, Any], expected: Container[str], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Pairs of a dotted name and a cell. A list of objects gives a cell for each key: its value, or a list of several.

    A list whose own normalized name is `expected` stays one cell.
    """
    for key, cell in value.items():
        name = prefix + key
        if isinstance(cell, dict):
            yield from flatten_object(cell, expected, f"{name}.")
        elif not isinstance(cell, list):
            yield name, cell
        elif set(map(type, cell)) == {dict} and normalize_name(name) not in expected:
            columns = defaultdict[str, list[Any]](list)
            for child_name, child in (pair for item in cell for pair in flatten_object(item, expected, f"{name}.")):
                columns[child_name] += (child or [None]) if isinstance(child, list) else [child]
            yield from ((child_name, cells if cells[1:] else cells[0]) for child_name, cells in columns.items())
        else:
            items = [json.dumps(item, ensure_ascii=False) if type(item) in (dict, list) else item for item in cell]
            yield name, items


def is_table(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict | list)


def find_nested_rows(value: Any, expected: set[str]) -> list[Any] | None:
    """The rows of a document that is one object: {"data": [rows]}, an object of columns, or a layout of pandas."""
    if not isinstance(value, dict) or not value:
        return None
    parts = list(value.values())
    names, data = value.get("columns"), value.get("data", [])
    if isinstance(names, list) and isinstance(data, list) and _are_lists_of_length(len(names), data):
        return [dict(zip(map(format_cell, names), row, strict=True)) for row in data]
    if all(isinstance(part, dict) and part for part in parts):
        return _find_indexed_rows(value, expected)
    first = parts[0]
    if is_table(data) and isinstance(data[0], list) and "data" not in expected:
        return data
    if isinstance(first, list) and dict not in map(type, first) and _are_lists_of_length(len(first), parts):
        return [dict(zip(value, row, strict=True)) for row in zip(*parts, strict=True)]
    tables = [part for part in parts if isinstance(part, list) and part and isinstance(part[0], dict)]
    return tables[0] if len(tables) == 1 else None


def _find_indexed_rows(value: dict[str, dict[str, Any]], expected: set[str]) -> list[Any] | None:
    """The rows of {column: {index: cell}} or {index: {column: cell}}. None for one row of nested objects."""
    parts = list(value.values())
    inner_keys = dict.fromkeys(key for part in parts for key in part)
    if exceeds_depth(value, MAX_JSON_DEPTH) or any(
        normalize_name(f"{outer}.{inner}") in expected for outer, part in value.items() for inner in part
    ):
        return None
    is_rectangular = all(len(part) == len(inner_keys) for part in parts)
    # The columns are on the axis with more expected names, or else with keys that are not numbers, or else fewer keys.
    outer_rank, inner_rank = (
        (len(expected.intersection(map(normalize_name, keys))), not all(map(str.isdecimal, keys)), -len(keys))
        for keys in (value, inner_keys)
    )
    if outer_rank < inner_rank:
        return parts if is_rectangular or inner_rank[0] else None
    if not is_rectangular and not outer_rank[0]:
        return None
    return [{name: column[index] for name, column in value.items() if index in column} for index in inner_keys]


def _are_lists_of_length(length: int, values: list[Any]) -> bool:
    return all(isinstance(value, list) and len(value) == length for value in values)
