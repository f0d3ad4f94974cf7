import csv
from pathlib import Path

import pytest
from reader_support import read_rows, write_workbook

import pusu
from pusu.errors import DataError
from pusu.io.readers.detection import open_files

TEAMS = ["billing", "delivery"]
SURVEY = [
    [f"R_{index:x}q", f"the answer of customer {index}", "AB"[index % 3 == 0], TEAMS[index % 2]] for index in range(30)
]
QUESTIONS = ["Response ID", "What went wrong?", "Which plan do you have?", "Which team should answer?"]
IMPORT_IDS = [f'{{"ImportId":"QID{index}"}}' for index in range(4)]


@pytest.fixture(params=["csv", "xlsx"])
def write_grid(request):
    def write_grid(rows):
        if request.param == "xlsx":
            return write_workbook("a.xlsx", Data=rows)
        with Path("a.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
        return "a.csv"

    return write_grid


def read_cells(source):
    return [[cell or "" for cell in row.values()] for row in read_rows(source)]


@pytest.mark.parametrize(
    "annotations",
    [
        [QUESTIONS, IMPORT_IDS],
        [QUESTIONS],
        [["", "Open-Ended Response", "", "Response"]],
        [["s", "s", "d", "d"], ["m", "m", "", "c"]],
        [["string", "string", "A B", "billing delivery"], ["meta", "meta", "", "class"]],
    ],
)
def test_rows_that_describe_the_columns_are_skipped(write_grid, annotations):
    source = open_files(write_grid([["id", "Q1", "Q2", "Q3"], *annotations, *SURVEY]), target="Q3")
    assert (source.columns, read_cells(source)) == (["id", "Q1", "Q2", "Q3"], SURVEY)
    assert ["left out" in notice for notice in source.notices] == [True]


@pytest.mark.parametrize(
    "first_row", [["R_z", "some text", "A", "legal"], ["R_z", "string", "", ""], ["", "", "", "legal"]]
)
def test_a_first_row_with_a_rare_value_is_data(write_grid, first_row):
    source = open_files(write_grid([["id", "Q1", "Q2", "Q3"], first_row, *SURVEY]), target="Q3")
    assert read_cells(source) == [first_row, *SURVEY]


@pytest.mark.parametrize("target", ["team", None])
@pytest.mark.parametrize("gap", [[], [[]]])
def test_a_preamble_may_be_longer_than_the_table(write_grid, gap, target):
    preamble = [[f"Setting {index}", "on"] for index in range(100)]
    source = open_files(write_grid([*preamble, *gap, ["id", "text", "plan", "team"], *SURVEY]), target=target)
    assert (source.columns, read_cells(source)) == (["id", "text", "plan", "team"], SURVEY)


def test_a_footer_is_skipped_and_reported(write_grid):
    footer = [[], ["Exported by Ann"], [], ["Page 1 of 1"]]
    source = open_files(write_grid([["id", "text", "plan", "label"], *SURVEY, *footer]))
    assert read_cells(source) == SURVEY
    assert ['"Exported by Ann" and 1 more' in notice for notice in source.notices] == [True]


@pytest.mark.parametrize("padding", [0, 5, 20])
def test_a_footer_is_found_at_a_chunk_boundary(write_file, padding):
    rows = "text,label\n" + "x" * (2**20 - 8 * 131_068 - 14 + padding) + ",a\n" + "words,a\n" * 131_064
    source = open_files(write_file("a.csv", rows + "\nExported by Ann\nPage 1 of 1\nConfidential\n"))
    assert sum(batch.table.num_rows for batch in source.iterate_batches()) == 131_065


@pytest.mark.parametrize("word", ["", "Yekûn"])
@pytest.mark.parametrize(("total", "row_count"), [(55, 10), (56, 11)])
def test_a_sparse_last_row_of_column_sums_is_skipped(write_grid, word, total, row_count):
    rows = [["some text", number, "a"] for number in range(1, 11)]
    assert len(read_rows(open_files(write_grid([["text", "x", "label"], *rows, [word, total, ""]])))) == row_count


@pytest.mark.parametrize(("line_end", "last_line"), [("\n", "R_z,the"), ("\n\n", "R_z,the"), ("\n", "\nR_1q,the")])
def test_a_truncated_row_is_not_a_footer(write_file, line_end, last_line):
    lines = ["id,text,plan,label", *map(",".join, SURVEY), last_line, ""]
    with pytest.raises(DataError, match="has 2 cells"):
        read_rows(open_files(write_file("a.csv", line_end.join(lines))))


def test_sparse_unnamed_columns_after_the_header_are_skipped(write_grid):
    rows = [[team, text, "", ""] for _, text, _, team in SURVEY]
    rows[3][2:] = [" and more", " overflow"]
    source = open_files(write_grid([["v1", "v2", "", ""], *rows]), target="v1")
    assert (source.columns, read_cells(source)) == (["v1", "v2"], [row[:2] for row in rows])
    assert "column 3 has no name" in source.notices[0]


def test_repeated_columns_are_one_multi_valued_column(write_grid, write_file):
    rows = [["billing", "web", "urgent"], ["delivery", "mobile", ""], ["billing", "urgent", ""]] * 5
    model = pusu.train(write_grid([["Team", "Labels", "Labels"], *rows]), "Team", method="textbook")
    assert model.model_.schema.kinds == {"Labels": "text"}
    assert model.predict([{"Labels": "urgent"}, {"Labels": "mobile"}]).tolist() == TEAMS
    source = open_files(write_file("new.csv", "Labels,Labels,Labels\n1,,2\n"), expected=["Labels"])
    assert read_rows(source) == [{"Labels": "1\n2"}]


def test_repeated_columns_stay_separate_for_a_model_that_has_them(write_grid):
    source = open_files(write_grid([["tag", "tag"], ["a", "b"]]), expected=["tag", "tag (2)"])
    assert read_rows(source) == [{"tag": "a", "tag (2)": "b"}]
