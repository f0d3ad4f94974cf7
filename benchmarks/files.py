"""A corpus written in each file format, once, under build/bench/data."""

import base64
import json
import shutil
import sqlite3
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import xlsxwriter
from sklearn.datasets import dump_svmlight_file
from sklearn.feature_extraction.text import CountVectorizer

from benchmarks import BUILD_DIRECTORY
from benchmarks.corpora import Corpus

_SCHEMA = pa.schema({"text": pa.string(), "label": pa.string()})
_HTML_ROW = "<tr><td>{text}</td><td>{label}</td></tr>"
_MARKUP_ROW = '"<div><p class=note>{text}</p><br>caf&eacute;</div>",{label}'
_MAIL_HEADER = b"""From a@example.com Mon Mar 25 14:05:00 2024
From: a@example.com
To: b@example.org
Subject: Question
Content-Type: text/plain; charset=utf-8
Content-Transfer-Encoding: base64

"""


def ensure_file(corpus: Corpus, file_format: str = "csv") -> Path:
    """Write `corpus` in `file_format`, a key of `_WRITERS`, unless the file exists. Return its path."""
    path = BUILD_DIRECTORY / "data" / f"{corpus.name}.{file_format}"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # An interrupted run must not leave a truncated file at `path`.
        temporary_path = path.with_name(f"incomplete-{path.name}")
        _WRITERS[file_format](corpus, temporary_path)
        temporary_path.replace(path)
    return path


def load_table(corpus: Corpus) -> pa.Table:
    return pa.parquet.read_table(ensure_file(corpus, "parquet"))


def _iterate_rows(corpus: Corpus) -> Iterator[dict[str, str]]:
    return chain.from_iterable(chunk.to_pylist() for chunk in corpus.iterate_chunks())


def _write_parquet(corpus: Corpus, path: Path) -> None:
    with pa.parquet.ParquetWriter(path, _SCHEMA) as writer:
        for chunk in corpus.iterate_chunks():
            writer.write(chunk)


def _write_delimited(corpus: Corpus, path: Path, delimiter: str = ",", copy_count: int = 1) -> None:
    options = pa.csv.WriteOptions(delimiter=delimiter)
    with pa.output_stream(path) as stream, pa.csv.CSVWriter(stream, _SCHEMA, write_options=options) as writer:
        for chunk in corpus.iterate_chunks() if copy_count == 1 else list(corpus.iterate_chunks()) * copy_count:
            writer.write(chunk)


def _write_label_sets(corpus: Corpus, path: Path) -> None:
    """Each row joins two documents, and has the labels of both."""
    rows = load_table(corpus).to_pandas()
    first, second = (rows[start::2].reset_index(drop=True) for start in (0, 1))
    first.add({"text": " ", "label": ";"}).add(second).to_csv(path, index=False)


def _write_gbk(corpus: Corpus, path: Path) -> None:
    with ensure_file(corpus).open(encoding="utf-8") as source, path.open("w", encoding="gbk") as file:
        shutil.copyfileobj(source, file)


def _write_lines(corpus: Corpus, path: Path, format_line: Callable[[dict[str, str]], str], header: str = "") -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write(header)
        file.writelines(format_line(row) + "\n" for row in _iterate_rows(corpus))


def _write_arff(corpus: Corpus, path: Path) -> None:
    labels = ",".join(load_table(corpus)["label"].unique().to_pylist())
    header = f"@relation corpus\n@attribute text string\n@attribute label {{{labels}}}\n@data\n"
    _write_lines(corpus, path, "'{text}',{label}".format_map, header)


def _write_json(corpus: Corpus, path: Path) -> None:
    path.write_text(json.dumps(list(_iterate_rows(corpus))), encoding="utf-8")


def _write_workbook(corpus: Corpus, path: Path) -> None:
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        for index, cells in enumerate([_SCHEMA.names, *(row.values() for row in _iterate_rows(corpus))]):
            sheet.write_row(index, 0, cells)


def _write_directories(corpus: Corpus, path: Path) -> None:
    for index, row in enumerate(_iterate_rows(corpus)):
        directory = path / row["label"]
        directory.mkdir(parents=True, exist_ok=True)
        (directory / f"{index}.txt").write_text(row["text"], encoding="utf-8")


def _write_zip(corpus: Corpus, path: Path) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for index, row in enumerate(_iterate_rows(corpus)):
            archive.writestr(f"{row['label']}/{index}.txt", row["text"])


def _write_feather(corpus: Corpus, path: Path) -> None:
    with pa.ipc.new_file(path, _SCHEMA, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        for chunk in corpus.iterate_chunks():
            writer.write(chunk)


def _write_sqlite(corpus: Corpus, path: Path) -> None:
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE corpus (text TEXT, label TEXT)")
        connection.executemany("INSERT INTO corpus VALUES (:text, :label)", _iterate_rows(corpus))


def _write_mailboxes(corpus: Corpus, path: Path) -> None:
    """An mbox file for each class, of messages in base64."""
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir()
    for row in _iterate_rows(corpus):
        (path / row["label"]).mkdir(exist_ok=True)
        with (path / row["label"] / "inbox.mbox").open("ab") as file:
            file.write(_MAIL_HEADER + base64.encodebytes(row["text"].encode()) + b"\n")


def _write_svmlight(corpus: Corpus, path: Path) -> None:
    table = load_table(corpus)
    counts = CountVectorizer().fit_transform(table["text"].to_pylist())
    dump_svmlight_file(counts, table["label"].combine_chunks().dictionary_encode().indices, str(path), zero_based=False)


_WRITERS: dict[str, Callable[[Corpus, Path], None]] = {
    "csv": _write_delimited,
    "csv.gz": _write_delimited,
    "tsv": partial(_write_delimited, delimiter="\t"),
    "semicolon.csv": partial(_write_delimited, delimiter=";"),
    "tenfold.csv": partial(_write_delimited, copy_count=10),
    "label-sets.csv": _write_label_sets,
    "gbk.csv": _write_gbk,
    "parquet": _write_parquet,
    "jsonl": partial(_write_lines, format_line=json.dumps),
    "json": _write_json,
    "xlsx": _write_workbook,
    "arff": _write_arff,
    "txt": partial(_write_lines, format_line="__label__{label} {text}".format_map),
    "folders": _write_directories,
    "labelled.txt": partial(_write_lines, format_line="{label} {text}".format_map),
    "separated.dat": partial(_write_lines, format_line="{text}_!_{label}".format_map, header="text_!_label\n"),
    "zip": _write_zip,
    "feather": _write_feather,
    "sqlite": _write_sqlite,
    "mail": _write_mailboxes,
    "svm": _write_svmlight,
    "html": partial(_write_lines, format_line=_HTML_ROW.format_map, header="<table><tr><th>text<th>label</tr>"),
    "markup.csv": partial(_write_lines, format_line=_MARKUP_ROW.format_map, header="text,label\n"),
}
