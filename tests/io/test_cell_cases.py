"""Cells of files that need a rule of the data layer."""

import json

import pytest

import pusu
from pusu.errors import DataError, OptionError


def write_csv(path, header, rows):
    path.write_text("".join(f"{line}\n" for line in [header, *rows]), encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("choices", "amount", "kind"),
    [
        (["1", "1,2", "2,3", "3"], "34.14", "text"),
        (["1", "1,2", "1,2,3", "3"], "34", "text"),
        (["1", "1,2", "2,3", "3"], "34,14", "number"),
        (["1", "1,2", "2,3", "3"], "34", "number"),
        (["1", "1,05", "2,3", "3"], "34.14", "number"),
    ],
)
def test_lists_of_options_are_tokens_unless_the_comma_may_be_decimal(tmp_path, choices, amount, kind):
    rows = [f'"{choice}","{index}{amount}",{"ab"[index % 2]}' for index, choice in enumerate(choices * 5, 1)]
    model = pusu.train(write_csv(tmp_path / "a.csv", "channels,amount,label", rows), method="textbook").model_
    assert model.schema.kinds["channels"] == kind


def test_spreadsheet_errors_are_missing_labels(tmp_path):
    rows = [f"some text,{label}" for label in ["a", "#1", "#SPILL!", "#CALC!", "#WERT!"]]
    assert pusu.train(write_csv(tmp_path / "a.csv", "text,label", rows), method="textbook").classes_.tolist() == [
        "#1",
        "a",
    ]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_an_invalid_number_can_be_declared_missing(tmp_path, suffix):
    def write_amounts(last_amount):
        rows = [
            (amount, "ab"[index % 2]) for index, amount in enumerate([*(n + 0.125 for n in range(30)), last_amount])
        ]
        if suffix == "csv":
            return write_csv(tmp_path / "a.csv", "amount,label", [f"{amount},{label}" for amount, label in rows])
        return write_csv(
            tmp_path / "a.jsonl", "", [json.dumps({"amount": amount, "label": label}) for amount, label in rows]
        )

    with pytest.raises(DataError, match=r"(?s)line 32: .*missing='see note'"):
        pusu.train(write_amounts(" see note"), method="textbook")
    actual = pusu.train(write_amounts(" see note"), method="textbook", missing="see note")
    expected = pusu.train(write_amounts(""), method="textbook")
    assert actual.predict_proba([{"amount": 3}]) == pytest.approx(expected.predict_proba([{"amount": 3}]))


def test_the_missing_option_is_rejected_for_a_table():
    with pytest.raises(OptionError, match="applies to files"):
        pusu.train([{"x": 1, "label": "a"}], missing="?")


@pytest.mark.parametrize(("first", "kind"), [(7_000_000_000, "ignore"), (1_700_000_000, "number"), (70_000, "number")])
def test_unique_long_numbers_are_ids_unless_they_are_unix_times(tmp_path, first, kind):
    rows = [f"{first + index**3 % 9973},some text,{'ab'[index % 2]}" for index in range(40)]
    model = pusu.train(write_csv(tmp_path / "a.csv", "x,text,label", rows), method="textbook").model_
    assert model.schema.kinds["x"] == kind
