"""Readers and word lists are sent to the workers, and give the results of one machine."""

import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import pusu
from pusu.cluster.connection import open_client
from pusu.io.readers import documents

ROWS = [
    (f"the 云算宝的 <b>{word}</b> number {index}", label)
    for index in range(12)
    for word, label in [("fee", "a"), ("box", "b")]
]
MAIL_HEADER = "From a@example.com Mon Mar 25 14:05:00 2024\nFrom: a@example.com\nTo: b@example.org\n"


@pytest.fixture(scope="module")
def client():
    with open_client("local", 1) as client:
        yield client


def write_input(name):
    match name:
        case "zip":
            with zipfile.ZipFile(name, "w") as archive:
                for index, (text, label) in enumerate(ROWS):
                    archive.writestr(f"{label}/{index}.txt", text)
        case "mail":
            for label in "ab":
                Path(name, label).mkdir(parents=True)
                messages = (f"{MAIL_HEADER}\n{text}\n\n" for text, row_label in ROWS if row_label == label)
                Path(name, label, "inbox").write_text("".join(messages), "utf-8")
        case "sqlite":
            with closing(sqlite3.connect(name)) as connection, connection:
                connection.execute("CREATE TABLE rows (text, label)")
                connection.executemany("INSERT INTO rows VALUES (?, ?)", ROWS)
        case "feather":
            table = pa.table(list(map(list, zip(*ROWS, strict=True))), ["text", "label"])
            with pa.ipc.new_file(name, table.schema) as writer:
                writer.write_table(table)
        case "html":
            rows = "".join(f"<tr><td>{text}<td>{label}" for text, label in [("text", "label"), *ROWS])
            Path(name).write_text(f"<table>{rows}</table>", "utf-8")
        case "svmlight":
            Path(name).write_text("1 0:2 3:1\n2 1:1 3:2\n" * 12)


@pytest.mark.parametrize("name", ["zip", "mail", "sqlite", "feather", "html", "svmlight"])
def test_a_format_is_trained_on_and_predicted_as_on_one_machine(client, cli, monkeypatch, name):
    monkeypatch.setattr(documents, "SHARD_DOCUMENTS", 10)
    write_input(name)
    address, summaries = client.scheduler.address, []
    for output, flags in {"cluster.pusu": ["--cluster", address], "local.pusu": []}.items():
        summary = cli("train", name, "--method", "textbook", "-o", output, "--json", *flags).json
        summaries.append((summary["classes"], summary["read_as"]))
    assert summaries[0] == summaries[1]
    actual = cli("predict", "cluster.pusu", name, "--json", "--cluster", address).lines
    expected = cli("predict", "local.pusu", name, "--json").lines
    assert len(actual) == len(ROWS)
    assert [row.get("file") for row in actual] == [row.get("file") for row in expected]
    assert_allclose([row["confidence"] for row in actual], [row["confidence"] for row in expected])


@pytest.mark.parametrize("method", ["auto", "textbook"])
def test_word_lists_reach_the_workers(client, tmp_path, monkeypatch, method):
    monkeypatch.chdir(tmp_path)
    write_input("sqlite")
    options = {"method": method, "tokenizer": "jieba", "stop_words": ["the", "的"], "dictionary": ["云算宝"]}
    terms = pusu.train("sqlite", cluster=client, **options).conditionals("text", top=500).rows.keys()
    assert terms == pusu.train("sqlite", **options).conditionals("text", top=500).rows.keys()
    assert "云算宝" in terms and terms.isdisjoint(["the", "的"])
