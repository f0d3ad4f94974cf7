"""JSON Lines output."""

import json
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from pusu.formatting import dump_strict_json
from pusu.io.writers.cells import Batches, concatenate_bytes, create_scalar, format_column, is_number_type, join_cells
from pusu.io.writers.delimited import TERMINAL_CONTROLS


def _format_objects(names: list[str], columns: list[pa.Array], end: str = "") -> pa.Array:
    parts: list[pa.Array | str] = []
    for name, column in zip(names, columns, strict=True):
        parts += [("," if parts else "{") + dump_strict_json(name) + ":", _format_values(column)]
    return join_cells(*parts, "}" + end)


def _format_values(column: pa.Array) -> pa.Array:
    arrow_type = column.type
    if pa.types.is_dictionary(arrow_type):
        values = _format_values(column.dictionary).take(column.indices)
    elif pa.types.is_struct(arrow_type) and arrow_type.num_fields:
        values = _format_objects([field.name for field in arrow_type], column.flatten())
        values = pc.if_else(column.is_valid(), values, create_scalar("null"))
    elif pa.types.is_floating(arrow_type):
        values = pc.if_else(pc.is_finite(column.cast(pa.float64())), format_column(column), create_scalar("null"))
    elif is_number_type(arrow_type) or pa.types.is_boolean(arrow_type) or pa.types.is_nested(arrow_type):
        values = format_column(column)
    else:
        values = format_column(column)
        data = concatenate_bytes(values)
        for character in ["\\", '"', *map(chr, range(32))]:
            if character.encode() in data:
                values = pc.replace_substring(values, character, json.dumps(character)[1:-1])
        values = join_cells('"', values, '"')
    return pc.coalesce(values, create_scalar("null"))


def format_json_lines(batch: pa.RecordBatch) -> bytes:
    """One JSON object a row. A struct column is a nested object; NaN and infinity are null."""
    return concatenate_bytes(_format_objects(batch.schema.names, batch.columns, end="\n"))


def write_json_lines(batches: Batches, stream: BinaryIO) -> None:
    for batch in batches:
        data = format_json_lines(batch)
        if stream.isatty():
            data = TERMINAL_CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", data.decode()).encode()
        stream.write(data)
