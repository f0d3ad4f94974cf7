"""The rows of recent /predict requests, kept in memory to be compared with the training data on demand."""

from collections import deque
from contextlib import suppress
from typing import Any

from pusu.data.batch import FeatureBatch
from pusu.errors import DataError
from pusu.evaluation.drift import ColumnDrift, detect_sample_drift
from pusu.model.model import Model

MAX_ROWS = 1000
_MAX_ROWS_PER_REQUEST = 100  # so that one large batch does not displace every other request
_MAX_CELL_COUNT = 200_000
_MAX_REQUEST_BYTES = 2**16  # of the rows that are retained from one request, on average


class RecentRows:
    """Thread-safe: each deque operation is atomic."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._rows = deque[Any](maxlen=min(MAX_ROWS, _MAX_CELL_COUNT // len(model.schema.input_columns)))

    def add_request(self, rows: list[Any], body_size: int) -> None:
        """Retain an evenly spaced sample of `rows`, which must be valid."""
        max_count = min(_MAX_ROWS_PER_REQUEST, _MAX_REQUEST_BYTES * len(rows) // body_size)
        if max_count:
            self._rows.extend(rows[:: -(-len(rows) // max_count)])

    def describe_drift(self) -> dict[str, Any]:
        """A row that was sent as a text has no other cells, so only its text is compared."""
        rows, drift = self._rows.copy(), dict[str, ColumnDrift]()
        schema = self._model.schema
        for row_type, columns in ((str, schema.text_columns), (dict, schema.used_columns)):
            batches = []
            for row in (row for row in rows if type(row) is row_type):
                # One at a time, since requests may disagree on a format. A cell may be ambiguous without its request.
                with suppress(DataError):
                    batches.append(schema.encode_row(row))
            if batches:
                drift |= detect_sample_drift(self._model, FeatureBatch.join(batches), columns)
        return {"rows": len(rows), "drift": {name: column.to_json() for name, column in drift.items()}}
