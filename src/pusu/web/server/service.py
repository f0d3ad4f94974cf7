"""One model's endpoints, as functions from a request body to a response body."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.dataset import Dataset
from pusu.errors import DataError, ModelError, OptionError
from pusu.features.typical_ranges import RangeProvider
from pusu.formatting import convert_to_json
from pusu.inspection.conditionals import count_column_values, map_column_scorers
from pusu.inspection.explanation import explain_rows
from pusu.inspection.partial_rows import explain_partial_row
from pusu.inspection.summary import summarize_model
from pusu.io.writers.json import format_json_lines
from pusu.messages import CauseMessage, Message
from pusu.model.model import Model
from pusu.model.predictions import PredictOptions, Predictor, predict_batches
from pusu.web.server.errors import HttpError
from pusu.web.server.languages import translate_document
from pusu.web.server.recent_rows import RecentRows
from pusu.web.server.requests import EXPLAIN_LIMITS, PREDICT_LIMITS, RowValidator, parse_rows
from pusu.web.server.responses import PredictionSerializer, encode_json

_MAX_INLINE_BYTES, _MAX_INLINE_ROWS = 4096, 16
_MAX_FIELD_VALUES = 100
_SUMMARY_KEYS = ("rows", "classes", "columns", "estimate", "method", "target", "multilabel")
# ASCII, text that needs Unicode normalization, and text without spaces: one for each path through the tokenizer.
_WARM_UP_TEXTS = ("a short text", "Ｃafe\u0301", "朴素")


class PredictionService:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._validator, self._serializer = RowValidator(model.schema), PredictionSerializer(model.classes)
        self.predict_limits = PREDICT_LIMITS.cap_rows(len(model.classes))
        self.explain_limits = EXPLAIN_LIMITS.cap_rows(len(model.classes))
        self._predictor = Predictor(model, PredictOptions(proba=True))
        self.recent_rows = RecentRows(model)
        self._column_scorers = map_column_scorers(model)
        self.description = encode_json(convert_to_json(self._describe_model()))

    def warm_up(self) -> None:
        """Run each code path once, so that no request waits for a kernel to be compiled or loaded."""
        schema = self.model.schema
        if schema.matrix_width is None:
            cells = {name: schema.get_encoder(name).example_cell for name in schema.input_columns}
            rows: Any = [cells | dict.fromkeys(schema.text_columns, text) for text in _WARM_UP_TEXTS]
        else:
            rows = np.eye(2, schema.matrix_width)
        self._predict_rows(rows)
        self._explain_rows(rows)
        if self.model.typicality_scorer:
            list(predict_batches(self.model, Dataset.from_memory(rows), typicality=True, n_jobs=1))
        for row in [rows[0], *(_WARM_UP_TEXTS if schema.text_column is not None else ())]:
            self._predict_rows([row])

    def predict_inline(self, body: bytes) -> memoryview | None:
        """None if `body` is large enough to block the event loop. For a few rows, a thread handoff costs more."""
        if len(body) > _MAX_INLINE_BYTES or not self.model.target.is_exclusive:
            return None
        rows = parse_rows(body, self.predict_limits.max_rows)
        return self._predict_request(rows, len(body)) if len(rows) <= _MAX_INLINE_ROWS else None

    def predict_body(self, body: bytes) -> memoryview:
        return self._predict_request(parse_rows(body, self.predict_limits.max_rows), len(body))

    def predict_with_options(self, body: bytes, options: dict[str, Any]) -> memoryview:
        return self._predict_request(parse_rows(body, self.predict_limits.max_rows), len(body), options)

    def explain_body(self, body: bytes) -> bytes:
        return self._explain_rows(self._validator.normalize_rows(parse_rows(body, self.explain_limits.max_rows)))

    def explain_partial_rows(self, body: bytes, language: str = "en") -> bytes:
        """A column that a row omits gives no evidence, whereas null is a missing value, which may."""
        rows, empty_row = parse_rows(body, self.explain_limits.max_rows), dict.fromkeys(self.model.schema.input_columns)
        rows = [
            {self.model.schema.text_column: row} if type(row) is str and self.model.schema.text_column else row
            for row in rows
        ]
        complete_rows = self._validator.normalize_rows([empty_row | row if type(row) is dict else row for row in rows])
        batches = self._map_batches(complete_rows, lambda batch: batch)
        encoded_rows = (batch.take(slice(index, index + 1)) for batch in batches for index in range(batch.size))
        explanations = (
            explain_partial_row(self.model, encoded_row, empty_row.keys() - row.keys())
            for row, encoded_row in zip(rows, encoded_rows, strict=True)
        )
        return encode_json({"results": translate_document([item.to_json() for item in explanations], language)})

    def _predict_request(self, rows: list[Any], body_size: int, options: dict[str, Any] | None = None) -> memoryview:
        normalized_rows = self._validator.normalize_rows(rows)
        response = self._predict_rows(normalized_rows, options)
        self.recent_rows.add_request(normalized_rows, body_size)
        return response

    def _predict_general(self, rows: Any, options: dict[str, Any]) -> memoryview:
        """The code path of `pusu predict --json`, with the `options` of `predict_batches`."""
        try:
            dataset = Dataset.from_memory(rows)
            batches = list(predict_batches(self.model, dataset, proba=True, n_jobs=1, **options)) if len(rows) else []
        except DataError as error:
            raise _convert_data_error(error) from None
        except (ModelError, OptionError) as error:
            raise HttpError(422, str(error)) from None
        lines = b"".join(format_json_lines(self._predictor.nest_probabilities(batch)) for batch in batches)
        return memoryview(b'{"results":[%s]}' % lines.rstrip().replace(b"\n", b","))

    def _predict_rows(self, rows: Any, options: dict[str, Any] | None = None) -> memoryview:
        model = self.model
        if options or not model.target.is_exclusive:
            return self._predict_general(rows, options or {})
        if len(rows) == 1:
            try:
                probabilities = np.array([[*model.predict_one(rows[0]).values()]])
            except DataError as error:
                raise _convert_data_error(error) from None
        else:
            chunks = self._map_batches(rows, model.scorer.compute_probabilities) or [np.empty((0, len(model.classes)))]
            probabilities = chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
        return self._serializer.serialize_predictions(probabilities, model.decision.select_classes(probabilities))

    def _explain_rows(self, rows: Any) -> bytes:
        def explain_batch(batch: FeatureBatch) -> list[bytes]:
            return [encode_json(explanation.to_json()) for explanation in explain_rows(self.model, batch)]

        chunks = self._map_batches(rows, explain_batch)
        return b'{"results":[%s]}' % b",".join(result for chunk in chunks for result in chunk)

    def _map_batches[T](self, rows: Any, function: Callable[[FeatureBatch], T]) -> list[T]:
        try:
            return list(self.model.map_batches(Dataset.from_memory(rows), lambda batch, _: function(batch), 1))
        except DataError as error:
            raise _convert_data_error(error) from None

    def _describe_model(self) -> dict[str, Any]:
        schema, summary = self.model.schema, summarize_model(self.model)
        return {key: summary[key] for key in _SUMMARY_KEYS} | {
            # A list, because JavaScript reorders object keys that are integers.
            "fields": [self._describe_field(name) for name in schema.input_columns if schema.matrix_width is None],
            "limits": {"predict": self.predict_limits.to_json(), "explain": self.explain_limits.to_json()},
        }

    def _describe_field(self, name: str) -> dict[str, Any]:
        encoder = self.model.schema.get_encoder(name)
        field = {"name": name, "kind": encoder.get_field_type(self.model.schema.specs[name])}
        if not encoder.has_choices:
            scorer = self._column_scorers.get(name, {}).get(name)
            typical_range = scorer.estimate_range(name) if isinstance(scorer, RangeProvider) else None
            return field | ({"range": typical_range} if typical_range else {})
        counts = count_column_values(self.model, name, _MAX_FIELD_VALUES)
        return field | {"values": [value for value in counts.values if value is not None], "more": counts.omitted_count}


def _convert_data_error(error: DataError) -> HttpError:
    """Replaces the remedy, which names training parameters that an HTTP client cannot set."""
    return HttpError(422, Message(t"{CauseMessage(error)}.\nFix the cell, or send null for a blank."))
