import math

import pytest
from reference import assert_close

import pusu

TEXT = "please refund the fee"
TEXT_ONLY_ROW = {"message": TEXT, "plan": None, "amount": None}


@pytest.fixture(scope="module")
def model(examples):
    """Every ticket has a plan, and a missing amount is evidence against billing."""
    return pusu.train(examples / "tickets.csv", "team")


def test_missing_cells_of_a_text_only_row_are_not_evidence(model):
    explanation = model.explain(TEXT)
    assert {item.column for item in explanation.evidence} == {"message"}
    assert {unused.column for unused in explanation.no_evidence if unused.reason == "blank"} == {"plan", "amount"}
    first, second = explanation.probabilities[explanation.predicted], explanation.probabilities[explanation.runner_up]
    assert explanation.prior + sum(item.log_odds for item in explanation.evidence) == pytest.approx(
        math.log(first / second)
    )


def test_a_missing_cell_among_present_cells_is_evidence(model):
    assert model.predict_one(TEXT_ONLY_ROW | {"plan": "free"})["billing"] < model.predict_one(TEXT)["billing"]
    assert "amount" in {item.column for item in model.explain(TEXT_ONLY_ROW | {"plan": "free"}).evidence}


def test_a_text_only_row_has_the_same_probabilities_in_any_batch(model):
    rows = [TEXT_ONLY_ROW | {"plan": "free"}, TEXT_ONLY_ROW, TEXT_ONLY_ROW | {"amount": 12}, TEXT_ONLY_ROW]
    assert_close(model.predict_proba(rows), [list(model.predict_one(row).values()) for row in rows])
    assert_close(model.predict_proba([TEXT])[0], model.predict_proba(rows)[1])


@pytest.mark.parametrize("cell", [1.5, "filled"])
def test_missing_cells_are_evidence_if_every_column_had_missing_values_in_training(cell):
    columns = {"text": ["same words here"] * 60, "other": [cell, None] * 30, "last": [2.5, None] * 30}
    kinds = {"text": "text", "other": "category" if isinstance(cell, str) else "number", "last": "number"}
    model = pusu.NaiveBayes(kinds=kinds).fit(columns, ["present", "missing"] * 30)
    assert model.predict_one("same words here")["missing"] > 0.9


def test_a_number_column_without_missing_values_enables_text_only_rows():
    columns = {"text": ["same words here"] * 60, "other": ["filled", None] * 30, "size": [1.5, 1.5, 2.5, 2.5] * 15}
    model = pusu.NaiveBayes(kinds={"text": "text", "size": "number"}).fit(columns, ["present", "missing"] * 30)
    assert model.predict_one("same words here")["missing"] == pytest.approx(0.5, abs=0.05)
