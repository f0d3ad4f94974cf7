import json

import pytest
from reader_support import read_rows

import pusu
from pusu.data.source import ReadOptions
from pusu.errors import OptionError
from pusu.io.readers.detection import open_files


def list_texts(path, **options):
    return [row["text"] for row in read_rows(open_files(path, **options), ["text"])]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train.csv", "test.csv"),
        ("cnews.train.txt", "cnews.test.txt"),
        ("data/train-00000-of-00001.csv", "data/test-00000-of-00001.csv"),
        ("train/data.txt", "test/data.txt"),
        ("split=train/part-0.csv", "split=test/part-0.csv"),
        ("训练集.csv", "测试集.csv"),
    ],
)
def test_one_split_of_a_directory_is_read(write_file, train, test):
    write_file(f"set/{train}", "text,label\nseen,a\n")
    write_file(f"set/{test}", "text,label\nunseen,a\n")
    write_file("set/README.md", "about")
    assert list_texts("set") == ["seen"]
    assert list_texts("set", default_split="test") == list_texts("set", options=ReadOptions(split="test")) == ["unseen"]
    assert "read the train split" in open_files("set").notices[-1]


@pytest.mark.parametrize("pattern", ["{split}/{label}/1.txt", "news-bydate-{split}/{label}/1", "{label}/{split}/1.txt"])
def test_a_split_of_documents_keeps_its_classes(write_file, pattern):
    for split in ("train", "test"):
        for label in ("neg", "pos"):
            write_file("set/" + pattern.format(split=split, label=label), split)
    assert read_rows(open_files("set")) == [{"label": label, "text": "train"} for label in ("neg", "pos")]


@pytest.mark.parametrize("labels", [["bus", "plane", "train"], ["billing", "dev", "legal", "sales", "training"]])
def test_classes_that_resemble_split_names_are_classes(write_file, labels):
    for label in labels:
        write_file(f"set/{label}/1.txt", "text")
    assert [row["label"] for row in read_rows(open_files("set"))] == labels


def test_named_files_are_all_read_unless_a_split_is_requested(write_file):
    names = [write_file(f"{split}.csv", f"text,label\n{split},a\n") for split in ("train", "dev")]
    assert list_texts(names) == ["train", "dev"]
    assert "were all read" in open_files(names).notices[-1]
    assert list_texts(names, options=ReadOptions(split="validation")) == ["dev"]
    assert list_texts(".", default_split="test") == ["dev"]


@pytest.mark.parametrize(("path", "message"), [(".", 'one of "train"'), ("train.csv", "no named splits")])
def test_a_split_that_does_not_exist_is_rejected(write_file, path, message):
    write_file("train.csv", "text,label\nx,a\n")
    with pytest.raises(OptionError, match=message):
        pusu.train(path, split="test")


def test_train_and_evaluate_score_the_test_split(write_file, cli):
    write_file("set/train.csv", "text,label\n" + "good day,a\nbad night,b\n" * 3)
    write_file("set/test.csv", "text,label\ngood,a\nbad,b\ngood,b\nnight,b\n")
    summary = cli("train", "set", "--json").json
    assert (summary["rows"], summary["test"]["rows"], summary["test"]["accuracy"]) == (6, 4, 0.75)
    assert "test split: 75.0% of 4 rows" in cli("train", "set", "-o", "model.pusu").out
    assert cli("evaluate", "model.pusu", "set", "--json").json["accuracy"] == 0.75
    assert len(cli("predict", "model.pusu", "set", "--split", "train", "--json").lines) == 6

    write_file("set/test.csv", "id,text\n1,good\n")
    result = cli("train", "set", "-o", "model.pusu", "--json")
    assert "test" not in json.loads(result.out)
    assert "test split was not scored" in result.err
