"""The OpenAPI document, with the columns and limits of the served model."""

from typing import Any

import pusu
from pusu.data.schema import Schema
from pusu.web.server.query import EXPLAIN_PARAMETERS, PREDICT_PARAMETERS
from pusu.web.server.requests import RequestLimits
from pusu.web.server.service import PredictionService

type JsonObject = dict[str, Any]

_NUMBER, _STRING = {"type": "number"}, {"type": "string"}
_ERROR_SCHEMA_NAME = "Refusal"  # generated clients depend on this name
_BODY_ERRORS = {
    "400": "The body is not JSON in UTF-8.",
    "422": "The body has another shape, or a cell cannot be read. The detail names the row and the column.",
}


def build_document(service: PredictionService, needs_token: bool) -> JsonObject:
    host_errors = {"403": "The Host header is foreign, or a page on another site sent the request."}
    access_errors = host_errors | ({"401": "The token is missing or wrong."} if needs_token else {})

    def describe_post(name: str, summary: str, result_name: str, limits: RequestLimits) -> JsonObject:
        size_errors = {"413": f"The body has more than {limits.max_bytes:,} bytes or {limits.max_rows:,} rows."}
        rows = _describe_array(_create_reference("Row")) | {"maxItems": limits.max_rows}
        request = _describe_object(rows=rows) | {"additionalProperties": False}
        response = _describe_object(results=_describe_array(_create_reference(result_name)))
        operation = _describe_operation(name, summary, response, access_errors | size_errors | _BODY_ERRORS)
        body = _describe_content(request, "Rows, answered in order.") | {"required": True}
        return {"post": operation | {"requestBody": body}}

    model = _describe_operation("model", "The classes and columns", _create_reference("Model"), access_errors)
    drift = _describe_operation("drift", "Changes in recent requests", _create_reference("Drift"), access_errors)
    health = _describe_operation("health", "Whether the service is up", _create_reference("Health"), host_errors)
    predict = describe_post("predict", "Each row's probabilities", "Prediction", service.predict_limits)
    explain = describe_post("explain", "Each row's evidence", "Explanation", service.explain_limits)
    for path, parameters in ((predict, PREDICT_PARAMETERS), (explain, EXPLAIN_PARAMETERS)):
        path["post"]["parameters"] = [
            {"name": name, "in": "query", "description": parameter.description, "schema": parameter.json_schema}
            for name, parameter in parameters.items()
        ]
    return {
        "openapi": "3.1.0",
        "info": {"title": "pusu", "version": pusu.__version__},
        "paths": {
            "/predict": predict,
            "/explain": explain,
            "/model": {"get": model},
            "/drift": {"get": drift},
            "/health": {"get": health | {"security": []}},
        },
        "security": [{"token": []}] * needs_token,
        "components": {
            "schemas": _describe_components(service.model.schema),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe_components(schema: Schema) -> JsonObject:
    row = _describe_object(**{name: schema.get_encoder(name).json_schema for name in schema.input_columns})
    label = {"type": ["string", "number", "boolean"]}
    probability = _NUMBER | {"minimum": 0, "maximum": 1}
    log_odds = {"type": ["number", "null"], "description": "For the predicted class against the runner-up."}
    components = {
        "Row": row if schema.text_column is None else {"anyOf": [_STRING, row]},
        "Prediction": _describe_object(
            predicted={"type": [*label["type"], "null"]},
            confidence=probability,
            typicality=probability,
            probabilities=_describe_mapping(probability),
        )
        | {"required": ["predicted", "confidence", "probabilities"]},
        "Explanation": _describe_object(
            predicted=label,
            probabilities=_describe_mapping(probability),
            prior=log_odds,
            evidence=_describe_array(_describe_object(column=_STRING, value={}, log_odds=log_odds)),
        ),
        "Model": _describe_object(
            rows=_NUMBER,
            classes=_describe_mapping(_NUMBER),
            columns=_describe_mapping(_STRING),
            estimate=_describe_object(
                accuracy=_NUMBER,
                log_loss=_NUMBER,
                accuracy_interval={"type": "array", "items": _NUMBER},
                forward_accuracy={"type": ["number", "null"]},
            )
            | {"type": ["object", "null"]},
        ),
        "Drift": _describe_object(
            rows=_NUMBER,
            drift=_describe_mapping(
                _describe_object(change=_STRING, observed=_NUMBER, expected=_NUMBER, message=_STRING)
            ),
        ),
        "Health": _describe_object(status={"const": "ok"}, stale={"type": "boolean"}),
        _ERROR_SCHEMA_NAME: _describe_object(detail=_STRING),
    }
    if schema.is_multilabel:
        label_set = {"predicted": _describe_array(label), "probabilities": _describe_mapping(probability)}
        components["Prediction"] = _describe_object(**label_set, confidence=probability | {"type": ["number", "null"]})
        components["Explanation"] = _describe_object(**label_set, labels=_describe_array(components["Explanation"]))
    return components


def _describe_operation(name: str, summary: str, response: JsonObject, errors: dict[str, str]) -> JsonObject:
    responses = {"200": _describe_content(response, summary)} | {
        status: _describe_content(_create_reference(_ERROR_SCHEMA_NAME), errors[status]) for status in sorted(errors)
    }
    return {"operationId": name, "summary": summary, "responses": responses}


def _describe_object(**properties: JsonObject) -> JsonObject:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _describe_array(items: JsonObject) -> JsonObject:
    return {"type": "array", "items": items}


def _describe_mapping(values: JsonObject) -> JsonObject:
    return {"type": "object", "additionalProperties": values}


def _describe_content(schema: JsonObject, description: str) -> JsonObject:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _create_reference(name: str) -> JsonObject:
    return {"$ref": f"#/components/schemas/{name}"}
