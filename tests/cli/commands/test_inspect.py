import pytest
from rich.cells import cell_len

import pusu


@pytest.fixture(scope="module")
def tickets(examples, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "tickets.pusu"
    pusu.train(examples / "tickets.csv", target="team").save(path)
    return path


def test_columns_and_classes_are_shown_in_80_columns(cli, tickets):
    _, *lines = cli("inspect", tickets, "--class", "billing").out.splitlines()
    assert max(map(cell_len, lines)) <= 80
    out = " ".join(" ".join(lines).split())
    for expected in ("message text", "id ignored row number", "billing 78 21.8%", "refund", "退款"):
        assert expected in out
    assert "tracking" not in out


def test_json_has_the_model_summary_importances_and_top_words(cli, tickets):
    result = cli("inspect", tickets, "--json", "--top", 3).json
    assert (result["rows"], result["classes"]["billing"], result["columns"]["id"]) == (358, 78, "ignore")
    assert result["estimate"].keys() >= {"accuracy", "log_loss"}
    assert max(result["importance"], key=result["importance"].get) == "message"
    assert len(result["words"]["billing"]) == 3
    assert "refund" in [word["value"] for word in result["words"]["billing"]]


def test_the_conditional_table_aligns_wide_characters(cli, examples):
    cli("train", examples / "melons.csv", "--target", "好瓜", "--method", "textbook", "--alpha", 0)
    assert cli("inspect", "model.pusu", "--column", "色泽").out.splitlines()[2:] == [
        "色泽      否      是",
        "绿    0.6667  0.3333",
        "黑    0.3333  0.6667",
    ]
    rows = cli("inspect", "model.pusu", "--column", "敲声", "--json").json["rows"]
    assert rows[-1] == {"value": "脆", "by_class": {"否": pytest.approx(1 / 3), "是": 0}}


def test_classes_wider_than_the_terminal_continue_in_further_tables(cli):
    labels = [f"a long class name {n}" for n in range(10)]
    pusu.NaiveBayes("textbook").fit({"plan": ["free", "plus"] * 10}, labels * 2).save("a.pusu")
    out = cli("inspect", "a.pusu", "--column", "plan").out
    assert max(map(len, out.splitlines())) <= 80
    assert [out.count(label) for label in labels] == [1] * 10


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--column", "id"], "ignores"), (["--class", "hr"], 'no class "hr"'), (["--class", "sales", "--json"], "--json")],
)
def test_invalid_options_are_reported(cli, tickets, options, cause):
    outcome = cli("inspect", tickets, *options)
    assert (outcome.code, outcome.out) == (2, "")
    assert cause in outcome.err
