import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from pusu.data import labels as labels_module
from pusu.data.dataset import Dataset
from pusu.data.label_sets import detect_label_format
from pusu.data.schema import Schema
from pusu.errors import DataError
from pusu.io.datasets import open_dataset
from pusu.model.options import Options
from pusu.training.counting import LocalBackend
from pusu.training.label_detection import draw_labelled_sample
from pusu.training.schema_planning import plan_schema
from pusu.training.settings import FitSettings

TAGS = [["a"], ["b", "a"], ["c"], ["b", "c"], ["a", "b", "c"], ["b"]] * 20
TEXTS = [f"some words of row {index}" for index in range(len(TAGS))]
INDICATORS = np.array([[name in tags for name in "abc"] for tags in TAGS], int)
EXPECTED = [tuple(sorted(tags)) for tags in TAGS]


def plan_labels(dataset, **settings):
    settings = FitSettings(kinds={"text": "text"}, **settings)
    schema, _ = plan_schema(draw_labelled_sample(LocalBackend(dataset), 50, settings), Options.create(), settings)
    return Schema.from_json(json.loads(json.dumps(schema.to_json())))


def read_labels(dataset, schema):
    batches = [task.encode_batch() for task in dataset.iterate_tasks(schema)]
    return [batch.labels.values[code] for batch in batches for code in batch.labels.codes]


WRITERS = {
    "a.txt": lambda path: path.write_text(
        "".join(
            f"{' '.join('__label__' + tag for tag in tags)} {text}\n" for tags, text in zip(TAGS, TEXTS, strict=True)
        )
    ),
    "a.jsonl": lambda path: pd.DataFrame({"text": TEXTS, "label": TAGS}).to_json(path, orient="records", lines=True),
    "a.parquet": lambda path: pd.DataFrame({"text": TEXTS, "label": TAGS}).to_parquet(path),
    "literals.csv": lambda path: pd.DataFrame({"text": TEXTS, "label": TAGS}).to_csv(path, index=False),
    "columns.csv": lambda path: pd.DataFrame(INDICATORS, columns=[*"abc"]).assign(text=TEXTS).to_csv(path, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_file_format_gives_the_same_label_sets_in_training_and_later(name, tmp_path):
    WRITERS[name](path := tmp_path / name)
    dataset = open_dataset(path, target=[*"abc"] if name == "columns.csv" else None)
    schema = plan_labels(dataset)
    assert (schema.is_multilabel, list(schema.kinds)) == (True, ["text"])
    assert read_labels(dataset, schema) == read_labels(open_dataset(path, schema=schema), schema) == EXPECTED


@pytest.mark.parametrize(
    "convert",
    [
        list,
        tuple,
        set,
        np.array,
        json.dumps,
        lambda tags: str(np.array(tags)),
        *(each.join for each in (";", ", ", "|", "#", "、")),
    ],
)
def test_every_kind_of_cell_gives_the_same_label_sets(convert):
    y = list(map(convert, TAGS))
    schema = plan_labels(dataset := Dataset.from_memory(TEXTS, y))
    assert read_labels(dataset, schema) == read_labels(Dataset.from_memory(TEXTS, y), schema) == EXPECTED


@pytest.mark.parametrize("convert", [np.array, np.ndarray.tolist, scipy.sparse.csr_array, pd.DataFrame])
def test_a_matrix_has_its_column_indices_as_labels(convert):
    schema = plan_labels(dataset := Dataset.from_memory(TEXTS, convert(INDICATORS)))
    assert read_labels(dataset, schema) == [tuple(map("abc".index, tags)) for tags in EXPECTED]
    with pytest.raises(DataError, match="3 columns"):
        read_labels(Dataset.from_memory(TEXTS, convert(INDICATORS[:, :2])), schema)


def test_an_empty_list_has_no_labels_and_a_blank_is_missing(tmp_path):
    y = [["a", "b"], [], None, ["a"]]
    pd.DataFrame({"text": TEXTS[:4], "label": y}).to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    for dataset in (Dataset.from_memory(TEXTS[:4], y), open_dataset(tmp_path / "a.jsonl")):
        assert read_labels(dataset, plan_labels(dataset)) == [("a", "b"), (), ("a",)]
        assert dataset.missing_label_count == 1


@pytest.mark.parametrize(
    "labels",
    [
        ["Food, drink", "Travel", "Health, beauty"],
        ["Sport|Golf", "Sport|Tennis", "Sport", "Arts|Film"],
        ["Yes, often", "Yes, rarely", "No"],
        ["C#", "F#", "C", "F"],
        ["[0, 10]", "[10, 20]", "[20, 30]", "[30, 40]"],
        ["1,5", "2,5", "1,2", "2", "1"],
    ],
)
def test_labels_whose_parts_do_not_recombine_are_not_split(labels):
    assert detect_label_format(labels) is None


def test_the_separator_option_decides_either_way():
    joined = list(map(";".join, TAGS))
    assert not plan_labels(Dataset.from_memory(TEXTS, joined), label_separator="none").is_multilabel
    dataset = Dataset.from_memory(TEXTS[:2], ["Food & drink", "Travel"])
    assert read_labels(dataset, plan_labels(dataset, label_separator="&")) == [("Food", "drink"), ("Travel",)]


def test_more_combinations_than_the_class_limit_are_split(monkeypatch):
    monkeypatch.setattr(labels_module, "MAX_CLASSES", 4)
    assert plan_labels(Dataset.from_memory(TEXTS, list(map(";".join, TAGS)))).is_multilabel


def test_a_repeated_target_that_is_not_0_or_1_is_located():
    with pytest.raises(DataError, match=r'row 2.*"b" is one of several targets'):
        open_dataset({"text": TEXTS[:2], "a": [0, 1], "b": ["no", "red"]}, target=["a", "b"])
