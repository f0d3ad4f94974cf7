import random
import uuid
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pusu
from pusu.data.dataset import Dataset
from pusu.data.inference import infer_schema
from pusu.data.schema import Schema
from pusu.errors import DataError, OptionError

ROW_COUNT = 300
RNG = random.Random(0)
SORTED_LABELS = ["a"] * (ROW_COUNT // 2) + ["b"] * (ROW_COUNT // 2)


def draw_cells(*values):
    return RNG.choices(values, k=ROW_COUNT)


def infer_and_encode(X, y=None, kinds=None, **options):
    dataset = Dataset.from_memory(X, y)
    sample = dataset.draw_sample(10_000)
    schema = infer_schema(sample, kinds, **options)
    sample.encode_batch(schema)
    return schema


COLUMNS = {
    "n": (list(range(1, ROW_COUNT + 1)), "row number"),
    "Unnamed: 0": (list(range(ROW_COUNT)), "row number"),
    "shuffled": (RNG.sample(range(ROW_COUNT + 50), ROW_COUNT), "ID"),
    "PassengerId": (RNG.sample(range(10**6), ROW_COUNT), "ID"),
    "reference": ([str(uuid.UUID(int=RNG.getrandbits(128))) for _ in range(ROW_COUNT)], "ID"),
    "account": ([f"{index:08}" for index in RNG.sample(range(10**6), ROW_COUNT)], "ID"),
    "card": ([10**17 + index for index in RNG.sample(range(10**6), ROW_COUNT)], "ID"),
    "empty": ([None] * ROW_COUNT, "all blank"),
    "income": (sorted(RNG.sample(range(10**5), ROW_COUNT)), "number"),
    "sorted with gaps": (list(range(0, 2 * ROW_COUNT, 2)), "number"),
    "rank": (
        RNG.sample(range(ROW_COUNT // 2), ROW_COUNT // 2)
        + RNG.sample(range(ROW_COUNT // 2, ROW_COUNT), ROW_COUNT // 2),
        "number",
    ),
    "age": (list(range(ROW_COUNT)), "number"),
    "amount_paid": (RNG.sample(range(10**6), ROW_COUNT), "number"),
    "ratio": ([RNG.random() for _ in range(ROW_COUNT)], "number"),
    "rooms": (draw_cells(1, 2, 3, None), "number"),
    "price": (draw_cells("$1,200.50", "$3.00", "N/A", " "), "number"),
    "store_id": (draw_cells(11, 12, 13), "category"),
    "area": (draw_cells("02139", "10001", "94103"), "category"),
    "children": (draw_cells("0", "1", "2", "3+"), "category"),
    "vip": (draw_cells(True, False), "category"),
    "city": (draw_cells("New York", "Los Angeles", "San Francisco"), "category"),
    "省份": (draw_cells("北京市", "黑龙江省", "广东省"), "category"),
    "version": (draw_cells("1.2.10", "1.3.0", "2.0.1"), "category"),
    "留言": (["".join(RNG.choices("送餐快慢味道好差", k=5)) for _ in range(ROW_COUNT)], "text"),
    "subject": ([" ".join(RNG.choices("abcdefgh", k=3)) for _ in range(ROW_COUNT)], "text"),
    "评论": (draw_cells("好", "差"), "text"),
    "link": ([f"https://example.org/page/{index}" for index in range(ROW_COUNT)], "text"),
    "created": ([datetime(2024, 1, 1) + timedelta(hours=7 * index) for index in range(ROW_COUNT)], "date"),
    "order date": (draw_cells(20240105, 20240325), "date"),
    "at": ([time(RNG.randrange(24), RNG.randrange(60), RNG.randrange(60)) for _ in range(ROW_COUNT)], "date"),
    "slot": (draw_cells(time(9), time(9, 30), time(10)), "category"),
}


@pytest.mark.parametrize(
    "transform",
    [
        lambda cells: cells,
        lambda cells: ["" if cell is None else str(cell) for cell in cells],
        pd.Series,
        lambda cells: cells * 3,
        lambda cells: [cell for cell in cells for _ in range(3)],
    ],
    ids=["typed", "strings", "pandas", "table three times", "each row three times"],
)
def test_kinds_do_not_depend_on_cell_types_or_duplicate_rows(transform):
    schema = infer_and_encode(
        {name: transform(cells) for name, (cells, _) in COLUMNS.items()}, transform(SORTED_LABELS)
    )
    assert schema.kinds | schema.ignore_reasons == {name: kind for name, (_, kind) in COLUMNS.items()}


def test_a_row_number_is_detected_in_six_rows():
    X = {"编号": list("123456"), "色泽": list("绿黑黑绿黑绿"), "敲声": list("响闷响脆响闷")}
    schema = infer_and_encode(X | {"纹理": ["清晰", "清晰", "模糊"] * 2}, list("是是是否否否"))
    assert list(schema.kinds.values()) == ["ignore", "category", "category", "category"]
    assert schema.ignore_reasons == {"编号": "row number"}


def test_a_few_short_chinese_sentences_are_text():
    assert infer_and_encode({"x": ["很好吃", "太难吃了", "送餐很快", "不新鲜"]}, [1, 0, 1, 0]).text_columns == ["x"]


def test_a_row_number_is_detected_in_a_sample_of_a_larger_input():
    size = 50_000
    dataset = Dataset.from_memory({"n": np.arange(size), "x": np.arange(size) % 7}, np.arange(size) * 2 // size)
    assert infer_schema(dataset.draw_sample(1000)).ignore_reasons == {"n": "row number"}


def test_the_only_column_is_not_ignored_as_a_row_number():
    assert infer_and_encode({"x": list(range(ROW_COUNT))}, SORTED_LABELS).kinds == {"x": "number"}


def test_ignoring_every_column_is_an_error():
    with pytest.raises(DataError, match=r'"id" \(row number\), "note" \(all blank\)'):
        infer_and_encode({"id": list(range(ROW_COUNT)), "note": [""] * ROW_COUNT}, SORTED_LABELS)


def test_the_container_type_sets_the_kind_of_strings_and_arrays():
    assert infer_and_encode(["1", "2"], [0, 1]).kinds == {"text": "text"}
    assert infer_and_encode(np.arange(2 * ROW_COUNT).reshape(2, ROW_COUNT).T, SORTED_LABELS).kinds == {
        "1": "number",
        "2": "number",
    }


def test_a_categorical_type_is_kept_even_for_numbers():
    assert infer_and_encode({"x": pd.Categorical([1, 2, 3, 1])}, [0, 1, 0, 1]).kinds == {"x": "category"}


@pytest.mark.parametrize("cells", [["10", "25", "twelve", "40"], [*"12" * 100, "twelve"], [*"12345" * 4, "twelve"]])
def test_one_word_among_numbers_is_an_error(cells):
    X, y = {"amount": cells}, np.arange(len(cells)) % 2
    with pytest.raises(DataError, match='"amount" holds numbers, but this cell is "twelve"'):
        infer_and_encode(X, y)
    assert infer_and_encode(X, y, {"amount": "category"}).category_columns == ["amount"]


def test_kinds_override_the_default_and_match_normalized_names():
    X = {"A": [1, 2], "B": [1, 2], "C": [1, 2]}
    schema = infer_and_encode(X, [0, 1], {" a": "ignore", "b": "text"}, default="category")
    assert schema.kinds == {"A": "ignore", "B": "text", "C": "category"}
    assert schema.ignore_reasons == {"A": "as asked"}


def test_lists_of_strings_are_tokens_unless_a_table_is_requested():
    X = [["a", "x"], ["b", "y"]]
    assert infer_and_encode(X, [0, 1]).kinds == {"text": "text"}
    schema = infer_and_encode(X, [0, 1], default="category")
    assert next(Dataset.from_memory(X).iterate_tasks(schema)).encode_batch().categories["2"].values == ["x", "y"]


@pytest.mark.parametrize(
    ("kinds", "message"), [({"amout": "text"}, 'Did you mean "amount"'), ({"amount": "float"}, "not a kind")]
)
def test_an_invalid_override_is_rejected(kinds, message):
    with pytest.raises(OptionError, match=message):
        infer_and_encode({"amount": [1, 2]}, [0, 1], kinds)


def test_the_date_order_is_detected_from_rows_outside_the_sample():
    dataset = Dataset.from_memory({"day": ["03/04/2024"] * 5000 + ["03/25/2024"]}, np.arange(5001) % 2)
    assert infer_schema(dataset.draw_sample(10)).settings["day"]["order"] == "mdy"


def test_an_ambiguous_date_order_requires_a_kind():
    X = {"day": ["03/04/2024", "05/06/2024"]}
    with pytest.raises(DataError, match=r"kinds={'day': 'date:dmy'} or kinds={'day': 'date:mdy'}"):
        infer_and_encode(X, [0, 1])
    schema = infer_and_encode(X, [0, 1], {"day": "date:dmy"})
    assert (schema.kinds, schema.category_columns) == ({"day": "date"}, ["day (month)", "day (weekday)"])
    assert schema.encode_row({"day": "01/02/2024"}).categories["day (month)"].values == ["February"]
    with pytest.raises(DataError, match='with the day first, but this cell is "03/25/2024"'):
        schema.encode_row({"day": "03/25/2024"})


def generate_dates(first_year, years, date_format):
    rng = random.Random(0)
    return [
        (date(first_year, 1, 1) + timedelta(rng.randrange(365 * years))).strftime(date_format) for _ in range(ROW_COUNT)
    ]


@pytest.mark.parametrize(("first_year", "years"), [(2024, 1), (2005, 20), (1970, 45)])
@pytest.mark.parametrize("date_format", ["%y/%m/%d", "%y.%m.%d %H:%M", "%d/%m/%y", "%d.%m.%y", "%m-%d-%y"])
def test_the_position_of_two_digit_years_is_detected(date_format, first_year, years):
    X, iso_table = ({"day": generate_dates(first_year, years, item)} for item in (date_format, "%Y-%m-%d"))
    assert infer_and_encode(X, SORTED_LABELS).settings["day"]["order"] == date_format[1:8:3]
    model = pusu.NaiveBayes("textbook").fit(iso_table, SORTED_LABELS)
    np.testing.assert_array_equal(model.predict_proba(X), model.predict_proba(iso_table))


@pytest.mark.parametrize(("date_format", "typo"), [("%d/%m/%y", "31/04/24"), ("%y/%m/%d", "24/02/30")])
def test_one_invalid_date_does_not_reverse_the_order(date_format, typo):
    with pytest.raises(DataError, match=f'first, but this cell is "{typo}"'):
        infer_and_encode({"day": [typo, *generate_dates(2024, 1, date_format)[1:]]}, SORTED_LABELS)


@pytest.mark.parametrize("cells", [["24/06/17", "24/01/14", "24/07/09"], ["24/01/01", "24/02/01", "24/03/01"]])
def test_an_ambiguous_year_position_requires_a_kind(cells):
    with pytest.raises(DataError, match=r'(?s)row 1 .* "day" .* year comes first or last.*kinds=.*date:ymd'):
        infer_and_encode({"day": cells}, [0, 1, 0])
    schema = Schema.from_json(infer_and_encode({"day": cells}, [0, 1, 0], {"day": "date:ymd"}).to_json())
    assert schema.encode_row({"day": "24/06/17"}).categories["day (weekday)"].values == ["Monday"]


def test_a_time_of_day_has_only_an_hour_part():
    schema = infer_and_encode({"at": COLUMNS["at"][0]}, SORTED_LABELS)
    for cell in ("14:05", time(14, 59), "03/04/2024 14:00"):
        assert {key: part.values for key, part in schema.encode_row({"at": cell}).categories.items()} == {
            "at (hour)": ["14"]
        }
    assert "a time of day in one" in schema.find_conflict(Schema({"at": "date"}, {"at": {"has_time": True}}))


def test_minutes_and_seconds_are_not_times_of_day():
    X = {"lap": [f"{index % 26}:{index % 60:02}" for index in range(ROW_COUNT)], "x": draw_cells(1, 2)}
    assert infer_and_encode(X, SORTED_LABELS).kinds["lap"] != "date"


def test_a_wide_table_keeps_a_column_that_is_mostly_missing():
    cells = np.full((4000, 1600), np.nan)
    cells[np.arange(1600), np.arange(1600)] = 0.5
    table = {f"x{index}": column for index, column in enumerate(cells.T)}
    assert set(pusu.NaiveBayes("textbook").fit(table, np.arange(4000) % 2).kinds_.values()) == {"number"}


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
@pytest.mark.parametrize(
    "create",
    [
        lambda series: series,
        list,
        np.asarray,
        lambda series: list(series.to_numpy()),
        pa.array,
        lambda series: pl.Series(pa.array(series)),
    ],
)
def test_a_duration_is_a_number_of_seconds(create, unit):
    values = [90_000.0, 1.234, np.nan, -7.0] * 20
    X = {"wait": create(pd.Series(pd.to_timedelta(values, "s")).dt.round("ms").dt.as_unit(unit))}
    schema = infer_and_encode(X, [0, 1] * 40)
    assert schema.kinds == {"wait": "number"}
    np.testing.assert_array_equal(
        next(Dataset.from_memory(X).iterate_tasks(schema)).encode_batch().numbers[:, 0], values
    )
    for cell in (timedelta(hours=25), pd.Timedelta(hours=25).as_unit(unit), np.timedelta64(25, "h")):
        assert schema.encode_row({"wait": cell}).numbers.tolist() == [[90_000]]


def test_a_kept_column_preserves_its_duration_type():
    table = pa.table({"wait": pa.array([1500, None], pa.duration("ms"))})
    [task] = Dataset.from_memory(table).iterate_tasks(Schema({"wait": "number"}), keep=["wait"])
    assert task.kept_columns.to_pylist() == table.to_pylist()


@pytest.mark.parametrize(
    "create", [np.float32, list, lambda vector: list(map(str, vector)), str, lambda vector: str(vector.tolist())]
)
def test_vectors_are_not_text_unless_requested(create):
    X = {"e": [create(vector) for vector in np.random.default_rng(0).normal(size=(ROW_COUNT, 8))]}
    assert infer_and_encode(X, SORTED_LABELS).vector_widths == {"e": 8}
    assert infer_and_encode(X, SORTED_LABELS, {"e": "text"}).text_columns == ["e"]


def test_token_ids_and_intervals_are_not_vectors():
    X = {"ids": draw_cells([1, 2], [3], []), "band": draw_cells("[0.5, 1.0]", "[1.0, 1.5]")}
    assert infer_and_encode(X, SORTED_LABELS).kinds == {"ids": "text", "band": "category"}
