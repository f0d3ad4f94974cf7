import pyarrow as pa
import pytest

from pusu.cli.top_rows import select_top_rows


def test_the_top_rows_span_batches_whose_kept_columns_differ_in_type():
    batches = [
        pa.record_batch({"id": ids, "p_a": [1 - p for p in probabilities], "p_b": probabilities})
        for ids, probabilities in [([None], [0.1]), ([1, 2], [0.5, 0.9]), (["x", "y"], [0.5, 0.7])]
    ]
    [top] = select_top_rows(batches, 1, 2, 3, keep_other_classes=False)
    assert top.to_pydict() == {"id": ["2", "y", "1"], "p_b": [0.9, 0.7, 0.5]}


def test_rank_gives_the_most_probable_rows_of_a_plain_prediction(cli, examples):
    cli("train", examples / "customers.csv", "--target", "churned")
    arguments = "predict", "model.pusu", examples / "customers_current.csv", "--keep", "customer_id", "--json"
    expected = sorted(cli(*arguments).lines, key=lambda row: -row["probabilities"]["yes"])
    assert cli(*arguments, "--rank", "yes", "--limit", 7).lines == expected[:7]
    assert len(cli(*arguments, "--rank", "yes").lines) == 100


@pytest.mark.parametrize(("options", "expected_text"), [(["--limit", 3], "needs --rank"), (["--rank", "x"], "--rank")])
def test_invalid_ranking_options_are_reported(cli, examples, options, expected_text):
    cli("train", examples / "customers.csv", "--target", "churned", "--method", "textbook")
    outcome = cli("predict", "model.pusu", examples / "customers_current.csv", *options)
    assert (outcome.code, outcome.out) == (2, "")
    assert expected_text in outcome.err
