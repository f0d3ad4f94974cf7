import csv
import json

import pytest

import pusu

ROW = {"message": "refund please", "plan": "free", "amount": 12.5}


@pytest.fixture(scope="module")
def rows(examples):
    with (examples / "tickets_checked.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("size", [0, 1, 3, 80])
def test_probabilities_match_the_library(service, tickets, rows, size):
    model = pusu.load(tickets)
    results, expected = service.post_rows("/predict", rows[:size]), model.predict_proba(rows)[:size]
    assert [result["predicted"] for result in results] == list(model.predict(rows)[:size])
    for result, row in zip(results, expected, strict=True):
        assert result["probabilities"] == pytest.approx(dict(zip(model.classes_, row, strict=True)), rel=1e-12)
        assert result["confidence"] == max(result["probabilities"].values())


@pytest.mark.parametrize("route", ["predict", "explain"])
def test_results_match_the_command_line(service, tickets, rows, examples, cli, route):
    assert service.post_rows(f"/{route}", rows) == cli(route, tickets, examples / "tickets_checked.csv", "--json").lines


def test_a_text_equals_a_row_whose_other_cells_are_missing(service):
    text, row = service.post_rows("/predict", ["退款", {"message": "退款", "plan": None, "amount": None}])
    assert text == row


def test_the_model_is_described_as_inspect_does(service, tickets, cli):
    described, inspected = service.client.get("/model").json(), cli("inspect", tickets, "--json").json
    assert all(described[key] == inspected[key] for key in ("rows", "classes", "columns"))
    assert described["estimate"]["accuracy"] == inspected["estimate"]["accuracy"]


@pytest.mark.parametrize("path", ["/predict", "/explain"])
@pytest.mark.parametrize("row_index", [0, 2, 500])
@pytest.mark.parametrize(
    ("row", "column"),
    [
        (ROW | {"amount": "twelve"}, "amount"),
        (ROW | {"plan": ["free"]}, "plan"),
        ({"message": "", "plan": ""}, "amount"),
    ],
)
def test_an_invalid_cell_is_reported_by_row_and_column(service, path, row_index, row, column):
    response = service.client.post(path, json={"rows": [ROW] * row_index + [row]})
    assert response.status_code == 422
    detail = response.json()["detail"]
    assert f"row {row_index + 1} (index {row_index})" in detail
    assert f'"{column}"' in detail
    assert "--" not in detail


@pytest.mark.parametrize(
    ("body", "status", "expected_text"),
    [
        (b"", 400, "not JSON"),
        ('{"rows": ["退款"]}'.encode("gbk"), 400, "not UTF-8"),
        pytest.param(b"[" * 100_000, 400, "nested", id="deep"),
        pytest.param(b'{"rows": [%s]}' % (b"9" * 5000), 400, "digits", id="long"),
        (b'["text"]', 422, '"rows"'),
        (b'{"rows": [], "top": 3}', 422, '"top"'),
        (b'{"rows": ["text", 7]}', 422, "row 2"),
    ],
)
def test_a_malformed_body_is_rejected(service, body, status, expected_text):
    response = service.client.post("/predict", content=body)
    assert response.status_code == status
    assert expected_text in response.json()["detail"]


@pytest.mark.parametrize("path", ["/predict", "/explain"])
@pytest.mark.parametrize("column", ROW)
def test_no_edge_case_cell_causes_a_server_error(service, path, column):
    for cell in ["\ud800", "\0", "", True, 10**400, -1e308, float("inf"), float("nan")]:
        for size in (1, 2, 100 if path == "/predict" else 3):
            response = service.client.post(path, content=json.dumps({"rows": [ROW | {column: cell}] * size}))
            assert response.status_code in (200, 422), (cell, size)
            json.loads(response.content, parse_constant=pytest.fail)


@pytest.mark.parametrize("route", ["predict", "explain"])
def test_the_advertised_limits_are_enforced(service, route):
    limit, post = service.client.get("/model").json()["limits"][route], service.client.post
    assert len(service.post_rows(f"/{route}", [""] * limit["rows"])) == limit["rows"]
    assert post(f"/{route}", json={"rows": [""] * (limit["rows"] + 1)}).status_code == 413
    max_body = b'{"rows": []}'.ljust(limit["bytes"])
    assert post(f"/{route}", content=max_body).status_code == 200
    assert post(f"/{route}", content=max_body + b" ").status_code == 413
    assert post(f"/{route}", content=iter([max_body, b" "])).status_code == 413


def test_request_text_is_not_logged(service):
    secret = "my-pin-is-4711"
    for body in ({"rows": [secret]}, {"rows": [ROW | {"amount": secret}]}, {secret: 1}):
        service.client.post(f"/explain?{secret}", json=body)
    assert service.client.get(f"/{secret}").status_code == 404
    assert secret not in service.log.read_text(encoding="utf-8")


def test_query_options_match_the_command_line(service, tickets, rows, examples, cli):
    results = service.post_rows("/predict?typicality=true&min_typicality=0.3&other=1", rows)
    flags = "--typicality", "--min-typicality", "0.3", "--json"
    assert results == cli("predict", tickets, examples / "tickets_checked.csv", *flags).lines
    assert {(row["predicted"] is None, row["typicality"] < 0.3) for row in results} == {(True, True), (False, False)}
    assert service.post_rows("/predict?typicality=true", []) == []


def test_decision_options_give_the_results_of_the_command(service, cli, tickets, rows, examples):
    for query in ("cost=sales=9&cost=billing=2&top=2&reasons=2", "min_precision=0.9&reasons_for=sales"):
        flags = [
            f"--{name.replace('_', '-')}={value}" for name, value in (pair.split("=", 1) for pair in query.split("&"))
        ]
        expected = cli("predict", tickets, examples / "tickets_checked.csv", *flags, "--json").lines
        assert service.post_rows(f"/predict?{query}", rows) == expected


@pytest.mark.parametrize(
    "query",
    ["cost=sales", "cost=nobody=2", "reasons=101", "typicality=maybe", "min_typicality=2", "min_confidence=nan"],
)
def test_an_invalid_query_option_is_named(service, query):
    response = service.client.post(f"/predict?{query}", json={"rows": [ROW]})
    assert response.status_code == 422 and query.split("=")[0] in response.json()["detail"]
