import csv
import io
import json
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet
import pytest

import pusu


@pytest.fixture
def model(cli, examples):
    model = pusu.train(examples / "tickets.csv", "team")
    model.save("model.pusu")
    return model


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_predictions_match_the_library_in_input_order(cli, examples, model):
    data = pyarrow.csv.read_csv(examples / "tickets_checked.csv")
    result = parse_csv(cli("predict", "model.pusu", examples / "tickets_checked.csv", "--keep", "id", "--proba").out)
    assert list(result[0]) == ["id", "predicted", "confidence", *(f"p_{label}" for label in model.classes_)]
    assert [int(row["id"]) for row in result] == data["id"].to_pylist()
    assert [row["predicted"] for row in result] == model.predict(data).tolist()
    for row, expected in zip(result, model.predict_proba(data), strict=True):
        assert [float(row[f"p_{label}"]) for label in model.classes_] == pytest.approx(expected)
        assert float(row["confidence"]) == pytest.approx(expected.max())


def test_inline_text_is_predicted_without_a_file(cli, model):
    texts = ["refund my payment", "快递没到", ""]
    result = cli("predict", "model.pusu", *(f"--text={text}" for text in texts), "--keep", "message", "--json").lines
    assert [list(row) for row in result] == [["message", "predicted", "confidence", "probabilities"]] * 3
    for row, text in zip(result, texts, strict=True):
        assert row["message"] == text
        assert row["probabilities"] == pytest.approx(model.predict_one(text))


def test_predicted_is_empty_below_the_minimum_confidence(cli, examples, model):
    arguments = ["predict", "model.pusu", examples / "tickets_checked.csv", "--min-confidence", 0.7]
    outcome = cli(*arguments)
    undecided = [float(row["confidence"]) < 0.7 for row in parse_csv(outcome.out)]
    assert 0 < sum(undecided) < 80
    assert [row["predicted"] == "" for row in parse_csv(outcome.out)] == undecided
    assert [row["predicted"] is None for row in cli(*arguments, "--json").lines] == undecided
    assert f"empty in {sum(undecided)} of 80 rows" in outcome.err


def test_the_extension_chooses_the_format(cli, examples, model):
    arguments = ["predict", "model.pusu", examples / "tickets_new.csv"]
    expected = cli(*arguments, "--json").lines
    outcome = cli(*arguments, "-o", "out.parquet")
    assert (outcome.out, outcome.err.splitlines()[-1]) == ("", "Wrote 6 predictions to out.parquet.")
    assert pyarrow.parquet.read_table("out.parquet")["predicted"].to_pylist() == [r["predicted"] for r in expected]
    cli(*arguments, "--json", "-o", "out.jsonl")
    assert list(map(json.loads, Path("out.jsonl").read_text().splitlines())) == expected


def test_a_kept_column_with_a_result_name_gets_a_suffix(cli, model):
    Path("a.csv").write_text("message,plan,amount,predicted\nrefund please,free,,old\n")
    [row] = parse_csv(cli("predict", "model.pusu", "a.csv", "--keep", "predicted").out)
    assert (row["predicted (2)"], row["predicted"]) == ("old", "billing")


@pytest.mark.parametrize(
    ("arguments", "code", "expected_text"),
    [
        ([], 2, "no data was named"),
        (["a.csv", "--text", "hi"], 2, "--text cannot be used with DATA"),
        (["--text", "hi", "--sheet", "1"], 2, "--text cannot be used"),
        (["a.csv", "--min-confidence", "80"], 2, "such as 0.8"),
        (["a.csv", "--min-confidence", "nan"], 2, "such as 0.8"),
        (["a.csv", "-o", "a.csv"], 2, "is an input"),
        (["a.csv", "-o", "model.pusu"], 2, "is an input"),
        (["a.csv", "-o", "out.doc"], 2, ".parquet"),
        (["a.csv", "-o", "out.csv", "--json"], 2, ".jsonl"),
        (["a.csv", "--keep", "mesage"], 1, 'Did you mean "message"'),
        (["missing.csv"], 1, "missing.csv"),
    ],
)
def test_invalid_arguments_are_reported_and_change_no_file(cli, model, arguments, code, expected_text):
    Path("a.csv").write_text("message,plan,amount\nhello there,free,\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = cli("predict", "model.pusu", *arguments)
    assert (outcome.code, outcome.out) == (code, "")
    assert expected_text in outcome.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_no_rows_in_a_pipeline_give_the_header(cli, model):
    Path("a.csv").write_text("id,message,plan,amount\n")
    outcome = cli("predict", "model.pusu", "a.csv", "--keep", "id")
    assert (outcome.code, outcome.out) == (0, "id,predicted,confidence\n")


def test_a_data_file_as_the_model_is_rejected(cli, examples, model):
    outcome = cli("predict", examples / "tickets_new.csv", "model.pusu")
    assert outcome.code == 1
    assert "tickets_new.csv is not a pusu model" in outcome.err


def test_text_needs_a_model_of_text(cli, examples):
    cli("train", examples / "melons.csv", "--target", "好瓜")
    outcome = cli("predict", "model.pusu", "--text", "绿")
    assert outcome.code == 2
    assert '"色泽", "敲声", "纹理"' in outcome.err


def test_text_is_rejected_by_a_count_matrix_model(cli):
    pusu.MultinomialNB().fit([[1, 0], [0, 2]], ["a", "b"]).save("counts.pusu")
    outcome = cli("predict", "counts.pusu", "--text", "hello")
    assert outcome.code == 2
    assert "trained on counts" in outcome.err


def test_a_column_of_numbers_and_text_is_kept_as_text(cli, model):
    cells = [{"message": cell, "plan": cell, "amount": cell} for cell in (1.125, "2,5", None)]
    Path("a.json").write_text(json.dumps(cells))
    arguments = ["predict", "model.pusu", "a.json", "--keep", "amount"]
    assert [row["amount"] for row in cli(*arguments, "--json").lines] == ["1.125", "2,5", None]
    cli(*arguments, "-o", "out.parquet")
    assert pyarrow.parquet.read_table("out.parquet")["amount"].to_pylist() == ["1.125", "2,5", None]


@pytest.mark.parametrize("options", [[], ["--keep", "file"]])
def test_documents_in_a_directory_get_a_file_column_that_is_not_a_feature(cli, options):
    for name, text in {
        "docs/ham/1": "see you",
        "docs/spam/1": "win now",
        "a/2": "see",
        "a/10": "win",
        "b/1": "",
    }.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    assert cli("train", "docs", "--method", "textbook", "--json").lines[0]["columns"] == {"text": "text"}
    result = parse_csv(cli("predict", "model.pusu", "a", "b", *options).out)
    assert [Path(row["file"]).as_posix() for row in result] == ["a/10", "a/2", "b/1"]
    assert [row["predicted"] for row in result[:2]] == ["spam", "ham"]


def test_a_directory_of_documents_fills_the_text_column_of_a_mixed_model(cli, examples):
    Path("new").mkdir()
    Path("new/1.txt").write_text("My parcel never came, and the tracking has not moved")
    cli("train", examples / "tickets.csv", "--target", "team")
    assert [row["predicted"] for row in parse_csv(cli("predict", "model.pusu", "new").out)] == ["shipping"]


def test_a_cluster_gives_the_same_predictions_and_similar_value_notice(cli, model):
    Path("a.csv").write_text("message,plan,amount\nrefund please,FREE.,1\nlate parcel,plus,2\n")
    local = cli("predict", "model.pusu", "a.csv", "--json")
    remote = cli("predict", "model.pusu", "a.csv", "--json", "--cluster", "local", "--jobs", 1)
    assert remote.lines == local.lines
    for outcome in (local, remote):
        assert outcome.err.count('"FREE.", which training never saw. If it means "free"') == 1


def test_atypical_rows_are_counted_in_a_notice_or_left_undecided(cli, model):
    arguments = "predict", "model.pusu", "--text", "quantum zebra philharmonic"
    assert "1 of 1 row is unlike the training rows" in (notice := cli(*arguments).err)
    assert "--min-typicality 0.01" in notice
    result = cli(*arguments, "--min-confidence", "0.01")
    assert parse_csv(result.out)[0]["predicted"] == "" and "the typicality is below" in result.err


def test_min_precision_reports_its_threshold_and_suggests_a_label_for_undecided_rows(cli, examples, model):
    data = examples / "tickets_checked.csv"
    result = cli("predict", "model.pusu", data, "--min-precision", "0.9", "--keep-all", "--reasons", "1")
    rows = parse_csv(result.out)
    assert list(rows[0]) == [
        *pyarrow.csv.read_csv(data).column_names,
        "predicted",
        "confidence",
        "suggested",
        "reason_1",
    ]
    assert {(bool(row["predicted"]), bool(row["suggested"])) for row in rows} == {(True, False), (False, True)}
    assert "sets the minimum confidence" in result.err
    assert "cannot be reached" in cli("predict", "model.pusu", data, "--min-precision", "0.9999").err
