import csv
import io
import os
from pathlib import Path

import pytest
from rich.cells import cell_len

import pusu
from pusu.cli import training
from pusu.model.options import METHODS, PRIORS
from pusu.text.tokenizer import TOKENIZERS


def write_file(name, text, encoding="utf-8"):
    Path(name).write_text(text, encoding)
    return name


def test_train_shows_reading_kinds_classes_and_estimate(cli, examples):
    outcome = cli("train", examples / "tickets.csv", "--target", "team")
    lines = [" ".join(line.split()) for line in outcome.out.splitlines()]
    estimate = pusu.load("model.pusu").estimate_
    assert outcome.code == 0
    assert lines[0].endswith("tickets.csv: CSV, UTF-8, commas, header on line 1.")
    assert {"id ignored: row number", "message text", "plan category", "amount number"} <= set(lines)
    assert "technical 80 22.3%" in lines
    interval = "{:.0%} to {:.0%}".format(*estimate.accuracy_interval)
    details = f"leave-one-out estimate, 95% interval {interval}, log loss {estimate.log_loss:.3f}"
    assert f"accuracy {estimate.accuracy:.1%} {details}" in lines
    assert 'baseline 22.3% always answering "technical"' in lines
    assert lines[-1].endswith("358 rows in 5 classes.")


def test_json_describes_the_saved_model(cli, examples):
    result = cli("train", examples / "melons.csv", "--target", "好瓜", "--json").json
    estimate = pusu.load("model.pusu").estimate_
    assert (result["rows"], result["classes"]) == (6, {"否": 3, "是": 3})
    assert result["columns"] == {"编号": "ignore", "色泽": "category", "敲声": "category", "纹理": "category"}
    assert result["estimate"] == {
        "accuracy": estimate.accuracy,
        "log_loss": estimate.log_loss,
        "accuracy_interval": list(estimate.accuracy_interval),
        "forward_accuracy": None,
    }


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--alpha", 0], 0.75),
        (["--prior", "laplace"], 28 / 43),
        (["--alpha", 0, "--prior", "uniform"], 9 / 11),
        (["--alpha", 0, "--prior", "-1=1/4,1=75%"], 0.6),
        (["--alpha", 0, "--prior", "-1=0.25", "--prior", "1=0.75"], 0.6),
    ],
)
def test_options_reach_the_model(cli, examples, options, expected):
    cli("train", examples / "li_hang.csv", "--target", "Y", "--kind", "X1=category", "--method", "textbook", *options)
    result = cli("predict", "model.pusu", write_file("q.csv", "X1,X2\n2,S\n"), "--json").json
    assert result["probabilities"]["-1"] == pytest.approx(expected)


def test_prior_labels_may_contain_equals_signs_and_commas(cli):
    write_file("a.csv", 'job,label\nclerk,<=50K\njudge,">50K, or more"\nclerk,<=50K\n')
    assert cli("train", "a.csv", "--prior", "<=50K=0.9,>50K, or more=0.1").code == 0
    assert pusu.load("model.pusu").prior == {"<=50K": 0.9, ">50K, or more": 0.1}


def test_weights_ignored_columns_and_missing_labels_are_applied(cli):
    write_file("a.csv", "colour,size,w,label\nred,s,2,a\nblue,l,0.5,b\nred,l,1,\n")
    outcome = cli("train", "a.csv", "--weight", "w", "--ignore", "size", "--json")
    assert outcome.json["classes"] == pytest.approx({"a": 1.6, "b": 0.4})  # fractional weights are scaled to average 1
    assert outcome.json["columns"] == {"colour": "category", "size": "ignore"}
    assert outcome.json["blank_labels"] == 1
    assert "left out 1 row with a blank label" in outcome.err


def test_read_options_apply_to_each_command(cli):
    write_file("a.txt", "1,234|红|甲\n2,345|绿|乙\n3,456|红|甲\n", "gbk")
    read_flags = ["--encoding", "gbk", "--delimiter", "|", "--decimal", ",", "--no-header"]
    assert cli("train", "a.txt", "--target", 3, *read_flags, "--json").json["classes"] == {"乙": 1, "甲": 2}
    assert cli("evaluate", "model.pusu", "a.txt", *read_flags, "--json").json["rows"] == 3
    assert cli("learn", "model.pusu", "a.txt", *read_flags, "--json").json["rows"] == 6
    assert cli("predict", "model.pusu", "a.txt", *read_flags, "--json").lines[0]["predicted"] == "甲"


def test_a_leaky_column_gets_a_warning(cli):
    write_file("a.csv", "desk,size,label\n" + "".join(f"d{i % 2},s{i % 7},{'ab'[i % 2]}\n" for i in range(100)))
    outcome = cli("train", "a.csv")
    assert 'warning: column "desk" alone gives the label away' in outcome.err
    assert "size" not in outcome.err


def test_the_default_output_is_not_replaced_unless_named(cli, examples):
    write_file("model.pusu", "old")
    rejected = cli("train", examples / "melons.csv", "--target", "好瓜")
    assert (rejected.code, Path("model.pusu").read_text()) == (2, "old")
    assert "-o model.pusu" in rejected.err
    assert cli("train", examples / "melons.csv", "--target", "好瓜", "-o", "model.pusu").code == 0
    assert list(pusu.load("model.pusu").classes_) == ["否", "是"]


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("bad.csv", "is an input"),
        ("other.csv", "looks like data"),
        ("nowhere/m.pusu", "there is no directory"),
        (".", "is a directory"),
        ("-", "standard output"),
        ("", "is empty"),
    ],
)
def test_the_output_is_checked_before_the_data_is_read(cli, output, cause):
    write_file("bad.csv", "text,label\nfine,a\nbroken,b,c,d\n")
    write_file("other.csv", "original")
    outcome = cli("train", "bad.csv", "-o", output)
    assert outcome.code != 0
    assert cause in outcome.err
    assert sorted(os.listdir()) == ["bad.csv", "other.csv"]  # noqa: PTH208
    assert Path("other.csv").read_text() == "original"


def test_an_input_found_by_a_pattern_is_not_replaced(cli):
    write_file("a.data", text := "colour,label\nred,a\nblue,b\n")
    assert "is an input" in cli("train", "*.data", "-o", "a.data").err
    assert Path("a.data").read_text() == text


@pytest.mark.parametrize(
    ("options", "code", "expected_text"),
    [
        ([], 1, 'Likely columns: "team"'),
        (["--target", "taem"], 1, 'Did you mean "team"'),
        (["--target", "team", "--method", "best"], 2, "Choose one of: auto"),
        (["--target", "team", "--alpha", "1"], 2, "textbook"),
        (["--target", "team", "--alpha", "much"], 2, "--alpha"),
        (["--target", "team", "--kind", "plan"], 2, "COL=KIND"),
        (["--target", "team", "--kind", "plan=text", "--ignore", "plan"], 2, "both text and ignore"),
        (["--target", "team", "--prior", "sales=0.5"], 2, "sums to 0.5"),
        (["--target", "team", "--prior", "sales=half"], 2, "NAME=P"),
        (["--target", "team", "--jobs", "0"], 2, "--jobs"),
        (["--taget", "team"], 2, "--target"),
    ],
)
def test_invalid_options_get_a_message_and_an_exit_code(cli, examples, options, code, expected_text):
    outcome = cli("train", examples / "tickets.csv", *options)
    assert (outcome.code, outcome.out) == (code, "")
    assert outcome.err.startswith("error: ")
    assert expected_text in outcome.err
    assert not Path("model.pusu").exists()


def test_many_classes_and_columns_are_summarised(cli):
    stream = io.StringIO()
    rows = [[*((i * j) % 5 for j in range(1, 200, 5)), f"类别{i % 77}"] for i in range(1000)]
    csv.writer(stream).writerows([[*(f"第{j}列" for j in range(40)), "label"], *rows])
    outcome = cli("train", write_file("a.csv", stream.getvalue()), "--method", "textbook")
    assert "(64 others)" in outcome.out
    assert "1,000 rows in 77 classes" in outcome.out
    assert len(outcome.out.splitlines()) < 40
    assert max(map(cell_len, outcome.out.splitlines())) <= 80


def test_completion_offers_what_the_library_accepts():
    assert (set(training.METHODS), set(training.PRIORS), set(training.TOKENIZERS)) == (
        set(METHODS),
        set(PRIORS),
        set(TOKENIZERS),
    )


def test_an_option_that_conflicts_with_like_is_rejected_even_if_it_is_the_default(cli, examples):
    line = ["train", examples / "tickets.csv", "--target", "team"]
    assert cli(*line, "--method", "textbook", "-o", "a.pusu").code == 0
    assert cli(*line, "--like", "a.pusu", "-o", "b.pusu").code == 0
    assert "method cannot be 'auto'" in cli(*line, "--like", "a.pusu", "--method", "auto", "-o", "b.pusu").err


def test_a_library_error_names_the_flag_that_fixes_it(cli):
    write_file("a.csv", "amount,label\n1.5,a\ntwelve,b\n")
    assert "--kind amount=category" in cli("train", "a.csv", "--kind", "amount=number").err
