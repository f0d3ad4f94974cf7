import csv
import io
import json
import os
import subprocess
import sys
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from python_calamine import CalamineWorkbook

from pusu.errors import DataError, OptionError, PusuError
from pusu.formatting import escape_controls
from pusu.io.writers.json import format_json_lines
from pusu.io.writers.output import write_batches
from pusu.io.writers.xlsx import MAX_SHEET_ROWS

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "＝1+1", "-1\n=2", '=a,"b"']
PLAIN = [
    "好瓜",
    "-",
    "=",
    "-1.5",
    "+3",
    "-1e-5",
    "a=b",
    'say "hi", ok;\r\nbye',
    "\\n\x01",
    "01",
    "<r>x</r>",
    "",
]
TEXTS = FORMULAS + PLAIN
BATCH = pa.record_batch({"=name": TEXTS, "p": [-0.25] * len(TEXTS)})
SUFFIXES = [".csv", ".tsv", ".jsonl", ".parquet", ".xlsx"]


@pytest.mark.parametrize("dictionary", [False, True])
@pytest.mark.parametrize(("suffix", "delimiter"), [(".csv", ","), (".TSV", "\t")])
def test_delimited_cells_cannot_run_as_formulas(tmp_path, suffix, delimiter, dictionary):
    path = tmp_path / f"out{suffix}"
    batch = BATCH.set_column(0, "=name", BATCH[0].dictionary_encode()) if dictionary else BATCH
    assert write_batches([batch.slice(0, 3), batch.slice(3)], path) == len(TEXTS)
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file, delimiter=delimiter)
    assert header == ["'=name", "p"]
    assert rows == [[text, "-0.25"] for text in ["'" + text for text in FORMULAS] + PLAIN]


def test_a_csv_file_has_a_bom_and_keeps_empty_rows(tmp_path):
    write_batches([pa.record_batch({"a": ["好", None, "x;=1"]})], tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == 'a\n好\n""\n"x;=1"\n'.encode("utf-8-sig")


def test_json_and_parquet_are_verbatim(tmp_path):
    write_batches([BATCH, BATCH], tmp_path / "out.jsonl")
    write_batches([BATCH, BATCH], tmp_path / "out.parquet")
    assert list(map(json.loads, (tmp_path / "out.jsonl").read_bytes().splitlines())) == BATCH.to_pylist() * 2
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == BATCH.to_pylist() * 2


def test_json_holds_structs_lists_and_nulls():
    rows = [
        {"s": {'"a"': 0.1}, "l": ["x"], "b": True, "f": None},
        {"s": None, "l": None, "b": None, "f": None},
    ]
    batch = pa.RecordBatch.from_pylist(rows).set_column(3, "f", pa.array([float("nan"), float("inf")]))
    assert list(map(json.loads, format_json_lines(batch).splitlines())) == rows


def test_xlsx_text_is_never_a_formula(tmp_path):
    path = tmp_path / "out.xlsx"
    write_batches([BATCH], path)
    rows = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert rows == [["=name", "p"], *([-1.5 if text == "-1.5" else text, -0.25] for text in TEXTS)]
    with zipfile.ZipFile(path) as book:
        assert b"<f>" not in book.read("xl/worksheets/sheet1.xml")


@pytest.mark.parametrize(
    "column",
    [pa.nulls(MAX_SHEET_ROWS), pa.array(["x" * 32_768]), pa.array(["👍" * 16_384])],
    ids=["rows", "cell", "emoji"],
)
def test_data_past_the_sheet_limits_is_rejected_not_truncated(tmp_path, column):
    with pytest.raises(DataError, match="a sheet"):
        write_batches([pa.record_batch({"a": column})], tmp_path / "out.xlsx")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_late_error_leaves_the_old_output(tmp_path, suffix):
    def batches():
        yield BATCH
        raise DataError("a bad cell")

    path = tmp_path / f"out{suffix}"
    assert write_batches([BATCH.slice(0, 0)], path) == 0
    old = path.read_bytes()
    with pytest.raises(DataError, match="a bad cell"):
        write_batches(batches(), path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (old, [path])


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file size")
def test_a_full_disk_is_one_error_in_every_format(tmp_path):
    script = f"""
import os, resource, pyarrow as pa
from pusu.data.arrow import create_string_array
from pusu.io.writers.output import write_batches
from pusu.errors import PusuError
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
for suffix in {SUFFIXES}:
    for rows in (30, 5000):
        cells = create_string_array([os.urandom(50).hex() for _ in range(rows)])
        try:
            write_batches([pa.record_batch([cells], ["a"])], "o" + suffix)
        except PusuError as error:
            print(str(error).split(":")[0])
"""
    process = subprocess.run([sys.executable, "-B", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert process.stdout.splitlines() == [f"cannot write o{suffix}" for suffix in SUFFIXES for _ in range(2)]
    assert (process.stderr, list(tmp_path.iterdir())) == ("", [])


def test_an_unknown_format_or_an_input_is_rejected(tmp_path):
    with pytest.raises(OptionError, match=r"\.parquet"):
        write_batches([BATCH], tmp_path / "out.pdf")
    (tmp_path / "in.csv").touch()
    with pytest.raises(PusuError, match="is an input"):
        write_batches([BATCH], tmp_path / "in.csv", inputs=[tmp_path / "in.csv"])


def test_a_closed_pipe_raises_broken_pipe_error(monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with io.TextIOWrapper(io.FileIO(writer, "w")) as stdout:
        monkeypatch.setattr(sys, "stdout", stdout)
        with pytest.raises(BrokenPipeError):
            write_batches([BATCH], None)


@pytest.mark.parametrize(
    ("terminal", "expected"), [(True, '"\\x1b[2J\\x9b\\r\\u202e好"'), (False, '"\\x1b[2J\\x9b\r\u202e好"')]
)
def test_control_characters_reach_neither_a_terminal_nor_a_pipe(monkeypatch, terminal, expected):
    class Stream(io.BytesIO):
        def isatty(self):
            return terminal

    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(Stream(), "ascii"))
    write_batches([pa.record_batch({"a": ["\x1b[2J\x9b\r\u202e好"]})], None)
    assert sys.stdout.buffer.getvalue().decode() == f"a\n{expected}\n"


def test_only_terminal_control_characters_are_escaped():
    assert escape_controls("好 👨\u200d💻\x1b]0;\a\n\u2066\udcff") == "好 👨\u200d💻\\x1b]0;\\x07\\n\\u2066\\udcff"


def test_a_time_has_a_fraction_only_if_it_needs_one(tmp_path):
    times = pa.array([1718911800_000000, 1718911800_250000], pa.timestamp("us"))
    write_batches([pa.record_batch({"at": times})], tmp_path / "a.tsv")
    assert (tmp_path / "a.tsv").read_text() == "at\n2024-06-20 19:30:00\n2024-06-20 19:30:00.250000\n"


def test_a_large_float_is_written_with_all_its_digits(tmp_path):
    batch = pa.record_batch({"n": [13800138000.0, -12345678901.5, None, 0.5, 1e300]})
    write_batches([batch], tmp_path / "a.tsv")
    assert (tmp_path / "a.tsv").read_text().split() == ["n", "13800138000", "-12345678901.5", '""', "0.5", "1e+300"]
    assert format_json_lines(batch).startswith(b'{"n":13800138000}')


def test_xlsx_text_becomes_a_number_only_if_no_digit_changes(tmp_path):
    columns = {"amount": ["34.14", "57.70", "1.234", "7"], "code": ["00123", "1" * 20, "1.234", "-0"]}
    write_batches([pa.record_batch(columns)], tmp_path / "out.xlsx")
    amounts, codes = openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_cols(min_row=2)
    assert [(cell.value, cell.number_format) for cell in amounts] == [
        (34.14, "0.00"),
        (57.7, "0.00"),
        (1.234, "0.000"),
        (7, "0"),
    ]
    assert [cell.value for cell in codes] == columns["code"]
