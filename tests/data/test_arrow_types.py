"""A table with nested or annotated Arrow types gives one model, from a file and from memory."""

import json
import subprocess
import sys
import uuid
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import pusu

TEXTS, LABELS = ["good day", "bad night"] * 10, [0, 1] * 10


def test_class_indices_become_their_names_and_minus_one_is_missing(cli):
    features = {"label": {"names": ["billing", "delivery"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"text": [*TEXTS, "hidden"], "label": [*LABELS, -1]}, metadata=metadata)
    pq.write_table(table, "all.parquet")
    pq.write_table(table[-1:], "hidden.parquet")
    summary = cli("train", "all.parquet", "--json").json
    assert (summary["classes"], summary["blank_labels"]) == ({"billing": 10, "delivery": 10}, 1)
    assert pusu.train(table).classes_.tolist() == ["billing", "delivery"]
    assert "no labelled rows" in cli("evaluate", "model.pusu", "hidden.parquet").err


def test_decimals_and_uuids_have_their_plain_text(cli):
    decimals = pa.array(map(Decimal, LABELS), pa.decimal128(38, 9))
    tickets = pa.array([uuid.UUID(int=1).bytes] * 20, pa.uuid())
    pq.write_table(pa.table({"text": TEXTS, "ticket": tickets, "label": decimals}), "a.parquet")
    model = pusu.train("a.parquet", kinds={"ticket": "ignore"})
    assert model.score({"text": TEXTS}, LABELS) == 1
    model.save("model.pusu")
    output = cli("predict", "model.pusu", "a.parquet", "--keep", "ticket", "--keep", "label").out
    assert output.splitlines()[1].startswith(f"{uuid.UUID(int=1)},0.000000000,")


def test_periods_are_read_as_pandas_prints_them_without_pandas(tmp_path):
    frequencies = ["Y", "Q", "Q-MAR", "M", "W", "W-WED", "D", "h", "min", "s"]
    frame = pd.DataFrame({name: pd.PeriodIndex(["2024-03-25", "1969-02-01", None], freq=name) for name in frequencies})
    frame.to_parquet(tmp_path / "a.parquet")
    script = (
        "import json, sys; from pusu.io.readers.detection import open_files;"
        "print(json.dumps(next(open_files('a.parquet').iterate_batches()).table.to_pydict()));"
        "assert 'pandas' not in sys.modules"
    )
    actual = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
    assert actual == {name: [str(frame[name][0]), str(frame[name][1]), None] for name in frequencies}


def test_structs_and_periods_have_the_same_kinds_in_a_file_and_in_memory(tmp_path):
    frame = pd.DataFrame({"opened": pd.period_range("2024-01", periods=2, freq="M").repeat(10), "label": LABELS})
    users = pa.array([{"age": 20.5 + index, "plan": "ab"[index % 2]} for index in range(20)])
    table = pa.Table.from_pandas(frame).append_column("user", users)
    pq.write_table(table, tmp_path / "a.parquet")
    expected = pusu.train(frame).kinds_ | {"user.age": "number", "user.plan": "category"}
    assert pusu.train(tmp_path / "a.parquet").kinds_ == pusu.train(table).kinds_ == expected
    assert list(pusu.train(pl.from_arrow(table.drop_columns("opened"))).kinds_) == ["user.age", "user.plan"]


@pytest.mark.parametrize(
    "create_cells",
    [
        lambda string_type: pa.array(["a", "b"] * 10, string_type).dictionary_encode(),
        lambda string_type: pa.array([["a"], ["b"]] * 10, pa.list_(string_type)),
    ],
    ids=["dictionary", "list"],
)
def test_nested_string_views_give_the_model_of_strings(create_cells):
    views, strings = (pa.table({"x": create_cells(each), "label": LABELS}) for each in (pa.string_view(), pa.string()))
    assert_allclose(pusu.train(views).predict_proba(views), pusu.train(strings).predict_proba(strings))
