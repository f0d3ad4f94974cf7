"""Parses a request body into rows, or raises an `HttpError` that names the row and column."""

import json
from typing import Any, NamedTuple, Self

from starlette.requests import Request

from pusu.data.column_index import ColumnIndex
from pusu.data.schema import Schema
from pusu.formatting import format_names, quote_value
from pusu.messages import Message
from pusu.web.server.errors import HttpError

_MAX_PROBABILITIES = 1_000_000  # rows × classes in one response
_SHAPE_REMEDY = 'Send {"rows": [...]}, where each row is a text or an object of cells.'
_CONTAINER_TYPES = frozenset((list, dict))


class RequestLimits(NamedTuple):
    max_bytes: int
    max_rows: int

    def cap_rows(self, class_count: int) -> Self:
        return self._replace(max_rows=min(self.max_rows, _MAX_PROBABILITIES // class_count))

    def to_json(self) -> dict[str, int]:
        return {"bytes": self.max_bytes, "rows": self.max_rows}


PREDICT_LIMITS = RequestLimits(4 * 2**20, 10_000)
EXPLAIN_LIMITS = RequestLimits(2**20, 1_000)


async def read_body(request: Request, max_bytes: int) -> bytes:
    """Stops after `max_bytes`, with or without a Content-Length header."""
    chunks, byte_count = [], 0
    while True:
        message = await request.receive()
        if message["type"] != "http.request":
            raise HttpError(400, "The request was cut short.\nSend it again.")
        chunks.append(chunk := message.get("body", b""))
        if (byte_count := byte_count + len(chunk)) > max_bytes:
            raise HttpError(413, Message(t"The body is larger than {max_bytes:,} bytes.\nSend fewer rows at a time."))
        if not message.get("more_body"):
            return b"".join(chunks)


def parse_rows(body: bytes, max_rows: int) -> list[Any]:
    try:
        request = json.loads(body.decode().removeprefix("\ufeff"))
    except UnicodeDecodeError as error:
        raise HttpError(400, f"The body is not UTF-8, at byte {error.start + 1:,}.\nSend JSON in UTF-8.") from None
    except json.JSONDecodeError as error:
        location = f"line {error.lineno:,}, character {error.colno:,}"
        raise HttpError(400, f"The body is not JSON, at {location}.\n{_SHAPE_REMEDY}") from None
    except RecursionError:
        raise HttpError(400, f"The body is nested too deeply.\n{_SHAPE_REMEDY}") from None
    except ValueError:
        raise HttpError(400, "The body holds an integer with thousands of digits.\nSend it as a string.") from None
    if type(request) is not dict or type(rows := request.get("rows")) is not list:
        raise HttpError(422, f'The body has no list called "rows".\n{_SHAPE_REMEDY}')
    if len(request) > 1:
        unknown_keys = format_names([key for key in request if key != "rows"])
        raise HttpError(422, f"The body has {unknown_keys}, of no use.\n{_SHAPE_REMEDY}")
    if len(rows) > max_rows:
        raise HttpError(413, f"There are {len(rows):,} rows, and the limit is {max_rows:,}.\nSend fewer at a time.")
    return rows


class RowValidator:
    """Validates each row independently, so that its acceptance does not depend on the rest of the batch."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._columns = schema, schema.input_columns
        self._list_columns = {name for name in schema.vector_widths if "items" in schema.get_encoder(name).json_schema}
        self._accepts_text = schema.text_column is not None

    def normalize_rows(self, rows: list[Any]) -> list[Any]:
        """Returns only strings, or only dicts with exactly the schema's input columns."""
        if self._accepts_text and set(map(type, rows)) <= {str}:
            return rows
        return [self._normalize_row(row, row_index) for row_index, row in enumerate(rows)]

    def _normalize_row(self, row: Any, row_index: int) -> dict[str, Any]:
        if type(row) is str and self._accepts_text:
            return self._schema.create_text_row(row)
        if type(row) is not dict:
            expected = "a text or an object" if self._accepts_text else "an object"
            remedy = f"Send an object with the columns {format_names(self._columns)}"
            raise _create_row_error(row_index, f" is not {expected}", remedy)
        try:
            cells = {name: row[name] for name in self._columns}
        except KeyError:
            column_index = ColumnIndex(row, "named")
            cells = {name: row[_find_key(column_index, name, row_index)] for name in self._columns}
        if not _CONTAINER_TYPES.isdisjoint(map(type, cells.values())):
            for name, cell in cells.items():
                if type(cell) is dict or (type(cell) is list and name not in self._list_columns):
                    cause = f": column {quote_value(name)} holds a list or an object"
                    raise _create_row_error(row_index, cause, "Send a string, a number, true, false or null")
        return cells


def _find_key(column_index: ColumnIndex, name: str, row_index: int) -> str:
    try:
        key = column_index.find_column(name)
    except ValueError as error:
        raise _create_row_error(row_index, f": {str(error).splitlines()[0].rstrip('.')}", "Send only one") from None
    if key is None:
        cause = f" has no column {quote_value(name)}, which the model needs"
        suggestion = column_index.suggest_columns(name).rstrip(".")
        raise _create_row_error(row_index, cause, f"Send null for a blank. {suggestion}")
    return key


def _create_row_error(row_index: int, cause: str, remedy: str) -> HttpError:
    return HttpError(422, f"row {row_index + 1:,} (index {row_index}){cause}.\n{remedy}.")
