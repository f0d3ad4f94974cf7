import json
import math
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import xlsxwriter

from pusu.data.parsers.number import detect_decimal_marks, get_default_mark, parse_number, parse_numbers
from pusu.data.schema import Schema
from pusu.data.source import ReadOptions
from pusu.errors import DataError
from pusu.io.datasets import open_dataset

NOTATIONS = {
    "12": 12,
    " -1.5 ": -1.5,
    "1,5": 1.5,
    "0,697": 0.697,
    ".5": 0.5,
    "1e-3": 0.001,
    "1,25E+03": 1250,
    "1,234.5": 1234.5,
    "1.234,5": 1234.5,
    "1,234,567": 1234567,
    "1.234.567": 1234567,
    "12,34,567": 1234567,
    "1\u202f234,5": 1234.5,
    "1'234.5": 1234.5,
    "$1,234.50": 1234.5,
    "-$3": -3,
    "$-3": -3,
    "12,50 €": 12.5,
    "￥８８": 88,
    "30元": 30,
    "(12.5)": -12.5,
    " $ -   ": 0,
    " -   € ": 0,
    " $   979.00 ": 979,
    " $ (1,234.50)": -1234.5,
    "632,-": 632,
    "kr. 1.200,-": 1200,
    "632-": -632,
    "509,50 zł": 509.5,
    "39,50 kr": 39.5,
    "39.8万": 398_000,
    "1.5亿元": 150_000_000,
    "−4": -4,
    "14.1%": 0.141,
    "TRUE": 1,
}


@pytest.mark.parametrize(("text", "value"), NOTATIONS.items())
def test_every_notation_parses_to_its_value(text, value):
    assert parse_number(text) == value
    values, invalid_rows = parse_numbers(pa.array([text] * 50))
    assert values.tolist() == [value] * 50
    assert not len(invalid_rows)


@pytest.mark.parametrize("cell", ["", " ", "?", "NA", "N/A", "n/a", "null", "NaN", "#N/A", "-", None])
def test_a_missing_number_is_nan(cell):
    assert math.isnan(parse_number(cell))
    values, invalid_rows = parse_numbers(pa.array(["1.5"] * 50 + [cell]))
    assert math.isnan(values[-1])
    assert not len(invalid_rows)


@pytest.mark.parametrize("text", ["twelve", "1_000", "0x10", "1,2,3", "12 34", "1.2.3", "--1", "3-5", "5kg", "e5"])
def test_other_strings_are_invalid(text):
    assert parse_number(text) is None
    assert parse_numbers(pa.array(["7"] * 50 + [text]))[1].tolist() == [50]


@pytest.mark.parametrize("repeat_count", [1, 40])
@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1,234", "2.5"], [1234, 2.5]),
        (["1.234", "2,5"], [1234, 2.5]),
        (["1.234", "1.000.000"], [1234, 1e6]),
        (["1.234", "0.234"], [1.234, 0.234]),
    ],
)
def test_one_unambiguous_cell_determines_the_decimal_mark(cells, values, repeat_count):
    def resolve_mark(text):
        assert text == cells[1]
        return get_default_mark(text)

    actual, _ = parse_numbers([cells[0]] * repeat_count + [cells[1]], resolve_mark)
    assert actual[-2:].tolist() == values


def test_integers_and_ambiguous_numbers_determine_no_mark():
    assert detect_decimal_marks(pa.array(["12", "1,234", "$5.678", "n.a.", None, "3,"] * 10)) is None


@pytest.mark.parametrize(
    "cells",
    [
        pa.array([Decimal("0.1"), None, Decimal("3")]),
        pa.array([9.0, 0.1, None, 3.0])[1:],
        pa.array(["0.1", None, "3"]).dictionary_encode(),
        pa.array(["0.1", None, "3"], pa.string_view()),
        pa.chunked_array([[0.1], [None, 3.0]]),
        np.array([Decimal("0.1"), None, "3"], object),
    ],
)
def test_typed_numbers_give_the_same_values(cells):
    np.testing.assert_array_equal(parse_numbers(cells)[0], [0.1, np.nan, 3])


@pytest.mark.parametrize("mark", ".,")
def test_parse_numbers_agrees_with_parse_number(mark):
    rng = random.Random(0)
    fragments = [*"0123456789" * 3, *".,.,' -+e%$€(", "000", "NA", "\u00a0", "\n", "inf"]
    for _ in range(1500):
        cell = "".join(rng.choices(fragments, k=rng.randint(0, 7)))
        expected = parse_number(cell, lambda _: mark)
        values, invalid_rows = parse_numbers(pa.array([f"1{mark}5"] * 40 + [cell]))
        assert invalid_rows.tolist() == ([40] if expected is None else []), cell
        np.testing.assert_equal(values[-1], np.nan if expected is None else expected, cell)


def read_first_column(path, decimal=None, names="x"):
    dataset = open_dataset(path, labelled=False, options=ReadOptions(decimal=decimal))
    tasks = dataset.iterate_tasks(Schema(dict.fromkeys(names, "number")))
    return np.concatenate([task.encode_batch().numbers[:, 0] for task in tasks]).tolist()


@pytest.mark.parametrize("decimal", [None, ",", "."])
@pytest.mark.parametrize("repeat_count", [1, 40])
def test_a_typed_number_keeps_its_value_among_text(tmp_path, decimal, repeat_count):
    cells = [1.125, "1,5", -7.125, 8, "2.300,5"] * repeat_count
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"x": cell}) + "\n" for cell in cells))
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        workbook.add_worksheet().write_column(0, 0, ["x", *cells])
    for name in ("a.jsonl", "a.xlsx"):
        assert read_first_column(tmp_path / name, decimal) == [1.125, 1.5, -7.125, 8, 2300.5] * repeat_count


@pytest.mark.parametrize("gap_rows", [0, 40, 6000])
@pytest.mark.parametrize("step", [1, -1])
def test_conflicting_decimal_marks_require_the_option(tmp_path, gap_rows, step):
    path = tmp_path / "a.csv"

    def write_cells(*cells):
        path.write_text("x;pad\n" + "".join(f"{cell};{'p' * 200}\n" for cell in cells[::step]))

    write_cells("12.5", "1.200", *["7"] * gap_rows, "2.300,50")
    assert read_first_column(path, ",")[::step] == [12.5, 1200, *[7] * gap_rows, 2300.5]
    assert read_first_column(path, ".")[::step] == [12.5, 1.2, *[7] * gap_rows, 2300.5]
    with pytest.raises(
        DataError, match=rf'line {gap_rows + 4}: .*"1\.200" may be 1\.2 or 1200.\n.*decimal='
    ) as error_info:
        read_first_column(path)
    assert '"12.5"' in str(error_info.value) and '"2.300,50"' in str(error_info.value)
    write_cells("12.5", *["7"] * gap_rows, "2.300,50")
    assert read_first_column(path)[::step] == [12.5, *[7] * gap_rows, 2300.5]


def test_one_inconsistent_cell_overrides_neither_the_option_nor_its_column(tmp_path):
    (path := tmp_path / "a.csv").write_text("x;z\n12.5;1\n1.200;2\n")
    assert read_first_column(path, ",") == [12.5, 1200]
    path.write_text("x;z\n1.200;12.5\n3;2,5\n")
    with pytest.raises(DataError, match="decimal="):
        read_first_column(path, names="xz")


@pytest.mark.parametrize("cell", ["kr. 1.200", "1.200 kr."])
def test_the_point_in_a_currency_symbol_is_not_a_decimal_mark(cell):
    assert parse_numbers(pa.array([cell] * 50), lambda _: ",")[0].tolist() == [1200] * 50
