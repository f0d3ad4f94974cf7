from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture(autouse=True)
def write_tickets(cli):
    rows = [
        f"{index},{'refund my card' if index % 2 else 'reset my login'} {index},{'ab'[index % 2]}"
        for index in range(60)
    ]
    rows[7] = "7,=refund my card,a"
    Path("a.csv").write_text("\n".join(["score,text,label", *rows]))


def test_json_has_a_line_for_each_row_with_the_most_suspect_first(cli):
    lines = cli("audit", "a.csv", "--top", 3, "--json").lines
    assert (len(lines), lines[0]) == (3, {"row": 8, "label": "a", "suggested": "b", "score": pytest.approx(1, abs=0.1)})


def test_the_table_shows_the_text(cli):
    assert "=refund my card" in cli("audit", "a.csv", "--top", 1).out


@pytest.mark.parametrize(("name", "read"), [("o.parquet", pd.read_parquet), ("o.xlsx", pd.read_excel)])
def test_a_file_has_the_kept_columns_under_distinct_names(cli, name, read):
    cli("audit", "a.csv", "--keep-all", "-o", name)
    table = read(name)
    assert (len(table), list(table)) == (60, ["row", "label", "suggested", "score", "score (2)", "text"])
    assert table["text"][0] == "=refund my card"


def test_train_selects_columns_and_reports_cross_validation(cli):
    result = cli("train", "a.csv", "--select", "Text", "--cv", 3, "--json").json
    assert result["ignored"] == {"score": "as asked"}
    assert (result["validation"]["rows"], result["validation"]["accuracy"]) == (60, pytest.approx(59 / 60))
    assert "3 folds, stratified" in cli("train", "a.csv", "--cv", 3, "-o", "m.pusu").out
