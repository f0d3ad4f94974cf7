import pytest


def get_weights(line):
    return {keyword["word"]: keyword["weight"] for keyword in line["keywords"]}


@pytest.mark.parametrize(
    ("options", "beijing", "chinese"),
    [([], 0.305430, 0), (["--idf", "textbook"], 0.231049, -0.148762), (["--idf", "sklearn"], 0.638764, 0.666667)],
)
def test_each_idf_formula_gives_the_reference_weights(cli, examples, options, beijing, chinese):
    lines = cli("keywords", examples / "four_documents.csv", "--json", *options).lines
    assert [line["row"] for line in lines] == [1, 2, 3, 4]
    assert get_weights(lines[0]) == pytest.approx({"beijing": beijing, "chinese": chinese}, abs=1e-6)


def test_each_document_is_shown_above_its_keywords(cli, examples):
    out = cli("keywords", examples / "four_documents.csv", "--top", 1).out
    assert "\n3   Chinese Macao\n    macao 0.458\n" in out


def test_groups_are_named_and_missing_group_values_are_reported(cli, tmp_path):
    (tmp_path / "a.csv").write_text(
        "id,team,note\n1,pay,我要申请退款\n2,ship,我要查快递\n3,,lost\n4,pay,退款\n", "utf-8"
    )
    outcome = cli("keywords", "a.csv", "--by", "team", "--top", 1, "--json")
    assert [(line["group"], *get_weights(line)) for line in outcome.lines] == [("pay", "退款"), ("ship", "快递")]
    assert 'column "note"' in outcome.err
    assert '1 row where "team" is blank' in outcome.err


def test_the_default_column_has_the_most_words(cli, tmp_path):
    rows = "".join(
        f"3fa8b{n}c-de4f-{n}aab-b3fc-2c963f66afa6,north,{note}\n" for n, note in enumerate(["so late", "ok"])
    )
    (tmp_path / "a.csv").write_text("id,area,note\n" + rows)
    assert get_weights(cli("keywords", "a.csv", "--json").lines[1]).keys() == {"ok"}
    assert get_weights(cli("keywords", "a.csv", "--column", "Area", "--json").lines[1]).keys() == {"north"}


def test_standard_input_gives_a_line_for_each_line(installed):
    lines = installed("keywords", "-", "--json", input=b"red, old fish\n\nblue fish\n").lines
    assert [list(get_weights(line)) for line in lines] == [["red", "old", "fish"], [], ["blue", "fish"]]


def test_control_characters_never_reach_the_terminal(cli, tmp_path):
    (tmp_path / "a.csv").write_text("team,text\n\x1b[2Jx,\x1b[31m[bold]red\ny,blue\n")
    for options in ([], ["--by", "team"], ["--by", "team", "--json"]):
        outcome = cli("keywords", "a.csv", "--tokenizer", "whitespace", *options)
        assert "[bold]red" in outcome.out
        assert "\x1b" not in outcome.out


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        ([], 1, "no column of text"),
        (["--column", "c"], 1, 'no column "c"'),
        (["--by", "c"], 1, 'no column "c" to group by'),
        (["--column", "a", "--idf", "log"], 2, "smooth, textbook, sklearn"),
        (["--column", "a", "--by", "a"], 2, "both name"),
        (["--top", "0"], 2, "--top"),
    ],
)
def test_invalid_options_are_reported(cli, tmp_path, options, code, cause):
    (tmp_path / "a.csv").write_text("a,b\n1,2\n3,4\n")
    outcome = cli("keywords", "a.csv", *options)
    assert (outcome.code, outcome.out) == (code, "")
    assert cause in outcome.err


@pytest.mark.parametrize(
    ("first", "is_header"),
    [("快递太慢了", False), ("Great phone", False), ("评论", True), ("review_body", True), ("Customer feedback", True)],
)
def test_the_first_cell_of_a_single_column_is_a_header_only_if_it_resembles_a_name(cli, tmp_path, first, is_header):
    (tmp_path / "a.csv").write_text(f"{first}\n味道很好，下次还来\nToo slow\n", "utf-8")
    outcome = cli("keywords", "a.csv", "--json")
    assert len(outcome.lines) == 3 - is_header
    assert (f'"{first}"' in outcome.err and "--no-header" in outcome.err) == is_header
    for option, count in (("--no-header", 3), ("--header", 2)):
        outcome = cli("keywords", "a.csv", option, "--json")
        assert (len(outcome.lines), outcome.err) == (count, "")


def test_documents_in_a_directory_are_identified_by_path(cli, tmp_path):
    (tmp_path / "in").mkdir()
    for name, text in {"2.txt": "red", "10.txt": "blue"}.items():
        (tmp_path / "in" / name).write_text(text)
    lines = cli("keywords", "in", "--json").lines
    assert [(line["file"][3:], *get_weights(line)) for line in lines] == [("10.txt", "blue"), ("2.txt", "red")]
    assert "2.txt red\n" in cli("keywords", "in").out
