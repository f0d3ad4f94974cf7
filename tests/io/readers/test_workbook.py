import datetime as dt
import pickle
import zipfile

import pytest
import xlsxwriter
from reader_support import list_locations, read_rows, write_workbook

import pusu
from pusu.data.source import ReadOptions
from pusu.errors import DataError, OptionError
from pusu.io.readers.detection import open_files


def test_a_workbook_keeps_types_under_a_title():
    day = dt.date(2024, 1, 31)
    rows = [
        ["Report"],
        [],
        [None, " n ", "x", None, "ok", "day", "mixed"],
        [None, 1, 0.5, None, True, day, 1],
        [],
        [None, 2, 2, None, False, None, "01"],
        [None, "Total", 2.5],
    ]
    source = open_files(write_workbook("a.xlsx", Data=rows, Empty=[], Notes=[["made by hand"]]))
    assert read_rows(source) == [
        {"n": 1, "x": 0.5, "ok": True, "day": day, "mixed": "1"},
        {"n": 2, "x": 2.0, "ok": False, "day": None, "mixed": "01"},
    ]
    assert source.description == 'workbook, sheet "Data", header on row 3'
    assert list_locations(source)[1] == 'a.xlsx sheet "Data" row 6'
    assert read_rows(pickle.loads(pickle.dumps(source))) == read_rows(source)


@pytest.mark.parametrize(
    ("end", "kept", "notice"),
    [
        ([["Total", 3, 7.5]], [], "row 4 is a row of totals"),
        ([["Total", None, 7.5], [], ["Exported by Ann"]], [], "with the footer"),
        ([[], ["Total", 3, 8]], ["Total"], "every cell empty"),
    ],
)
def test_a_workbook_reports_totals_and_empty_rows(end, kept, notice):
    source = open_files(write_workbook("a.xlsx", Data=[["label", "x", "y"], ["a", 1, 2.5], ["b", 2, 5], *end]))
    assert [row["label"] for row in read_rows(source)] == ["a", "b", *kept]
    assert [notice in item for item in source.notices] == [True]


def test_a_label_merged_over_rows_belongs_to_each():
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["text", "x", "y", "z"])
        sheet.write("B1", "label")
        sheet.merge_range("B2:B3", "a")
    assert [row["label"] for row in read_rows(open_files("a.xlsx"))] == ["a", "a", None]


def test_several_data_sheets_require_the_sheet_option():
    name = write_workbook("a.xlsx", One=[["x", "label"], [1, "a"]], Two=[["x", "label"], [2, "b"]])
    with pytest.raises(DataError, match=r'(?s)"One", "Two".*with sheet'):
        open_files(name)
    for sheet in ("Two", "two", "2"):
        assert read_rows(open_files(name, ReadOptions(sheet=sheet))) == [{"x": 2, "label": "b"}]
    with pytest.raises(OptionError, match='no sheet "Three"'):
        open_files(name, ReadOptions(sheet="Three"))


def write_ods(*rows):
    """Each row is (its repeat count, the attributes of each cell)."""
    xml = "".join(
        f'<table:table-row table:number-rows-repeated="{count}">'
        + "".join(f"<table:table-cell {cell}/>" for cell in cells)
        + "</table:table-row>"
        for count, cells in rows
    )
    with zipfile.ZipFile("a.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="S &amp; T">{xml}</table:table>')
    return "a.ods"


def format_ods_text(text):
    return f'office:value-type="string" office:string-value="{text}"'


def test_an_opendocument_sheet_is_read():
    header = [format_ods_text("label"), format_ods_text("n")]
    name = write_ods((1, header), (2, [format_ods_text("a"), 'office:value-type="float" office:value="1.5"']))
    assert read_rows(open_files(name)) == [{"label": "a", "n": 1.5}] * 2


def test_opendocument_durations_are_seconds_below_and_above_a_day():
    rows = [
        (1, [f'office:value-type="time" office:time-value="{value}"']) for value in ("PT01H30M00S", "PT25H00M00.5S")
    ]
    source = open_files(write_ods((1, [format_ods_text("wait")]), *rows))
    assert read_rows(source) == [{"wait": 5400}, {"wait": 90_000.5}]


def test_a_far_cell_in_an_opendocument_sheet_costs_no_rectangle():
    rows = [(1, [format_ods_text("label")]), (9, [format_ods_text("a")]), (900_000, []), (1, [format_ods_text("b")])]
    source = open_files(write_ods(*rows, (1, ['table:number-columns-repeated="16000"', format_ods_text("x")])))
    assert read_rows(source) == [{"label": "a"}] * 9 + [{"label": "b"}]
    assert list_locations(source)[-1] == 'a.ods sheet "S & T" row 900011'
    assert any("column 16001 has no name" in notice for notice in source.notices)


@pytest.mark.parametrize(("width", "message"), [(100, "900,000 rows and 100 columns"), (20, "repeats cells")])
def test_repeated_values_past_the_limits_are_rejected(width, message):
    with pytest.raises(DataError, match=message):
        open_files(write_ods((900_000, [format_ods_text("x") + f' table:number-columns-repeated="{width}"'])))


@pytest.mark.parametrize("value", ["x", None])
def test_a_far_cell_in_an_xlsx_sheet_costs_no_rectangle(value):
    with xlsxwriter.Workbook("a.xlsx") as book:
        book.add_worksheet("Empty")
        sheet = book.add_worksheet("Data")
        sheet.write_column("C3", ["text", *"abcdefgh"])
        sheet.write_column("D3", ["label", *"xxxxxx"])
        sheet.merge_range("D10:D11", "y")
        sheet.write_row("C500000", ["late", "z"])
        sheet.write("XFD1000000", value, book.add_format({"bold": True}))
    source = open_files("a.xlsx")
    assert [row["label"] for row in read_rows(source)] == list("xxxxxxyyz")
    assert (source.columns, list_locations(source)[-1]) == (["text", "label"], 'a.xlsx sheet "Data" row 500000')
    assert any("column 16384 has no name" in notice for notice in source.notices) == bool(value)


def test_an_encrypted_workbook_is_reported_as_such(write_file):
    content = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(1016) + "EncryptedPackage".encode("utf-16-le")
    with pytest.raises(DataError, match="password"):
        open_files(write_file("a.xlsx", content))


def test_sheets_named_as_splits_train_on_the_training_split():
    name = write_workbook("a.xlsx", Test=[["x", "label"], [1, "a"]], Train=[["x", "label"], [2, "b"]])
    assert read_rows(open_files(name)) == [{"x": 2, "label": "b"}]


def test_a_duration_is_its_seconds_in_a_workbook_and_as_pandas_writes_it(tmp_path):
    import openpyxl
    import pandas as pd

    frame = pd.DataFrame({"wait": pd.to_timedelta([90, 30, 90_000, 180_000], "s"), "label": list("aabb")})
    frame.to_csv(tmp_path / "waits.csv", index=False)
    book = openpyxl.Workbook()
    for row in [list(frame), *([wait.to_pytimedelta(), label] for wait, label in frame.itertuples(index=False))]:
        book.active.append(row)
    book.save(tmp_path / "waits.xlsx")
    seconds = frame.assign(wait=frame["wait"].dt.total_seconds())
    rows = [{"wait": wait} for wait in (60, 200, 210, 100_000)]
    expected = pusu.train(seconds, method="textbook").predict_log_proba(rows)
    for data in (tmp_path / "waits.csv", tmp_path / "waits.xlsx", frame):
        assert pusu.train(data, method="textbook").predict_log_proba(rows) == pytest.approx(expected)
