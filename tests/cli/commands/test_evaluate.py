from pathlib import Path

import pyarrow.csv
import pytest
from rich.cells import cell_len
from sklearn import metrics

import pusu


def train_on_labels(cli, labels):
    rows = "".join(f"v{i},{label}\n" for i, label in enumerate(labels))
    Path("a.csv").write_text("value,label\n" + rows * 3, "utf-8")
    assert cli("train", "a.csv", "--method", "textbook", "--kind", "value=category").code == 0


def test_metrics_match_scikit_learn(cli, examples):
    cli("train", examples / "tickets.csv", "--target", "team")
    result = cli("evaluate", "model.pusu", examples / "tickets_checked.csv", "--json").json
    model, data = pusu.load("model.pusu"), pyarrow.csv.read_csv(examples / "tickets_checked.csv")
    truth, predicted = data["team"].to_pylist(), model.predict(data).tolist()
    assert result["rows"] == 80
    assert result["accuracy"] == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert result["macro_f1"] == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    assert result["log_loss"] == pytest.approx(metrics.log_loss(truth, model.predict_proba(data)))


def test_unseen_labels_count_as_errors_and_missing_labels_are_reported(cli):
    train_on_labels(cli, ["是", "否"])
    Path("b.csv").write_text("value,truth\nv0,是\nv1,否\nv1,是\nv0,也许\nv0,\n", "utf-8")
    outcome = cli("evaluate", "model.pusu", "b.csv", "--target", "truth")
    assert "accuracy           50.0%" in outcome.out
    assert outcome.out.endswith(
        "true \\ predicted  否  是\n否                 1   .\n是                 1   1\n也许               .   1\n"
    )
    assert "left out 1 row with a blank label" in outcome.err
    assert 'training never saw "也许"' in outcome.err


def test_long_names_get_numbered_columns(cli):
    train_on_labels(cli, [f"很长很长的类别名称{i}" for i in range(10)])
    lines = cli("evaluate", "model.pusu", "a.csv").out.splitlines()
    assert lines[-11].split()[3:] == [str(i) for i in range(1, 11)]
    assert len({cell_len(line) for line in lines[-11:]}) == 1
    assert max(map(cell_len, lines)) <= 80


def test_many_classes_show_the_lowest_f1_scores_and_the_largest_confusion_cells(cli):
    train_on_labels(cli, [f"a_rather_long_name_for_one_banking_intent_{i}" for i in range(77)])
    with Path("a.csv").open("a") as stream:
        stream.write("v3,a_rather_long_name_for_one_banking_intent_70\n" * 9)
    lines = cli("evaluate", "model.pusu", "a.csv").out.splitlines()
    first = lines[next(i for i, line in enumerate(lines) if "weakest of 77" in line) + 2]
    assert first.split()[0].endswith(("_3", "_70"))
    assert lines[-2].endswith(" 9")
    assert len(lines) < 45
    assert max(map(cell_len, lines)) <= 80


def test_the_training_rows_get_a_warning(cli, examples):
    cli("train", examples / "tickets.csv", "--target", "team")
    assert "has learned 358 of these rows" in cli("evaluate", "model.pusu", examples / "tickets.csv").err
    assert cli("evaluate", "model.pusu", examples / "tickets_checked.csv").err == ""


def test_new_rows_in_classes_of_the_same_sizes_get_no_warning(cli):
    train_on_labels(cli, ["是", "否"])
    Path("b.csv").write_text("value,label\n" + "v0,是\nv1,否\n" * 2 + "v1,是\nv1,否\n", "utf-8")
    assert cli("evaluate", "model.pusu", "b.csv").err == ""


def test_accuracy_within_the_standard_error_of_the_estimate_gets_no_warning(cli):
    rows = "value,label\n" + "a,x\nb,y\n" * 80
    Path("a.csv").write_text(rows + "a,y\nb,x\n" * 20, "utf-8")
    Path("b.csv").write_text(rows + "a,y\nb,x\n" * 17 + "a,x\nb,y\n" * 3, "utf-8")
    estimate = cli("train", "a.csv", "--json").json["estimate"]["accuracy"]
    outcome = cli("evaluate", "model.pusu", "b.csv", "--json")
    assert (estimate, outcome.json["accuracy"], outcome.err) == (pytest.approx(0.8), pytest.approx(0.83), "")
