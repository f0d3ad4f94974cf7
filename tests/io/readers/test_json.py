import json

import pytest
from reader_support import ROWS, format_json_lines, list_locations, read_rows

from pusu.errors import DataError
from pusu.io.readers.detection import open_files


@pytest.mark.parametrize(
    "content",
    [
        format_json_lines(ROWS),
        format_json_lines(ROWS).replace("\n", "\r\n\r\n").encode("utf-16"),
        "".join(json.dumps(row, indent=1) for row in ROWS),
        json.dumps(ROWS),
        json.dumps(ROWS, indent=2, ensure_ascii=False).encode("utf-8-sig"),
        json.dumps({"version": 1, "data": ROWS}, indent=1),
        json.dumps({key: [row[key] for row in ROWS] for key in ROWS[0]}),
        json.dumps({key: {index: row[key] for index, row in enumerate(ROWS)} for key in ROWS[0]}),
        json.dumps({key: {f"T-{index}": row[key] for index, row in enumerate(ROWS)} for key in ROWS[0]}),
        json.dumps({f"T-{index}": row for index, row in enumerate(ROWS)}),
        json.dumps(dict(enumerate(ROWS))),
        json.dumps({"data": [list(ROWS[0]), *(list(row.values()) for row in ROWS)]}),
        json.dumps({"test": ROWS[:1], "train": ROWS}),
        json.dumps({"columns": list(ROWS[0]), "data": [list(row.values()) for row in ROWS]}),
    ],
)
@pytest.mark.parametrize("name", ["data.json", "data"])
def test_common_json_layouts_are_read(write_file, content, name):
    assert read_rows(open_files(write_file(name, content))) == ROWS


@pytest.mark.parametrize("dump", [format_json_lines, json.dumps])
def test_a_late_key_or_type_holds_for_the_whole_file(write_file, dump):
    early = {"text": "words enough to fill a few blocks" * 9, "day": "2024-01-02", "n": 1, "id": 1, "x": None}
    late = {"text": "end", "n": 1.5, "id": "A7", "x": True, "new": 3}
    source = open_files(write_file("data.json", dump([early] * 7000 + [late])))
    rows = read_rows(source)
    assert len(rows) == 7001
    assert rows[5000] == early | {"id": "1", "new": None}
    assert rows[-1] == late | {"day": None}
    assert len({batch.table.schema for batch in source.iterate_batches()}) == 1


@pytest.mark.parametrize("between", [0, 20_000])
@pytest.mark.parametrize(("first", "last"), [(1, 1.5), (1.5, 1), (1, 1)])
def test_a_long_integer_keeps_its_digits(write_file, between, first, last):
    ids = [first] * (between + 1) + [2**53 + 1] + [1] * 6 * between + [last]
    rows = read_rows(open_files(write_file("a.jsonl", format_json_lines({"id": item} for item in ids))))
    assert rows[between + 1]["id"] == (2**53 + 1 if first == last else "9007199254740993")


@pytest.mark.parametrize("copies", [1, 5000])
def test_keys_match_as_column_names_do_unless_a_row_has_both(write_file, copies):
    rows = [{"text": "a", "x": 1}, {"Text": "b", "X": 2}, {"text ": 3, "x": 3, "X": 4}]
    expected = [{"text": "a", "x": 1, "X": None}, {"text": "b", "x": None, "X": 2}, {"text": "3", "x": 3, "X": 4}]
    assert read_rows(open_files(write_file("a.jsonl", format_json_lines(rows * copies)))) == expected * copies


@pytest.mark.parametrize(
    ("value", "messages"),
    [
        ({"message": "a", "attachments": [{"name": "b"}, {"name": "c"}]}, ["a"]),
        ({"message": "a", "plan": "free", "replies": [{"message": "b"}]}, ["a"]),
        ({"message": "ok", "tickets": [{"message": "a", "plan": "free"}]}, ["a"]),
        ({"message": "ok", "data": [{"message": "a"}, {"message": "b"}]}, ["a", "b"]),
        ({"message": ["a b", "c"]}, ["a b", "c"]),
    ],
)
def test_the_rows_of_one_object_are_where_the_models_columns_are(write_file, value, messages):
    source = open_files(write_file("a.json", json.dumps(value)), expected=["message", "plan"])
    assert [row["message"] for row in read_rows(source)] == messages


def test_an_object_whose_list_fits_the_model_as_well_is_rejected(write_file):
    ticket = {"message": "a", "replies": [{"message": "b"}]}
    with pytest.raises(DataError, match=r'"message" both at the top and in the list "replies"'):
        open_files(write_file("a.json", json.dumps(ticket)), expected=["message"])
    assert read_rows(open_files(write_file("a.json", json.dumps([ticket])), expected=["message"]))[0]["message"] == "a"


def test_json_rows_are_located_by_line(write_file):
    batches = list(open_files(write_file("a.jsonl", "\n" + format_json_lines(ROWS * 20_000))).iterate_batches())
    assert batches[-1].locate_row(batches[-1].table.num_rows - 1) == "a.jsonl line 40001"
    assert list_locations(open_files(write_file("b.json", json.dumps(ROWS))))[1] == "b.json line 1, item 2"


def test_nested_json_becomes_columns(write_file):
    row = {"user": {"age": 3}, "tokens": ["a", 1], "label": ["x"], "id": 2**70}
    assert read_rows(open_files(write_file("a.jsonl", format_json_lines([row])))) == [
        {"user.age": 3, "tokens": ["a", "1"], "label": "x", "id": str(2**70)}
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (format_json_lines(ROWS) + '{"text": "cut', "line 3 is not valid JSON"),
        (format_json_lines(ROWS) + '{"n": 1\n' + format_json_lines(ROWS), "line 3 is not valid JSON"),
        (format_json_lines(ROWS * 2000) + "null\n", "line 4001 is not a JSON object"),
        (format_json_lines(ROWS * 2000) + '{"n": 1, "n": 2}\n', 'line 4001 .* "n" appears twice'),
        (json.dumps(ROWS)[:-1], "cut short"),
        ("// a comment\n" + format_json_lines(ROWS), "line 1 is not valid JSON"),
        ("[]", "is empty"),
    ],
    ids=range(7),
)
def test_invalid_json_is_rejected_with_its_line(write_file, content, message):
    with pytest.raises(DataError, match=message):
        open_files(write_file("data.json", content))


def test_rows_may_be_arrays_in_named_splits(write_file):
    splits = {"train": [["a b", "x"], ["c", "y"]], "test": [["d", "x"], ["e", "x"]]}
    source = open_files(write_file("a.json", json.dumps(splits)), target="2")
    assert read_rows(source) == [{"1": "a b", "2": "x"}, {"1": "c", "2": "y"}]
    assert (source.headerless, len(source.notices)) == (True, 1)


def test_each_line_may_be_an_array(write_file):
    source = open_files(write_file("a.jsonl", format_json_lines([["text [1]", "label"], ["a", 1], ["b", 2]])))
    assert read_rows(source) == [{"text [1]": "a", "label": 1}, {"text [1]": "b", "label": 2}]


def test_a_list_of_objects_gives_a_column_for_each_key(write_file):
    rows = [{"text": "a", "notes": [{"label": 5}]}, {"text": "b", "notes": []}]
    source = open_files(write_file("a.jsonl", format_json_lines(rows)), target="notes.label")
    assert read_rows(source, ["notes.label"]) == [{"notes.label": 5}, {"notes.label": None}]
    rows.append({"text": "c", "notes": [{"label": 5}, {"label": 6}]})
    source = open_files(write_file("a.jsonl", format_json_lines(rows)), target="notes.label")
    assert read_rows(source, ["notes.label"])[2] == {"notes.label": ["5", "6"]}


def test_one_row_of_nested_objects_is_not_a_table(write_file):
    name = write_file("a.json", json.dumps({"buyer": {"age": 3}, "seller": {"age": 4}}))
    assert read_rows(open_files(name, expected=["buyer.age", "seller.age"])) == [{"buyer.age": 3, "seller.age": 4}]


@pytest.mark.parametrize("dump", [format_json_lines, json.dumps])
def test_the_fences_of_a_markdown_code_block_are_skipped(write_file, dump):
    assert read_rows(open_files(write_file("a.json", f"```json\n{dump(ROWS)}\n```\n"))) == ROWS
