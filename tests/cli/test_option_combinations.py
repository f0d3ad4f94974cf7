"""Options of the commands, on column kinds and label sets that they treat specially."""

from pathlib import Path

import pytest


def write_dated_rows():
    rows = [f"2024-{index % 12 + 1:02}-{index % 28 + 1:02} {index % 24:02}:00,p,dated" for index in range(200)]
    Path("train.csv").write_text("\n".join(["when,plan,label", *rows, *[",p,undated", ",q,undated"] * 50]))


def test_a_missing_date_is_one_piece_of_evidence_and_one_reason(cli):
    write_dated_rows()
    Path("new.csv").write_text("when,plan\n,q\n")
    assert cli("train", "train.csv", "--kind", "when=date").code == 0

    explanation = cli("explain", "model.pusu", "new.csv", "--json").json
    assert [item["label"] for item in explanation["evidence"] if item["column"] == "when"] == ["when = (blank)"]
    total = explanation["prior"] + sum(item["log_odds"] for item in explanation["evidence"])
    assert total == pytest.approx(explanation["log_odds"])
    prediction = cli("predict", "model.pusu", "new.csv", "--reasons", "4", "--json").json
    assert list(prediction.values()).count("when = (blank)") == 1


def test_typicality_is_refused_for_several_labels_a_row(cli):
    Path("train.txt").write_text("__label__a __label__b red green\n__label__b green\n__label__c blue\n" * 10)
    assert cli("train", "train.txt").code == 0
    result = cli("predict", "model.pusu", "--text", "red", "--typicality")
    assert (result.code, "one label a row" in result.err) == (1, True)


def test_a_model_whose_last_tree_is_one_leaf_can_be_loaded(cli):
    # There are only two distinct undated rows, so some trees are grown on neither, and see only one class.
    write_dated_rows()
    assert cli("train", "train.csv", "--kind", "when=date").code == 0
    assert cli("inspect", "model.pusu").code == 0
