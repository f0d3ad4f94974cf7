import json
import pickle
import random
from dataclasses import replace
from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from pusu import NaiveBayes
from pusu.data.batch import FeatureBatch
from pusu.data.dataset import Dataset
from pusu.data.schema import Schema
from pusu.errors import DataError, ModelError

KINDS = {"id": "ignore", "note": "text", "plan": "category", "amount": "number", "when": "date"}
SCHEMA = Schema(KINDS, {"id": {"reason": "ID"}, "when": {"order": "dmy", "has_time": True}}, "team")
ROW = {"note": "hi", "plan": "pro", "amount": 3, "when": "2024-03-25 10:00"}


def decode_rows(rows):
    columns = [cells.list_texts() for cells in rows.texts.values()]
    columns += [[[*cells.values, None][code] for code in cells.codes] for cells in rows.categories.values()]
    if rows.numbers is not None:
        columns += [list(map(repr, column)) for column in rows.numbers.T.tolist()]
    return list(zip(*columns, strict=True))


def encode_and_decode(X, schema=SCHEMA):
    return decode_rows(
        FeatureBatch.join([task.encode_batch() for task in Dataset.from_memory(X).iterate_tasks(schema)])
    )


def test_date_parts_map_to_their_source_column():
    assert SCHEMA.category_columns == ["plan", "when (month)", "when (weekday)", "when (hour)"]
    assert [SCHEMA.get_source_column(name) for name in SCHEMA.category_columns] == ["plan", "when", "when", "when"]


def test_a_date_part_key_does_not_collide_with_a_column():
    assert len(Schema({"d": "date", "d (month)": "category"}).category_columns) == 3


def test_encode_row_agrees_with_encode_batch():
    rng = random.Random(0)
    missing_values = [None, "", " ", float("nan"), pd.NA]
    cells = {
        "note": ["héllo 你好", "a\0b", "\ud800", 12, 1.0, b"bytes"],
        "plan": ["pro ", "01", 1, 2.0, "2.0", True, np.float32(0.1), date(2024, 1, 2), "?"],
        "amount": [1, 2.5, "1,234", "1.234", "$3.50", "12%", "NA", np.int8(4), True, 10**400],
        "when": ["03/04/2024", "2024-03-25 23:59", datetime(2020, 2, 29, 5), date(2021, 1, 1), pd.NaT],
    }
    for size in (1, 5, 200):
        rows = [{name: rng.choice(values + missing_values) for name, values in cells.items()} for _ in range(size)]
        assert [decode_rows(SCHEMA.encode_row(row))[0] for row in rows] == encode_and_decode(rows)


def test_columns_match_by_name_regardless_of_order_case_and_extra_columns():
    unnormalized = {"extra": 1} | {f" {name.upper()} ": value for name, value in reversed(ROW.items())}
    assert (
        encode_and_decode([unnormalized])
        == decode_rows(SCHEMA.encode_row(unnormalized))
        == [("hi", "pro", "March", "Monday", "10", "3.0")]
    )


def test_a_missing_column_is_named():
    row = {name.replace("amount", "amout"): value for name, value in ROW.items()}
    for encode in (SCHEMA.encode_row, lambda row: encode_and_decode([row])):
        with pytest.raises(DataError, match=r'no column "amount".*\nDid you mean "amout"'):
            encode(row)


def test_columns_without_names_match_by_position():
    expected = encode_and_decode([ROW])
    assert encode_and_decode([list(ROW.values())]) == encode_and_decode([[7, *ROW.values()]]) == expected
    assert decode_rows(SCHEMA.encode_row(tuple(ROW.values()))) == expected
    numbers = Schema({"1": "number", "2": "number"})
    assert (
        encode_and_decode({"b": [5], "a": [6]}, numbers)
        == decode_rows(numbers.encode_row(np.array([5, 6])))
        == [("5.0", "6.0")]
    )
    with pytest.raises(DataError, match="X has 3 features, but pusu is expecting 2"):
        numbers.encode_row([1, 2, 3])


def test_a_string_binds_to_the_only_text_column():
    assert encode_and_decode(["hi"]) == decode_rows(SCHEMA.encode_row("hi")) == [("hi", None, None, None, None, "nan")]
    with pytest.raises(DataError, match="2 text columns"):
        Schema({"a": "text", "b": "text"}).encode_row("hi")


def test_a_list_of_tokens_is_not_split_again():
    cells = Schema({"text": "text"}).encode_row(["New York", "is"]).texts["text"]
    assert cells.is_tokenized
    assert cells.list_texts() == ["New York\x1fis"]


def test_a_schema_round_trips_through_json_and_pickle():
    for copy in (
        Schema.from_json(json.loads(json.dumps(SCHEMA.to_json(), sort_keys=True))),
        pickle.loads(pickle.dumps(SCHEMA)),
    ):
        assert copy == SCHEMA
        assert list(copy.kinds) == list(KINDS)


@pytest.mark.parametrize("key", SCHEMA.to_json())
@pytest.mark.parametrize("value", [3, -1.5, [[]], {"plan": "x"}, ["amount"], [["a", "counts"]], [["a", "?"]]])
def test_an_invalid_field_in_a_model_file_is_rejected(key, value):
    with pytest.raises(ModelError):
        Schema.from_json(SCHEMA.to_json() | {key: value})


def test_the_json_of_a_schema_has_the_keys_of_the_model_format():
    assert Schema.from_json(SCHEMA.to_json()).to_json() == {
        "kinds": [list(pair) for pair in KINDS.items()],
        "reasons": {"id": "ID"},
        "target": "team",
        "width": None,
        "orders": {"when": "dmy"},
        "timed": ["when"],
        "counted": [],
        "truths": [],
        "signed": False,
        "plain": [],
        "files": [],
    }


@pytest.mark.parametrize(
    "changes",
    [
        {"width": None},
        {"width": 0},
        {"width": True},
        {"counted": ["a", "a"]},
        {"truths": ["counts"]},
        {"kinds": [["counts", "counts"], ["x", "number"]]},
        {"kinds": [["counts", "number"]]},
        {"kinds": [["other", "counts"]]},
    ],
)
def test_an_invalid_count_matrix_in_a_model_file_is_rejected(changes):
    schema = Schema.for_count_matrix(2, ["a", "b"])
    schema.allow_negative = True
    assert Schema.from_json(schema.to_json()) == schema
    with pytest.raises(ModelError):
        Schema.from_json(schema.to_json() | changes)


def test_input_columns_are_the_used_columns_or_those_of_the_matrix():
    assert SCHEMA.input_columns == SCHEMA.used_columns == list(ROW)
    assert Schema.for_count_matrix(2).input_columns == ["1", "2"]
    assert Schema.for_count_matrix(2, ["a", "b"]).input_columns == ["a", "b"]


def test_categories_are_in_column_order_whichever_encoder_fills_them():
    schema, row = Schema({"day": "date", "plan": "category"}), {"day": "2024-03-25", "plan": "pro"}
    (task,) = Dataset.from_memory([row, row]).iterate_tasks(schema)
    expected = ["day (month)", "day (weekday)", "plan"]
    assert list(schema.encode_row(row).categories) == list(task.encode_batch().categories) == expected


def test_only_the_columns_in_use_can_conflict():
    reordered = {name: kind for name, kind in reversed(KINDS.items()) if name != "id"}
    assert SCHEMA.find_conflict(Schema(reordered, {"when": {"order": "mdy", "has_time": True}})) is None
    other = replace(SCHEMA, kinds=KINDS | {"amount": "category"})
    assert SCHEMA.find_conflict(other) == 'column "amount" is a number in one and a category in the other'
    assert "3 columns" in Schema.for_count_matrix(3).find_conflict(Schema.for_count_matrix(4))


def test_columns_numbered_from_0_never_match_off_by_one():
    kinds = {"1": "number", "2": "number"}
    assert encode_and_decode(pd.DataFrame([[5, 6, 7]]), Schema(kinds | {"3": "ignore"})) == [("5.0", "6.0")]
    row = {"0": 5, "1": 6, "2": 7}
    assert encode_and_decode([row], Schema(kinds, target="0")) == [("6.0", "7.0")]
    for schema in (Schema(kinds), Schema.for_count_matrix(2)):
        with pytest.raises(DataError, match="3 columns numbered from 0, but the model has 2"):
            encode_and_decode(pd.DataFrame([[5, 6, 7]]), schema)
        with pytest.raises(DataError, match="numbered from 0"):
            schema.encode_row(row)


def test_the_keys_of_each_dict_are_normalized_separately():
    rows = [ROW, {name.title(): value for name, value in ROW.items()}, {f"{name} ": ROW[name] for name in ROW}]
    assert encode_and_decode(rows) == encode_and_decode(rows[1:] * 2)[:3] == encode_and_decode([ROW] * 3)
    colliding_schema = Schema({"a": "category", "A": "category"})
    assert encode_and_decode([{"a": "x"}, {"a": "y", "A": "z"}], colliding_schema) == [("x", None), ("y", "z")]


@pytest.mark.parametrize("values", [["a", "a", None, "b"], [1.5, 1.5, None, 2.0]])
def test_a_run_end_encoded_column_is_decoded(values):
    decoded_table = pa.table({"v": values * 20})
    table, labels = pa.table({"v": pc.run_end_encode(decoded_table["v"])}), [0, 0, 1, 1] * 20
    assert NaiveBayes().fit(table, labels).predict(table).tolist() == labels
