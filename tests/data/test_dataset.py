import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pusu.data import dataset as dataset_module
from pusu.data.batch import FeatureBatch
from pusu.data.dataset import Dataset
from pusu.data.inference import infer_schema
from pusu.data.schema import Schema
from pusu.data.source import ReadOptions
from pusu.errors import DataError
from pusu.io.datasets import open_dataset

TEXT_SCHEMA = Schema({"text": "text"})
NUMBER_SCHEMA = Schema({"x": "number"})
TEXTS = ["plain", "", "naïve 你好 👍"] * 20
COLUMNS = {
    "message": ["my card was charged twice", None, "无法登录我的账户"] * 20,
    "vip": [True, False, None] * 20,
    "amount": [1234.5, None, 3.0] * 20,
    "created": [datetime(2024, 3, 25, 14), datetime(2023, 12, 1, 9), None] * 20,
    "label": ["a", "b", "a"] * 20,
}


def encode_dataset(dataset, schema):
    return FeatureBatch.join([task.encode_batch() for task in dataset.iterate_tasks(schema)])


def decode_cells(column):
    return [[*column.values, None][code] for code in column.codes]


def write_csv(tmp_path, text):
    (tmp_path / "f.csv").write_text(text, encoding="utf-8")
    return tmp_path / "f.csv"


def create_pandas_writer(method, name, **options):
    def write_table(columns, directory):
        getattr(pd.DataFrame(columns), method)(directory / name, index=False, **options)
        return directory / name

    return write_table


@pytest.mark.parametrize(
    "create",
    [
        lambda columns, _: columns,
        lambda columns, _: pa.table(columns).to_pylist(),
        lambda columns, _: pa.concat_tables([pa.table(columns)[:7], pa.table(columns)[7:]]),
        lambda columns, _: pa.table(columns).to_reader(),
        lambda columns, _: pd.DataFrame(columns, index=range(60, 0, -1)),
        lambda columns, _: pd.DataFrame(columns).convert_dtypes(),
        lambda columns, _: pd.DataFrame(columns, dtype=object),
        lambda columns, _: pl.DataFrame(columns),
        lambda columns, _: pl.LazyFrame(columns),
        create_pandas_writer("to_csv", "a.csv"),
        create_pandas_writer("to_csv", "a.csv", sep=";", decimal=",", date_format="%d.%m.%Y %H:%M"),
        create_pandas_writer("to_parquet", "a.parquet"),
        create_pandas_writer("to_excel", "a.xlsx", engine="xlsxwriter"),
        create_pandas_writer("to_json", "a.jsonl", orient="records", lines=True, date_format="iso"),
    ],
)
def test_every_table_type_encodes_to_the_same_batch(create, tmp_path):
    dataset = open_dataset(create(COLUMNS, tmp_path))
    sample = dataset.draw_sample(100)
    schema = infer_schema(sample)
    assert schema.kinds == {"message": "text", "vip": "category", "amount": "number", "created": "date"}
    for batch in (encode_dataset(dataset, schema), sample.encode_batch(schema)):
        assert batch.texts["message"].list_texts() == [text or "" for text in COLUMNS["message"]]
        assert decode_cells(batch.categories["vip"]) == ["true", "false", None] * 20
        assert decode_cells(batch.categories["created (hour)"]) == ["14", "9", None] * 20
        assert decode_cells(batch.labels) == COLUMNS["label"]
        np.testing.assert_array_equal(batch.numbers[:, 0], [1234.5, np.nan, 3] * 20)


@pytest.mark.parametrize(
    "create",
    [
        list,
        tuple,
        iter,
        np.array,
        pd.Series,
        pl.Series,
        pa.array,
        lambda texts: pa.array(["cut", *texts])[1:],
        lambda texts: [text or None for text in texts],
    ],
)
def test_every_sequence_of_strings_is_one_text_column(create, monkeypatch):
    monkeypatch.setattr(dataset_module, "TASK_TEXT_BYTES", 100)
    assert encode_dataset(Dataset.from_memory(create(TEXTS)), TEXT_SCHEMA).texts["text"].list_texts() == TEXTS


@pytest.mark.parametrize("create", [list, pd.Series, pl.Series, pa.array])
def test_token_lists_are_kept_as_tokens(create):
    texts = encode_dataset(Dataset.from_memory(create([["New York", "is"], [], ["big"]])), TEXT_SCHEMA).texts["text"]
    assert (texts.is_tokenized, texts.list_texts()) == (True, ["New York\x1fis", "", "big"])


@pytest.mark.parametrize(
    "create",
    [np.asfortranarray, np.float32, np.int16, np.ndarray.tolist, pd.DataFrame, lambda X: X.astype(str)],
)
def test_matrices_become_c_ordered_float64(create):
    X = np.arange(300.0).reshape(100, 3) % 7
    dataset = Dataset.from_memory(create(X), np.arange(100) % 2)
    numbers = encode_dataset(dataset, infer_schema(dataset.draw_sample(10))).numbers
    assert numbers.flags.c_contiguous
    np.testing.assert_array_equal(numbers, X, strict=True)


def test_arrays_and_arrow_strings_are_not_copied():
    X, texts = np.ones((100, 1)), pa.array(TEXTS)
    assert np.shares_memory(encode_dataset(Dataset.from_memory(X), NUMBER_SCHEMA).numbers, X)
    assert (
        encode_dataset(Dataset.from_memory(texts), TEXT_SCHEMA).texts["text"].data.ctypes.data
        == texts.buffers()[2].address
    )


def test_intervals_are_categories_named_by_their_text():
    frame = pd.DataFrame({"band": pd.cut([1, 7, 1], [0, 5, 10])})
    batch = encode_dataset(Dataset.from_memory(frame), Schema({"band": "category"}))
    assert decode_cells(batch.categories["band"]) == ["(0, 5]", "(5, 10]", "(0, 5]"]


def test_a_masked_cell_is_missing():
    X = np.ma.array([[1], [2]], mask=[[False], [True]])
    np.testing.assert_array_equal(encode_dataset(Dataset.from_memory(X), NUMBER_SCHEMA).numbers, [[1], [np.nan]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["one string"], "one string"),
        ([None], "NoneType"),
        ([[1.0, 2.0]], "Reshape your data"),
        ([np.ones((2, 2, 2))], "shape is"),
        ([np.ones((2, 0))], "0 feature"),
        ([np.ones((2, 1), complex)], "Complex"),
        ([[[1, 2], [3]]], "has 1 cells, but the first has 2"),
        ([[{"x": 1}, "x"]], "Row 2 .* is not a dict"),
        ([{"x": [1, 2], "z": [1]}], '"z" has 1 cells'),
        ([{"x": 1}], "single int"),
        ([pd.DataFrame([[1, 2]], columns=["x", "x"])], 'more than one column called "x"'),
        ([{"x": [1, 2]}, [0]], "X has 2 rows, but y has 1"),
        ([{"x": [1, 2]}, np.full((2, 2), 3)], "1d array"),
        ([{"x": [1, 2]}, [0, 1], [1]], "sample_weight has 1"),
        ([{"x": [1, 2]}, [0, 1], [1, -1]], r'index 1\): sample_weight .* "-1"'),
        ([{"x": [1, 2]}, None, [np.nan, 1]], "sample_weight .* blank"),
        ([{"x": [1, np.inf]}, [0, 1]], r'index 1\): column "x" holds infinity'),
    ],
)
def test_invalid_input_raises_a_specific_error(arguments, message):
    with pytest.raises(DataError, match=message):
        encode_dataset(Dataset.from_memory(*arguments), NUMBER_SCHEMA)


def test_rows_with_missing_labels_are_dropped_and_counted_once(tmp_path):
    path = write_csv(tmp_path, "id,x,w,label\np,1,1, a \nq,2,1,\nr,3,0,b\ns,4,2.5,01\n")
    dataset = open_dataset(path, weight="W")
    for _ in range(2):
        (task,) = dataset.iterate_tasks(NUMBER_SCHEMA, keep=["ID"])
        batch = task.encode_batch()
        assert (decode_cells(batch.labels), batch.weights.tolist()) == (["a", "01"], [1, 2.5])
        assert task.kept_columns.to_pydict() == {"id": ["p", "s"]}
        assert (batch.row_indices.tolist(), dataset.missing_label_count) == ([0, 3], 1)
    assert (dataset.draw_sample(10).usable_row_count, dataset.missing_label_count) == (2, 1)
    assert encode_dataset(open_dataset(path, labelled=False), NUMBER_SCHEMA).size == 4


def test_tasks_encode_on_threads_and_report_progress(monkeypatch):
    monkeypatch.setattr(dataset_module, "TASK_NUMBER_BYTES", 4000)
    X = np.arange(1000.0)[:, None]
    dataset = Dataset.from_memory(X, [None if index % 10 == 0 else index % 3 for index in range(1000)])
    tasks = list(dataset.iterate_tasks(NUMBER_SCHEMA))
    with ThreadPoolExecutor(4) as pool:
        batch = FeatureBatch.join(list(pool.map(lambda task: task.encode_batch(), tasks)))
    assert [task.progress for task in tasks] == [index / 8 for index in range(1, 9)]
    np.testing.assert_array_equal(batch.numbers, X[np.arange(1000) % 10 > 0])
    np.testing.assert_array_equal(batch.row_indices, batch.numbers[:, 0])
    assert dataset.missing_label_count == 100


def test_a_wide_table_with_a_text_column_is_not_split_into_tiny_tasks(tmp_path):
    names = [f"n{index}" for index in range(2000)]
    path = write_csv(tmp_path, f"text,{','.join(names)},label\n" + f"a few words,{'1.25,' * 2000}a\n" * 400)
    schema = Schema({"text": "text"} | dict.fromkeys(names, "number"))
    assert len(list(open_dataset(path).iterate_tasks(schema))) == 1


def test_an_invalid_cell_is_located_by_file_line_and_column(tmp_path):
    path = write_csv(tmp_path, "amount,label\n" + "1.5,\n2,a\n" * 105 + "twelve,b\n")
    dataset = open_dataset(path)
    sample = dataset.draw_sample(1000)
    for encode in (sample.encode_batch, lambda schema: encode_dataset(dataset, schema)):
        with pytest.raises(DataError) as error_info:
            encode(infer_schema(sample))
        assert str(error_info.value) == (
            f'{path} line 212: column "amount" holds numbers, but this cell is "twelve".\n'
            "Fix the cell or leave it blank, or train with kinds={'amount': 'category'}. "
            "To read such cells as blank, use missing='twelve'."
        )


def test_the_decimal_mark_is_detected_from_the_last_row_of_a_large_file(tmp_path):
    path = write_csv(tmp_path, "x\tpad\n" + f"1.234\t{'p' * 200}\n" * 50_000 + "2,5\tp\n")
    tasks = [task.encode_batch().numbers for task in open_dataset(path, labelled=False).iterate_tasks(NUMBER_SCHEMA)]
    assert len(tasks) > 1
    assert set(np.concatenate(tasks).ravel()) == {1234, 2.5}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('x,z\n"1,234",1\n', 1234),
        ("x;z\n1,234;0,5\n", 1.234),
        ("x;z\n1.234;0,5\n", 1234),
        ("x|z\n1.234|1\n", 1.234),
    ],
)
def test_other_columns_or_the_delimiter_determine_the_decimal_mark(tmp_path, text, expected):
    schema = Schema({"x": "number", "z": "number"})
    assert (
        encode_dataset(open_dataset(write_csv(tmp_path, text), labelled=False, schema=schema), schema).numbers[0, 0]
        == expected
    )


def test_an_ambiguous_decimal_mark_requires_the_option(tmp_path):
    path = write_csv(tmp_path, "x;label\n7;a\n1,234;b\n")
    with pytest.raises(DataError, match=r"line 3: .* may be 1234 or 1\.234.*\n.*decimal="):
        encode_dataset(open_dataset(path), NUMBER_SCHEMA)
    for mark, value in {".": 1234, ",": 1.234}.items():
        assert (
            encode_dataset(open_dataset(path, options=ReadOptions(decimal=mark)), NUMBER_SCHEMA).numbers[1, 0] == value
        )


def test_the_decimal_mark_is_detected_per_file(tmp_path):
    for name, text in {"de": "1.234;2,5", "us": "1.234;2.5", "open": "1.234;2"}.items():
        (tmp_path / name).write_text(f"x;z;label\n{text};a\n", encoding="utf-8")
    schema = Schema({"x": "number", "z": "number"})

    def read_numbers(*names):
        dataset = open_dataset([tmp_path / name for name in names])
        values = encode_dataset(dataset, schema).numbers[:, 0].tolist()
        assert dataset.draw_sample(10).encode_batch(schema).numbers[:, 0].tolist() == values
        return values

    assert read_numbers("de", "us") == [1234, 1.234]
    assert read_numbers("open", "de") == [1234, 1234]
    with pytest.raises(DataError, match=r"(?s)open line 2.*decimal="):
        read_numbers("de", "us", "open")


@pytest.mark.parametrize(
    ("column", "kind", "expected"),
    [
        ([np.array(1.5), np.array(2.5)] * 30, "number", "1.5"),
        ([np.array("plus"), np.array("free")] * 30, "category", "plus"),
        (pd.Categorical([("a", "b"), ("c",)] * 30), "text", "a\x1fb"),
    ],
)
def test_a_0d_array_is_a_scalar_and_categorical_lists_are_tokens(column, kind, expected):
    dataset = Dataset.from_memory(
        pd.DataFrame({"x": pd.Series(column, dtype=getattr(column, "dtype", object))}), ["a", "b"] * 30
    )
    assert infer_schema(dataset.draw_sample(100)).kinds == {"x": kind}
    assert encode_dataset(dataset, Schema({"x": "text"})).texts["x"].list_texts()[0] == expected


def test_the_target_defaults_to_the_schemas_and_the_error_suggests_one(tmp_path):
    path = write_csv(tmp_path, "x,Team\n" + "".join(f"{index},{'ab'[index % 2]}\n" for index in range(20)))
    assert open_dataset(path, schema=Schema({"x": "number"}, target="team")).target == "Team"
    with pytest.raises(DataError, match=r'with target\. Likely columns: "Team"\.'):
        open_dataset(path)


def test_a_feature_cannot_also_be_the_weight(tmp_path):
    with pytest.raises(
        DataError, match='column "x" is a feature of the model, so it cannot be the target or the weight'
    ):
        encode_dataset(open_dataset(write_csv(tmp_path, "x,label\n1,a\n2,b\n"), weight="x"), NUMBER_SCHEMA)


def test_lines_of_text_bind_to_the_only_text_column(tmp_path):
    schema = Schema({"id": "ignore", "x": "number", "message": "text"})
    (tmp_path / "new.txt").write_text("first one\nsecond, too\n")
    batch = encode_dataset(open_dataset(tmp_path / "new.txt", labelled=False, schema=schema, lines=True), schema)
    assert batch.texts["message"].list_texts() == ["first one", "second, too"]


def test_reading_a_file_imports_no_dataframe_library_scipy_or_numba(tmp_path):
    path = write_csv(tmp_path, "text,n,c,d,label\n" + "a b,$1.5,x,25/03/2024 10:00,p\nc,NA,y,,q\n" * 50)
    script = (
        "import sys; from pusu.io.datasets import open_dataset; from pusu.data.inference import infer_schema\n"
        "data = open_dataset(sys.argv[1]); sample = data.draw_sample(60); schema = infer_schema(sample)\n"
        "sample.encode_batch(schema); tasks = data.iterate_tasks(schema, keep=['c'])\n"
        "[(task.encode_batch(), task.kept_columns) for task in tasks]\n"
        "print({'pandas', 'polars', 'scipy', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).strip() == "set()"


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_encode_row_accepts_a_table_only_if_it_has_one_row(table):
    assert TEXT_SCHEMA.encode_row(table({"text": ["good"]})).texts["text"].list_texts() == ["good"]
    with pytest.raises(DataError, match="One row"):
        TEXT_SCHEMA.encode_row(table({"text": ["good", "bad"]}))
