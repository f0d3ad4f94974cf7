import csv
from pathlib import Path

import pytest

import pusu

ENGLISH = "The orbit of the probe is the lowest of all, and it is the probe that the crew will use in 2030."
CHINESE = "我们的能源是我们的未来，因为这些能源可以进行开发，所以我们已经在 2030 年的规划中写了能源的开发。"


@pytest.mark.parametrize(("text", "expected"), [(ENGLISH, ["probe", "orbit"]), (CHINESE, ["能源", "开发"])])
def test_function_words_do_not_lead_one_document(text, expected):
    assert [word for word, _ in pusu.TfIdf().fit([text]).keywords(text, top=2)] == expected


def test_function_words_keep_their_weights_and_rank_last_only_in_a_small_corpus():
    small, large = (pusu.TfIdf().fit(["the the probe", *["other"] * count]) for count in (9, 99))
    (first, first_weight), (last, last_weight) = small.keywords("the the probe")
    assert (first, last, last_weight) == ("probe", "the", pytest.approx(2 * first_weight))
    assert large.keywords("the the probe")[0][0] == "the"


def test_a_phrase_that_starts_or_ends_with_a_function_word_does_not_lead_a_group():
    groups = pusu.TfIdf(ngrams=2).keywords_by(["my my my solar probe", "our crew"], ["a", "b"], top=3)
    assert {word for word, _ in groups["a"]} == {"solar", "probe", "solar probe"}


@pytest.mark.parametrize(("options", "key"), [([], "row"), (["--by", "team"], "group")])
def test_the_output_file_has_the_printed_keywords(cli, examples, options, key):
    arguments = ["keywords", examples / "tickets_checked.csv", "--column", "message", "--top", 2, *options]
    result = cli(*arguments, "-o", "keywords.csv")
    assert (result.code, result.out) == (0, "")
    with Path("keywords.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [(row[key], int(row["rank"]), row["word"], float(row["weight"])) for row in csv.DictReader(file)]
    assert rows == [
        (str(line[key]), rank, keyword["word"], keyword["weight"])
        for line in cli(*arguments, "--json").lines
        for rank, keyword in enumerate(line["keywords"], 1)
    ]


def test_the_output_may_not_replace_an_input(cli):
    Path("stop.csv").write_text("the\n")
    Path("rows.csv").write_text("text\nthe probe\n")
    for output in ("rows.csv", "stop.csv"):
        assert cli("keywords", "rows.csv", "--stop-words", "stop.csv", "-o", output).code == 2


@pytest.mark.parametrize(("text", "expected"), [(ENGLISH, "are: probe, orbit."), (CHINESE, "are: 能源, 开发.")])
def test_an_article_of_several_lines_gets_the_keywords_of_the_whole(cli, text, expected):
    Path("article.txt").write_text(text.replace(", ", "\n").replace("，", "\n"), "utf-8")
    assert expected in cli("keywords", "article.txt", "--top", 2).err
    Path("article.txt").write_text(text, "utf-8")
    assert "ranked by frequency" in cli("keywords", "article.txt").err
