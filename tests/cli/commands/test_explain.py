import math

import pytest
from rich.cells import cell_len

import pusu

MELON = ["--set", "色泽=黑", "敲声=响", "纹理=模糊"]


@pytest.fixture(scope="module")
def models(examples, tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    pusu.train(examples / "tickets.csv", target="team").save(directory / "tickets")
    pusu.train(examples / "melons.csv", target="好瓜", method="textbook", alpha=0).save(directory / "melons")
    pusu.train(examples / "four_documents.csv", method="multinomial").save(directory / "four")
    return directory


def test_steps_derive_the_melon_posterior_in_fractions(cli, models):
    out = cli("explain", models / "melons", *MELON, "--steps").out
    for line in ("× 1/3 = 2/27", "× 1/3 = 1/54", "P(x) = 2/27 + 1/54 = 5/54", "P(是 | x) = (2/27) / (5/54) = 4/5"):
        assert line in out
    steps = cli("explain", models / "melons", *MELON, "--steps", "--json").json["steps"]
    assert [step["joint"]["text"] for step in steps["classes"]] == ["2/27", "1/54"]


def test_steps_derive_the_four_document_posterior_in_fractions(cli, models):
    out = cli("explain", models / "four", "--text", "Chinese，Chinese，Chinese，Tokyo，Japan", "--steps").out
    for line in ("(5 + 1) / (8 + 6) = 3/7, 3 times", "= 81/268912", "= 8/59049", "≈ 0.689759"):
        assert line in out


def test_contributions_sum_to_the_predicted_log_odds(cli, models, examples):
    arguments = models / "tickets", examples / "tickets_checked.csv", "--json"
    explained, predicted = cli("explain", *arguments).lines, cli("predict", *arguments).lines
    assert len(explained) == 80
    for result, prediction in zip(explained, predicted, strict=True):
        first, second = sorted(prediction["probabilities"].values(), reverse=True)[:2]
        total = result["prior"] + sum(item["log_odds"] for item in result["evidence"])
        assert result["predicted"] == prediction["predicted"]
        assert total == pytest.approx(math.log(first / second), abs=1e-6)
    assert cli("explain", *arguments, "--row", 80, "--row", 2).lines == [explained[1], explained[79]]


@pytest.mark.parametrize("width", [50, 80])
def test_bars_share_one_axis_and_the_printed_log_odds_sum_to_the_total(cli, models, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    out = cli("explain", models / "tickets", "--text", "我要申请退款 but the camera is offline", "--top", 4).out
    bars = [line for line in out.splitlines() if "|" in line]
    assert len(bars) == 6  # four, the rest, and the prior
    assert len({cell_len(line.partition("|")[0]) for line in bars}) == 1
    assert max(map(cell_len, bars)) <= width
    log_odds = [float(line.rstrip("█| ").split()[-1]) for line in bars]
    assert [value < 0 for value in log_odds] == ["█|" in line for line in bars]
    assert sum(log_odds) == pytest.approx(float(out.split("\ntotal")[1].split()[0]), abs=0.04)


def test_the_text_is_coloured_on_a_terminal(cli, models, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm-256color")
    out = cli("explain", models / "four", "--text", "Tokyo Japan Macao").out
    assert "94mTokyo\x1b[0m" in out
    assert "208mMacao\x1b[0m" in out


def test_unused_values_are_listed(cli, models):
    out = cli("explain", models / "melons", "--set", "色泽=红", "敲声=响").out
    assert "never saw: 色泽 = 红\n" in out
    assert "blank cells: 纹理\n" in out
    assert "never saw: Osaka\n" in cli("explain", models / "four", "--text", "Tokyo Osaka").out


def test_a_zero_factor_is_certain_and_null_in_json(cli, models):
    arguments = "explain", models / "melons", "--set", "敲声=脆"
    assert 'A probability of zero rules "是" out.' in cli(*arguments).out
    assert cli(*arguments, "--json").json["evidence"][0]["log_odds"] is None


def test_control_characters_never_reach_the_terminal(cli, models):
    for options in ([], ["--steps"], ["--json"]):
        out = cli("explain", models / "melons", "--set", "色泽=\x1b[2J[bold]", *options).out
        assert "[bold]" in out
        assert "\x1b" not in out


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("tickets", ["--text", "refund", "--steps"], "textbook"),
        ("tickets", ["--set", "colour=red"], 'no column "colour"'),
        ("tickets", ["--text", "refund", "--row", "1"], "--row"),
        ("melons", ["--text", "黑"], "--set"),
        ("melons", [], "--text or --set"),
    ],
)
def test_invalid_options_are_reported(cli, models, model, options, cause):
    outcome = cli("explain", models / model, *options)
    assert (outcome.code, outcome.out) == (2, "")
    assert cause in outcome.err


def test_a_row_number_out_of_range_is_reported(cli, models, examples):
    outcome = cli("explain", models / "melons", examples / "melons.csv", "--row", 7)
    assert outcome.code == 1
    assert "no row 7: the data has 6 rows" in outcome.err


def test_explanations_do_not_depend_on_the_thread_count(cli, models, tmp_path):
    rows = "".join(f"refund number {i} {'please ' * 40},free,{i}\n" for i in range(20_000))
    (tmp_path / "a.csv").write_text("message,plan,amount\n" + rows)
    arguments = "explain", models / "tickets", "a.csv", "--json", "--row", 1, "--row", 19_999
    explanations = cli(*arguments, "--jobs", 1).lines
    assert [item["texts"]["message"].split()[2] for item in explanations] == ["0", "19998"]
    assert cli(*arguments, "--jobs", 3).lines == explanations


@pytest.mark.parametrize("comma", [",", "，"])
def test_a_comma_before_a_column_name_separates_assignments(cli, models, comma):
    expected = cli("explain", models / "melons", *MELON).out
    assert cli("explain", models / "melons", "--set", comma.join(MELON[1:])).out == expected
