import pytest


@pytest.mark.parametrize(
    "line",
    [
        "--prior rain=0.3 dry=0.7 --likelihood rain=0.7 dry=0.2",
        "--prior rain=0.3 --prior dry=0.7 --likelihood dry=0.2 --likelihood rain=0.7",
        "--prior rain=30%,dry=70% --likelihood=rain=7/10，dry=1/5",
    ],
)
def test_every_argument_syntax_gives_the_same_posterior(cli, line):
    result = cli("posterior", *line.split(), "--json").json
    assert (result["probabilities"], result["evidence"]) == ({"rain": 0.6, "dry": 0.4}, 0.35)


def test_each_step_is_shown(cli):
    lines = cli("posterior", "--prior", "雨=0.3", "晴=0.7", "--likelihood", "雨=0.7", "晴=0.2").out.splitlines()
    assert lines[:2] == [
        "hypothesis  prior  likelihood  joint  posterior",
        "雨            0.3         0.7   0.21        0.6",
    ]
    assert lines[-1].endswith("is 0.35.")


@pytest.mark.parametrize(
    ("line", "expected_text"),
    [
        ("--prior a=0.3 b=0.3 --likelihood a=1 b=1", "sums to 0.6"),
        ("--prior a=0.5 b=0.5 --likelihood a=0 b=0", "evidence is 0"),
        ("--prior a=0.3 a=0.7 --likelihood a=1", "both 0.3 and 0.7"),
        ("--prior a=0,3 b=0,7 --likelihood a=1 b=1", "NAME=P"),
        ("--prior a=1", "--likelihood"),
    ],
)
def test_invalid_probabilities_are_a_usage_error(cli, line, expected_text):
    outcome = cli("posterior", *line.split())
    assert outcome.code == 2
    assert expected_text in outcome.err
