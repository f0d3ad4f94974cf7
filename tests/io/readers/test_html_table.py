import pickle

import pytest
from reader_support import read_rows

from pusu.data.source import ReadOptions
from pusu.errors import DataError
from pusu.io.readers.detection import open_files

TABLE = """<table><tr><td colspan=3>Report for March</td>
<tr><th>text<th>amount<th>label
<tr><td>say "<b>h</b>i"<br>账单 &amp;\tmore<script>x()</script><td>1.5<td rowspan="2">a
<tr><td>second<td>
<tr><td>third<td>3<td>b</table>"""
ROWS = [
    {"text": 'say "hi" 账单 & more', "amount": "1.5", "label": "a"},
    {"text": "second", "amount": "", "label": "a"},
    {"text": "third", "amount": "3", "label": "b"},
]


@pytest.mark.parametrize(
    "page", [TABLE, f"<!DOCTYPE html><html><table><tr><td>Menu<tr><td>{TABLE}</table></html>"], ids=["alone", "nested"]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_table_of_a_page_is_read(write_file, page, encoding):
    source = open_files(write_file("export.xls", page.encode(encoding)))
    assert read_rows(source) == read_rows(pickle.loads(pickle.dumps(source))) == ROWS


def test_a_table_of_many_blocks_is_streamed(write_file, monkeypatch):
    monkeypatch.setattr("pusu.io.readers.html_table._MAX_PARSER_BYTES", 1)
    rows = "".join(
        f"<tr><td>row {index} {'é' * 50}</td><td>{index % 2}<!-- </tr> --></td></tr>" for index in range(12_000)
    )
    source = open_files(write_file("a.html", f"<html><div><table><tbody><tr><td>text<td>label</tr>{rows}</table>"))
    assert [row["text"].split()[1] for row in read_rows(source)] == list(map(str, range(12_000)))
    assert len(list(source.iterate_batches())) > 1


def test_several_tables_need_a_choice(write_file):
    name = write_file("a.html", "<table><tr><td>x<td>y<tr><td>1<td>2</table>" + TABLE)
    with pytest.raises(DataError, match=r"several tables: 1 \(2 rows\), 2 \(5 rows\)"):
        open_files(name)
    assert read_rows(open_files(name, ReadOptions(sheet="2"))) == ROWS


def test_a_page_to_classify_is_one_document_unless_it_has_the_models_column(write_file):
    name = write_file("a.html", f"<html>\n<p>Hello</p>\n{TABLE}</html>")
    assert len(read_rows(open_files(name, target="team", expected=["body"], lines=True))) == 1
    assert read_rows(open_files(name, expected=["text"], lines=True)) == ROWS


@pytest.mark.parametrize(
    ("page", "message"),
    [("<html><p>Hello", "no table"), ("<table><tr><td>" + "<b>" * 2000, "nested more than"), ("<?xml ?><a/>", "XML")],
    ids=["text", "depth", "xml"],
)
def test_a_page_without_a_readable_table_is_rejected(write_file, page, message):
    with pytest.raises(DataError, match=message):
        open_files(write_file("a.xls", page))
